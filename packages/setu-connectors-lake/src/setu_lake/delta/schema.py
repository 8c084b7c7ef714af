"""A Delta schema, which is JSON, as an Arrow schema and back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import setu
from setu_lake.format import ORIGINAL

Json = dict[str, Any]
TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_NAMES = {kind: name for name, kind in TYPES.items()}
_ORIGINAL = ORIGINAL.decode()


def to_arrow(schema: Json, table: str) -> pa.Schema:
    def field(each: Json) -> pa.Field:
        note = each.get("metadata", {}).get(_ORIGINAL)
        metadata = {ORIGINAL: note} if isinstance(note, str) else None
        return pa.field(each["name"], arrow(each["type"]), each["nullable"], metadata)

    def arrow(kind: Json | str) -> pa.DataType:
        if isinstance(kind, str):
            if digits := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", kind):
                return pa.decimal128(int(digits[1]), int(digits[2]))
            if kind not in TYPES:
                raise setu.ConfigError(
                    f"{table} has a column of type {kind}, which Setu cannot read or write; "
                    "choose other tables with --stream"
                )
            return TYPES[kind]
        if kind["type"] == "array":
            return pa.list_(pa.field("item", arrow(kind["elementType"]), kind["containsNull"]))
        if kind["type"] == "map":
            value = pa.field("value", arrow(kind["valueType"]), kind["valueContainsNull"])
            return pa.map_(arrow(kind["keyType"]), value)
        return pa.struct(map(field, kind["fields"]))

    return pa.schema(map(field, schema["fields"]))


def to_json(schema: pa.Schema | pa.StructType, earlier: Json | None = None) -> Json:
    """A column keeps the metadata that it has in `earlier`, such as its comment."""
    known = {each["name"]: each for each in (earlier or {}).get("fields", ())}

    def field(each: pa.Field) -> Json:
        old, note = known.get(each.name, {}), (each.metadata or {}).get(ORIGINAL)
        return {
            "name": each.name,
            "type": _type(each.type, old.get("type")),
            "nullable": each.nullable,
            "metadata": old.get("metadata", {}) | ({_ORIGINAL: note.decode()} if note else {}),
        }

    return {"type": "struct", "fields": list(map(field, schema))}


def _type(kind: pa.DataType, earlier: Json | str | None) -> Json | str:
    old = earlier if isinstance(earlier, dict) else {}
    if pa.types.is_struct(kind):
        return to_json(kind, old)
    if pa.types.is_map(kind):
        return {
            "type": "map",
            "keyType": _type(kind.key_type, old.get("keyType")),
            "valueType": _type(kind.item_type, old.get("valueType")),
            "valueContainsNull": kind.item_field.nullable,
        }
    if pa.types.is_list(kind):
        element = _type(kind.value_type, old.get("elementType"))
        return {"type": "array", "elementType": element, "containsNull": kind.value_field.nullable}
    return f"decimal({kind.precision},{kind.scale})" if pa.types.is_decimal(kind) else _NAMES[kind]


def all_fields(kind: Json | str) -> Iterator[Json]:
    """At every depth."""
    if isinstance(kind, dict):
        for field in kind.get("fields", ()):
            yield field
            yield from all_fields(field["type"])
        for inner in "elementType", "keyType", "valueType":
            yield from all_fields(kind.get(inner, ""))
