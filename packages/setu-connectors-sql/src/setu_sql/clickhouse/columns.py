"""The ClickHouse type of a new column, and values as a column takes them."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.clickhouse import types
from setu_sql.schema import Column
from setu_sql.values import Prepared, failing, not_within

_NAMES = {
    **{kind: name for name, kind in types.PLAIN.items()},
    pa.float16(): "Float32",
    pa.date32(): "Date32",
    pa.date64(): "Date32",
    pa.uuid(): "UUID",
    pa.time64("ns"): "String COMMENT 'setu:nanotime'",
}
_FIRST, _LAST = ((day - date(1970, 1, 1)).days for day in (date(1900, 1, 1), date(2299, 12, 31)))
_RANGES = {
    "Date": (0, 2**16 - 1),
    "Date32": (_FIRST, _LAST),
    "DateTime": (0, 2**32 - 1),
    "DateTime64": (_FIRST * 86_400, (_LAST + 1) * 86_400 - 1),
}
"""In days or seconds. Outside them ClickHouse wraps a value, or moves it to the edge."""


def column_type(field: pa.Field) -> str:
    kind, logical = field.type, setu.logical_type(field)
    if (native := setu.native_type(field, "clickhouse")) and "AggregateFunction" not in native:
        found = types.parse(native)
        if found.is_writable and not (found.item and field.nullable):
            return native
    if pa.types.is_dictionary(kind):
        return column_type(field.with_type(kind.value_type))
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        raise ValueError(f"ClickHouse has no type for {kind}")
    if kind in _NAMES or logical == "uuid":
        return _NAMES.get(kind, "UUID")
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision:
        return f"Decimal({kind.precision}, {kind.scale})"
    if pa.types.is_timestamp(kind):
        type = f"DateTime64({9 if kind.unit == 'ns' else 6}, 'UTC')"
        return type if kind.tz else f"{type} COMMENT 'setu:naive'"
    meanings = {
        "bytes": setu.is_bytes(kind),
        "time": pa.types.is_time(kind),
        "decimal": logical == "decimal" or pa.types.is_decimal(kind),
        # An Array cannot be NULL.
        "json": logical == "json" or pa.types.is_nested(kind) or kind == pa.json_(),
    }
    return next((f"String COMMENT 'setu:{m}'" for m, holds in meanings.items() if holds), "String")


def widened(column: Column, field: pa.Field) -> str | None:
    """A column of the sorting key cannot change."""
    wanted = column_type(field)
    if wanted == column.type or pa.types.is_null(field.type) or not column.updatable:
        return None
    old, new = types.parse(column.type), types.parse(wanted)
    if old.name == new.name and old.name.startswith("Enum"):
        return None if set(new.labels) <= set(old.labels) else "String"
    known, seen = (setu.column("", t.arrow or pa.null(), logical=t.logical) for t in (old, new))
    wide = column_type(setu.widen(known, seen))
    # The server's own text for other types is not the canonical one, so their rows are refused.
    exact = (*types.PLAIN, *types.WIDE_INTEGERS, "Decimal", "String", "UUID", *types.WORDED)
    changes_text = wide.startswith("String") and (old.name not in exact or old.arrow == pa.binary())
    # It would also change these on the way: a date to the midnight of its own zone.
    unsafe = (old.name.startswith("Date") and old.name[:8] != wide[:8]) or (
        old.name == "Decimal" and wide.startswith("Float")
    )
    if changes_text or (unsafe and wide != "Date32") or wide == column.type:
        return None
    return wide


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    type = types.parse(column.type)
    if type.logical == "json" and not setu.is_text(array.type) and array.type != pa.json_():
        array = pc.if_else(array.is_valid(), setu.to_json(array), None)
    fitted, misfits = setu.fit(array, type.arrow)
    values, changed = _encode(fitted, type)
    return values, sorted({*misfits, *changed})


def _encode(values: pa.Array, type: types.Type) -> Prepared:
    name = type.name
    if type.item:
        items, wrong = _encode(flat := values.flatten(), type.item)
        wrong += [] if type.item.nullable else failing(flat.is_null())
        lengths = pc.list_value_length(values).fill_null(0)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        lists = pa.ListArray.from_arrays(offsets, items)
        owners = pc.list_parent_indices(lists).take(pa.array(wrong, pa.int64())).to_pylist()
        return lists, owners
    if name in _RANGES:
        return _moments(values, type)
    if name == "Decimal" and type.logical:
        return setu.fit(values, pa.decimal256(*type.numbers))
    if name in types.WIDE_INTEGERS:
        size, signed = int(name[-3:]) // 8, name[0] == "I"
        whole = set(not_within(values, 78, 0))
        packed, wrong = _each(
            values, lambda v: int(Decimal(v)).to_bytes(size, "little", signed=signed), whole
        )
        return packed.cast(pa.binary(size)), wrong
    if name == "IPv4":
        return _each(values, lambda text: int(ipaddress.IPv4Address(text)), set(), pa.uint32())
    if name == "IPv6":
        return _each(values, lambda text: ipaddress.IPv6Address(text).packed, set(), pa.binary(16))
    if name == "UUID":
        pattern = r"(?i)^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$"
        return values, failing(pc.invert(pc.match_substring_regex(values, pattern)))
    if name == "FixedString":  # it would pad with zeros
        return values, failing(pc.not_equal(pc.binary_length(values), type.numbers[0]))
    if name.startswith("Enum"):  # it would take a label's number
        known = pc.is_in(values, pa.array(type.labels, pa.string()))
        return values, failing(pc.and_not(values.is_valid(), known))
    if type.logical == "decimal":
        return values, not_within(values, None, 0, "nan|-?infinity")
    return setu.to_text(values) if pa.types.is_time(values.type) else values, []


def _moments(values: pa.Array, type: types.Type) -> Prepared:
    low, high = _RANGES[type.name]
    if values.type == pa.date32():
        days = values.view(pa.int32())
        return values, failing(pc.or_(pc.less(days, low), pc.greater(days, high)))
    ticks, digits = values.view(pa.int64()), 9 if values.type.unit == "ns" else 6
    last, step = min((high + 1) * 10**digits, 2**63) - 1, 10 ** (digits - (type.numbers or [0])[0])
    outside = pc.or_(pc.less(ticks, low * 10**digits), pc.greater(ticks, last))
    finer = pc.not_equal(pc.multiply(pc.divide(ticks, step), step), ticks)
    return values.view(pa.timestamp(values.type.unit, "UTC")), failing(pc.or_(outside, finer))


def _each(
    values: pa.Array,
    convert: Callable[[str], object],
    wrong: set[int],
    kind: pa.DataType | None = None,
) -> Prepared:
    converted: list[object] = []
    for index, value in enumerate(values.to_pylist()):
        try:
            converted.append(None if value is None or index in wrong else convert(value))
        except (OverflowError, ValueError):
            converted.append(None)
            wrong.add(index)
    return pa.array(converted, kind or pa.binary()), sorted(wrong)
