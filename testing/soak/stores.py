"""One table, `items`, in each kind of store, written and read with the native driver."""

import csv
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pymysql
from pymongo.errors import OperationFailure

from soak.command import HANG_SECONDS
from testbed import mongodb, mysql, postgres, server

Record = dict[str, Any]
COLUMNS = ("id", "version", "note", "changed_at")


class Row(NamedTuple):
    id: int
    version: int
    note: str

    def record(self) -> Record:
        """With the version as a time too, so that both kinds of cursor can be tried."""
        changed_at = datetime(2020, 1, 1) + timedelta(minutes=self.version)
        return {**self._asdict(), "changed_at": changed_at}


class Store(Protocol):
    @property
    def url(self) -> str: ...

    def replace(self, rows: list[Row]) -> None: ...

    def read(self) -> list[Record]:
        """No records if the table does not exist."""

    def drop_connections(self) -> None: ...


@dataclass(frozen=True)
class Sql:
    url: str
    connect: Callable[[], Any]
    placeholder: str = "%s"
    time_type: str = "timestamp"
    no_table: type[Exception] = sqlite3.OperationalError
    drop_connections: Callable[[], None] = lambda: None

    def replace(self, rows: list[Row]) -> None:
        columns = "id bigint PRIMARY KEY, version bigint, note varchar(64), changed_at"
        values = [(*row, str(row.record()["changed_at"])) for row in rows]
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"CREATE TABLE IF NOT EXISTS items ({columns} {self.time_type})")
            cursor.execute("DELETE FROM items")
            cursor.executemany(
                f"INSERT INTO items VALUES ({', '.join([self.placeholder] * 4)})", values
            )
            connection.commit()

    def read(self) -> list[Record]:
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            try:
                cursor.execute("SELECT * FROM items")
            except self.no_table:
                return []
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


@dataclass(frozen=True)
class Mongo:
    url: str

    def replace(self, rows: list[Row]) -> None:
        with mongodb.connect(self.url) as client:
            client.get_database().items.delete_many({})
            client.get_database().items.insert_many({"_id": row.id, **row.record()} for row in rows)

    def read(self) -> list[Record]:
        with mongodb.connect(self.url) as client:
            return list(client.get_database().items.find())

    def drop_connections(self) -> None:
        with mongodb.connect(self.url) as client, suppress(OperationFailure):  # it ends its own too
            client.admin.command("killAllSessions", [])


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def url(self) -> str:
        return str(self.path)

    def replace(self, rows: list[Row]) -> None:
        records = [row.record() for row in rows]
        if self.path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(records), self.path, row_group_size=250)
            return
        with self.path.open("w", newline="") as file:
            if self.path.suffix == ".jsonl":
                file.writelines(json.dumps(record, default=str) + "\n" for record in records)
            else:
                writer = csv.DictWriter(file, COLUMNS)
                writer.writeheader()
                writer.writerows(records)

    def read(self) -> list[Record]:
        if not self.path.exists():
            return []
        if self.path.suffix == ".parquet":
            return list(pq.read_table(self.path).to_pylist())
        with self.path.open(newline="") as file:
            return list(
                map(json.loads, file) if self.path.suffix == ".jsonl" else csv.DictReader(file)
            )

    def drop_connections(self) -> None:
        pass


SERVED: dict[str, Callable[[], AbstractContextManager[server.Server]]] = {
    "postgres": postgres.serve,
    "mysql": partial(mysql.serve, durable=True),
    "mongodb": mongodb.serve,
}
FILES = ("csv", "jsonl", "parquet")
KINDS = (*SERVED, "sqlite", "duckdb", *FILES)


@contextmanager
def empty_store(kind: str, servers: Mapping[str, str], folder: Path) -> Iterator[Store]:
    """`servers` has the administrator's URL for each kind that needs one."""
    folder.mkdir()
    if kind == "postgres":
        with postgres.database(servers[kind]) as url:
            connect, drop = partial(psycopg.connect, url), partial(_drop_postgres, url)
            yield Sql(url, connect, no_table=psycopg.errors.UndefinedTable, drop_connections=drop)
    elif kind == "mysql":
        with mysql.database(servers[kind]) as url:
            drop = partial(mysql.end_sessions, url)
            yield Sql(
                url, partial(mysql.connect, url), "%s", "datetime", pymysql.ProgrammingError, drop
            )
    elif kind == "mongodb":
        with mongodb.database(servers[kind]) as url:
            yield Mongo(url)
    elif kind == "sqlite":
        yield Sql(
            f"sqlite:///{folder}/items.db", partial(sqlite3.connect, folder / "items.db"), "?"
        )
    elif kind == "duckdb":
        file = folder / "items.duckdb"
        opens = partial(connect_duckdb, file)
        yield Sql(f"duckdb:///{file}", opens, "?", no_table=duckdb.CatalogException)
    else:
        yield File(folder / f"items.{kind}")


def connect_duckdb(file: Path, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """Between a run's commits, when it lets go of the file."""
    deadline = time.monotonic() + HANG_SECONDS
    while True:
        try:
            return duckdb.connect(file, read_only=read_only)
        except duckdb.IOException as error:
            if "Conflicting lock" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _drop_postgres(url: str) -> None:
    with psycopg.connect(url) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
