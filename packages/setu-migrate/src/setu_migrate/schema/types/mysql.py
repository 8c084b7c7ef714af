"""MySQL's types in the model, and the model's types in MySQL."""

from __future__ import annotations

from dataclasses import replace

from setu_migrate.schema.model import Kind, Type
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.words import words

_INTEGERS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "INTEGER": 32, "BIGINT": 64}
_SIZED: dict[str, Kind] = {
    "CHAR": "text",
    "VARCHAR": "text",
    "BINARY": "binary",
    "VARBINARY": "binary",
}
_PLAIN = {
    **dict.fromkeys(("TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"), Type("text")),
    **dict.fromkeys(("TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"), Type("binary")),
    **dict.fromkeys(("BOOL", "BOOLEAN"), Type("boolean")),
    "FLOAT": Type("float", 32),
    "DOUBLE": Type("float", 64),
    "YEAR": Type("integer", 16),
    "DATE": Type("date"),
    "JSON": Type("json"),
    # MariaDB's own.
    "UUID": Type("uuid"),
    **dict.fromkeys(("INET4", "INET6"), Type("text", 45)),
}
_NAMES = {
    "boolean": "tinyint(1)",
    "binary": "longblob",
    "date": "date",
    "json": "json",
    "uuid": "char(36)",
}
# What MySQL has no type for, Setu notes at the end of the column's comment.
_MEANINGS: dict[str, Kind] = {
    "setu:boolean": "boolean",
    "setu:utc": "timestamp",
    "setu:time": "time",
    "setu:decimal": "decimal",
    "setu:uuid": "uuid",
}
RANDOM_UUID = (
    "lower(concat_ws('-', hex(random_bytes(4)), hex(random_bytes(2)),"
    " insert(hex(random_bytes(2)), 1, 1, '4'),"
    " insert(hex(random_bytes(2)), 1, 1, hex(8 + (ascii(random_bytes(1)) & 3))),"
    " hex(random_bytes(6))))"
)
"""A random one. MySQL's own `uuid()` is made of the time, so one tells what the next will be."""


def parse_type(declared: str, collation: str | None = None) -> Type:
    said = words("mysql", declared)
    name, items = said.key(0), said[1].items() if len(said) > 1 else []
    blind = bool(collation and collation.endswith("_ci"))
    if name in ("ENUM", "SET"):
        labels = tuple(item[0].mysql_string for item in items)
        return Type("enum" if name == "ENUM" else "set", labels=labels, ignores_case=blind)
    size, scale, *_ = *(int(item.text) for item in items if item.text.isdigit()), None, None
    if name in _INTEGERS:
        return Type("integer", _INTEGERS[name], unsigned=said.has("UNSIGNED"))
    if name in ("DECIMAL", "NUMERIC"):
        return Type("decimal", size or 10, scale or 0, unsigned=said.has("UNSIGNED"))
    if name in _SIZED:
        return Type(_SIZED[name], size, fixed=not name.startswith("VAR"), ignores_case=blind)
    if name in ("DATETIME", "TIMESTAMP"):
        return Type("timestamp", size or 0, zoned=name == "TIMESTAMP")
    if name == "TIME":
        return Type("duration", size or 0)
    if name == "BIT":
        return Type("integer", 64, unsigned=size == 64) if (size or 1) > 1 else Type("boolean")
    if blind:
        return Type("text", ignores_case=True)
    return _PLAIN.get(name, Type("binary", name=name.lower()))  # a geometry or a vector


def meant(type: Type, comment: str) -> tuple[Type, str | None]:
    """The type that a comment's last word says the column has, and the rest of the comment."""
    rest, _, last = comment.rpartition(" ")
    if (kind := _MEANINGS.get(last)) is None:
        return type, comment or None
    sized = kind in ("timestamp", "time")
    return replace(type, kind=kind, zoned=kind == "timestamp") if sized else Type(
        kind
    ), rest or None


def meaning(type: Type) -> str | None:
    plain = type.kind == "timestamp" and not type.zoned
    if plain or (type.kind == "decimal" and type.size):
        return None
    return next((mark for mark, kind in _MEANINGS.items() if kind == type.kind), None)


def type_sql(type: Type) -> str:
    kind, size = type.kind, type.size
    if kind == "integer":
        name = next(name for name, bits in _INTEGERS.items() if bits == size)
        return name.lower() + " unsigned" * type.unsigned
    if kind == "decimal" and size:
        return f"decimal({size},{type.scale or 0})"
    if kind == "float":
        return "float" if size == 32 else "double"
    if kind in ("timestamp", "time"):  # not TIMESTAMP, which ends in 2038
        return f"{'time' if kind == 'time' else 'datetime'}({size or 0})"
    if kind == "enum":
        return f"enum({Sql('mysql').literals(type.labels)})"
    if type.padded and size:  # char(n) would drop the spaces, and the usual collation count them
        return f"varchar({size}) COLLATE utf8mb4_bin"
    if kind in ("text", "binary") and size:
        name = "char" if kind == "text" else "binary"
        return f"{name if type.fixed and size < 256 else 'var' + name}({size})"
    return _NAMES.get(kind, "longtext")
