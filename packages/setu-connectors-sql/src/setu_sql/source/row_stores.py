"""What the row stores share as sources: times sent as text, and cuts along a key's index."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.database import Connection
from setu_sql.source import statements
from setu_sql.source.dialect import Dialect, Key, Select

NANOSECOND_YEARS = "1678-01-01 00:00:00.0", "2262-01-01 00:00:00.0"
"""From the first up to the second, a time fits in 64 bits of nanoseconds."""

_MAX_PARTS = 32


def is_fine(kind: pa.DataType) -> bool:
    return getattr(kind, "unit", None) == "ns"


def in_microseconds(stream: setu.Stream) -> setu.Stream:
    """The stream with its nanoseconds cut, and without a key that they helped to make unique."""
    fine = [field.name for field in stream.schema if is_fine(field.type)]

    def cut(kind: pa.DataType) -> pa.DataType:
        return pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us", kind.tz)

    schema = pa.schema(f.with_type(cut(f.type)) if f.name in fine else f for f in stream.schema)
    return replace(
        stream, schema=schema, key=stream.key if set(fine).isdisjoint(stream.key) else ()
    )


def timestamps(field: pa.Field, text: pa.Array) -> tuple[pa.Field, pa.Array]:
    """From text in UTC or in no zone. With a value that the type lacks, the column is spelled."""
    kind = field.type
    if kind.unit == "us" and (pc.max(pc.binary_length(text)).as_py() or 0) > 26:
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    first, end = NANOSECOND_YEARS if is_fine(kind) else ("0001", "A")
    if not pc.any(pc.or_(pc.less(text, first), pc.greater_equal(text, end))).as_py():
        try:
            return field, text.cast(pa.timestamp(kind.unit)).view(kind)
        except pa.ArrowInvalid:  # a day that only the Julian calendar has
            pass
    return setu.text_fallback(field), pc.binary_join_element_wise(text, "Z" if kind.tz else "", "")


def number(text: str) -> str:
    """A saved key's value, as a literal."""
    if not re.fullmatch(r"-?\d+(\.\d+)?", text):
        raise setu.FatalError(f"the saved position {text!r} is not a number; use --restart")
    return text


def unreadable(name: str, spelling: str) -> setu.ConfigError:
    return setu.ConfigError(
        f"{name}: Setu cannot read the type {spelling}; leave the column out with --select, or "
        "convert it in a --query"
    )


def boundaries(
    dialect: Dialect, connection: Connection, stream: setu.Stream, size: int
) -> list[Key]:
    """Evenly spread over the values of the key's first column, if that is an exact number."""
    key = [statements.column(dialect, stream, name) for name in stream.key]
    parts, kind = min((stream.estimated_rows or 0) // size, _MAX_PARTS), key[0].field.type
    exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    if parts < 2 or not (exact or setu.logical_type(key[0].field) == "decimal"):
        return []
    schema, order = pa.schema(c.field for c in key), statements.key_order(dialect, stream)

    def first(conditions: list[str], order: list[str]) -> list[Key]:
        sql = statements.select(dialect, stream, map(dialect.output, key), conditions, order, 1)
        batches = dialect.fetch(connection, Select(sql=sql, schema=schema, stream=stream))
        return [list(row.values()) for got in batches for row in setu.text_rows(got.data)]

    ends = [int(Decimal(row[0])) for row in first([], order) + first([], [f"{order[0]} DESC"])]
    cuts: list[Key] = []
    for part in range(1, parts if len(ends) == 2 else 0):
        found = first([f"{order[0]} >= {ends[0] + (ends[1] - ends[0]) * part // parts}"], order)
        cuts += [cut for cut in found if cut not in cuts]
    return cuts
