"""ClickHouse's types as Arrow fields, the type of a new column, and values as it takes them."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.schema import Column
from setu_sql.values import (
    Logical,
    Prepared,
    as_documents,
    failing,
    is_document,
    not_within,
    value_type,
)

INTEGERS = {
    f"{sign}Int{bits}": pa.type_for_alias(f"{sign.lower()}int{bits}")
    for sign in ("", "U")
    for bits in (8, 16, 32, 64)
}
PLAIN = {**INTEGERS, "Float32": pa.float32(), "Float64": pa.float64(), "Bool": pa.bool_()}
WIDE_INTEGERS = ("Int128", "Int256", "UInt128", "UInt256")
READ_AS_TEXT = ("Enum8", "Enum16", "IPv4", "IPv6", "Time", "Time64")
DOCUMENTS = (
    *("Array", "Map", "Tuple", "Nested", "JSON", "Variant", "Dynamic", "Geometry", "Point"),
    *("MultiPoint", "Ring", "LineString", "MultiLineString", "Polygon", "MultiPolygon"),
)
MEANINGS = {"bytes": pa.binary(), "time": pa.time64("us"), "nanotime": pa.time64("ns")}
"""What a String column is, if its comment says so. It may also be json, decimal or uuid."""

_WRAPPED = re.compile(r"(?s)(Nullable|LowCardinality)\((.*)\)|SimpleAggregateFunction\(.*?, (.*)\)")
_ESCAPES = {"0": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}

_NAMES = {
    **{kind: name for name, kind in PLAIN.items()},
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


@dataclass(frozen=True)
class ClickhouseType:
    name: str
    arguments: str = ""
    arrow: pa.DataType | None = None
    """None for a type that is refused."""
    logical: Logical = None
    output: str = "{}"
    """Turns a value into one that ClickHouse sends as Arrow without loss."""
    nullable: bool = False
    item: ClickhouseType | None = None

    @property
    def numbers(self) -> list[int]:
        return [int(n) for n in re.findall(r"\d+", self.arguments.partition("'")[0])]

    @property
    def labels(self) -> list[str]:
        found = re.findall(r"'((?:[^'\\]|\\.)*)' = ", self.arguments)
        return [re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), each) for each in found]

    @property
    def is_writable(self) -> bool:
        if self.item:
            return self.item.is_writable
        unfit = (*DOCUMENTS, "Time", "Time64", "BFloat16", "Nothing")
        return self.arrow is not None and self.name not in unfit


def type_sql(type: str, comment: str) -> str:
    """A column's type as `parse` takes it: without Nullable, and with Setu's comment."""
    bare = re.sub(r"(?s)^(LowCardinality\()?Nullable\((.*)\)$", r"\1\2", type)
    return f"{bare} COMMENT '{comment}'" if re.fullmatch(r"setu:\w+", comment) else bare


def declare(declared: str, nullable: bool) -> str:
    """The reverse of `type_sql`."""
    type, comment = _split(declared)
    if nullable and not type.startswith(("Array", "SimpleAggregateFunction")):
        low = re.fullmatch(r"(?s)LowCardinality\((.*)\)", type)
        type = f"LowCardinality(Nullable({low[1]}))" if low else f"Nullable({type})"
    return f"{type} COMMENT 'setu:{comment}'" if comment else type


def _split(declared: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?s)(.*) COMMENT 'setu:(\w+)'", declared)
    return (found[1], found[2]) if found else (declared, "")


@cache
def parse(declared: str) -> ClickhouseType:
    return _parse(*_split(declared))


def _parse(declared: str, meaning: str) -> ClickhouseType:
    if wrapped := _WRAPPED.fullmatch(declared):
        inner = _parse(wrapped[2] or wrapped[3], meaning)
        return replace(inner, nullable=inner.nullable or wrapped[1] == "Nullable")
    name, _, arguments = declared.partition("(")
    type = ClickhouseType(name, arguments[:-1])
    text = replace(type, arrow=pa.string(), output="toString({})")
    if name in PLAIN:
        return replace(type, arrow=PLAIN[name])
    if name == "String":
        logical: dict[str, Logical] = {"json": "json", "decimal": "decimal", "uuid": "uuid"}
        return replace(type, arrow=MEANINGS.get(meaning, pa.string()), logical=logical.get(meaning))
    if name == "Decimal" and type.numbers[0] <= 38:
        return replace(type, arrow=pa.decimal128(*type.numbers))
    if name == "Decimal" or name in WIDE_INTEGERS:
        return replace(text, logical="decimal")
    if name in ("DateTime", "DateTime64"):
        unit, digits = ("ns", 9) if (type.numbers or [0])[0] > 6 else ("us", 6)
        arrow = pa.timestamp(unit, None if meaning == "naive" else "UTC")
        return replace(type, arrow=arrow, output=f"toDateTime64({{}}, {digits}, 'UTC')")
    if name == "Array" and (item := _parse(type.arguments, "")).arrow is None:
        return type
    if name == "Array" and item.logical != "json":
        output = "{}" if item.output == "{}" else f"arrayMap(x -> {item.output.format('x')}, {{}})"
        return replace(type, arrow=pa.list_(item.arrow), output=output, item=item)
    if name in DOCUMENTS and "AggregateFunction(" not in declared.replace("SimpleAgg", ""):
        loose = name in ("Variant", "Dynamic", "Geometry")
        output = "if(isNull({0}), NULL, toJSONString({0}))"
        return replace(text, logical="json", output=output, nullable=loose)
    return {
        **dict.fromkeys(READ_AS_TEXT, text),
        **dict.fromkeys(
            ("Date", "Date32"), replace(type, arrow=pa.date32(), output="toDate32({})")
        ),
        "UUID": replace(text, logical="uuid"),
        "FixedString": replace(type, arrow=pa.binary()),
        "BFloat16": replace(type, arrow=pa.float32(), output="toFloat32({})"),
        "Nothing": replace(text, output="CAST({} AS Nullable(String))"),
    }.get(name, type)


def field(name: str, type: str, comment: str) -> pa.Field:
    """A refused type is declared as bytes, and stops the read only if its column is wanted."""
    declared = type_sql(type, comment)
    found = parse(declared)
    return setu.column(
        name,
        found.arrow or pa.binary(),
        nullable=parse(type).nullable,
        native=("clickhouse", declared),
        logical=found.logical,
    )


def of(field: pa.Field) -> ClickhouseType:
    return parse(setu.native_type(field, "clickhouse") or "")


def column_type(field: pa.Field) -> str:
    kind, logical = value_type(field.type), setu.logical_type(field)
    if (native := setu.native_type(field, "clickhouse")) and "AggregateFunction" not in native:
        found = parse(native)
        if found.is_writable and not (found.item and field.nullable):
            return native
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
        "json": is_document(field),
    }
    return next((f"String COMMENT 'setu:{m}'" for m, holds in meanings.items() if holds), "String")


def wider_type(column: Column, field: pa.Field) -> str | None:
    """A column of the sorting key cannot change."""
    wanted = column_type(field)
    if wanted == column.type or pa.types.is_null(field.type) or not column.updatable:
        return None
    old, new = parse(column.type), parse(wanted)
    if old.name == new.name and old.name.startswith("Enum"):
        return None if set(new.labels) <= set(old.labels) else "String"
    known, seen = (setu.column("", t.arrow or pa.null(), logical=t.logical) for t in (old, new))
    wide = column_type(setu.widen(known, seen))
    # The server's own text for other types is not the canonical one, so their rows are refused.
    exact = (*PLAIN, *WIDE_INTEGERS, "Decimal", "String", "UUID", *READ_AS_TEXT)
    changes_text = wide.startswith("String") and (old.name not in exact or old.arrow == pa.binary())
    # It would also change these on the way: a date to the midnight of its own zone.
    unsafe = (old.name.startswith("Date") and old.name[:8] != wide[:8]) or (
        old.name == "Decimal" and wide.startswith("Float")
    )
    if changes_text or (unsafe and wide != "Date32") or wide == column.type:
        return None
    return wide


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    type = parse(column.type)
    if type.logical == "json":
        array = as_documents(array)
    fitted, misfits = setu.fit(array, type.arrow)
    values, changed = _encode(fitted, type)
    return values, sorted({*misfits, *changed})


def _encode(values: pa.Array, type: ClickhouseType) -> Prepared:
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
        return _times(values, type)
    if name == "Decimal" and type.logical:
        return setu.fit(values, pa.decimal256(*type.numbers))
    if name in WIDE_INTEGERS:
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


def _times(values: pa.Array, type: ClickhouseType) -> Prepared:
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
