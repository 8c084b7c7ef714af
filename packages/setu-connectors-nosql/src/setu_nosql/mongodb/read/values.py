"""The values of one BSON type as an Arrow array, as text and as JSON."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util
from bson.codec_options import TypeDecoder, TypeRegistry

import setu
from setu_nosql.mongodb.connection import PLAIN
from setu_nosql.mongodb.elements import Documents, Elements, Type, document

INSTANT = pa.timestamp("ms", "UTC")
WHOLE_DIGITS = 20
"""Room before the point in a decimal column: enough for any integer that joins it later."""

_UUID_SUBTYPE = 4
_RELAXED = json_util.RELAXED_JSON_OPTIONS
_FIXED = {
    Type.int: ("<i4", pa.int64()),
    Type.long: ("<i8", pa.int64()),
    Type.double: ("<f8", pa.float64()),
    Type.date: ("<i8", INSTANT),
    Type.bool: ("u1", pa.bool_()),
}


class Unreadable(Exception):
    """Some documents hold a value that no column can: each with the reason."""

    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons


def kinds_of(documents: Documents, kind: Type, elements: Elements) -> dict[str, Elements]:
    """The elements by the name of their kind: the BSON type, except that binary data has three."""
    if kind != Type.binData:
        return {kind.name: elements}
    subtypes = documents.numbers("u1", elements.at + 4)
    is_uuid = (subtypes == _UUID_SUBTYPE) & (elements.size == 21)
    masks = {"binData": subtypes == 0, "uuid": is_uuid, "binDataSubtype": (subtypes > 0) & ~is_uuid}
    return {name: elements[mask] for name, mask in masks.items() if mask.any()}


def bson_type(kind: str) -> Type:
    return Type.binData if kind in ("uuid", "binDataSubtype") else Type[kind]


def scalars(documents: Documents, kind: str, elements: Elements) -> pa.Array:
    """Values of a kind that has an Arrow type of its own."""
    if fixed := _FIXED.get(bson_type(kind)):
        return pa.array(documents.numbers(fixed[0], elements.at)).cast(fixed[1])
    if kind == "string":
        raw = documents.slices(elements.at + 4, elements.size - 5)
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            return _each(raw, elements, bytes.decode)
    if kind == "objectId":
        digits = documents.runs(elements.at, 12).tobytes().hex().encode()
        fixed_width = pa.Array.from_buffers(
            pa.binary(24), len(elements.at), [None, pa.py_buffer(digits)]
        )
        return fixed_width.cast(pa.binary()).view(pa.string())
    if kind == "decimal":
        return _decimals(documents, elements)
    raw = documents.slices(elements.at + 5, elements.size - 5)
    return raw if kind == "binData" else _each(raw, elements, lambda v: str(uuid.UUID(bytes=v)))


def decimal_text(documents: Documents, elements: Elements) -> pa.Array:
    """Decimals, each with its own scale."""

    def render(raw: bytes) -> str:
        value = bson.Decimal128.from_bid(raw).to_decimal()
        if value.is_nan():
            return "NaN"
        return f"{value:f}" if value.is_finite() and abs(value.adjusted()) < 100 else str(value)

    return _each(documents.slices(elements.at, 16), elements, render)


def as_decimals(text: pa.Array) -> pa.Array:
    """Numbers in a decimal type if one holds them all; otherwise the text, as it is."""
    shapes = [Decimal(value).as_tuple() for value in pc.unique(text).drop_null().to_pylist()]
    whole, scale = WHOLE_DIGITS, 0
    for sign, digits, exponent in shapes:
        if not isinstance(exponent, int) or (sign and not any(digits)):
            return text
        whole, scale = max(whole, len(digits) + exponent), max(scale, -exponent)
    if whole + scale > 38:
        return text
    fitted, misfits = setu.fit(text, pa.decimal128(whole + scale, scale))
    return text if misfits else fitted


def _decimals(documents: Documents, elements: Elements) -> pa.Array:
    """IEEE 754 decimal128: a sign, 14 bits of exponent, and a binary coefficient."""
    low, high = documents.runs(elements.at, 16).view("<i8").reshape(-1, 2).T
    exponent = ((high >> 49) & 0x3FFF) - 6176  # NaN and infinity are far out of range here
    scale = max(0, -int(exponent.min()))
    shift, negative = exponent + scale, high < 0
    small = scale <= 38 - WHOLE_DIGITS and shift.max() <= 18 and not (high << 15).any()
    if not small or (low < negative).any() or (low * 10.0**shift > 9e18).any():
        return as_decimals(decimal_text(documents, elements))
    words = np.empty((len(low), 2), np.int64)
    words[:, 0] = np.where(negative, -low, low) * (10**shift if shift.any() else 1)
    words[:, 1] = words[:, 0] >> 63
    kind = pa.decimal128(WHOLE_DIGITS + scale, scale)
    return pa.Array.from_buffers(kind, len(low), [None, pa.py_buffer(words)])


def json_text(documents: Documents, kind: str, elements: Elements) -> pa.Array:
    """Any values as relaxed Extended JSON."""
    raw = documents.slices(elements.at, elements.size)
    return _each(raw, elements, partial(_json, bson_type(kind)))


class _NoCode(TypeDecoder):
    """`json` would take JavaScript code for a plain string, and lose its scope."""

    bson_type = bson.Code

    def transform_bson(self, value: Any) -> Any:
        raise ValueError


_QUICK = PLAIN.with_options(type_registry=TypeRegistry([_NoCode()]))
_COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}
_quick_dump = json.JSONEncoder(
    **_COMPACT, allow_nan=False, default=partial(json_util.default, json_options=_RELAXED)
).encode


def _json(kind: Type, value: bytes) -> str:
    raw = document(b"v", kind, value)
    try:
        decoded = bson.decode(raw, _QUICK)
        text = _quick_dump(decoded["v"])
    except (ValueError, bson.InvalidBSON):
        decoded = bson.decode(raw, PLAIN)
        text = json_util.dumps(decoded["v"], json_options=_RELAXED, **_COMPACT)
    if len(bson.encode(decoded)) != len(raw):
        raise ValueError("it repeats a name inside one object, or holds a deprecated DBPointer")
    return str(text)


def _each(raw: pa.Array, elements: Elements, convert: Callable[[bytes], str]) -> pa.Array:
    texts, reasons = [], {}
    for index, value in enumerate(raw.to_pylist()):
        try:
            texts.append(convert(value))
        except (UnicodeError, bson.InvalidBSON):
            reasons[int(elements.rows[index])] = "it holds text that is not UTF-8"
        except (ValueError, ArithmeticError) as error:
            reasons[int(elements.rows[index])] = str(error)
    if reasons:
        raise Unreadable(reasons)
    return pa.array(texts, pa.string())
