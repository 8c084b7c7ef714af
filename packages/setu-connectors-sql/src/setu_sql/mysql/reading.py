"""MySQL as a source. Each part is one statement, and sees the table as it was when that began."""

from __future__ import annotations

from collections.abc import Collection, Generator
from dataclasses import replace
from datetime import UTC
from functools import partial

import pyarrow as pa
import pymysql

import setu
from setu_sql.config import MysqlSourceConfig
from setu_sql.database import Connection, rows
from setu_sql.mysql import catalogue, types, wire
from setu_sql.mysql.changes.source import MysqlSource
from setu_sql.mysql.connection import database, literal
from setu_sql.source import row_stores
from setu_sql.source.dialect import Column, Dialect, Fetched, Key, Select

_DENIED = 1142

# A transaction holds this lock from before its first write to a table until it ends.
_OPEN_TRANSACTIONS = """
SELECT DISTINCT CONCAT(owner_thread_id, ' ', owner_event_id) FROM performance_schema.metadata_locks
WHERE object_type = 'TABLE' AND object_schema = DATABASE() AND lock_type LIKE 'SHARED\\_WRITE%'
"""


def source(config: MysqlSourceConfig) -> MysqlSource:
    return MysqlSource(dialect(config), config)


def dialect(config: MysqlSourceConfig) -> Dialect:
    made = Dialect(
        database=database(config, writes=False),
        catalogue=catalogue.streams,
        describe=catalogue.describe,
        refine=lambda _, stream: _dates_nullable(stream) if config.zero_dates == "null" else stream,
        fetch=partial(_fetch, config.zero_dates),
        output=_output,
        key_literal=_literal,
        key_column=_key_column,
        compare=_compare,
        beyond=_beyond,
        countable=_is_a_day,
        sort_key=_sort_key,
        indexed=catalogue.indexed,
        clock=lambda c: rows(c, "SELECT UTC_TIMESTAMP(6)")[0][0].replace(tzinfo=UTC),
        open_transactions=_open_transactions,
        uncommitted=_uncommitted,
    )
    as_stored = replace(made, fetch=partial(_fetch, "reject"))  # a cut must keep its zero date
    return replace(made, boundaries=partial(_boundaries, as_stored))


def _dates_nullable(stream: setu.Stream) -> setu.Stream:
    fields = (f.with_nullable(f.nullable or types.is_day(f.type)) for f in stream.schema)
    return replace(stream, schema=pa.schema(fields))


def _fetch(
    zero_dates: str, connection: Connection, select: Select
) -> Generator[Fetched, None, None]:
    count = len(wire.start_query(connection, select.sql))
    for sent in wire.columns(connection, count, select.batch_rows, select.batch_bytes):
        pairs = [types.decode(*pair, zero_dates) for pair in zip(select.schema, sent, strict=True)]
        schema = pa.schema(field for field, _ in pairs)
        yield Fetched(pa.RecordBatch.from_arrays([array for _, array in pairs], schema=schema))


def _output(column: Column) -> str:
    name = types.of(column.field).name
    if name in ("float", "double"):  # or the server would print fewer digits than there are
        return f"CAST({column.sql} AS DOUBLE)"
    padded = " zerofill" in (setu.native_type(column.field) or "") and name not in types.TEXTS
    return f"{column.sql} + 0" if name == "bit" or padded else column.sql


def _key_column(column: Column) -> str:
    """An enum sorts by its labels' places, and compares by their text."""
    return f"CONCAT({column.sql})" if types.of(column.field).labels else column.sql


def _literal(field: pa.Field, text: str) -> str:
    kind = field.type
    if kind == pa.binary():
        return "x" + literal(text[2:])
    if pa.types.is_duration(kind):
        return f"SEC_TO_TIME({row_stores.number(text[2:-1])})"
    if pa.types.is_floating(kind):
        return f"CAST({literal(text)} AS {'FLOAT' if kind == pa.float32() else 'DOUBLE'})"
    if kind == pa.bool_():
        return "true" if text == "true" else "false"
    if setu.is_number(kind) or types.of(field).name == "decimal":
        return row_stores.number(text)  # unquoted, since a string would be compared as a float
    return literal(text.removesuffix("Z") if pa.types.is_timestamp(kind) else text)


def _boundaries(made: Dialect, connection: Connection, stream: setu.Stream, size: int) -> list[Key]:
    """Only along an integer: a long number may be kept, and so ordered, as text."""
    whole = pa.types.is_integer(stream.schema.field(stream.key[0]).type)
    return row_stores.boundaries(made, connection, stream, size) if whole else []


def _sort_key(column: Column) -> str | None:
    type = types.of(column.field)
    if type.name in types.TEXTS and type.logical != "decimal":
        return f"CAST(CONVERT({column.sql} USING utf8mb4) AS BINARY)"
    ordered = type.name in (*types.INTEGERS, "decimal", "date", "datetime", "timestamp")
    return column.sql if ordered else None


def _compare(column: Column, op: str, text: str) -> str | None:
    subject, type = _sort_key(column), types.of(column.field)
    if subject is None:
        return None
    if type.name in types.TEXTS:
        if op == "=" and text.isascii():  # equal bytes are equal in any collation: use the index
            return f"{column.sql} = {literal(text)}"
        return f"{subject} {op} x'{text.encode().hex()}'"
    if type.name == "timestamp" and not "1970-01-02" < text < "2038-01-19":
        return None
    return f"{subject} {op} {_literal(column.field, text)}" if len(text) < 66 else None


def _beyond(column: Column) -> str | None:
    """Only what the index can find. A date such as 2022-11-00 sorts where its digits put it."""
    name = types.of(column.field).name
    first = {"date": "0000-01-01", "datetime": "0000-01-01", "timestamp": "1970-01-01 00:00:01"}
    return f"{column.sql} < '{first[name]}'" if name in first else None


def _is_a_day(column: Column) -> str | None:
    dated = types.of(column.field).name in ("date", "datetime")
    return f"DAY({column.sql}) BETWEEN 1 AND DAY(LAST_DAY({column.sql}))" if dated else None


def _uncommitted(connection: Connection, sql: str) -> int:
    """Any user may read so, unlike the list of open transactions."""
    rows(connection, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")  # for the next one only
    rows(connection, "START TRANSACTION READ ONLY")
    [(found,)] = rows(connection, sql)
    rows(connection, "ROLLBACK")
    return int(found)


def _open_transactions(connection: Connection) -> Collection[str]:
    try:
        return [name for (name,) in rows(connection, _OPEN_TRANSACTIONS)]
    except pymysql.OperationalError as error:
        if error.args[0] != _DENIED:
            raise
        return ()
