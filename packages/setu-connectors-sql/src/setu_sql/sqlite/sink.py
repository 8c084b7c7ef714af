"""SQLite as a sink. One transaction writes at a time, so a run has one writer."""

from __future__ import annotations

import hashlib
import math
import re
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.connection import Connection
from setu_sql.dialect import Session
from setu_sql.file_locks import FileLocks
from setu_sql.locks import Locks
from setu_sql.schema import Column, Table, TableName, new_mark
from setu_sql.sqlite import catalog, foreign_keys, types
from setu_sql.sqlite.connection import SqliteDialect
from setu_sql.writes import DataError

_SPARSE_RUN = 256
_PYTHON_VALUES = 100_000
_ROW_FAULTS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
_ROWS_AT_ONCE = 2048
_ATTACHED = """
SELECT sql FROM main.sqlite_master
WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL
"""


class SqliteSinkDialect(SqliteDialect):
    max_columns = 1994
    single_writer = True
    hash_joins = False
    lists_foreign_keys = True
    enforces_foreign_keys = False
    for_update = ""

    column_type = staticmethod(types.column_type)
    wider_type = staticmethod(types.wider_type)
    prepare = staticmethod(types.prepare)
    tables_sql = "SELECT NULL, name FROM main.sqlite_master WHERE name = {} COLLATE NOCASE"

    def exists(self) -> bool:
        return self.path.exists()

    def new_connection(self) -> Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.open("rwc")

    def configure(self, connection: Connection) -> None:
        connection.create_collation("setu_number", _compare_numbers)
        connection.create_function("setu_sha256", 1, lambda v: hashlib.sha256(v or b"").hexdigest())
        # So that renaming a table leaves the views and foreign keys that name it alone.
        connection.execute("PRAGMA legacy_alter_table = ON")

    def before_writing(self, session: Session) -> Callable[[], None] | None:
        """Use WAL, so that commits and readers (a source in this file) do not block each other."""
        [(mode,)] = session.run("PRAGMA journal_mode")
        if mode == "wal":
            return None
        session.run("PRAGMA journal_mode = WAL")

        def restore() -> None:
            # While another program has the file open, it has to stay as it is.
            with suppress(sqlite3.Error), closing(self.connect()) as connection:
                connection.executescript(f"PRAGMA busy_timeout = 0; PRAGMA journal_mode = {mode}")

        return restore

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        table = catalog.describe_table(session, name)
        if table and getattr(self.config, "foreign_keys", None) == "ignore":
            return replace(table, references=(), foreign_keys=())
        return table

    def locks(self) -> Locks:
        return FileLocks(self.path)

    def begin(self, scopes: Sequence[str]) -> str:
        return "BEGIN IMMEDIATE"

    def fold(self, name: str) -> str:
        return name.encode().lower().decode()  # only ASCII letters

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        if target.stream.name.lower().startswith("sqlite_"):
            yield "SQLite keeps names that start with sqlite_ for itself; give another with --to"

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        """SQLite keeps the statement, and with it the comment."""
        session.run(f"CREATE TABLE {session.table(name)} ({body} /* {new_mark()} */)")

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        body = foreign_keys.without(catalog.table_body(session, table))
        session.run(f"CREATE TABLE {session.table(name)} {body}")
        have = catalog.describe_table(session, name)
        for index in table.indexes:
            if have and index.unique and index not in have.indexes:
                names = self.names(index.columns)
                on = f"{session.table(name)} ({names})"
                session.run(f"CREATE UNIQUE INDEX _setu_{secrets.token_hex(8)} ON {on}")

    def swap_tables(self, session: Session, table: Table, staging: Table) -> bool:
        """Views find the new table by its name."""
        if session.run(_ATTACHED, table.name.name) or catalog.table_body(
            session, table
        ) != catalog.table_body(session, staging):
            return False
        session.run(f"DROP TABLE {session.table(table.name)}")
        session.run(
            f"ALTER TABLE {session.table(staging.name)} RENAME TO {session.table(table.name)}"
        )
        return True

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """SQLite cannot alter a column, so the table is rebuilt, with its indexes and triggers."""
        body = catalog.table_body(session, table)
        wanted = {column.name: column for column in columns}
        for old in (column for column in table.columns if column.name in wanted):
            before = self.definition(old)
            if before not in body:
                raise setu.FatalError(
                    f"{table.name}.{old.name} was declared by hand, so Setu cannot make it "
                    f"{wanted[old.name].type}; change it yourself, or add a cast step"
                )
            body = body.replace(before, self.definition(wanted[old.name]), 1)
        attached = session.run(_ATTACHED, table.name.name)
        name, aside = session.table(table.name), f"_setu_{secrets.token_hex(8)}"
        session.run(f"ALTER TABLE {name} RENAME TO {aside}")
        session.run(f"CREATE TABLE {name} {body}")
        kept = [column for column in table.columns if not column.computed]
        names = self.names(column.name for column in kept)
        insert = f"INSERT INTO {name} ({names}) VALUES ({', '.join('?' * len(kept))})"
        cursor = session.connection.execute(f"SELECT {names} FROM {aside}")
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            pairs = zip(kept, zip(*rows, strict=True), strict=True)
            converted = [
                _converted(old, wanted.get(old.name, old), values) for old, values in pairs
            ]
            session.connection.executemany(insert, zip(*converted, strict=True))
        session.run(f"DROP TABLE {aside}")
        for (sql,) in attached:
            session.run(sql)

    def insert(self, table: str, names: str, source: str) -> str:
        """OR ABORT overrules a table's own ON CONFLICT, which would drop rows silently."""
        return f"INSERT OR ABORT INTO {table} ({names}) {source}"

    def load(
        self,
        session: Session,
        table: TableName,
        columns: Sequence[Column],
        arrays: Sequence[pa.Array],
    ) -> None:
        names = self.names(column.name for column in columns)
        name, filled = session.table(table), sum(len(each) - each.null_count for each in arrays)
        if filled * 20 < len(arrays[0]) * len(arrays):
            for marks, rows in _sparse_rows(arrays):
                session.connection.executemany(self.insert(name, names, f"VALUES ({marks})"), rows)
            return
        sql = self.insert(name, names, f"VALUES ({','.join('?' * len(columns))})")
        step = max(1, _PYTHON_VALUES // len(arrays))
        for start in range(0, len(arrays[0]), step):
            values = [array.slice(start, step).to_pylist() for array in arrays]
            session.connection.executemany(sql, zip(*values, strict=True))

    def data_error(self, error: Exception, table: Table) -> DataError | None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _ROW_FAULTS:
            return None
        reason = re.sub(rf"(?<=[:,] ){re.escape(table.name.name)}\.", "", str(error))
        return DataError(reason, duplicate=reason.startswith("UNIQUE"))

    def differs(self, columns: Sequence[Column]) -> str:
        """A column with no affinity holds both 1 and 1.0, which are equal."""
        names = [self.quote(column.name) for column in columns]
        untyped = [self.quote(c.name) for c in columns if c.type.upper() in ("", "ANY", "BLOB")]

        def unlike(value: str, names: Sequence[str]) -> str:
            old, new = (
                ", ".join(value.format(f"{side}.{name}") for name in names) for side in "ts"
            )
            return f"({old}) IS NOT ({new})"

        types = f" OR {unlike('typeof({})', untyped)}" if untyped else ""
        return f"({unlike('{} COLLATE BINARY', names)}{types})"

    def ordered(self, value: str, column: Column) -> str:
        numbers = column.type.upper().startswith("DECIMAL_TEXT")
        return f"{value} COLLATE {'setu_number' if numbers else 'BINARY'}"

    def digest(self, value: str, column: Column) -> str:
        return f"typeof({value}) || {self.sha256(value)}"

    def sha256(self, value: str) -> str:
        return f"setu_sha256(CAST({value} AS BLOB))"

    def remainder(self, value: str, divisor: int) -> str:
        return f"{value} % {divisor}"

    def last_rows_filter(self, session: Session, table: Table) -> str | None:
        """A table with a primary key may have no rowid."""
        last = f"(SELECT max(rowid) FROM {session.table(table.name)})"
        return None if table.primary_key else f"rowid > {last} - 1000"


def _sparse_rows(arrays: Sequence[pa.Array]) -> Iterator[tuple[str, list[list[object]]]]:
    """Runs of rows, each with its VALUES. A column that is empty in a run needs no binding."""
    size, alike = len(arrays[0]), defaultdict(list)
    for column, array in enumerate(arrays):
        if array.null_count < size:
            alike[array.type].append(column)
    cells: list[dict[int, object]] = [{} for _ in range(size)]
    for columns in alike.values():
        joined = pa.concat_arrays([arrays[column] for column in columns])
        places = pc.indices_nonzero(joined.is_valid())
        for place, value in zip(places.to_pylist(), joined.take(places).to_pylist(), strict=True):
            cells[place % size][columns[place // size]] = value
    for start in range(0, size, _SPARSE_RUN):
        run = cells[start : start + _SPARSE_RUN]
        used, marks = sorted(set().union(*run)), ["NULL"] * len(arrays)
        for column in used:
            marks[column] = "?"
        # SQLite takes NaN for NULL, and Python binds it many times faster than None.
        yield ",".join(marks), [[*map(row.get, used, repeat(math.nan))] for row in run]


def _converted(old: Column, new: Column, values: Sequence[object]) -> Sequence[object]:
    """Written as new rows will be, so that 1.50 and 1.500 stay one key."""
    if old.type == new.type:
        return values
    field = types.as_field(old.name, old.type)
    array = types.to_arrow(values, field)
    if array is None:
        array, field = types.as_text(values), field.with_type(pa.string())
    fitted, misfits = types.prepare(field, array, new)
    converted = list(fitted.to_pylist())
    for index in misfits:  # written by another program; it stays as it was
        converted[index] = values[index]
    return converted


def _compare_numbers(first: str, second: str) -> int:
    try:
        return int(Decimal(first).compare(Decimal(second)))
    except (InvalidOperation, ValueError):
        return (first > second) - (first < second)
