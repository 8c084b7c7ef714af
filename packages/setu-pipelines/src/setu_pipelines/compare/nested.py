"""One canonical text for each JSON document, list and record."""

from __future__ import annotations

import base64
import json
import re
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines.compare.scalars import each_value, plain_number

_NUMBER_WRAPPERS = "$numberDecimal", "$numberLong", "$numberInt", "$numberDouble"
_ARRAY_TOKEN = re.compile(r'[{},]|"(?:[^"\\]|\\.)*"|[^{},"]+', re.S)
_UNREADABLE = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


def _unwrapped(members: dict[str, Any]) -> Any:
    """A number that BSON holds as a decimal or a long comes back as Extended JSON."""
    name = next(iter(members)) if len(members) == 1 else None
    return Decimal(members[name]) if name in _NUMBER_WRAPPERS else members


_load = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_hook=_unwrapped).decode


def _dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_dump(k)}:{_dump(value[k])}" for k in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dump, value)) + "]"
    if isinstance(value, Decimal):
        return plain_number(value) if value.is_finite() else f'"{plain_number(value)}"'
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def document(text: pa.Array, null_is_null: bool = False) -> pa.Array:
    """Spaces, the order of members and the form of numbers do not count."""

    def canonical(value: str) -> str | None:
        try:
            loaded = _load(value)
            return None if loaded is None and null_is_null else _dump(loaded)
        except _UNREADABLE:
            return value

    return each_value(text, canonical)


def unquoted(text: pa.Array) -> pa.Array:
    """JSON scalars as the text that they stand for."""

    def bare(value: str) -> str | None:
        try:
            loaded = _load(value)
        except _UNREADABLE:
            return value
        return loaded if isinstance(loaded, str) else None if loaded is None else _dump(loaded)

    return each_value(text, bare)


def as_json(text: pa.Array, type: pa.DataType) -> pa.Array:
    """Array literals and Extended JSON as the plain JSON from which `setu.fit` reads `type`."""

    def plain(value: str) -> str:
        try:
            literal = setu.is_list(type) and value.startswith("{")
            return setu.dump_json(_leaves(_load(_from_literal(value) if literal else value), type))
        except _UNREADABLE:
            return value

    return each_value(text, plain)


def _from_literal(text: str) -> str:
    def token(found: re.Match[str]) -> str:
        word = found[0]
        if word.startswith('"'):
            return json.dumps(re.sub(r"(?s)\\(.)", r"\1", word[1:-1]))
        return {"{": "[", "}": "]", ",": ",", "NULL": "null"}.get(word) or json.dumps(word)

    return _ARRAY_TOKEN.sub(token, text)


def _leaves(value: Any, type: pa.DataType) -> Any:
    if isinstance(value, list) and (setu.is_list(type) or pa.types.is_map(type)):
        is_map = pa.types.is_map(type)
        item = pa.struct([type.key_field, type.item_field]) if is_map else type.value_type
        return [_leaves(each, item) for each in value]
    if not isinstance(value, dict):
        return value
    if pa.types.is_struct(type):
        return {name: _leaves(each, type.field(name).type) for name, each in value.items()}
    if "$binary" in value:
        raw = base64.b64decode(value["$binary"]["base64"])
        return str(uuid.UUID(bytes=raw)) if type == pa.uuid() else "\\x" + raw.hex()
    if isinstance(at := value["$date"], Decimal):
        at = (datetime(1970, 1, 1) + timedelta(milliseconds=int(at))).isoformat()
    if pa.types.is_date(type):
        return re.sub("T00:00:00Z?$", "", at)
    return at.removesuffix("Z") + ("Z" if getattr(type, "tz", None) else "")
