"""The conformance kit, for DuckDB as a source and as a sink."""

from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest

import setu
from setu_conformance import KINDS, SinkTests, SourceTests
from setu_sql.duckdb.database import database_at

TYPES = {
    "int": "BIGINT",
    "uint64": "UBIGINT",
    "float": "DOUBLE",
    "decimal": "DECIMAL(38, 10)",
    "text": "VARCHAR",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "bytes": "BLOB",
    "uuid": "UUID",
    "json": "JSON",
    "list": "BIGINT[]",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.mark.slow_kit
class Duckdb:
    kind = "duckdb"

    @pytest.fixture(autouse=True)
    def _file(self, tmp_path):
        self.path = Path(tmp_path, "kit.duckdb").resolve()

    def options(self, name):
        return {"path": str(self.path)}

    @contextmanager
    def native(self):
        """DuckDB has one instance of a file in a process, so Setu's is used while it is busy."""
        database = database_at(self.path)
        database.release()
        try:
            connection = duckdb.connect(self.path)
        except duckdb.ConnectionException:
            connection = database.enter(False, 0, bool)
            try:
                yield connection
            finally:
                database.leave(connection)
        else:
            with connection:
                yield connection

    def sql(self, sql):
        with self.native() as connection:
            connection.execute(sql)

    def faults(self):
        other = self.path.with_name("text.duckdb")
        other.write_text("This is not a database. " * 2000)
        return [({"path": str(other)}, setu.FatalError)]


class TestSource(Duckdb, SourceTests):
    quick = "spec_|option|faults|network|discover|resum|names|extremes|json|uuid"
    lacks = ("case-twins",)

    def seed(self, table):
        lines = [f"{quoted(column)} {TYPES[kind]}" for column, kind in table.columns.items()]
        lines += [f"PRIMARY KEY ({', '.join(map(quoted, table.key))})"] if table.key else []
        with self.native() as connection:
            connection.execute(f"CREATE OR REPLACE TABLE {quoted(table.name)} ({', '.join(lines)})")
            connection.register("seed", table.to_arrow())
            connection.execute(f"INSERT INTO {quoted(table.name)} FROM seed")


class TestSink(Duckdb, SinkTests):
    quick = (
        "spec_|option|faults|network|planning|rows_land|overwrite_replaces|stale_|already"
        r"|keyed_modes.*\[merge]|applied_in_order\[merge]"
    )
    as_text = KINDS & {"json"}

    def read(self, name):
        if not self.path.exists():
            return []
        with self.native() as connection:
            try:
                found = connection.execute(f"FROM {quoted(name)}")
            except duckdb.CatalogException:
                return []
            names = [column[0] for column in found.description]
            return [dict(zip(names, row, strict=True)) for row in found.fetchall()]

    def empty_target(self, name):
        self.sql(f"DELETE FROM {quoted(name)}")

    def drop_target(self, name):
        self.sql(f"DROP TABLE {quoted(name)}")

    def delete_from_target(self, name, ids):
        self.sql(f"DELETE FROM {quoted(name)} WHERE id IN {list(ids)}")

    def back_up_target(self, name):
        with self.native() as connection:
            saved = connection.sql(f"FROM {quoted(name)}").to_arrow_table()

        def restore():
            with self.native() as connection:
                connection.register("saved", saved)
                connection.execute(f"DELETE FROM {quoted(name)}")
                connection.execute(f"INSERT INTO {quoted(name)} BY NAME FROM saved")

        return restore
