"""A table in Postgres, MySQL, SQLite or DuckDB, as the model's source or target."""

import re
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import duckdb
import psycopg
import pymysql

from setu_conformance.model.rig import EDITED
from setu_conformance.values import Row
from soak.stores import Sql

_CHECK = "CHECK (version >= 0)"


class Database:
    """One connection in autocommit mode."""

    types: Mapping[str, str] = {
        "int": "bigint",
        "text": "varchar(100)",
        "decimal": "decimal(10,3)",
        "timestamp": "timestamp",
    }
    list_tables: str

    def __init__(self, store: Sql) -> None:
        self.store, self.url = store, store.url
        self.connection = self.connect()

    def connect(self) -> Any:
        return self.store.connect()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Row]:
        cursor = self.connection.cursor()
        cursor.execute(statement.replace("?", self.store.placeholder), *([values] * bool(values)))
        if not cursor.description:
            return []
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def tables(self) -> list[str]:
        return [name for row in self.execute(self.list_tables) for name in row.values()]

    def table(self, name: str) -> "Table":
        return Table(self, name)

    def clear(self) -> None:
        for name in self.tables():
            self.execute(f"DROP TABLE {name}")

    def close(self) -> None:
        self.connection.close()

    def quoted(self, name: str) -> str:
        return f'"{name}"'

    def truncate(self, name: str) -> None:
        self.execute(f"TRUNCATE TABLE {name}")

    def recreate(self, name: str, same_comment: bool) -> None:
        raise NotImplementedError

    def refuse(self, name: str, negative_versions: bool) -> None:
        raise NotImplementedError

    def round_column(self, name: str, column: str) -> None:
        raise NotImplementedError


class Postgres(Database):
    list_tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"

    def connect(self) -> Any:
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def clear(self) -> None:
        self.execute(
            "SELECT pg_terminate_backend(active_pid, 5000), pg_drop_replication_slot(slot_name)"
            " FROM pg_replication_slots WHERE database = current_database()"
        )
        for row in self.execute("SELECT pubname FROM pg_publication"):
            self.execute(f"DROP PUBLICATION {row['pubname']}")
        super().clear()

    def recreate(self, name: str, same_comment: bool) -> None:
        [row] = self.execute(f"SELECT quote_nullable(obj_description('{name}'::regclass)) AS said")
        self.execute(
            f"CREATE TABLE again (LIKE {name} INCLUDING ALL); DROP TABLE {name};"
            f"CREATE TABLE {name} (LIKE again INCLUDING ALL); DROP TABLE again;"
            f"COMMENT ON TABLE {name} IS {row['said'] if same_comment else 'NULL'}"
        )

    def refuse(self, name: str, negative_versions: bool) -> None:
        change = f"ADD CONSTRAINT model {_CHECK}"
        self.execute(
            f"ALTER TABLE {name} {change if negative_versions else 'DROP CONSTRAINT model'}"
        )

    def round_column(self, name: str, column: str) -> None:
        self.execute(f"ALTER TABLE {name} ALTER {column} TYPE decimal(10,1)")


class Mysql(Database):
    types: Mapping[str, str] = {**Database.types, "timestamp": "datetime"}
    list_tables = "SHOW TABLES"

    def quoted(self, name: str) -> str:
        return f"`{name}`"

    def recreate(self, name: str, same_comment: bool) -> None:
        [row] = self.execute(f"SHOW CREATE TABLE {name}")
        self.execute(f"DROP TABLE {name}")
        self.execute(row["Create Table"] + ("" if same_comment else " COMMENT=''"))

    def refuse(self, name: str, negative_versions: bool) -> None:
        change = f"ADD CONSTRAINT model {_CHECK}" if negative_versions else "DROP CHECK model"
        self.execute(f"ALTER TABLE {name} {change}")

    def round_column(self, name: str, column: str) -> None:
        self.execute(f"ALTER TABLE {name} MODIFY {column} decimal(10,1)")


class Sqlite(Database):
    list_tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"

    def connect(self) -> Any:
        # A connection that stayed open would keep Setu from leaving WAL mode.
        return sqlite3.connect(":memory:")

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Row]:
        self.connection.close()
        self.connection = self.store.connect()
        urls = [str(each) if isinstance(each, Decimal | datetime) else each for each in values]
        try:
            with self.connection:
                return super().execute(statement, urls)
        finally:
            self.connection.close()

    def truncate(self, name: str) -> None:
        self.execute(f"DELETE FROM {name}")

    def recreate(self, name: str, same_comment: bool) -> None:
        made = self.execute("SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql > ''", [name])
        self.execute(f"DROP TABLE {name}")
        for row in made:
            self.execute(row["sql"] if same_comment else re.sub(r"/\*.*?\*/", "", row["sql"]))

    def refuse(self, name: str, negative_versions: bool) -> None:
        # Only a new column can bring a check to a table that exists.
        change = f"ADD model INTEGER {_CHECK}" if negative_versions else "DROP model"
        self.execute(f"ALTER TABLE {name} {change}")


class Duckdb(Database):
    list_tables = "SELECT table_name FROM duckdb_tables()"

    def connect(self) -> Any:
        # A connection that stayed open would keep Setu out.
        return duckdb.connect()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Row]:
        with self.store.connect() as connection:
            cursor = connection.execute(f"SET TimeZone = 'UTC'; {statement}", values)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def recreate(self, name: str, same_comment: bool) -> None:
        [made] = self.execute(
            "SELECT sql, comment FROM duckdb_tables() WHERE table_name = ?", [name]
        )
        self.execute(f"DROP TABLE {name}; {made['sql']}")
        if same_comment and made["comment"]:
            self.execute(f"COMMENT ON TABLE {name} IS '{made['comment']}'")

    def round_column(self, name: str, column: str) -> None:
        self.execute(f"ALTER TABLE {name} ALTER {column} TYPE decimal(10,1)")


DATABASES = {"postgres": Postgres, "mysql": Mysql, "sqlite": Sqlite, "duckdb": Duckdb}
_NO_TABLE = (
    psycopg.errors.UndefinedTable,
    pymysql.ProgrammingError,
    sqlite3.OperationalError,
    duckdb.CatalogException,
)


class Table:
    schemaless = False

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name, self._execute = database, name, database.execute
        self.url = database.url

    def create(self, columns: Mapping[str, str], keyed: bool) -> None:
        parts = [f"{name} {self._database.types[kind]}" for name, kind in columns.items()]
        parts += ["PRIMARY KEY (id)"] * keyed
        self._execute(f"CREATE TABLE {self._name} ({', '.join(parts)})")

    def rows(self) -> list[Row]:
        try:
            return self._execute(f"SELECT * FROM {self._name}")
        except _NO_TABLE:
            if self._name in self._database.tables():
                raise
            return []

    def insert(self, rows: Sequence[Row]) -> None:
        names = list({name: 0 for row in rows for name, value in row.items() if value is not None})
        if rows:
            columns = ", ".join(map(self._database.quoted, names))
            marks = ", ".join([f"({', '.join('?' * len(names))})"] * len(rows))
            values = [row.get(name) for row in rows for name in names]
            self._execute(f"INSERT INTO {self._name} ({columns}) VALUES {marks}", values)

    def insert_later(self, row: Row) -> Callable[[], None]:
        if isinstance(self._database, Sqlite | Duckdb):  # it has one writer at a time
            return lambda: self.insert([row])
        other = type(self._database)(self._database.store)
        other.execute("BEGIN")
        other.table(self._name).insert([row])

        def commit() -> None:
            other.execute("COMMIT")
            other.close()

        return commit

    def update(self, id: int, values: Row) -> None:
        columns = ", ".join(f"{name} = ?" for name in values)
        self._execute(f"UPDATE {self._name} SET {columns} WHERE id = {id}", list(values.values()))

    def delete(self, ids: Collection[int]) -> None:
        self._execute(f"DELETE FROM {self._name} WHERE id IN ({', '.join(map(str, ids))})")

    def truncate(self) -> None:
        self._database.truncate(self._name)

    empty = truncate

    def add_column(self, name: str, default: int | None) -> None:
        clause = "" if default is None else f"DEFAULT {default}"
        self._execute(f"ALTER TABLE {self._name} ADD COLUMN {name} decimal(10,3) {clause}")

    def rename_column(self, old: str, new: str) -> None:
        self._execute(f"ALTER TABLE {self._name} RENAME COLUMN {old} TO {new}")

    def drop_column(self, name: str) -> None:
        self._execute(f"ALTER TABLE {self._name} DROP COLUMN {name}")

    def round_column(self, name: str) -> None:
        self._database.round_column(self._name, name)

    def drop(self) -> None:
        self._execute(f"DROP TABLE {self._name}")

    def edit(self, id: int) -> None:
        current = " AND valid_to IS NULL" * ("valid_to" in self.rows()[0])
        self._execute(f"UPDATE {self._name} SET note = ? WHERE id = {id}{current}", [EDITED])

    def add_stray(self, like: int, id: int) -> None:
        row = next(row for row in self.rows() if row["id"] == like and not row.get("valid_to"))
        self.insert([{**row, **{name: id for name in ("id", "_id", "version") if name in row}}])

    def recreate(self, same_comment: bool) -> None:
        self._database.recreate(self._name, same_comment)

    def refuse(self, negative_versions: bool) -> None:
        self._database.refuse(self._name, negative_versions)

    def back_up(self) -> Callable[[], None]:
        rows = self.rows()

        def restore() -> None:
            self._execute(f"DELETE FROM {self._name}")
            self.insert(rows)

        return restore

    def back_up_all(self) -> Callable[[], None]:
        database = self._database
        backups = {name: database.table(name).back_up() for name in database.tables()}

        def restore() -> None:
            for name in database.tables():
                backups.get(name, database.table(name).drop)()

        return restore
