"""The sources and targets of the jobs, filled with each system's own client."""

import csv
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import psycopg
from bson import Decimal128

from benchmarks import lineitem
from testbed import mongodb, mysql, postgres

Target = Literal[
    "postgres", "filled postgres", "parquet", "mysql", "sqlite", "duckdb", "delta", "iceberg"
]
Source = Callable[["Stores", float], str]
"""The URL or path of the data at a scale."""
Load = Callable[[str, float], None]
LAKES = "delta", "iceberg"

_TO_BSON: dict[str, Callable[[str], object]] = {
    "bigint": int,
    "integer": int,
    "decimal": lru_cache(4096)(Decimal128),
    "date": datetime.fromisoformat,
    "varchar": str,
}
_DATABASES = {"postgres": postgres.database, "mysql": mysql.database, "mongodb": mongodb.database}


class Stores(ExitStack):
    """Starts each server and loads each source once, when a job first needs it."""

    def __init__(self) -> None:
        super().__init__()
        self._servers: dict[str, str] = {}
        self._loaded: dict[tuple[Load, float], str] = {}

    def loaded(self, system: str, load: Load, scale: float) -> str:
        if (load, scale) not in self._loaded:
            url = self.enter_context(_DATABASES[system](self._server(system)))
            load(url, scale)
            self._loaded[load, scale] = url
        return self._loaded[load, scale]

    @contextmanager
    def target(self, kind: Target, scale: float, folder: Path) -> Iterator[str]:
        if kind == "parquet":
            (folder / "output").mkdir()
            yield str(folder / "output" / "copy.parquet")
        elif kind in ("duckdb", "sqlite"):
            yield f"{kind}:///{folder}/output.{kind}"
        elif kind in LAKES:
            (folder / "output").mkdir()
            yield str(folder / "output" / kind)
        elif kind == "mysql":
            with mysql.database(self._server("mysql")) as url:
                yield url
        else:
            filled = kind == "filled postgres"
            template = urlsplit(_STALE(self, scale)).path[1:] if filled else "template0"
            with postgres.database(self._server("postgres"), template) as url:
                # So that no run pays for writing out an earlier run's pages.
                subprocess.run(psql(url, "CHECKPOINT"), check=True)
                yield url

    def _server(self, system: str) -> str:
        if system not in self._servers:
            serving = {
                "postgres": postgres.serve(durable=True),
                "mysql": mysql.serve(durable=True),
                "mongodb": mongodb.serve(),
            }[system]
            self._servers[system] = self.enter_context(serving).url
        return self._servers[system]


def database(system: str, load: Load) -> Source:
    return lambda stores, scale: stores.loaded(system, load, scale)


def query(url: str, sql: str) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, options="-c TimeZone=UTC") as connection:
        return connection.execute(sql).fetchall()


def psql(url: str, *statements: str) -> list[str]:
    commands = [f"--command={statement}" for statement in statements]
    return [str(postgres.bin_folder() / "psql"), "-qX", "--set=ON_ERROR_STOP=1", *commands, url]


def mysql_client(url: str) -> list[str]:
    parts = urlsplit(url)
    login = [f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}", f"-p{parts.password}"]
    return [str(mysql.bin_folder() / "mysql"), "--no-defaults", *login, parts.path[1:]]


def load_postgres(url: str, scale: float, *changes: str) -> None:
    """FREEZE leaves the table as a vacuum would."""
    load = f"\\copy lineitem FROM '{lineitem.csv_file(scale)}' (FORMAT csv, HEADER, FREEZE)"
    key = "SET maintenance_work_mem = '1GB'", lineitem.ADD_KEY
    steps = "BEGIN", lineitem.CREATE, load, "COMMIT", *changes, *key, "VACUUM ANALYZE"
    subprocess.run(psql(url, *steps, "CHECKPOINT"), check=True)


def _load_stale(url: str, scale: float) -> None:
    """The source's keys with another value in every row, so that an upsert has to change all."""
    change = "ALTER TABLE lineitem ALTER l_tax TYPE decimal(15,2) USING l_tax + 1"
    load_postgres(url, scale, change)


def _load_mysql(url: str, scale: float) -> None:
    with mysql.connect(url) as connection, connection.cursor() as cursor:
        for statement in ("SET sql_log_bin = 0", lineitem.CREATE, lineitem.ADD_KEY):
            cursor.execute(statement)
        cursor.execute(
            "LOAD DATA LOCAL INFILE %s INTO TABLE lineitem"
            " FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES",
            [str(lineitem.csv_file(scale))],
        )
        cursor.execute("ANALYZE TABLE lineitem")


def _load_mongodb(url: str, scale: float) -> None:
    parse = {name: _TO_BSON[kind.partition("(")[0]] for name, kind in lineitem.COLUMNS.items()}
    with lineitem.csv_file(scale).open() as file, mongodb.connect(url) as client:
        rows = ({name: parse[name](row[name]) for name in parse} for row in csv.DictReader(file))
        while documents := list(islice(rows, 20_000)):
            client.get_database().lineitem.insert_many(documents)


def in_csv(stores: Stores, scale: float) -> str:
    return str(lineitem.csv_file(scale))


IN_POSTGRES = database("postgres", load_postgres)
IN_MYSQL = database("mysql", _load_mysql)
IN_MONGODB = database("mongodb", _load_mongodb)
_STALE = database("postgres", _load_stale)
