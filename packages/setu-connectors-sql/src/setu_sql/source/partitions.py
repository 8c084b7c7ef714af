"""Ways to cut a table into key ranges, and the check of a key that is not enforced."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.reads import Key, Select
from setu_sql.source import statements

MAX_PARTS = 32


def by_value(dialect: Dialect, connection: Connection, stream: setu.Stream, size: int) -> list[Key]:
    """Evenly spread over the values of the key's first column, if that is an exact number."""
    field = statements.column(dialect, stream, stream.key[0]).field
    parts = min((stream.estimated_rows or 0) // size, MAX_PARTS)
    exact = pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)
    if parts < 2 or not (exact or setu.logical_type(field) == "decimal"):
        return []
    order = statements.key_order(dialect, stream)

    def first(conditions: list[str], order: list[str]) -> list[Key]:
        batches = dialect.fetch(connection, _first_key(dialect, stream, conditions, order))
        return [list(row.values()) for got in batches for row in setu.text_rows(got.data)]

    ends = [int(Decimal(row[0])) for row in first([], order) + first([], [f"{order[0]} DESC"])]
    cuts: list[Key] = []
    for part in range(1, parts if len(ends) == 2 else 0):
        found = first([f"{order[0]} >= {ends[0] + (ends[1] - ends[0]) * part // parts}"], order)
        cuts += [cut for cut in found if cut not in cuts]
    return cuts


def by_row_number(
    dialect: Dialect, connection: Connection, stream: setu.Stream, size: int
) -> list[Key]:
    """Every so many keys, found by numbering them all. Cheap only in a columnar database."""
    total = stream.estimated_rows or 0
    parts = min(total // size, MAX_PARTS)
    if parts < 2:
        return []
    key = [statements.column(dialect, stream, name) for name in stream.key]
    names, order = ", ".join(c.sql for c in key), ", ".join(statements.key_order(dialect, stream))
    sql = (
        f"SELECT {', '.join(map(dialect.output, key))} FROM"
        f" (SELECT {names}, row_number() OVER (ORDER BY {order}) AS setu_place"
        f" FROM {statements.named(dialect, stream)} s) s"
        f" WHERE setu_place % {total // parts + 1} = 0 ORDER BY setu_place"
    )
    select = Select(sql=sql, schema=pa.schema(c.field for c in key), stream=stream)
    found = (row for got in dialect.fetch(connection, select) for row in setu.text_rows(got.data))
    return [list(row.values()) for row in found]


def key_at(dialect: Dialect, stream: setu.Stream, conditions: list[str], place: int) -> Select:
    """The key of one row, counted from 1 in key order."""
    first = _first_key(dialect, stream, conditions, statements.key_order(dialect, stream))
    return replace(first, sql=f"{first.sql} OFFSET {place - 1}", ordered=True)


def _first_key(
    dialect: Dialect, stream: setu.Stream, conditions: list[str], order: list[str]
) -> Select:
    key = [statements.column(dialect, stream, name) for name in stream.key]
    sql = statements.select(dialect, stream, map(dialect.output, key), conditions, order, 1)
    return Select(sql=sql, schema=pa.schema(c.field for c in key), stream=stream)


def with_checked_key(dialect: Dialect, connection: Connection, stream: setu.Stream) -> setu.Stream:
    """The stream, without its key if two rows share it."""
    table, key = statements.named(dialect, stream), dialect.names(stream.key)
    if key and rows(
        connection, f"SELECT 1 FROM {table} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    ):
        note = f"rows share the declared key ({', '.join(stream.key)}), so it is not used"
        return replace(stream, key=(), notes=(*stream.notes, note))
    return stream
