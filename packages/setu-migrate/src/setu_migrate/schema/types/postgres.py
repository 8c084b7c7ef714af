"""Postgres's types in the model, and the model's types in Postgres."""

from __future__ import annotations

import re
from dataclasses import replace

from setu_migrate.schema.model import Type

_MODIFIER = re.compile(r"\s*\(\s*(\d+)\s*(?:,\s*(-?\d+)\s*)?\)")
_TYPES = {
    name: type
    for names, type in {
        ("boolean", "bool"): Type("boolean"),
        ("smallint", "int2"): Type("integer", 16),
        ("integer", "int", "int4"): Type("integer", 32),
        ("bigint", "int8"): Type("integer", 64),
        ("oid",): Type("integer", 32, unsigned=True),
        ("numeric", "decimal"): Type("decimal"),
        ("money",): Type("decimal", 19, 2),
        ("real", "float4"): Type("float", 32),
        ("double precision", "float8"): Type("float", 64),
        ("text", "character varying", "varchar", "bpchar", "name", '"char"'): Type("text"),
        ("character", "char"): Type("text", 1, fixed=True),
        ("citext",): Type("text", ignores_case=True),
        ("bytea",): Type("binary"),
        ("date",): Type("date"),
        ("time without time zone", "time"): Type("time", 6),
        ("timestamp without time zone", "timestamp"): Type("timestamp", 6),
        ("timestamp with time zone", "timestamptz"): Type("timestamp", 6, zoned=True),
        ("json", "jsonb"): Type("json"),
        ("uuid",): Type("uuid"),
    }.items()
    for name in names
}
_NAMES = {"decimal": "numeric", "binary": "bytea", "duration": "interval", "json": "jsonb"}


def parse_type(declared: str) -> Type:
    modifier = _MODIFIER.search(declared)
    name = _MODIFIER.sub("", declared).strip().lower()
    type = _TYPES.get("citext" if name.endswith(".citext") else name, Type("other", name=declared))
    if modifier is None or type.kind == "other":
        return type
    size, scale = int(modifier[1]), int(modifier[2] or 0)
    if type.kind == "decimal":  # the scale may be negative, or above the precision
        return Type("decimal", max(size - min(scale, 0), scale), max(scale, 0))
    return replace(type, size=size)


def type_sql(type: Type) -> str:
    """For any type but an enum, which needs a name."""
    kind, size = type.kind, type.size
    if kind == "integer":
        bits = (size or 64) + type.unsigned
        names = ((16, "smallint"), (32, "integer"), (64, "bigint"))
        return next((name for most, name in names if bits <= most), "numeric(20,0)")
    if kind == "decimal" and size:
        return f"numeric({size},{type.scale or 0})"
    if kind == "float":
        return "real" if size == 32 else "double precision"
    if kind in ("timestamp", "time"):
        digits = "" if size in (None, 6) else f"({size})"
        return f"{kind}{digits}" + " with time zone" * type.zoned
    if kind == "text" and size and size <= 10_485_760:
        return f"varchar({size})"  # char(n) would hand back spaces that the source does not
    return "text" if kind in ("enum", "set", "other", "unknown") else _NAMES.get(kind, kind)
