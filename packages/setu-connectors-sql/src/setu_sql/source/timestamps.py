"""Timestamps that arrive as text, since they can be finer or older than Arrow's."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.connection import Connection
from setu_sql.dialect import Dialect
from setu_sql.reads import ColumnRef

_NANOSECOND_YEARS = "1678-01-01 00:00:00.0", "2262-01-01 00:00:00.0"
"""From the first up to the second, a time fits in 64 bits of nanoseconds."""

_ZONE = r"(?P<time>:\d\d(?:\.\d+)?) ?(?P<zone>[-+A-Za-z].*)$"
_UTC = re.compile(r"[-+]00(:?00)?|Z|UTC|GMT")


def has_nanoseconds(kind: pa.DataType) -> bool:
    return getattr(kind, "unit", None) == "ns"


def beyond_nanoseconds(dialect: Dialect, column: ColumnRef) -> str | None:
    """A condition for the timestamps that a column of nanoseconds cannot hold."""
    if not (pa.types.is_timestamp(column.field.type) and has_nanoseconds(column.field.type)):
        return None
    first, end = (dialect.key_literal(column.field, each) for each in _NANOSECOND_YEARS)
    return f"{column.sql} < {first} OR {column.sql} >= {end}"


def cut_nanoseconds(dialect: Dialect, connection: Connection, stream: setu.Stream) -> setu.Stream:
    """If asked for, the stream in microseconds, without a key that nanoseconds made unique."""
    if dialect.config.nanoseconds == "keep":
        return stream
    fine = [field.name for field in stream.schema if has_nanoseconds(field.type)]

    def cut(kind: pa.DataType) -> pa.DataType:
        return pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us", kind.tz)

    schema = pa.schema(f.with_type(cut(f.type)) if f.name in fine else f for f in stream.schema)
    return replace(
        stream, schema=schema, key=stream.key if set(fine).isdisjoint(stream.key) else ()
    )


def require_utc(field: pa.Field, text: pa.Array) -> None:
    """Stop at a timestamp with another zone, since Arrow keeps only the instant."""
    zones = pc.struct_field(pc.extract_regex(text, _ZONE), "zone").unique().drop_null()
    if any(not _UTC.fullmatch(zone) for zone in zones.to_pylist()):
        raise setu.ConfigError(
            f"{field.name}: a timestamp is stored with a zone other than UTC, which the copy would "
            "lose; add --source-option zone_offsets=utc to keep just the instant, or convert the "
            "column to text in a --query"
        )


def parse(field: pa.Field, text: pa.Array) -> tuple[pa.Field, pa.Array]:
    """From text in UTC or in no zone. If the type lacks a value, the column stays text."""
    kind = field.type
    if kind.tz:
        require_utc(field, text)
        text = pc.replace_substring_regex(text, _ZONE, r"\1")
    if kind.unit == "us" and (pc.max(pc.binary_length(text)).as_py() or 0) > 26:
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    first, end = _NANOSECOND_YEARS if has_nanoseconds(kind) else ("0001", "A")
    if not pc.any(pc.or_(pc.less(text, first), pc.greater_equal(text, end))).as_py():
        try:
            return field, text.cast(pa.timestamp(kind.unit)).view(kind)
        except pa.ArrowInvalid:  # a day that only the Julian calendar has
            pass
    return setu.text_fallback(field), pc.binary_join_element_wise(text, "Z" if kind.tz else "", "")
