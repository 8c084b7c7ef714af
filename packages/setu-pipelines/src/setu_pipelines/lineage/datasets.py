"""Datasets as OpenLineage's naming conventions name them, so that other producers' match."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import setu
import setu.host

_Endpoint = setu.ConfiguredSource | setu.ConfiguredSink

_PORTS = {
    "clickhouse": 8123,
    "clickhouses": 8443,
    "mongodb": 27017,
    "mysql": 3306,
    "oracle": 1521,
    "postgres": 5432,
    "sqlserver": 1433,
}
_SCHEMES = {"sqlserver": "mssql"}
_WITHOUT_SCHEMAS = "clickhouse", "mongodb", "mysql"
_FILES = "csv", "json", "parquet", "excel", "blob"


class Dataset(NamedTuple):
    namespace: str
    name: str


def input_of(source: setu.ConfiguredSource, plan: setu.host.StreamPlan) -> Dataset:
    stream = plan.source
    if stream.type == "file":
        return _file(source, stream.path or _place(source), "stdin")
    return _named(source, stream.namespace, stream.name)


def output_of(sink: setu.ConfiguredSink, plan: setu.host.StreamPlan) -> Dataset:
    if sink.spec.kind in _FILES:
        path = "-" if _place(sink) == "-" else re.sub(r" \(sheet .*\)$", "", plan.location)
        return _file(sink, path, "stdout")
    # The sink's name for it has the default schema, but may have lost its letter case.
    name = plan.target.name
    qualified = plan.location.lower().endswith(f".{name.lower()}")
    return _named(sink, plan.location[: -len(name) - 1] if qualified else None, name)


def _place(endpoint: _Endpoint) -> str:
    return endpoint.identity.partition(" ")[2]


def _named(endpoint: _Endpoint, schema: str | None, name: str) -> Dataset:
    kind, place = endpoint.spec.kind, _place(endpoint)
    whole = f"{schema}.{name}" if schema else name
    if not endpoint.spec.location:
        return Dataset(kind, whole)
    if "://" not in place or kind in _FILES:
        return _file(endpoint, f"{place.rstrip('/')}/{name if kind == 'sqlite' else whole}", name)
    url = urlsplit(place)
    host = url.netloc.rpartition("@")[2].partition(",")[0].lower() or "localhost"
    path = unquote(url.path).strip("/")
    if url.scheme in ("http", "https"):
        is_itself = path.rpartition("/")[2].removesuffix(".json") == name
        return Dataset(f"{url.scheme}://{host}", path if is_itself else f"{path}/{name}".strip("/"))
    if kind == "snowflake":
        host, path = host.removesuffix(".snowflakecomputing.com"), path.partition("/")[0]
        path, schema = _unquoted(path), schema and _unquoted(schema)
    port = _PORTS.get(url.scheme) or _PORTS.get(kind)
    if port and not re.search(r":\d+$", host) and not url.scheme.endswith("+srv"):
        host = f"{host}:{port}"
    parts = (schema or path, name) if kind in _WITHOUT_SCHEMAS else (path, schema, name)
    return Dataset(f"{_SCHEMES.get(kind, kind)}://{host}", ".".join(filter(None, parts)))


def _unquoted(name: str) -> str:
    return name.upper() if re.fullmatch(r"[a-z_][a-z\d_$]*", name) else name


def _file(endpoint: _Endpoint, path: str, pipe: str) -> Dataset:
    if path == "-":
        return Dataset("inmemory://", pipe)
    scheme, is_url, rest = path.partition("://")
    if not is_url:
        return Dataset("file", path.rstrip("/") or "/")
    bucket, _, key = rest.partition("/")
    if scheme == "az":
        scheme, bucket = "wasbs", f"{bucket}@{_azure_account(endpoint.config)}.dfs.core.windows.net"
    return Dataset(f"{scheme}://{bucket}", key.rstrip("/") or "/")


def _azure_account(config: Any) -> str:
    """From the same places as the driver takes it."""
    if named := getattr(config, "access_key", None):
        return str(named.get_secret_value())
    if endpoint := getattr(config, "endpoint", None):
        host, _, path = str(endpoint).rpartition("://")[2].partition("/")
        return path.strip("/") or host.partition(".")[0]
    found = re.search("(?i)AccountName=([^;]+)", os.getenv("AZURE_STORAGE_CONNECTION_STRING", ""))
    return found[1] if found else os.getenv("AZURE_STORAGE_ACCOUNT_NAME", "")
