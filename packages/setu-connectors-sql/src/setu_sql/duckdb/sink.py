"""DuckDB as a sink. It has no savepoints, and a run has one writer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.connection import Connection
from setu_sql.dialect import Session
from setu_sql.duckdb import catalog, types, values
from setu_sql.duckdb.catalog import Mark
from setu_sql.duckdb.changes import BufferingWriter
from setu_sql.duckdb.config import DuckdbSinkConfig
from setu_sql.duckdb.connection import DuckdbDialect
from setu_sql.file_locks import FileLocks
from setu_sql.locks import Locks
from setu_sql.schema import Column, Table, TableName, match
from setu_sql.sink.changes.writer import ChangeWriter
from setu_sql.sink.sink import SqlSink
from setu_sql.writes import Join

_BULK_ROWS, _MOST_AROUND = 5000, 50_000_000
_CHANGED = "_setu_changed"
_FLOATS = ("FLOAT", "DOUBLE")
_LOOSE = ("INTERVAL", "TIME WITH TIME ZONE")
"""DuckDB takes 30 days for one month, and 10:00+01 for 09:00+00."""
_OWN_SCHEMAS = ("information_schema", "pg_catalog")


class DuckdbSink(SqlSink):
    def __init__(self, config: DuckdbSinkConfig) -> None:
        self._duckdb = DuckdbSinkDialect(config)
        super().__init__(self._duckdb)

    @cached_property
    def _default_namespace(self) -> str:
        """Known before the file exists."""
        return "main"

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        with self._duckdb.database.claiming:
            return super().claim(scopes)

    def open(self, request: setu.WriteRequest) -> Any:
        writer = super().open(request)
        if not isinstance(writer, ChangeWriter):
            return writer
        streams = {target.stream.qualified_name for target in request.targets}
        last_saved = int if self._local else self._checkpoints.last_saved
        return BufferingWriter(writer, streams, self._duckdb.database, last_saved)


class DuckdbSinkDialect(DuckdbDialect):
    max_columns = 10_000
    savepoint = None
    single_writer = True
    keeps_temporary = False
    defers_primary_key = records_keys = takes_cascades = True
    accepts_text_fallback = True
    text_fallbacks_of = ("postgres",)
    compares_changes = False
    for_update = ""
    empty_temporary = "DROP TABLE {}"
    tables_sql = (
        f"SELECT schema_name, table_name FROM duckdb_tables() WHERE {catalog.HERE}"
        " AND table_name = {}"
    )

    column_type = staticmethod(types.column_type)
    wider_type = staticmethod(types.wider_type)
    fold = staticmethod(types.fold)
    prepare = staticmethod(values.prepare)

    def __init__(self, config: DuckdbSinkConfig) -> None:
        super().__init__(config)
        self._sizes: dict[TableName, int] = {}

    def exists(self) -> bool:
        return self.database.exists()

    def new_connection(self) -> Connection:
        if not self.exists():
            self.database.create()
        return super().new_connection()

    def before_writing(self, session: Session) -> Callable[[], None]:
        stack = ExitStack()
        stack.enter_context(self.database.writing())
        return stack.close

    def locks(self) -> Locks:
        return FileLocks(self.database.path)

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        return self.describe_tables(session, [name])[0]

    def describe_tables(self, session: Session, names: Sequence[TableName]) -> list[Table | None]:
        with session.connection.session():
            found = catalog.find(session.connection, names)
            self._sizes = self._sizes | {each.name: each.size or 0 for each in found if each}
            return catalog.tables(session.connection, found)

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        if types.fold(target.stream.namespace or "") in _OWN_SCHEMAS:
            yield f"DuckDB keeps {target.stream.namespace} for itself; give another with --to"
        for column in match(target.stream.schema.names, table)[0].values() if table else ():
            if table and not types.parse(column.type).is_writable:
                yield messages.unwritable(table, column)

    # Tables

    def create_namespace(self, session: Session, name: str) -> None:
        session.run(f"CREATE SCHEMA IF NOT EXISTS {self.catalog}.{self.quote(name)}")

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        session.run(f"CREATE TABLE {session.table(name)} ({body})")
        self._mark(session, name, Mark(first_load=first_load))

    def add_primary_key(self, session: Session, table: Table, key: Sequence[str]) -> None:
        self._mark(session, table.name, Mark(table.identity, key=tuple(key) or table.primary_key))

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        [found] = catalog.find(session.connection, [table.name])
        if found and found.indexes:
            super().create_like(session, table, name, indexes)
            return
        super().create_like(session, table, name, False)
        self._mark(session, name, Mark(key=table.primary_key if indexes else ()))

    def swap_tables(self, session: Session, table: Table, staging: Table) -> bool:
        """Views find the new table by its name."""
        [found] = catalog.find(session.connection, [table.name])
        notes = (
            f"FROM duckdb_columns() WHERE {catalog.HERE} AND schema_name = ? AND table_name = ?"
            " AND comment IS NOT NULL"
        )
        beside = table.name.namespace == staging.name.namespace
        if not (beside and found) or found.indexes or session.run(notes, *table.name):
            return False
        session.run(f"DROP TABLE {session.table(table.name)}")
        new_name = self.quote(table.name.name)
        session.run(f"ALTER TABLE {session.table(staging.name)} RENAME TO {new_name}")
        self._comment(session, table.name, found.comment or "")
        return True

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        old = {column.name: column for column in table.columns}
        for column in columns:
            before, name = old[column.name], self.quote(column.name)
            alter = f"ALTER TABLE {session.table(table.name)} ALTER {name}"
            if column.type != before.type:
                value = types.conversion(name, types.parse(before.type), types.parse(column.type))
                session.run(f"{alter} TYPE {column.type} USING {value}")
            if column.nullable and not before.nullable:
                session.run(f"{alter} DROP NOT NULL")

    def _mark(self, session: Session, name: TableName, mark: Mark) -> None:
        self._comment(session, name, str(mark))

    def _comment(self, session: Session, name: TableName, text: str) -> None:
        session.run(f"COMMENT ON TABLE {session.table(name)} IS {self.literal(text)}")

    # Rows

    def load(
        self,
        session: Session,
        table: TableName,
        columns: Sequence[Column],
        arrays: Sequence[pa.Array],
    ) -> None:
        # Each column has blocks of its own, and a value is copied a few times on its way.
        self.database.reserve((len(arrays) << 21) + 6 * sum(array.nbytes for array in arrays))
        connection = session.connection
        if table.namespace is None:  # a temporary table
            connection.incoming += len(arrays[0])
            self._reserve_for_deletes(connection.incoming)
        if connection.incoming or len(arrays[0]) >= _BULK_ROWS:
            self.database.expect(bulk=not connection.incoming)
        names = self.names(column.name for column in columns)
        with connection.session() as duck, values.registered(duck, arrays):
            duck.execute(self.insert(session.table(table), names, f"FROM {values.ROWS}"))

    def _reserve_for_deletes(self, rows: int) -> None:
        """Until the commit, DuckDB keeps 8 bytes for each of 2,048 rows around a deleted one."""
        around = min(2048 * rows, sum(self._sizes.values()), _MOST_AROUND)
        self.database.reserve((48 << 20) + 8 * around)

    def delete(self, join: Join, only: str, where: str) -> str:
        return (
            f"DELETE FROM {join.table} AS t USING {join.source} s"
            f" WHERE {join.on} AND {only} AND {where}"
        )

    def merge(self, join: Join, values: Mapping[str, str], where: str) -> str | None:
        """By deleting and inserting. An UPDATE would have DuckDB write whole row groups anew."""
        table, names = join.target, ", ".join(join.columns)
        if table is None:
            return None
        stored = (self.quote(column.name) for column in table.columns if not column.computed)
        others = [name for name in stored if name not in join.columns]
        steps = [self.delete(join, "1 = 1", where)]
        if table.referenced_by:  # a row that another refers to cannot be deleted
            steps = list(self._updates(join, table, values, where))
        elif others:
            kept = ", ".join([*(f"s.{n}" for n in join.columns), *(f"t.{n}" for n in others)])
            steps = [
                f"CREATE OR REPLACE TEMPORARY TABLE {_CHANGED} AS SELECT {kept}"
                f" FROM {join.source} s JOIN {join.table} t ON {join.on} WHERE {where}",
                self.delete(replace(join, source=_CHANGED), "1 = 1", "1 = 1"),
                self.insert(join.table, ", ".join([names, *others]), f"FROM {_CHANGED}"),
            ]
        new = f"SELECT {names} FROM {join.source} s ANTI JOIN {join.table} t ON {join.on}"
        return "; ".join([*steps, self.insert(join.table, names, new)])

    def _updates(
        self, join: Join, table: Table, values: Mapping[str, str], where: str
    ) -> Iterator[str]:
        for column in table.columns:
            name = self.quote(column.name)
            if column.type in _FLOATS and name in values:  # DuckDB skips 0.0 becoming -0.0
                flips = f"t.{name} = 0 AND s.{name} = 0 AND signbit(t.{name}) <> signbit(s.{name})"
                yield self.update(join, {name: "'-inf'"}, f"{where} AND {flips}")
        if values:
            yield self.update(join, values, where)

    def differs(self, columns: Sequence[Column]) -> str:
        pairs = (self.sides(column, self._exactly) for column in columns)
        return f"({' OR '.join(f'{old} IS DISTINCT FROM {new}' for old, new in pairs)})"

    def _exactly(self, value: str, column: Column) -> str:
        type = types.parse(column.type)
        if type.name in _FLOATS:
            return f"({value}, {value} = 0 AND signbit({value}))"
        if type.children or type.name in _LOOSE:
            return f"CAST({value} AS VARCHAR)"
        return self.ordered(value, column)

    def ordered(self, value: str, column: Column) -> str:
        return f"encode({value})" if column.loose else value

    # Samples

    def digest(self, value: str, column: Column) -> str:
        return f"md5(CAST({value} AS VARCHAR))"

    def sha256(self, value: str) -> str:
        return f"sha256(CAST({value} AS VARCHAR))"

    def typed_literal(self, text: str, column: Column) -> str:
        type = types.parse(column.type)
        word = values.special_texts(type).get(text.strip("'"))
        return f"TRY_CAST({self.literal(word) if word else text} AS {type.sql})"

    def binary_literal(self, digits: str) -> str:
        return f"unhex('{digits}')"
