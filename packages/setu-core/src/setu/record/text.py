"""Canonical text and JSON for every Arrow type. `fit` reads both back."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.columns import is_bytes, is_list, is_number

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
ERA_DAYS = 146_097
"""The calendar repeats after these 400 years."""
_NOT_FINITE = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_text(array: pa.Array) -> pa.Array:
    """Each value as text that loses nothing. NULL stays NULL.

    Decimals keep their scale, instants are in UTC, bytes are `\\x` and hex, durations are
    ISO 8601, and nested values are JSON.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        return to_text(array.dictionary_decode())
    if kind == pa.uuid():
        return map_values(array.storage, lambda value: str(uuid.UUID(bytes=value)))
    if isinstance(kind, pa.BaseExtensionType):
        return to_text(array.storage)
    if pa.types.is_nested(kind):
        return pc.if_else(array.is_valid(), to_json(array), None)
    if is_bytes(kind):
        return map_values(array, lambda value: "\\x" + value.hex())
    if pa.types.is_duration(kind):
        digits = UNIT_DIGITS[kind.unit]
        return map_values(array.cast(pa.int64()), lambda n: f"PT{Decimal(n).scaleb(-digits):f}S")
    if pa.types.is_interval(kind):
        return map_values(array, lambda v: f"P{v[0]}M{v[1]}DT{Decimal(v[2]).scaleb(-9):f}S")
    if pa.types.is_timestamp(kind) and kind.tz:
        return _wrap("", to_text(array.view(pa.timestamp(kind.unit))), "Z")
    text = array.cast(pa.string())
    if pa.types.is_temporal(kind) and pc.any(far := pc.starts_with(text, "<")).as_py():
        far = far.fill_null(False)  # Arrow wrote "<value out of range>"
        ticks = array.filter(far).view(pa.int64() if kind.bit_width == 64 else pa.int32())
        return pc.replace_with_mask(text, far, map_values(ticks, lambda n: _far_text(n, kind)))
    if pa.types.is_floating(kind):
        return _respell(text, pc.invert(pc.is_finite(array)), _NOT_FINITE.__getitem__)
    if pa.types.is_decimal(kind) and not 0 <= kind.scale <= 6:  # Arrow writes 1E-7 from there on
        return _respell(text, pc.match_substring(text, "E"), lambda value: f"{Decimal(value):f}")
    return text


def to_json(array: pa.Array) -> pa.Array:
    """Each value as a JSON document, NULL as `null`. Numbers keep every digit."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return to_json(array.dictionary_decode())
    if pa.types.is_struct(kind):
        members = [
            _wrap(json.dumps(field.name, ensure_ascii=False) + ":", to_json(child), "")
            for field, child in zip(kind, array.flatten(), strict=True)
        ]
        body = pc.binary_join_element_wise(*members, ",") if members else pa.repeat("", len(array))
        text = pc.if_else(array.is_valid(), _wrap("{", body, "}"), None)
    elif is_list(kind):  # a map is a list of key and value pairs
        entry = pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else None
        lists = array.cast(pa.list_(entry or kind.value_field))
        lengths = pc.list_value_length(lists).fill_null(0)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        items = pa.ListArray.from_arrays(offsets, to_json(lists.flatten()), mask=lists.is_null())
        text = _wrap("[", pc.binary_join(items, ","), "]")
    else:
        text = to_text(array)
        if pa.types.is_floating(kind):
            text = pc.if_else(pc.is_finite(array), text, _wrap('"', text, '"'))
        elif not (is_number(kind) or pa.types.is_boolean(kind)):
            escaped = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
            inner = _respell(text, escaped, lambda v: json.dumps(v, ensure_ascii=False)[1:-1])
            text = _wrap('"', inner, '"')
    return text.fill_null("null")


def text_rows(data: pa.RecordBatch) -> list[dict[str, str | None]]:
    """Rows as dicts of canonical text."""
    texts = [to_text(array) for array in data.columns]
    return list(pa.RecordBatch.from_arrays(texts, names=data.schema.names).to_pylist())


def text_bytes(array: pa.Array) -> pa.Buffer:
    """The values of a `string` or `binary` array, end to end, without copying them."""
    _, offsets, values = array.buffers()
    ends = memoryview(offsets).cast("B").cast("i")
    return (values or pa.py_buffer(b""))[ends[array.offset] : ends[array.offset + len(array)]]


def map_values(
    array: pa.Array, convert: Callable[[Any], Any], type: pa.DataType | None = None
) -> pa.Array:
    values = [None if value is None else convert(value) for value in array.to_pylist()]
    return pa.array(values, type or pa.string())


def ticks_a_day(kind: pa.DataType) -> int:
    return (
        1 if kind == pa.date32() else 86_400 * int(10 ** UNIT_DIGITS[getattr(kind, "unit", "ms")])
    )


def clock(ticks: int, digits: int) -> str:
    """Such as `-26:30:00.250`, from a count of 10 ** -digits seconds."""
    seconds, fraction = divmod(abs(ticks), 10**digits)
    whole = f"{'-' * (ticks < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{whole}.{fraction:0{digits}}" if digits else whole


def _far_text(ticks: int, kind: pa.DataType) -> str:
    """A year past 32767 either way, or a time that is not within a day."""
    if pa.types.is_time(kind):
        return clock(ticks, UNIT_DIGITS[kind.unit])
    days, ticks = divmod(ticks, ticks_a_day(kind))
    eras, days = divmod(days, ERA_DAYS)
    near = date(1970, 1, 1) + timedelta(days)
    day = f"{near.year + 400 * eras}-{near:%m-%d}"
    return day if pa.types.is_date(kind) else f"{day} {clock(ticks, UNIT_DIGITS[kind.unit])}"


def _wrap(before: str, text: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(before, text, after, "")


def _respell(text: pa.Array, where: pa.Array, convert: Callable[[str], str]) -> pa.Array:
    if not pc.any(where).as_py():
        return text
    where = where.fill_null(False)
    return pc.replace_with_mask(text, where, map_values(text.filter(where), convert))
