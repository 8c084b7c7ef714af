"""The sources and targets of the jobs, filled and read with each system's own client."""

import csv
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import duckdb
from bson import Decimal128

from benchmarks import lineitem
from testbed import lakes, mongodb, mysql, postgres

Source = Literal["postgres", "csv", "mysql", "mongodb"]
Target = Literal["postgres", "filled postgres", "parquet", "mysql", "duckdb", "delta", "iceberg"]
LAKES = "delta", "iceberg"

_TO_BSON: dict[str, Callable[[str], object]] = {
    "bigint": int,
    "integer": int,
    "decimal": Decimal128,
    "date": datetime.fromisoformat,
    "varchar": str,
}


class Stores(ExitStack):
    """Starts each server and loads each source once, when a job first needs it."""

    def __init__(self) -> None:
        super().__init__()
        self._servers: dict[str, str] = {}
        self._loaded: dict[tuple[str, float], str] = {}

    def source(self, kind: Source | Literal["stale"], scale: float) -> str:
        if kind == "csv":
            return str(lineitem.csv_file(scale))
        if (kind, scale) not in self._loaded:
            system, database, load = {
                "postgres": ("postgres", postgres.database, _load_postgres),
                "stale": ("postgres", postgres.database, _load_stale),
                "mysql": ("mysql", mysql.database, _load_mysql),
                "mongodb": ("mongodb", mongodb.database, _load_mongodb),
            }[kind]
            url = self.enter_context(database(self._server(system)))
            load(url, scale)
            self._loaded[kind, scale] = url
        return self._loaded[kind, scale]

    @contextmanager
    def target(self, kind: Target, scale: float, folder: Path) -> Iterator[str]:
        if kind == "parquet":
            (folder / "output").mkdir()
            yield str(folder / "output" / "lineitem.parquet")
        elif kind == "duckdb":
            yield f"duckdb:///{folder}/output.duckdb"
        elif kind in LAKES:
            (folder / "output").mkdir()
            yield str(folder / "output" / kind)
        elif kind == "mysql":
            with mysql.database(self._server("mysql")) as url:
                yield url
        else:
            filled = kind == "filled postgres"
            template = urlsplit(self.source("stale", scale)).path[1:] if filled else "template0"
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


def read_back(kind: Target, target: str, folder: Path) -> duckdb.DuckDBPyRelation:
    if kind == "parquet":
        return duckdb.connect().read_parquet(f"{folder}/output/**/*.parquet")
    if kind == "duckdb":
        copy = duckdb.connect(folder / "output.duckdb", read_only=True)
        [(schema,)] = copy.execute(
            "SELECT schema_name FROM duckdb_tables() WHERE table_name = 'lineitem'"
        ).fetchall()
        return copy.sql(f'FROM "{schema}".lineitem')
    if kind in LAKES:
        with closing(lakes.SecondReader()) as reader:
            reader.query(f"COPY (FROM {_lake_scan(kind, folder)}) TO '{folder}/copied.parquet'")
        return duckdb.connect().read_parquet(f"{folder}/copied.parquet")
    if kind == "mysql":
        command = [*_mysql_client(target), "--batch", "--quick", "-e", "SELECT * FROM lineitem"]
    else:
        command = psql(target, "SET TimeZone = UTC", "COPY lineitem TO STDOUT (HEADER)")
    with (folder / "copied.tsv").open("wb") as file:
        subprocess.run(command, stdout=file, stderr=subprocess.PIPE, check=True)
    return duckdb.connect().read_csv(file.name, sep="\t", header=True, all_varchar=True)


def _lake_scan(kind: Target, folder: Path) -> str:
    """Each tool has its own place for the table, and not all have a catalog."""
    [table] = folder.glob("output/*/lineitem")
    if kind == "delta":
        return lakes.delta_scan(table)
    newest = max(table.glob("metadata/*.metadata.json"), key=lambda file: file.stat().st_mtime_ns)
    return lakes.iceberg_scan(str(newest))


def psql(url: str, *statements: str) -> list[str]:
    commands = [f"--command={statement}" for statement in statements]
    return [str(postgres.bin_folder() / "psql"), "-qX", "--set=ON_ERROR_STOP=1", *commands, url]


def _mysql_client(url: str) -> list[str]:
    parts = urlsplit(url)
    login = [f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}", f"-p{parts.password}"]
    return [str(mysql.bin_folder() / "mysql"), "--no-defaults", *login, parts.path[1:]]


def _load_postgres(url: str, scale: float, *changes: str) -> None:
    load = f"\\copy lineitem FROM '{lineitem.csv_file(scale)}' CSV HEADER"
    steps = [lineitem.CREATE, load, *changes, lineitem.ADD_KEY, "VACUUM ANALYZE", "CHECKPOINT"]
    subprocess.run(psql(url, *steps), check=True)


def _load_stale(url: str, scale: float) -> None:
    """The source's keys with another value in every row, so that an upsert has to change all."""
    change = "ALTER TABLE lineitem ALTER l_tax TYPE decimal(15,2) USING l_tax + 1"
    _load_postgres(url, scale, change)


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
