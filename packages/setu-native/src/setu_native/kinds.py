"""Which compiled routine turns a Postgres type into an Arrow type, and back."""

from __future__ import annotations

from enum import IntEnum

import pyarrow as pa


class Kind(IntEnum):
    """In the order of `enum kind` in columns.h."""

    BOOL, BITS16, BITS32, BITS64, OID, DATE, TIME, TIMESTAMP, DECIMAL, BYTES = range(10)
    JSONB, UUID_TEXT, NUMERIC_TEXT, DATE_TEXT, TIME_TEXT, TIMESTAMP_TEXT = range(10, 16)
    TIMESTAMPTZ_TEXT = 16


Routine = tuple[int, int, int]
"""A kind, with a decimal's precision and scale."""

_TYPED = {
    "bool": (pa.bool_(), Kind.BOOL),
    "int2": (pa.int16(), Kind.BITS16),
    "int4": (pa.int32(), Kind.BITS32),
    "int8": (pa.int64(), Kind.BITS64),
    "float4": (pa.float32(), Kind.BITS32),
    "float8": (pa.float64(), Kind.BITS64),
    "bytea": (pa.binary(), Kind.BYTES),
    "date": (pa.date32(), Kind.DATE),
    "time": (pa.time64("us"), Kind.TIME),
    "timestamp": (pa.timestamp("us"), Kind.TIMESTAMP),
    "timestamptz": (pa.timestamp("us", "UTC"), Kind.TIMESTAMP),
}
_AS_TEXT = dict.fromkeys(["text", "varchar", "bpchar", "name", "json"], Kind.BYTES) | {
    "jsonb": Kind.JSONB,
    "uuid": Kind.UUID_TEXT,
    "numeric": Kind.NUMERIC_TEXT,
    "date": Kind.DATE_TEXT,
    "time": Kind.TIME_TEXT,
    "timestamp": Kind.TIMESTAMP_TEXT,
    "timestamptz": Kind.TIMESTAMPTZ_TEXT,
}
_DECODED = {(name, arrow): kind for name, (arrow, kind) in _TYPED.items()}
_DECODED |= {(name, pa.string()): kind for name, kind in _AS_TEXT.items()}
_DECODED["oid", pa.int64()] = Kind.OID
_ENCODED = dict(_TYPED.values()) | {pa.string(): Kind.BYTES}
_FROM_CSV = {
    "bool": Kind.BOOL,
    "int8": Kind.BITS64,
    "numeric": Kind.DECIMAL,
    "date": Kind.DATE,
    "timestamp": Kind.TIMESTAMP_TEXT,
    "timestamptz": Kind.TIMESTAMPTZ_TEXT,
    "text": Kind.BYTES,
}


def from_csv(name: str) -> Routine | None:
    return (_FROM_CSV[name], 0, 0) if name in _FROM_CSV else None


def decoding(name: str, arrow: pa.DataType) -> Routine | None:
    """`name` is a built-in type's in `pg_type`."""
    kind = _DECODED.get((name, arrow))
    return (kind, 0, 0) if kind is not None else _decimal(arrow) if name == "numeric" else None


def encoding(arrow: pa.DataType) -> Routine | None:
    return (_ENCODED[arrow], 0, 0) if arrow in _ENCODED else _decimal(arrow)


def _decimal(arrow: pa.DataType) -> Routine | None:
    if pa.types.is_decimal128(arrow) and 0 <= arrow.scale <= 38:
        return Kind.DECIMAL, arrow.precision, arrow.scale
    return None
