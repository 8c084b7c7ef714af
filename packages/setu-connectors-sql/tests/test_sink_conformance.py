"""The conformance kit against the Postgres and SQLite sinks."""

import os
import sqlite3
from contextlib import closing
from typing import ClassVar

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import dict_row

import setu
from setu_conformance import KINDS, SinkTests
from setu_conformance.model.rig import MODES
from testbed import postgres


def linked_tables(parent, child):
    columns = "id BIGINT PRIMARY KEY, label TEXT, seq BIGINT"
    return (
        f"CREATE TABLE {parent} ({columns}); CREATE TABLE {child} ({columns} REFERENCES {parent})"
    )


class TestPostgres(SinkTests):
    kind = "postgres"
    as_text = ()
    server = os.environ.get("SETU_TEST_POSTGRES", "postgres")

    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def database(cls, rented):
        with (
            rented.owned_database(cls.server) as cls.url,
            psycopg.connect(rented.direct(cls.url), autocommit=True) as cls.native,
        ):
            yield

    def options(self, name):
        return {"url": self.url}

    def read(self, name):
        query = sql.SQL("SELECT * FROM {}").format(sql.Identifier(name))
        try:
            return self.native.cursor(row_factory=dict_row).execute(query).fetchall()
        except psycopg.errors.UndefinedTable:
            return []

    def create_linked_targets(self, parent, child):
        self.native.execute(linked_tables(parent, child))

    def create_tree_target(self, name):
        self.native.execute(linked_tables(name, name).partition(";")[2])

    def faults(self):
        return [({"url": self.url.replace(":testbed-", ":wrong-")}, setu.FatalError)]

    def disconnect(self):
        postgres.end_sessions(self.native)


@pytest.mark.servers
class TestPostgres13(TestPostgres):
    server = "postgres-13"


@pytest.mark.servers
class TestPostgresPooled(TestPostgres):
    server = "postgres-pooled"


@pytest.mark.servers
class TestPostgresTls(TestPostgres):
    server = "postgres-tls"


class TestSqlite(SinkTests):
    model_nested_modes = tuple(MODES)
    kind = "sqlite"
    as_text: ClassVar = KINDS - {"int", "float", "bool", "bytes"}

    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.path = tmp_path / "kit.db"

    def options(self, name):
        return {"path": str(self.path)}

    def read(self, name):
        if not self.path.exists():
            return []
        with closing(sqlite3.connect(self.path)) as native:
            native.row_factory = sqlite3.Row
            if not native.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall():
                return []
            return [dict(row) for row in native.execute(f'SELECT * FROM "{name}"')]

    def create_linked_targets(self, parent, child):
        with closing(sqlite3.connect(self.path)) as native:
            native.executescript(linked_tables(parent, child))

    def create_tree_target(self, name):
        with closing(sqlite3.connect(self.path)) as native:
            native.execute(linked_tables(name, name).partition(";")[2])

    def faults(self):
        other = self.path.with_name("text.db")
        other.write_text("This is not a database. " * 20)
        return [({"path": str(other)}, setu.FatalError)]
