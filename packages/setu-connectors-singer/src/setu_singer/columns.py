"""A tap's JSON Schema as columns, and its records as exact values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

import setu

Record = dict[str, Any]

_MAX_COLUMNS, _MAX_SCALE = 4096, 18
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|NaN|-?Infinity", re.ASCII)
_TYPES = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "date": pa.date32(),
    "date-time": pa.timestamp("us", "UTC"),
    "string": pa.string(),
}


def to_schema(schema: Mapping[str, Any]) -> pa.Schema:
    properties = schema.get("properties") or {}
    return pa.schema(_column(name, each) for name, each in properties.items())


def _column(name: str, schema: Any) -> pa.Field:
    forms = list(_forms(schema))
    kinds = {kind for kind, _ in forms}
    if kinds and kinds <= {"integer", "number"} and kinds != {"integer"}:
        # A step such as 0.01 gives the scale. With none, no Arrow type holds every number.
        steps = [form.get("multipleOf", 1 if kind == "integer" else None) for kind, form in forms]
        if all(isinstance(step, int | float | Decimal) for step in steps):
            scale = max(-int(Decimal(str(step)).normalize().as_tuple().exponent) for step in steps)
            if scale <= _MAX_SCALE:
                return setu.column(name, pa.decimal128(38, max(scale, 0)))
        return setu.column(name, pa.string(), logical="decimal")
    if len(kinds) == 1 and (kind := next(iter(kinds))) in _TYPES:
        return setu.column(name, _TYPES[kind])
    if kinds and kinds <= {"string", "date", "date-time", "integer", "number"}:
        return setu.column(name, pa.string())
    return setu.column(name, pa.string(), logical="json")


def _forms(schema: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each kind of value that a property may have, but null, with the schema that says so."""
    if not isinstance(schema, Mapping):
        return
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _forms(each)
    declared, spelled = schema.get("type", ()), schema.get("format")
    for kind in [declared] if isinstance(declared, str) else declared:
        if kind == "string" and spelled in ("singer.decimal", "x-singer.decimal"):
            yield "number", schema
        elif kind == "string" and spelled in ("date", "date-time"):
            yield spelled, schema
        elif kind != "null":
            yield kind, schema


def to_batch(records: Sequence[Record], schema: pa.Schema) -> setu.Batch:
    """A value that breaks the schema widens its column, and an undeclared one adds a column."""
    if len(set(schema.names).union(*records)) > _MAX_COLUMNS:
        raise setu.FatalError(f"the records have more than {_MAX_COLUMNS:,} different fields")
    batch = setu.from_records(records, schema)
    data = batch.data
    if batch.rejected:
        records = [each for each in records if not setu.from_records([each], schema).rejected]
    for index, field in enumerate(schema):
        if setu.logical_type(field) == "decimal":  # each keeps the digits that it was sent with
            texts = [_digits(record.get(field.name)) for record in records]
            if all(text is None or _NUMBER.fullmatch(text) for text in texts):
                data = data.set_column(index, field, pa.array(texts, pa.string()))
    return replace(batch, data=data)


def _digits(value: Any) -> str | None:
    plain = isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100
    return None if value is None else f"{value:f}" if plain else str(value)
