"""Cursor windows and comparisons as MongoDB filters that never leave out a wanted document.

Each condition says what to exclude. MongoDB compares only values of like type, so a field that is
missing, null or of a type not seen before passes, and the runner judges it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from bson import DatetimeMS, Decimal128, ObjectId

import setu
from setu_nosql.mongodb.connection import is_path_safe
from setu_nosql.mongodb.read import columns
from setu_nosql.mongodb.read.values import INSTANT

_EXCLUDED = {"=": ("$lt", "$gt"), "<": ("$gte",), "<=": ("$gt",), ">": ("$lte",), ">=": ("$lt",)}


def type_bracket(field: pa.Field) -> str | None:
    """The `$type` of a column whose values MongoDB orders as Setu does."""
    found = columns.kinds(field)
    if not is_path_safe(field.name) or setu.logical_type(field) == "json":
        return None
    if setu.is_number(field.type) or setu.logical_type(field) == "decimal":
        return "number"
    return found.pop() if found in ({"date"}, {"string"}, {"objectId"}) else None


def conditions(request: setu.ReadRequest, collated: bool) -> Iterator[dict[str, Any]]:
    """`collated` says that the collection compares strings otherwise than by their bytes."""

    def excluding(name: str, op: str, value: pa.Scalar | None) -> list[dict[str, Any]]:
        native = None if value is None else _native(request.stream.schema.field(name), value)
        if native is None or (collated and isinstance(native, str)):
            return []
        return [{name: {"$not": {each: native}}} for each in _EXCLUDED.get(op, ())]

    if window := request.window:
        yield from excluding(window.column, ">=", window.low)
        if window.low is not None:  # alone, the ceiling would cost more than it saves
            yield from excluding(window.column, "<=", window.high)
    for each in request.where:
        for condition in excluding(each.column, each.op, each.value):
            yield {"$or": [condition, {each.column: {"$type": "array"}}]}


def behind(request: setu.ReadRequest, collated: bool) -> list[dict[str, Any]] | None:
    """The conditions on documents that only the window's low end leaves out. None if none are."""
    window = request.window
    if window is None or window.low is None:
        return None
    low = _native(request.stream.schema.field(window.column), window.low)
    if low is None or (collated and isinstance(low, str)):
        return None
    return [{window.column: {"$lt": low}}, *conditions(replace(request, window=None), collated)]


def _native(field: pa.Field, scalar: pa.Scalar) -> Any:
    """The BSON value that compares as `scalar` does in this column, or None if there is none."""
    kind, value = type_bracket(field), pa.repeat(scalar, 1)
    if kind == "date" and (pa.types.is_timestamp(value.type) or pa.types.is_date(value.type)):
        moment = setu.fit(value, INSTANT if getattr(value.type, "tz", None) else pa.timestamp("ms"))
        return None if moment[1] else DatetimeMS(moment[0][0].value)
    if kind == "number" and setu.is_number(value.type) and not setu.is_text(field.type):
        if not pa.types.is_decimal(field.type):
            wide = pa.float64() if pa.types.is_floating(field.type) else pa.int64()
            return setu.fit(value, wide)[0][0].as_py()
        try:
            return Decimal128(setu.to_text(value)[0].as_py())
        except ArithmeticError:
            return None
    if not (setu.is_text(field.type) and setu.is_text(value.type)):
        return None
    text = scalar.as_py()
    if kind == "objectId":
        return ObjectId(text) if re.fullmatch("[0-9a-f]{24}", text) else None
    return text if kind == "string" else None
