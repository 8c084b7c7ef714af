"""Delta and Iceberg tables as DuckDB reads them, which shares no code with their writers."""

import json
import os
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import urlopen

import pyarrow as pa

from testbed.environments import python_with
from testbed.s3 import Bucket

SCRIPT = Path(__file__).with_name("duckdb_session.py")
VERSION = "1.5.5"
_EXTENSIONS = "avro", "delta", "httpfs", "iceberg", "postgres-scanner"


def duckdb_python() -> Path:
    """An interpreter with the DuckDB for which PyPI has the extensions."""
    extensions = (f"duckdb-extension-{name}=={VERSION}" for name in _EXTENSIONS)
    return python_with("duckdb-reader", f"duckdb=={VERSION}", *extensions, "pyarrow", "pytz")


class QueryError(Exception):
    pass


class SecondReader:
    """One DuckDB process, for any number of threads. Give `bucket` for a table that is in one."""

    def __init__(self) -> None:
        self._folder, self._lock = tempfile.TemporaryDirectory(), threading.Lock()
        home = {"HOME": self._folder.name, "AWS_EC2_METADATA_DISABLED": "true"}
        self._process = subprocess.Popen(
            [duckdb_python(), "-P", SCRIPT],
            env={"PATH": os.defpath, "TZ": "UTC", **home},
            cwd=self._folder.name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def delta(self, table: str | Path, bucket: Bucket | None = None) -> pa.Table:
        return self.query(f"FROM {delta_scan(table)}", bucket)

    def iceberg(self, metadata_file: str, bucket: Bucket | None = None) -> pa.Table:
        return self.query(f"FROM {iceberg_scan(metadata_file)}", bucket)

    def query(self, sql: str, bucket: Bucket | None = None) -> pa.Table:
        """The result of the last of these statements."""
        assert self._process.stdin
        assert self._process.stdout
        with self._lock:
            statements = f"{s3_secret(bucket)}; {sql}" if bucket else sql
            print(json.dumps(statements), file=self._process.stdin, flush=True)
            if error := json.loads(self._process.stdout.readline() or '"DuckDB has ended"'):
                raise QueryError(error)
            return pa.ipc.open_stream(Path(self._folder.name, "result").read_bytes()).read_all()

    def close(self) -> None:
        self._process.communicate()
        self._folder.cleanup()


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def delta_scan(table: str | Path) -> str:
    return f"delta_scan({literal(table)})"


def iceberg_scan(metadata_file: str) -> str:
    return f"iceberg_scan({literal(metadata_file)})"


def s3_secret(bucket: Bucket) -> str:
    settings = {
        "KEY_ID": bucket.access_key,
        "SECRET": bucket.secret_key,
        "REGION": bucket.region,
        "ENDPOINT": urlsplit(bucket.endpoint).netloc,
        "URL_STYLE": "path",
    }
    listed = ", ".join(f"{name} {literal(value)}" for name, value in settings.items())
    return f"CREATE OR REPLACE SECRET store (TYPE s3, USE_SSL false, {listed})"


def metadata_file(catalog: str | Path, name: str, namespace: str = "default") -> str | None:
    """An Iceberg table's current one, from a SQLite file or a REST catalog. None if it has none."""
    if "://" in str(catalog):
        try:
            with urlopen(f"{catalog}/v1/namespaces/{namespace}/tables/{quote(name)}") as answer:
                return str(json.load(answer)["metadata-location"])
        except HTTPError as error:
            error.close()
            if error.code == 404:
                return None
            raise
    if not Path(catalog).exists():
        return None
    with closing(sqlite3.connect(catalog, timeout=60)) as database:
        if not database.execute("PRAGMA table_info(iceberg_tables)").fetchall():
            return None
        found = database.execute(
            "SELECT metadata_location FROM iceberg_tables"
            " WHERE table_namespace = ? AND table_name = ?",
            (namespace, name),
        ).fetchone()
    return found[0] if found else None
