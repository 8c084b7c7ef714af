"""Giving columns from MongoDB back what the `TYPES` column says that they lost."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import lru_cache
from typing import Any

import pyarrow as pa
from bson import DatetimeMS, Decimal128, Int64, ObjectId, json_util
from bson.errors import BSONError

import setu
from setu_nosql.mongodb import mixed_types
from setu_nosql.mongodb.elements import Type
from setu_nosql.mongodb.verbatim import source_field
from setu_nosql.mongodb.write.encoding import EXTENDED, Unwritable

Types = Mapping[str, tuple[str, Any]]
"""One document's fields in order, each with its kind and detail."""

_CLASSES = {"string": str, "int": int, "long": Int64, "double": float, "bool": bool}
_CLASSES |= {"date": DatetimeMS, "objectId": ObjectId, "binData": bytes}
_EXACT = Context(prec=34, traps=[Inexact, InvalidOperation])
_DEPRECATED = Unwritable(
    "the deprecated types symbol and undefined are written only in an unchanged document; "
    "convert the value in the source, or leave the column out"
)


class Restored(dict[str, Any]):
    """A document in its source's field order. `absent` names the columns that it lacks."""

    absent: Sequence[str] = ()


class _DeprecatedError(Exception):
    pass


@lru_cache(1024)
def parse_types(text: str | None) -> Types | None:
    return None if text is None else {name: (kind, more) for name, kind, more in json.loads(text)}


def restore_column(
    field: pa.Field, array: pa.Array, values: list[Any], types: Sequence[Types | None]
) -> None:
    """Change the encoded `values` that have another type than they had in the source."""
    name, texts, is_json = source_field(field), None, setu.logical_type(field) == "json"
    if name is None:
        return
    for row, (value, known) in enumerate(zip(values, types, strict=True)):
        if known is None or name not in known:
            continue
        kind, detail = known[name]
        if kind == "undefined":
            values[row] = _DEPRECATED
        elif value is not None and type(value) is not _CLASSES.get(kind):
            texts = texts or setu.to_text(array).to_pylist()
            try:
                values[row] = _parse(texts[row], kind, detail, is_json)
            except _DeprecatedError:
                values[row] = _DEPRECATED
            except (ValueError, TypeError, ArithmeticError, StopIteration, BSONError):
                values[row] = Unwritable(
                    f"the value cannot be a BSON {kind} again; cast the column"
                )


def restore_document(
    row: Mapping[str, Any], sources: Mapping[str, str | None], types: Types
) -> Restored:
    """Columns that steps made or changed keep their field's place, or else come last."""
    order, absent = _layout(tuple(sources.items()), tuple(types))
    missing = [name for name in absent if row[name] is None]
    document = Restored((name, row[name]) for name in order if name not in missing)
    document.absent = missing
    return document


@lru_cache(1024)
def _layout(
    sources: tuple[tuple[str, str | None], ...], present: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    places = {name: place for place, name in enumerate(present)}
    order = sorted(sources, key=lambda pair: places.get(pair[1] or pair[0], len(places)))
    absent = [name for name, source in sources if source is not None and source not in places]
    return [name for name, _ in order], absent


def _parse(text: str, kind: str, detail: Any, is_json: bool) -> Any:
    if kind == "symbol":
        raise _DeprecatedError
    if kind in ("int", "long", "double", "decimal"):
        return _number(next(iter(json.loads(text).values())) if "{" in text else text, kind, detail)
    if detail is not None:
        return _nested(json.loads(text), Type[kind], iter(bytes.fromhex(detail)))
    if is_json or kind not in (*_CLASSES, "uuid"):
        return json_util.loads(text, json_options=EXTENDED)
    if kind == "string":
        return text
    value = mixed_types.parse(text)
    if isinstance(value, str):
        raise ValueError
    return value


def _number(text: str, kind: str, exponent: int | None) -> Any:
    if kind == "double":
        return float(text)
    number = Decimal(text)
    if kind != "decimal":
        whole = int(number.quantize(1, context=_EXACT))
        return Int64(whole) if kind == "long" else whole
    if exponent is not None:
        number = number.quantize(Decimal((0, (1,), exponent)), context=_EXACT)
    return Decimal128(number)


def _nested(value: Any, type: int, inner: Iterator[int]) -> Any:
    if type == Type.object:
        return {name: _nested(each, next(inner), inner) for name, each in dict(value).items()}
    if type == Type.array:
        return [_nested(each, next(inner), inner) for each in value]
    if type in (Type.symbol, Type.undefined):
        raise _DeprecatedError
    if isinstance(value, dict):
        return json_util.loads(json.dumps(value), json_options=EXTENDED)
    return Int64(value) if type == Type.long else value
