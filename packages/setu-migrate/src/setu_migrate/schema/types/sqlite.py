"""SQLite's declared types in the model, and the model's types in SQLite."""

from __future__ import annotations

import pyarrow as pa

from setu_migrate.schema.model import Type
from setu_migrate.schema.words import words
from setu_sql.sqlite.types import declared_type
from setu_sql.values import Logical

_PLAIN = {
    pa.bool_(): Type("boolean"),
    pa.int64(): Type("integer", 64),
    pa.float64(): Type("float", 64),
    pa.binary(): Type("binary"),
    pa.date32(): Type("date"),
    pa.null(): Type("unknown"),
}
# With TEXT in its name, a column keeps digits that SQLite would otherwise put through a float.
_NAMES = {
    "boolean": "BOOLEAN",
    "integer": "INTEGER",
    "float": "REAL",
    "binary": "BLOB",
    "date": "DATE",
    "time": "TIME",
    "json": "JSON_TEXT",
    "uuid": "UUID_TEXT",
}


def read_as(kind: pa.DataType, logical: Logical) -> Type:
    """The type of a column that Setu's SQLite source reads in this form."""
    if logical:
        return Type(logical)
    if pa.types.is_decimal(kind):
        return Type("decimal", kind.precision, kind.scale)
    if pa.types.is_timestamp(kind):
        return Type("timestamp", 6, zoned=bool(kind.tz))
    return Type("time", 6) if pa.types.is_time(kind) else _PLAIN.get(kind, Type("text"))


def parse_type(declared: str, collation: str | None = None) -> Type:
    type = read_as(*declared_type(declared))
    if type.kind != "text":
        return type
    sizes = (int(word.text) for word in words("sqlite", declared).flat() if word.text.isdigit())
    return Type("text", next(sizes, None) or None, ignores_case=collation == "NOCASE")


def is_text_decimal(type: Type) -> bool:
    """A float holds 15 digits."""
    return type.kind == "decimal" and (type.size or 99) > 15


def type_sql(type: Type) -> str:
    if type.kind == "decimal":
        digits = f"({type.size},{type.scale or 0})" if (type.size or 99) <= 38 else ""
        return f"DECIMAL{'_TEXT' * is_text_decimal(type)}{digits}"
    if type.kind == "timestamp":
        return "TIMESTAMPTZ" if type.zoned else "TIMESTAMP"
    if type.kind == "text" and type.size:
        return f"VARCHAR({type.size})" + " COLLATE RTRIM" * type.padded
    return _NAMES.get(type.kind, "TEXT")
