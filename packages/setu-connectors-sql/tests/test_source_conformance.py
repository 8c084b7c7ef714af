"""The conformance kit, for both sources."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

import setu
from setu_conformance import KINDS, SourceTests
from setu_conformance.source.changes import ChangeSourceTests
from testbed import postgres
from testbed.server import PASSWORD, free_ports, with_database, with_parameters


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def create(table, types):
    columns = [f"{quoted(name)} {types[kind]}" for name, kind in table.columns.items()]
    key = [f"PRIMARY KEY ({', '.join(map(quoted, table.key))})"] if table.key else []
    name = quoted(table.name)
    return f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({', '.join(columns + key)})"


POSTGRES_TYPES = {kind: kind for kind in KINDS} | {
    "int": "bigint",
    "text": 'text COLLATE "und-x-icu"',
    "uint64": "numeric(20)",
    "decimal": "numeric(38,10)",
    "bytes": "bytea",
    "json": "jsonb",
}


class TestPostgresSource(SourceTests):
    kind = "postgres"
    kinds = KINDS - {"list"}  # an array is carried as Postgres prints it
    lacks = ("text-nul",)
    types = POSTGRES_TYPES
    server = os.environ.get("SETU_TEST_POSTGRES", "postgres")

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def database(cls, rented):
        with (
            rented.owned_database(cls.server, "REPLICATION") as cls.url,
            psycopg.connect(rented.direct(cls.url), autocommit=True) as cls.admin,
        ):
            yield

    def options(self, name):
        return {"url": self.url, "part_rows": 100}

    def sink_options(self, name):
        return {"url": self.url}

    def seed(self, table):
        self.admin.execute(create(table, self.types))
        self.insert(table)

    def insert(self, table):
        with self.admin.cursor().copy(f"COPY {quoted(table.name)} FROM STDIN") as copy:
            for row in table.to_arrow().to_pylist():
                copy.write_row(list(row.values()))

    def change(self, changes):
        with self.admin.transaction():
            for each in changes:
                name, row = each.table.name, f"WHERE id = {each.id}"
                if each.operation == setu.Operation.INSERT:
                    self.insert(replace(each.table, rows=[each.values]))
                elif each.operation == setu.Operation.UPDATE:
                    sets = ", ".join(f"{column} = %({column})s" for column in each.values)
                    self.admin.execute(f"UPDATE {name} SET {sets} {row}", each.values)
                elif each.operation == setu.Operation.DELETE:
                    self.admin.execute(f"DELETE FROM {name} {row}")
                else:
                    self.admin.execute(f"TRUNCATE {name}")

    def faults(self):
        [port] = free_ports(1)
        return [
            ({"url": self.url.replace(PASSWORD, "wr0ng@pa/ss#word")}, setu.FatalError),
            ({"url": with_database(self.url, "no_such_database")}, setu.FatalError),
            ({"url": f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/db"}, setu.TransientError),
            ({"url": with_parameters(self.url, no_such_parameter=1)}, setu.ConfigError),
        ]

    def disconnect(self):
        postgres.end_sessions(self.admin)


@pytest.mark.servers
class TestPostgres13Source(TestPostgresSource):
    server = "postgres-13"
    types = POSTGRES_TYPES | {"text": "text"}  # conda-forge builds it without ICU


@pytest.mark.servers
class TestPostgresPooledSource(TestPostgresSource):
    server = "postgres-pooled"
    gaps = {
        name: "PgBouncer 1.18 takes no replication connection, so change capture is refused"
        for name in vars(ChangeSourceTests)
        if name.startswith("test_")
    }

    def faults(self):
        """With a wildcard for its databases, PgBouncer lets a client wait for one to appear."""
        return [each for each in super().faults() if "no_such_database" not in each[0]["url"]]


@pytest.mark.servers
class TestPostgresTlsSource(TestPostgresSource):
    server = "postgres-tls"


SQLITE_TYPES = {kind: kind.upper() for kind in KINDS} | {
    "text": "TEXT COLLATE NOCASE",
    "decimal": "DECIMAL_TEXT(38,10)",
    "uint64": "DECIMAL_TEXT(20,0)",
    "bytes": "BLOB",
}


class TestSqliteSource(SourceTests):
    kind = "sqlite"
    kinds = KINDS - {"list"}
    lacks = ("float-nan",)  # SQLite stores NaN as NULL

    @pytest.fixture(autouse=True)
    def file(self, tmp_path):
        self.path = tmp_path / "source.db"

    def options(self, name):
        return {"path": str(self.path)}

    def seed(self, table):
        native = {"int", "text", "bool", "float", "bytes"}
        data = table.to_arrow()
        columns = [
            (data[name] if kind in native else setu.to_text(data[name])).to_pylist()
            for name, kind in table.columns.items()
        ]
        insert = f"INSERT INTO {quoted(table.name)} VALUES ({', '.join('?' * len(columns))})"
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.executescript(f"PRAGMA synchronous = off; {create(table, SQLITE_TYPES)}")
            connection.executemany(insert, zip(*columns, strict=True))

    def faults(self):
        letter = self.path.with_name("letter.db")
        letter.write_text("This is not a database. " * 20)
        return [
            ({"path": str(self.path.with_name("missing.db"))}, setu.ConfigError),
            ({"path": str(letter)}, setu.FatalError),
        ]
