"""What a field says beyond its Arrow type. It is kept in metadata, so it survives Parquet."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Literal, cast

import pyarrow as pa

Logical = Literal["decimal", "json", "uuid"]
"""The meaning of a text column: an exact number of any size, a JSON document, or a UUID."""

TYPES_COLUMN = "_setu_types"
"""Holds what a record's other columns lose, such as its native types. See `VerbatimSource`."""

_SYSTEM, _NATIVE = b"setu:system", b"setu:native"
_LOGICAL, _FALLBACK = b"setu:logical", b"setu:spelled"
_MEMBERS = b"setu:members"


def column(
    name: str,
    type: pa.DataType,
    *,
    nullable: bool = True,
    native: tuple[str, str] | None = None,
    logical: Logical | None = None,
) -> pa.Field:
    """A field. `native` is the connector's kind and the type's name in that system."""
    metadata: dict[bytes, str] = {}
    if native:
        metadata[_SYSTEM], metadata[_NATIVE] = native
    if logical:
        metadata[_LOGICAL] = logical
    return pa.field(name, type, nullable, metadata or None)


def retyped(field: pa.Field, type: pa.DataType, logical: Logical | None) -> pa.Field:
    """The field with another type, and without the metadata that described the old one."""
    stale = _SYSTEM, _NATIVE, _LOGICAL, _FALLBACK, _MEMBERS
    kept = {key: value for key, value in (field.metadata or {}).items() if key not in stale}
    meaning = {_LOGICAL: logical} if logical else {}
    return pa.field(field.name, type, field.nullable, kept | meaning or None)


def _get(field: pa.Field, key: bytes) -> str | None:
    value = (field.metadata or {}).get(key)
    return None if value is None else str(value.decode())


def native_type(field: pa.Field, system: str | None = None) -> str | None:
    """The type's name where the field came from; None if that was not `system`."""
    return _get(field, _NATIVE) if system in (None, _get(field, _SYSTEM)) else None


def text_length(declared: str | None) -> int | None:
    """How many characters an SQL type such as `varchar(20)` holds, if it says."""
    found = re.match(r"(?i)[a-z ]*char[\w ]*\((\d+)[\w ]*\)(?!\[)", declared or "")
    return int(found[1]) if found else None


def logical_type(field: pa.Field) -> Logical | None:
    return cast("Logical | None", _get(field, _LOGICAL))


def with_member_types(
    field: pa.Field, types: Mapping[tuple[str | None, ...], pa.DataType]
) -> pa.Field:
    """A JSON column that tells what some of its values stand for, such as dates.

    A path has members' names, and None for the items of a list. It is a hint for `unnest`.
    """
    packed = pa.schema((json.dumps(path), kind) for path, kind in types.items()).serialize()
    return field.with_metadata({**(field.metadata or {}), _MEMBERS: base64.b64encode(packed)})


def member_types(field: pa.Field) -> dict[tuple[str | None, ...], pa.DataType]:
    packed = _get(field, _MEMBERS)
    members = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(packed))) if packed else ()
    return {tuple(json.loads(each.name)): each.type for each in members}


def text_fallback(field: pa.Field, remedy: str = "") -> pa.Field:
    """The field for one batch that holds a value its Arrow type lacks (NaN, infinity, 24:00).

    In that batch the whole column travels as text. It is not a schema change: the runner hands
    it to a sink that accepts such columns, and otherwise rejects the rows that do not fit.
    Their reason offers `remedy`, such as an option of the source.
    """
    return field.with_type(pa.string()).with_metadata({**(field.metadata or {}), _FALLBACK: remedy})


def remedy_of(field: pa.Field) -> str:
    """What a user can do about a value of a `text_fallback` column."""
    return _get(field, _FALLBACK) or "read the column as text with --query"


def is_text_fallback(field: pa.Field) -> bool:
    return _get(field, _FALLBACK) is not None


def is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(type: pa.DataType) -> bool:
    fixed = pa.types.is_fixed_size_binary(type)
    return bool(fixed) or type in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def is_number(type: pa.DataType) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(type) for test in kinds)
