"""JSON values of any shape, read in Python. This is where new members and types are found."""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.json_values import MAX_DEPTH, NOT_JSON
from setu_operators.nested.layout import MAX_COLUMNS, too_wide
from setu_operators.nested.shape import Found, Limits, Node, Path, json_field

INSTANT = pa.timestamp("ms", "UTC")
_WHOLE_DIGITS = 19
"""Room before the point, so that a larger number need not alter the target."""
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_quote = json.JSONEncoder(ensure_ascii=False).encode


class Number(str):
    """As it is written."""

    __slots__ = ()


class Extended(str):
    """The text of a value in MongoDB's Extended JSON, which was written as `wrapped`."""

    wrapped: dict[str, Any]


class ObjectId(Extended):
    pass


class Instant(Extended):
    pass


class Decimal128(Extended):
    pass


class NotFinite(Extended):
    pass


class Binary(Extended):
    pass


class Uuid(Extended):
    pass


class Opaque(Extended):
    """Such as a regular expression, which no column type holds."""


_WRAPPERS: dict[str, type[Extended]] = {
    "$oid": ObjectId,
    "$numberDecimal": Decimal128,
    "$numberDouble": NotFinite,
}
_OPAQUE = "$regularExpression", "$timestamp", "$minKey", "$maxKey", "$code", "$symbol"
_NUMBERS = {Number, Decimal128, NotFinite}
_TYPED = {
    str: pa.field("", pa.string()),
    bool: pa.field("", pa.bool_()),
    Instant: pa.field("", INSTANT),
    Binary: pa.field("", pa.binary()),
    Uuid: setu.column("", pa.string(), logical="uuid"),
}


class _RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> Any:
    if len(found := dict(pairs)) < len(pairs):
        raise _RepeatedKeyError
    return found


def _extended(pairs: list[tuple[str, Any]]) -> Any:
    found = _object(pairs)
    value = _unwrapped(found) if pairs and pairs[0][0][:1] == "$" else None
    if value is None:
        return found
    value.wrapped = found
    return value


def _unwrapped(found: dict[str, Any]) -> Extended | None:
    key, inner = next(iter(found.items()))
    if key in _OPAQUE:
        return Opaque(dump(found))
    if len(found) > 1:
        return None
    if key in _WRAPPERS and type(inner) is str:
        return _WRAPPERS[key](inner)
    if key == "$date" and type(inner) is str:
        return Instant(inner)
    if key == "$date" and type(inner) is dict and "$numberLong" in inner:
        return Instant(setu.to_text(pa.array([int(inner["$numberLong"])], INSTANT))[0].as_py())
    if key == "$binary" and type(inner) is dict and inner.keys() == {"base64", "subType"}:
        raw, subtype = base64.b64decode(inner["base64"]), inner["subType"]
        if subtype == "04" and len(raw) == 16:
            return Uuid(uuid.UUID(bytes=raw))
        return Binary(f"\\x{raw.hex()}") if subtype == "00" else Opaque(dump(found))
    return None


def dump(value: Any) -> str:
    if type(value) is Number:
        return value
    if isinstance(value, Extended):
        return dump(value.wrapped)
    if type(value) is list:
        return f"[{','.join(map(dump, value))}]"
    if type(value) is dict:
        return f"{{{','.join([f'{_quote(k)}:{dump(v)}' for k, v in value.items()])}}}"
    return _quote(value)


def _refuse(word: str) -> None:
    raise ValueError(word)


def parse(texts: Iterable[str | None], mongodb: bool) -> tuple[list[Any], dict[int, str]]:
    """The values, and why each that is None in their place cannot be read."""
    decode = json.JSONDecoder(
        parse_int=Number,
        parse_float=Number,
        parse_constant=_refuse,
        object_pairs_hook=_extended if mongodb else _object,
    ).decode
    values, reasons = [], {}
    for index, text in enumerate(texts):
        value = None
        try:
            found = None if text is None else decode(text)
            if text and _SURROGATE.search(text):
                dump(found).encode()
            if text and text.count("[") + text.count("{") > MAX_DEPTH:
                _check_depth(found)
            value = found
        except _RepeatedKeyError:
            reasons[index] = "an object in it has a key twice; remove one"
        except UnicodeError:
            reasons[index] = "it has half of a surrogate pair, which is not text; mend the escape"
        except (ValueError, RecursionError):
            reasons[index] = NOT_JSON
        values.append(value)
    return values, reasons


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise RecursionError


class Walk:
    """Takes parsed values apart into `found`, and grows `shape` to hold them."""

    def __init__(
        self, shape: Node, limits: Limits, mongodb: bool, declared: Mapping[Path, pa.DataType]
    ) -> None:
        """`declared` has the types that the source gives for some places."""
        self._declared = declared
        self._shape, self._limits, self._mongodb = shape, limits, mongodb
        self.found = Found()
        self.kinds: dict[Path, set[type]] = {}
        """Of the scalars in each place."""

    def take(self, path: Path, values: Sequence[Any]) -> None:
        kinds = set(map(type, values)) - {type(None)}
        if kinds and self._limits.keeps(path):
            self._keep(path, json_field(), [None if v is None else dump(v) for v in values])
            return
        if self._limits.opens(path) and kinds & {dict, list}:
            if dict in kinds:
                self._take_objects(path, [v if type(v) is dict else {} for v in values])
            if list in kinds:
                self._take_lists(path, [v if type(v) is list else () for v in values])
            if kinds := kinds - {dict, list}:
                values = [v if type(v) in kinds else None for v in values]
        if kinds:
            self._take_scalars(path, values, kinds)

    def _take_objects(self, path: Path, objects: Sequence[dict[str, Any]]) -> None:
        keys = dict.fromkeys(chain.from_iterable(objects))
        if len(keys) > MAX_COLUMNS:
            raise too_wide(path)
        for key in keys:
            self.take((*path, key), [each.get(key) for each in objects])

    def _take_lists(self, path: Path, lists: Sequence[Sequence[Any]]) -> None:
        if items := list(chain.from_iterable(lists)):
            self._shape.at((*path, None))
            self.found.lengths[path] = pa.array(map(len, lists), pa.int32())
            self.take((*path, None), items)

    def _take_scalars(self, path: Path, values: Sequence[Any], kinds: set[type]) -> None:
        self.kinds[path] = kinds
        if kinds & {bool, dict, list}:
            values = [v if v is None or isinstance(v, str) else dump(v) for v in values]
        text = pa.array(values, pa.string())
        if path in self._declared and _holds(self._declared[path], text):
            seen = pa.field("", self._declared[path])
        elif kinds <= _NUMBERS:
            known = (self._shape.find(path) or Node()).scalar
            seen = _number_field(text, known, self._mongodb and Decimal128 not in kinds)
        elif kinds <= {dict, list, Opaque}:
            seen = json_field()
        else:
            seen = _TYPED.get(next(iter(kinds)) if len(kinds) == 1 else str, _TYPED[str])
        if seen.type == INSTANT and setu.fit(text, INSTANT)[1]:
            seen = _TYPED[str]
        self._keep(path, seen, text)

    def _keep(self, path: Path, seen: pa.Field, text: Any) -> None:
        self._shape.at(path).hold(seen)
        self.found.values[path] = text if isinstance(text, pa.Array) else pa.array(text, "string")


def _number_field(text: pa.Array, known: pa.Field | None, doubles: bool) -> pa.Field:
    """The type that holds each exactly. With `doubles`, a fraction is a binary one."""

    def each(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())

    whole_only = each(r"^-?\d+$")
    if known is not None and setu.is_number(known.type):
        may_hold = whole_only or not pa.types.is_integer(known.type)
        if may_hold and (doubles or each(r"^[-\d.]+$")) and _holds(known.type, text):
            return known
    if whole_only and _holds(pa.int64(), text):
        return pa.field("", pa.int64())
    if doubles and _holds(pa.float64(), text):
        return pa.field("", pa.float64())
    if each(r"^-?\d+(\.\d+)?$"):
        whole, scale = (
            pc.max(pc.binary_length(pc.replace_substring_regex(text, rest, ""))).as_py()
            for rest in (r"^-|\..*", r"^[^.]*\.?")
        )
        if (precision := max(whole, _WHOLE_DIGITS) + scale) <= 38:
            return pa.field("", pa.decimal128(precision, scale))
    return setu.column("", pa.string(), logical="decimal")


def _holds(kind: pa.DataType, text: pa.Array) -> bool:
    """In pieces, since finding every value that does not fit is slow."""
    return not any(setu.fit(text[at : at + 1024], kind)[1] for at in range(0, len(text), 1024))
