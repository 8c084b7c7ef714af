"""SQLite's declared types as Arrow types, the type of a new column, and values in both directions.

SQLite does not enforce a declared type, so each comes with a SQL test of whether a value fits it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.schema import Column
from setu_sql.values import Logical, Prepared, failing, not_within, value_type

_DECLARED = re.compile(r"\s*([^(]*?)\s*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\).*)?", re.S)
_DECIMALS = ("DECIMAL", "NUMERIC", "NUMBER", "DECIMAL_TEXT", "MONEY")
_NAMED: dict[str, tuple[pa.DataType, Logical]] = {
    **dict.fromkeys(("BOOLEAN", "BOOL"), (pa.bool_(), None)),
    "DATE": (pa.date32(), None),
    "TIME": (pa.time64("us"), None),
    **dict.fromkeys(
        ("DATETIME", "TIMESTAMP", "TIMESTAMP WITHOUT TIME ZONE"), (pa.timestamp("us"), None)
    ),
    **dict.fromkeys(("TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"), (pa.timestamp("us", "UTC"), None)),
    **dict.fromkeys(("JSON", "JSON_TEXT"), (pa.string(), "json")),
    **dict.fromkeys(("UUID", "UUID_TEXT"), (pa.string(), "uuid")),
    **dict.fromkeys(_DECIMALS, (pa.string(), "decimal")),
}
# SQLite's own rules of affinity, in their order.
_AFFINITIES = (
    ("INT", pa.int64()),
    ("CHAR|CLOB|TEXT", pa.string()),
    ("BLOB", pa.binary()),
    ("REAL|FLOA|DOUB", pa.float64()),
)

# With TEXT in its name, a column keeps digits that SQLite would otherwise put through a float.
_LOGICAL = {"decimal": "DECIMAL_TEXT", "json": "JSON_TEXT", "uuid": "UUID_TEXT", None: "TEXT"}
_PLAIN_NAME = re.compile(
    r"(?i)(?!.*\b(?:as|check|collate|default|not|primary|references|unique)\b)"
    r"[a-z][\w ]*(\(\d+(, ?\d+)?\))?"
)
_LOOKS_NUMERIC = r"(?i)^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$"
_STORED = (pa.int64(), pa.float64(), pa.binary())


def declared_type(declared: str) -> tuple[pa.DataType, Logical]:
    """The null type stands for a declaration that says nothing."""
    parts = _DECLARED.fullmatch(declared.upper())
    name, size, scale = parts.groups() if parts else (declared.upper(), None, None)
    if name in _DECIMALS and size and int(scale or 0) <= int(size) and 0 < int(size) <= 38:
        return pa.decimal128(int(size), int(scale or 0)), None
    if name not in _NAMED:
        return next((t for sign, t in _AFFINITIES if re.search(sign, name)), pa.null()), None
    kind, logical = _NAMED[name]
    if size and int(size) > 6 and hasattr(kind, "unit"):
        kind = pa.time64("ns") if pa.types.is_time(kind) else pa.timestamp("ns", kind.tz)
    return kind, logical


def fits_sql(kind: pa.DataType, logical: Logical, c: str) -> str:
    """A condition on column `c`: its value, if not NULL, is one of that type."""
    types, text = pa.types, f"typeof({c}) = 'text'"
    number = f"typeof({c}) IN ('integer', 'real')"
    if types.is_decimal(kind):
        fits = (
            f"round({c}, {kind.scale}) = {c} AND abs({c} + 0.0) < 1e{kind.precision - kind.scale}"
        )
        digits = f"{text} AND {_plain_number(c)} AND {_decimals(c)} <= {kind.scale}"
        whole = f"instr(ltrim({c}, '-0') || '.', '.') - 1 <= {kind.precision - kind.scale}"
        return f"CASE WHEN {number} THEN {fits} ELSE {digits} AND {whole} END"
    if types.is_date(kind):
        return f"{text} AND date({c}, '+0 days') IS {c}"
    if types.is_time(kind) or types.is_timestamp(kind):
        return f"{text} AND {_is_time_sql(kind, c)}"
    if logical:
        shape = "-".join("[0-9a-f]" * length for length in (8, 4, 4, 4, 12))
        return {
            "decimal": f"{number} OR {text} AND "
            f"({_plain_number(c)} OR {c} IN ('NaN', 'Infinity', '-Infinity'))",
            "json": f"{number} OR {text} AND json_valid({c})",
            "uuid": f"{text} AND {c} GLOB '{shape}'",
        }[logical]
    return {
        pa.bool_(): f"typeof({c}) = 'integer' AND {c} IN (0, 1)",
        pa.int64(): f"typeof({c}) = 'integer'",
        pa.float64(): f"typeof({c}) = 'real'",
        pa.string(): text,
        pa.binary(): f"typeof({c}) = 'blob'",
        pa.null(): "0",
    }[kind]


def _plain_number(c: str) -> str:
    return f"json_valid({c}) AND {c} NOT GLOB '*[^0-9.eE+-]*'"


def _decimals(c: str) -> str:
    return f"length(rtrim(substr({c}, instr({c} || '.', '.') + 1), '0'))"


def _is_time_sql(kind: pa.DataType, c: str) -> str:
    digits = "[0-9]" * (10 if kind.unit == "ns" else 7)
    precise = f"{c} NOT GLOB '*.{digits}*' AND {c} NOT GLOB '* '"
    zoned = f"({c} GLOB '*:*Z' OR {c} GLOB '*:*[+-][0-9][0-9]:[0-9][0-9]')"
    if pa.types.is_time(kind):
        valid = f"{c} GLOB '[0-2][0-9]:*' AND substr({c}, 1, 2) < '24' AND time({c}) NOT NULL"
        return f"{precise} AND {valid} AND NOT {zoned}"
    day = f"date(substr({c}, 1, 10), '+0 days') IS substr({c}, 1, 10)"
    last = f"{c} GLOB '9999-12-31?23:59:59.999*'"  # which julianday rounds out of its range
    valid = f"{day} AND substr({c}, 12, 2) < '24' AND (julianday({c}) NOT NULL OR {last})"
    return f"{precise} AND {valid} AND {'' if kind.tz else 'NOT '}{zoned}"


class Undecodable(bytes):
    """A stored text that is not UTF-8."""


def is_declared_text(field: pa.Field) -> bool:
    """Programs that bind bytes leave their texts in such a column as blobs."""
    return declared_type(setu.native_type(field) or "") == (pa.string(), None)


def to_arrow(values: Sequence[Any], field: pa.Field) -> pa.Array | None:
    """None if a value is not of the field's type. A string array may hold any bytes."""
    kind = field.type
    try:
        stored = pa.array(values)
        if stored.type == kind and kind != pa.binary():
            return stored
        if kind == pa.bool_() and stored.type == pa.int64():
            flags = stored.cast(kind)
            return flags if flags.cast(pa.int64()).equals(stored) else None
    except pa.ArrowException:  # several storage classes
        stored = None
    if kind == pa.binary():  # Arrow would take text for bytes
        return pa.array(values, kind) if set(map(type, values)) <= {bytes, type(None)} else None
    if stored is None or kind == pa.string():
        stored = as_text(values, is_declared_text(field))
    if pa.types.is_timestamp(kind) and stored.type == pa.string():
        try:
            return pc.cast(stored, kind)
        except pa.ArrowInvalid:
            pass
    fitted, misfits = setu.fit(stored, kind)
    return None if misfits else fitted


def as_text(values: Sequence[Any], blobs_are_text: bool = False) -> pa.Array:
    kept = {type(None), str, Undecodable, *[bytes] * blobs_are_text}
    texts = [value if type(value) in kept else _text(value) for value in values]
    return pa.array(texts, pa.binary()).view(pa.string())


def _text(value: float | bytes) -> str:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return f"{Decimal(repr(value)):f}" if math.isfinite(value) else str(Decimal(value))


def column_type(field: pa.Field) -> str:
    native, kind, types = setu.native_type(field, "sqlite") or "", value_type(field.type), pa.types
    if _PLAIN_NAME.fullmatch(native) and declared_type(native) == (kind, setu.logical_type(field)):
        return native
    if types.is_decimal(kind):
        known = 0 <= kind.scale <= kind.precision <= 38
        return f"DECIMAL_TEXT({kind.precision},{kind.scale})" if known else "DECIMAL_TEXT"
    if types.is_timestamp(kind) or types.is_time(kind):
        name = "TIME" if types.is_time(kind) else "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
        return f"{name}(9)" if kind.unit == "ns" else name
    names = (
        (kind == pa.uint64(), "DECIMAL_TEXT(20,0)"),
        (kind == pa.uuid(), "UUID_TEXT"),
        (types.is_integer(kind), "INTEGER"),
        (types.is_floating(kind), "REAL"),
        (types.is_boolean(kind), "BOOLEAN"),
        (types.is_date(kind), "DATE"),
        (setu.is_bytes(kind), "BLOB"),
        (types.is_nested(kind) or isinstance(kind, pa.JsonType), "JSON_TEXT"),
    )
    return next((name for fits, name in names if fits), _LOGICAL[setu.logical_type(field)])


def as_field(name: str, declared: str) -> pa.Field:
    kind, logical = declared_type(declared)
    return setu.column(name, kind, logical=logical)


def wider_type(column: Column, field: pa.Field) -> str | None:
    known = as_field(column.name, column.type)
    if pa.types.is_null(known.type) or pa.types.is_null(field.type):
        return None
    wide = setu.widen(known, as_field(column.name, column_type(field)))
    return None if wide.equals(known, check_metadata=True) else column_type(wide)


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Arrays come back as integers, floats, text or bytes: the four things that SQLite stores."""
    kind, logical = declared_type(column.type)
    # A like column of the source holds these values, whatever it declares.
    stray = setu.native_type(field, "sqlite") == column.type and kind not in (field.type, pa.null())
    if stray or pa.types.is_null(kind):  # or the column declares nothing that Setu knows
        kind, logical = declared_type(column_type(field))[0], None
    fitted, misfits = setu.fit(array, kind)
    wrong = set(misfits)
    if stray and kind == pa.string():  # bytes that were read as text
        wrong.update(failing(pc.starts_with(fitted, "\\x")))
    if kind == pa.float64():
        wrong.update(failing(pc.is_nan(fitted)))  # SQLite would store NULL
    if kind in _STORED or kind == pa.bool_():
        return fitted if kind in _STORED else fitted.cast(pa.int64()), sorted(wrong)
    text = setu.to_text(fitted)
    if logical == "decimal":
        wrong.update(not_within(text, None, 0, words="nan|-?infinity"))
    elif pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        # As SQLite and Python write them, and so that the order of the texts is that of the times.
        text = pc.replace_substring(text, "." + "0" * (9 if kind.unit == "ns" else 6), "")
        text = pc.replace_substring(text, "Z", "+00:00") if getattr(kind, "tz", None) else text
    elif not pa.types.is_decimal(kind) and kind != pa.string():
        return text, sorted(wrong)
    if not pa.types.is_temporal(kind) and not re.search("(?i)CHAR|CLOB|TEXT|BLOB|^$", column.type):
        text, changed = _as_numbers(text, numeric=logical == "decimal" or kind != pa.string())
        wrong.update(changed)
    return text, sorted(wrong)


def _as_numbers(text: pa.Array, numeric: bool) -> Prepared:
    """For a column that turns whatever looks like a number into an integer or a float."""
    if numeric:
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1")
    numbers = pc.if_else(pc.match_substring_regex(text, _LOOKS_NUMERIC), text, None)
    whole = pc.match_substring_regex(numbers, r"^-?\d+$")
    floats, inexact = setu.fit(pc.if_else(whole, None, numbers), pa.float64())
    integers = pc.if_else(whole, numbers, None)
    too_large = setu.fit(integers, pa.int64())[1]
    short = pc.max(pc.binary_length(integers)).as_py() or 0
    if numbers.null_count == text.null_count and short < 16 and not too_large:
        # SQLite's own parser can be one bit out.
        return pc.coalesce(floats, integers.cast(pa.float64())), inexact
    return text, [*inexact, *too_large]
