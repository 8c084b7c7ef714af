"""SQLite as a sink. One transaction writes at a time, so a run has one writer."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from hashlib import sha256
from pathlib import Path

import pyarrow as pa

import setu
from setu_sql.config import SqliteSinkConfig
from setu_sql.database import Connection, Database
from setu_sql.sink.dialect import Catalogue, DataError, Dialect, Lookup, Types
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table, TableName
from setu_sql.sqlite import columns, tables
from setu_sql.sqlite.connection import database
from setu_sql.sqlite.locks import FileLocks

# OR ABORT overrules a table's own ON CONFLICT, which would drop rows without a word.
_INSERT = "INSERT OR ABORT INTO {} ({}) {}"
_PYTHON_VALUES = 100_000
_ROW_FAULTS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)


def sink(config: SqliteSinkConfig) -> SqlSink:
    path, plain = Path(config.path), database(config, create=True)
    db = replace(plain, connect=partial(_connect, plain.connect))
    dialect = Dialect(
        database=db,
        types=Types(
            column_type=columns.column_type, widened=columns.widened, prepare=columns.prepare
        ),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            swap=tables.swap,
            problems=lambda session, target, table: list(_problems(target)),
        ),
        lookup=Lookup(
            digest=lambda value, column: f"typeof({value}) || {_sha256(value)}",
            sha256=_sha256,
            remainder="{} % {}".format,
            tail=_tail,
        ),
        locks=partial(FileLocks, path),
        exists=path.exists,
        opening=_use_write_ahead_log,
        max_columns=1994,  # incoming rows have up to six more
        fold=lambda name: name.encode().lower().decode(),  # only ASCII letters
        single_writer=True,
        begin=lambda scopes: "BEGIN IMMEDIATE",
        load=_load,
        data_error=_data_error,
        insert=_INSERT.format,
        differs=_differs,
        ordered=_ordered,
        hash_joins=False,
    )
    return SqlSink(dialect, local=config.checkpoints == "local")


def _connect(connect: Callable[[], Connection]) -> Connection:
    connection = connect()
    connection.create_collation("setu_number", _compare_numbers)
    connection.create_function("setu_sha256", 1, lambda value: sha256(value or b"").hexdigest())
    # So that renaming a table leaves the views and foreign keys that name it alone.
    connection.execute("PRAGMA legacy_alter_table = ON")
    return connection


def _use_write_ahead_log(session: Session) -> Callable[[], None] | None:
    """So that readers, such as a source in the same file, and commits do not block each other."""
    [(mode,)] = session.run("PRAGMA journal_mode")
    if mode == "wal":
        return None
    session.run("PRAGMA journal_mode = WAL")

    def restore() -> None:
        # While another program has the file open, it has to stay as it is.
        with suppress(sqlite3.Error), closing(session.database.connect()) as connection:
            connection.executescript(f"PRAGMA busy_timeout = 0; PRAGMA journal_mode = {mode}")

    return restore


def _load(
    session: Session, table: TableName, written: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    names = session.database.names(column.name for column in written)
    sql = _INSERT.format(session.table(table), names, f"VALUES ({','.join('?' * len(written))})")
    step = max(1, _PYTHON_VALUES // len(arrays))
    for start in range(0, len(arrays[0]), step):
        values = [array.slice(start, step).to_pylist() for array in arrays]
        session.connection.executemany(sql, zip(*values, strict=True))


def _data_error(error: Exception, table: Table) -> DataError | None:
    if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _ROW_FAULTS:
        return None
    reason = re.sub(rf"(?<=[:,] ){re.escape(table.name.name)}\.", "", str(error))
    return DataError(reason, duplicate=reason.startswith("UNIQUE"))


def _sha256(value: str) -> str:
    return f"setu_sha256(CAST({value} AS BLOB))"


def _tail(session: Session, table: Table) -> str | None:
    """A table with a primary key may have no rowid."""
    last = f"(SELECT max(rowid) FROM {session.table(table.name)})"
    return None if table.primary_key else f"rowid > {last} - 1000"


def _differs(db: Database, compared: Sequence[Column]) -> str:
    """A column with no affinity holds both 1 and 1.0, which are equal."""
    names = [db.quote(column.name) for column in compared]
    untyped = [db.quote(c.name) for c in compared if c.type.upper() in ("", "ANY", "BLOB")]

    def unlike(value: str, names: Sequence[str]) -> str:
        old, new = (", ".join(value.format(f"{side}.{name}") for name in names) for side in "ts")
        return f"({old}) IS NOT ({new})"

    types = f" OR {unlike('typeof({})', untyped)}" if untyped else ""
    return f"({unlike('{} COLLATE BINARY', names)}{types})"


def _ordered(value: str, column: Column) -> str:
    numbers = column.type.upper().startswith("DECIMAL_TEXT")
    return f"{value} COLLATE {'setu_number' if numbers else 'BINARY'}"


def _compare_numbers(first: str, second: str) -> int:
    try:
        return int(Decimal(first).compare(Decimal(second)))
    except (InvalidOperation, ValueError):
        return (first > second) - (first < second)


def _problems(target: setu.Target) -> Iterator[str]:
    if target.stream.name.lower().startswith("sqlite_"):
        yield "SQLite keeps names that start with sqlite_ for itself; give another with --to"
