"""Arrow values as BSON values. One that BSON would change becomes an `Unwritable`."""

from __future__ import annotations

import json
import struct
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Binary, DatetimeMS, Decimal128, Int64, ObjectId, json_util
from bson.errors import BSONError

import setu
from setu_nosql.mongodb import mixed_types
from setu_nosql.mongodb.connection import PLAIN, SYSTEM
from setu_nosql.mongodb.verbatim import source_field

MAX_DEPTH = 100
EXTENDED = json_util.RELAXED_JSON_OPTIONS.with_options(
    datetime_conversion=PLAIN.datetime_conversion
)


@dataclass(frozen=True)
class Unwritable:
    reason: str


_TOO_PRECISE = Unwritable(
    "Decimal128 holds 34 significant digits; cast the column to text to keep more"
)
_TOO_FINE = Unwritable(
    "a BSON date holds whole milliseconds; the destination option timestamps=text keeps every digit"
)


def encode(field: pa.Field, array: pa.Array, timestamps_as_text: bool) -> list[Any]:
    """The values of a column. `array` may be the text fallback of `field`."""
    logical, origin = setu.logical_type(field), setu.native_type(field, SYSTEM)
    if setu.is_text(array.type) and not setu.is_text(field.type):
        if pa.types.is_decimal(field.type):
            return _each(array, _decimal)
        fitted, misfits = setu.fit(array, field.type)
        values = encode(field, fitted, timestamps_as_text)
        for index in misfits:
            values[index] = Unwritable(f"BSON has no such {setu.type_name(field.type)} value")
        return values
    if logical == "json":
        return _each(array, partial(_json, extended=bool(origin or source_field(field))))
    if logical == "decimal":
        return _each(array, _decimal)
    if logical == "uuid":
        return _each(array, lambda text: Binary.from_uuid(uuid.UUID(text)))
    source = source_field(field)
    is_id = source == "_id" or (source is None and origin and field.name == "_id")
    if setu.is_text(array.type) and is_id and origin != "string":
        return _each(array, mixed_types.parse)
    if setu.is_text(array.type) and origin == "objectId":
        return _each(array, lambda text: ObjectId(text) if ObjectId.is_valid(text) else text)
    if origin == "int" and pa.types.is_integer(array.type):
        return list(array.to_pylist())  # the driver picks the narrowest type
    return _plain(array, timestamps_as_text)


def _plain(array: pa.Array, as_text: bool) -> list[Any]:
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return _plain(array.dictionary_decode(), as_text)
    if kind == pa.uuid():
        return _each(array.storage, lambda raw: Binary(raw, 4))
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage, as_text)
    if types.is_nested(kind):
        return _nested(array, as_text)
    if kind in (pa.int64(), pa.uint32(), pa.uint64()):
        return _each(array, _integer)
    if types.is_floating(kind) and kind != pa.float64():  # the double that prints the same
        return list(setu.to_text(array).cast(pa.float64()).to_pylist())
    if types.is_decimal(kind):
        return _decimals(array)
    if types.is_date(kind) or (types.is_timestamp(kind) and not as_text):
        return _dates(array)
    if types.is_temporal(kind):
        array = setu.to_text(array)
    return list(array.to_pylist())


def _nested(array: pa.Array, as_text: bool) -> list[Any]:
    kind, valid = array.type, array.is_valid().to_pylist()
    made: Iterable[Any]
    if pa.types.is_struct(kind):
        members = [_plain(child, as_text) for child in array.flatten()]
        rows = zip(*members, strict=True) if members else [()] * len(array)
        made = (_unwritable(row) or dict(zip(kind.names, row, strict=True)) for row in rows)
    else:  # a map is a list of key and value pairs
        entry = pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else None
        lists = array.cast(pa.large_list(kind.value_field) if entry is None else pa.list_(entry))
        items, lengths = _plain(lists.flatten(), as_text), pc.list_value_length(lists).fill_null(0)
        ends = pc.cumulative_sum(lengths).to_pylist()
        cut = (items[start:end] for start, end in zip([0, *ends], ends, strict=False))
        made = (_unwritable(each) or each for each in cut)
    return [value if there else None for value, there in zip(made, valid, strict=True)]


def _unwritable(values: Iterable[Any]) -> Unwritable | None:
    return next((value for value in values if type(value) is Unwritable), None)


def _dates(array: pa.Array) -> list[Any]:
    """A wall time or a date is stored as if it were in UTC."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks, per_second = array.view(pa.int64()), {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
    rate = per_second[array.type.unit]
    return _each(ticks, lambda n: _TOO_FINE if n * 1000 % rate else DatetimeMS(n * 1000 // rate))


def _decimals(array: pa.Array) -> list[Any]:
    if pa.types.is_decimal128(array.type) and not array.null_count:
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        low, high = words[::2], words[1::2]
        if (high == low >> 63).all():  # every coefficient fits one word
            exponent = (6176 - array.type.scale) << 49
            pack = struct.Struct("<QQ").pack
            return [
                Decimal128.from_bid(pack(abs(n), exponent | (n < 0) << 63)) for n in low.tolist()
            ]
    return _each(setu.to_text(array), _decimal)


def _decimal(text: str) -> Decimal128 | Unwritable:
    try:
        return Decimal128(Decimal(text))
    except ArithmeticError:
        return _TOO_PRECISE


def _integer(number: int) -> Any:
    return Int64(number) if -(2**63) <= number < 2**63 else _decimal(str(number))


def _json(text: str, extended: bool) -> Any:
    """Only JSON that came from MongoDB is `extended`; in any other, "$oid" is just a name."""

    def members(pairs: list[tuple[str, Any]]) -> Any:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise ValueError("a name is given twice in one object")
        return json_util.object_hook(found, EXTENDED) if extended else found

    def exact(value: Any) -> Any:
        if type(value) is Unwritable:
            raise ValueError(value.reason)
        return value

    def whole(digits: str) -> Any:
        return int(digits) if len(digits) < 19 else exact(_integer(int(digits)))

    def fraction(digits: str) -> Any:
        near = float(digits)
        return near if Decimal(repr(near)) == Decimal(digits) else exact(_decimal(digits))

    try:
        value = json.loads(text, object_pairs_hook=members, parse_int=whole, parse_float=fraction)
        deep = text.count("[") + text.count("{") >= MAX_DEPTH and _depth(value) >= MAX_DEPTH
    except RecursionError:
        deep = True
    except ValueError as error:
        return Unwritable(getattr(error, "msg", str(error)))
    return Unwritable(f"MongoDB takes {MAX_DEPTH} levels of nesting") if deep else value


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _each(array: pa.Array, convert: Callable[[Any], Any]) -> list[Any]:
    values = array.to_pylist()
    for index, value in enumerate(values):
        try:
            values[index] = None if value is None else convert(value)
        except (ValueError, TypeError, ArithmeticError, BSONError):
            values[index] = Unwritable("the value is not one of the column's type")
    return list(values)
