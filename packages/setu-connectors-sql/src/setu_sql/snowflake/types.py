"""Snowflake's types as Arrow fields, the type of a new column, and values as it takes them.

With no savepoints, `prepare` must find every value that the server would refuse.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.schema import Column
from setu_sql.source.timestamps import has_nanoseconds
from setu_sql.values import (
    Logical,
    Prepared,
    as_documents,
    changed_documents,
    failing,
    finer_than,
    fits_a_double,
    is_decimal,
    is_document,
    outside_the_years,
    value_type,
)

MAX_TEXT, MAX_BYTES = 1 << 24, 1 << 23
"""The sizes that VARCHAR and BINARY have unless they are given others."""

DOCUMENTS = ("VARIANT", "OBJECT", "ARRAY")
TIMES = ("TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ")
ORDERED = ("NUMBER", "DATE", "VARCHAR", *TIMES)

_TEXT = "CAST({} AS VARCHAR)"
_JSON = "TO_JSON(CAST({} AS VARIANT))"
# What Arrow type it is, what that means, and how it is selected.
_TABLE: dict[str, tuple[pa.DataType, Logical, str]] = {
    "FLOAT": (pa.float64(), None, "{}"),
    "DECFLOAT": (pa.string(), "decimal", _TEXT),
    "BOOLEAN": (pa.bool_(), None, "{}"),
    "VARCHAR": (pa.string(), None, "{}"),
    "BINARY": (pa.binary(), None, "{}"),
    "UUID": (pa.string(), "uuid", _TEXT),
    "DATE": (pa.date32(), None, "{}"),
    # As text, since the driver either cuts nanoseconds or cannot reach the year 9999.
    "TIME": (pa.time64("us"), None, _TEXT),
    "TIMESTAMP_NTZ": (pa.timestamp("us"), None, _TEXT),
    "TIMESTAMP_LTZ": (pa.timestamp("us", "UTC"), None, _TEXT),
    "TIMESTAMP_TZ": (pa.timestamp("us", "UTC"), None, _TEXT),
    **dict.fromkeys((*DOCUMENTS, "MAP"), (pa.string(), "json", _JSON)),
    "VECTOR": (pa.string(), "json", "TO_JSON(CAST({} AS ARRAY))"),
    **dict.fromkeys(("GEOGRAPHY", "GEOMETRY"), (pa.binary(), None, "ST_ASEWKB({})")),
}
_READ_ONLY = ("DECFLOAT", "UUID", "MAP", "VECTOR", "GEOGRAPHY", "GEOMETRY")


@dataclass(frozen=True)
class SnowflakeType:
    name: str
    size: int | None = None
    """Digits, characters, bytes, or the digits of a second."""
    scale: int = 0
    arrow: pa.DataType | None = None
    """None for a type that is refused."""
    logical: Logical = None
    output: str = "{}"

    @property
    def is_writable(self) -> bool:
        return self.arrow is not None and self.name not in _READ_ONLY


def type_sql(name: str, size: int | None, scale: int | None, collation: str | None = None) -> str:
    """From the catalog's or the driver's words."""
    name = {"TEXT": "VARCHAR", "FIXED": "NUMBER", "REAL": "FLOAT"}.get(name, name)
    if name == "NUMBER":
        return f"NUMBER({size},{scale or 0})"
    sized = (
        f"{name}({size})" if size is not None and name in (*TIMES, "VARCHAR", "BINARY") else name
    )
    return f"{sized} COLLATE '{collation}'" if collation else sized


@cache
def parse(declared: str) -> SnowflakeType:
    found = re.match(r"(\w*)(?:\((\d+)(?:,(\d+))?\))?", declared)
    assert found
    name, size, scale = found[1], int(found[2]) if found[2] else None, int(found[3] or 0)
    if name == "NUMBER":
        small = scale == 0 and (size or 38) <= 18
        return SnowflakeType(
            name, size, scale, pa.int64() if small else pa.decimal128(size or 38, scale)
        )
    return SnowflakeType(name, size, scale, *_TABLE.get(name, ()))


def in_nanoseconds(kind: pa.DataType) -> pa.DataType:
    return pa.time64("ns") if pa.types.is_time(kind) else pa.timestamp("ns", kind.tz)


def field(name: str, declared: str, nullable: bool, nanoseconds: bool) -> pa.Field:
    """A refused type is declared as bytes, and stops the read only if its column is wanted."""
    type = parse(declared)
    kind = in_nanoseconds(type.arrow) if nanoseconds and type.name in TIMES else type.arrow
    native = "snowflake", declared
    return setu.column(
        name, kind or pa.binary(), nullable=nullable, native=native, logical=type.logical
    )


def of(field: pa.Field) -> SnowflakeType:
    return parse(setu.native_type(field, "snowflake") or "")


def column_type(field: pa.Field) -> str:
    kind, types = value_type(field.type), pa.types
    if (native := setu.native_type(field, "snowflake")) and parse(native).is_writable:
        return native
    if types.is_integer(kind):
        return f"NUMBER({len(str(2 ** (kind.bit_width - types.is_signed_integer(kind))))},0)"
    if is_decimal(kind, 38, 37):
        return f"NUMBER({kind.precision},{kind.scale})"
    if types.is_timestamp(kind):
        return "TIMESTAMP_TZ(9)" if kind.tz else "TIMESTAMP_NTZ(9)"
    names = {
        "FLOAT": types.is_floating(kind),
        "BOOLEAN": types.is_boolean(kind),
        "DATE": types.is_date(kind),
        "TIME(9)": types.is_time(kind),
        "BINARY": setu.is_bytes(kind),
        "VARIANT": is_document(field),
    }
    return next((name for name, holds in names.items() if holds), "VARCHAR")


def wider_type(column: Column, field: pa.Field) -> str | None:
    old, new = parse(column.type), parse(column_type(field))
    if field.type == pa.null() or old.arrow is None or old.name in DOCUMENTS:
        return None
    if old.name == "VARCHAR":
        size = new.size if new.name == "VARCHAR" and new.size else MAX_TEXT
        longer = size > (old.size or MAX_TEXT)
        return re.sub(r"\d+", str(size), column.type, count=1) if longer else None
    if old.name == new.name == "NUMBER":
        scale = max(old.scale, new.scale)
        size = max((each.size or 38) - each.scale for each in (old, new)) + scale
        wide = f"NUMBER({min(size, 38)},{scale})"
        return None if wide == column.type else wide
    if old.name == "NUMBER" and new.name in ("FLOAT", "VARCHAR"):
        exact = new.name == "FLOAT" and (old.size or 38) <= 15
        return "FLOAT" if exact else "VARCHAR"
    # Snowflake's own text for the other types is not the canonical one, so their rows are refused.
    return "TIMESTAMP_NTZ(9)" if (old.name, new.name) == ("DATE", "TIMESTAMP_NTZ") else None


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Decimals, dates and times come back as text, which Snowflake reads without loss."""
    type = parse(column.type)
    kind = type.arrow
    if type.logical == "json":
        array = as_documents(array)
    if type.name in TIMES and has_nanoseconds(array.type):
        kind = in_nanoseconds(kind)
    if type.name == "NUMBER":
        kind = pa.decimal128(type.size or 38, type.scale)
    values, misfits = setu.fit(array, kind)
    if type.name == "NUMBER" and pa.types.is_signed_integer(array.type):
        return array.cast(pa.int64()), misfits
    if type.name in ("NUMBER", "DATE", *TIMES):
        values = pc.replace_substring(setu.to_text(values), "Z", "+00:00")
    return values, sorted({*misfits, *_changed(values, type)})


def _changed(values: pa.Array, type: SnowflakeType) -> list[int]:
    name, size = type.name, type.size
    if name == "BINARY":
        return failing(pc.greater(pc.binary_length(values), size or MAX_BYTES))
    if name == "VARCHAR":
        size = size or MAX_TEXT
        many = pc.greater(pc.binary_length(values), max(size, MAX_TEXT))
        return failing(pc.or_(many, pc.greater(pc.utf8_length(values), size)))
    if name in DOCUMENTS:
        documents = enumerate(values.to_pylist())
        invalid = [n for n, text in documents if text is not None and not _is_valid(text, name)]
        return invalid + changed_documents(values, _keeps_number)
    wrong = finer_than(values, size) if name in TIMES and size is not None else []
    if name == "DATE" or name.startswith("TIMESTAMP"):
        wrong += outside_the_years(values)
    return wrong


def _keeps_number(text: str) -> bool:
    """Snowflake makes a double of a JSON number that a NUMBER cannot hold."""
    fixed = "e" not in text.lower() and len(text.lstrip("-0").replace(".", "")) <= 37
    return fixed or fits_a_double(text)


def _is_valid(document: str, name: str) -> bool:
    try:
        value = json.loads(document, parse_int=len, parse_float=len)
    except (RecursionError, ValueError):
        return False
    shape = {"OBJECT": dict, "ARRAY": list}.get(name, object)
    return isinstance(value, shape) and len(document.encode()) <= MAX_TEXT
