"""The kinds of value that a mask tells apart, from a field or from a column's SQL type."""

from __future__ import annotations

import re

import pyarrow as pa

import setu

_DECLARED = {
    "list": r".*\[\]",
    "integer": r"(tiny|small|medium|big)?int(eger|\d)?\b.*",
    "decimal": r"(numeric|decimal|number|money)\b.*",
    "float": r"(real|double|float\d?)\b.*",
    "boolean": r"(bool|boolean|bit\(1\))",
    "date": r"(date|datetime2?|timestamp\w*)\b.*",
    "time": r"(time|interval)\b.*",
    "uuid": r"uuid|uniqueidentifier",
    "json": r"jsonb?",
    "bytes": r"(bytea|\w*blob|(var)?binary)\b.*",
    "address": r"inet|cidr",
    "enum": r"(enum|set)\b.*",
    "range": r"(int[48]|num|ts|tstz|date)range",
    "multirange": r"(int[48]|num|ts|tstz|date)multirange",
    "point": r"point",
    "shape": r"line|lseg|box|path|polygon|circle|(\w+\.)?(geometry|geography)\b.*",
    "MAC address": r"macaddr8?",
    "bit string": r"(var)?bit\b.*",
}
_TEXT = re.compile(r"(?i)([a-z ]*char[\w ]*|(\w+\.)?\w*text|n?clob|string)\b.*")


def of_declared(declared: str) -> str:
    """A type that is not known may well take text."""
    kinds = (kind for kind, name in _DECLARED.items() if re.fullmatch(name, declared, re.I | re.S))
    return next(kinds, "text")


def of_field(field: pa.Field) -> str:
    kind, types = field.type, pa.types
    tests = {
        "integer": types.is_integer(kind),
        "decimal": types.is_decimal(kind),
        "float": types.is_floating(kind),
        "boolean": types.is_boolean(kind),
        "date": types.is_date(kind) or types.is_timestamp(kind),
        "time": types.is_time(kind) or types.is_duration(kind),
        "uuid": kind == pa.uuid(),
        "bytes": setu.is_bytes(kind),
        "list": setu.is_list(kind),
    }
    held = [name for name, holds in tests.items() if holds]
    if found := setu.logical_type(field) or (held and held[0]):
        return found
    native = of_declared(setu.native_type(field) or "")
    return native if native in ("address", "list") else "text"


def holds_any_text(field: pa.Field) -> bool:
    """Whether it is text, and not an enum or a domain that travels as text."""
    plain = setu.is_text(field.type) and not setu.logical_type(field)
    return plain and bool(_TEXT.fullmatch(setu.native_type(field) or "text"))
