"""Reaching ClickHouse over HTTP, and translating its errors."""

from __future__ import annotations

import io
import re
import secrets
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver.exceptions import Error, OperationalError
from urllib3.exceptions import HTTPError

import setu
from setu_sql.clickhouse.config import ClickhouseConfig
from setu_sql.dialect import Dialect
from setu_sql.source import statements
from setu_sql.urls import check_parameters, port_of

# A profile could otherwise change values, or cut a result short without a word.
_SETTINGS = {
    "default_format": "ArrowStream",
    "output_format_arrow_string_as_string": 1,
    "output_format_arrow_low_cardinality_as_dictionary": 0,
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_quote_denormals": 1,
    "output_format_json_escape_forward_slashes": 0,
    "date_time_output_format": "iso",
    "input_format_null_as_default": 0,
    "async_insert": 0,
    "join_use_nulls": 0,
    "transform_null_in": 0,
    "limit": 0,
    **{f"{limit}_overflow_mode": "throw" for limit in ("read", "result", "timeout", "set", "join")},
}
ANY_PARTITIONS = {"max_partitions_per_insert_block": 0}
"""For an INSERT. By default, one whose rows fall in more than 100 partitions fails."""
_PARAMETERS = ("ca_cert", "client_cert", "client_cert_key")

# Timeouts, too many queries or parts, network errors, read-only replicas, kills and Keeper.
_TRANSIENT = (159, 202, 209, 210, 236, 242, 252, 319, 394, 473, 999)
_NEXT_STEP = {
    **dict.fromkeys((81, 192, 194, 516), "check the user, password and database"),
    164: "Setu has to change settings: give this user readonly = 2 to read, or 0 to write",
    241: "give the query more memory, or copy with less --parallel",
    243: "free some space on the server, then give the command again",
    497: "grant the privilege to this user, or connect as another",
}


class Client:
    """The driver's client, which keeps no session and so serves every thread at once.

    It is also its own DB-API connection, as far as the shared code needs one.
    """

    def __init__(self, url: str) -> None:
        self._comment = f"setu {secrets.token_hex(8)}"
        self._settings = _SETTINGS | {"log_comment": self._comment}
        self._driver: Any = clickhouse_connect.get_client(
            **settings(url),
            compress=False,  # Arrow compresses its own buffers
            autogenerate_session_id=False,
            send_receive_timeout=3600,
            query_retries=0,
            client_name="setu",
        )

    def run(self, sql: str, **settings: Any) -> list[Any]:
        reply = self._driver.raw_query(sql, settings=self._settings | settings)
        if not reply:
            return []
        columns = pa.ipc.open_stream(reply).read_all().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def stream(self, sql: str, **settings: Any) -> Generator[pa.RecordBatch, None, None]:
        with closing(self._driver.raw_stream(sql, settings=self._settings | settings)) as reply:
            reply.auto_close = False
            try:
                yield from pa.ipc.open_stream(io.BufferedReader(reply))
                reply.read()  # a reply that was cut between two batches fails only here
            except (pa.ArrowException, OSError, HTTPError) as error:
                raise setu.TransientError(
                    f"ClickHouse broke off its reply ({error}); see its system.query_log"
                ) from error

    def insert(self, table: str, names: Sequence[str], arrays: Sequence[pa.Array]) -> None:
        data, body = pa.record_batch(list(arrays), names=list(names)), pa.BufferOutputStream()
        body.write(f"INSERT INTO {table} ({', '.join(map(quote, names))}) FORMAT Arrow\n".encode())
        file = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(file, data.schema, options=options) as writer:
            writer.write_batch(data)
        body.write(file.getvalue())
        # Without a token of its own, a batch equal to an earlier one could be taken for a retry.
        own = {"insert_deduplication_token": secrets.token_hex(16)} | ANY_PARTITIONS
        self._driver.raw_insert(
            insert_block=body.getvalue().to_pybytes(), settings=self._settings | own
        )

    def kill_queries(self) -> None:
        self._driver.command(f"KILL QUERY WHERE Settings['log_comment'] = '{self._comment}' ASYNC")

    def cursor(self) -> _Cursor:
        return _Cursor(self)

    def close(self) -> None:
        """Its sockets belong to the driver's pool."""


class _Cursor:
    description = True

    def __init__(self, client: Client) -> None:
        self._client = client

    def execute(self, sql: str) -> None:
        self._rows = self._client.run(sql)

    def fetchall(self) -> list[Any]:
        return self._rows

    def close(self) -> None:
        pass


def quote(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0") + "'"


class ClickhouseDialect(Dialect):
    kind = "clickhouse"
    config: ClickhouseConfig
    # By the database's id, which replicas behind one address share. Some engines give none.
    identity_sql = (
        "SELECT toString(uuid) FROM system.databases"
        " WHERE name = currentDatabase() AND notEmpty(uuid)"
    )
    quote = staticmethod(quote)
    literal = staticmethod(literal)

    @cached_property
    def _client(self) -> Client:
        return Client(self.config.url.get_secret_value())

    def new_connection(self) -> Client:
        return self._client

    def cancel(self, connection: Client) -> None:
        connection.kill_queries()

    def has_row_policy(self, client: Client, stream: setu.Stream) -> bool:
        """The catalog shows a policy only with a privilege, and the plan to any reader."""
        plan = statements.query_plan(self, client, stream, "EXPLAIN actions = 1")
        return "Row level filter" in plan or "Row-level security filter" in plan  # by engine

    def translate(self, error: Exception) -> setu.SetuError | None:
        if not isinstance(error, Error):
            return None
        text = f"ClickHouse: {message(error)}"
        if "CERTIFICATE_VERIFY_FAILED" in text:
            return setu.FatalError(f"{text}; check ca_cert and the host's name")
        if error.code is None and isinstance(error, OperationalError):
            return setu.TransientError(f"{text}; check the host and port, and that the server runs")
        if error.code in _TRANSIENT:
            return setu.TransientError(text)
        step = _NEXT_STEP.get(164 if "is readonly" in text else error.code or 0)
        return setu.FatalError(text + (f"; {step}" if step else ""))


def settings(url: str) -> dict[str, Any]:
    """The arguments of `get_client` for a URL."""
    parts = urlsplit(url)
    given, secure = dict(parse_qsl(parts.query)), parts.scheme == "clickhouses"
    check_parameters("ClickHouse", given, _PARAMETERS)
    port = port_of("ClickHouse", parts) or (8443 if secure else 8123)
    if port in (9000, 9440):
        raise setu.ConfigError(
            f"{port} is the port of ClickHouse's native protocol, and Setu speaks HTTP; "
            "use clickhouse://host:8123 or clickhouses://host:8443"
        )
    if not secure and (given or port == 8443):
        raise setu.ConfigError("this ClickHouse URL needs TLS; start it with clickhouses://")
    return {
        "interface": "https" if secure else "http",
        "host": parts.hostname,
        "port": port,
        "username": unquote(parts.username or "default"),
        "password": unquote(parts.password or ""),
        "database": unquote(parts.path[1:]),
        **given,
    }


def message(error: Exception) -> str:
    """The server's own words, without the driver's around them."""
    found = re.search(r"(?s)DB::Exception: (.*?)(\s*\(version .*|\s*\(for url .*)?$", str(error))
    return found[1][:600] if found else str(error)
