"""A batch as documents, and the rows that cannot be one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import bson
import pyarrow as pa
from bson.raw_bson import RawBSONDocument

import setu
from setu_nosql.mongodb import mixed_types
from setu_nosql.mongodb.connection import RAW, SYSTEM
from setu_nosql.mongodb.verbatim import is_types, is_verbatim, source_field
from setu_nosql.mongodb.write.encoding import Unwritable, encode
from setu_nosql.mongodb.write.restore import Types, parse_types, restore_column, restore_document
from setu_nosql.plugin import MongoSinkConfig

MAX_BYTES = 16 << 20
_MAY_HOLD_ZERO_TIMESTAMP = re.compile(rb"\x11[^\0]{0,1000}\0{9}").search

_JSON_NULL = Unwritable(
    "JSON null would become NULL; allow that with the destination option merge_json_nulls=true"
)

Document = Mapping[str, Any]
Reasons = dict[int, list[str]]


@dataclass(frozen=True)
class Rows:
    documents: dict[int, Document]
    """By their index in the batch. Whole documents from another MongoDB stay undecoded."""
    refused: Reasons


def to_documents(data: pa.RecordBatch, schema: pa.Schema, config: MongoSinkConfig) -> Rows:
    whole = next((field.name for field in schema if is_verbatim(field)), None)
    if whole in data.schema.names and not data[whole].null_count:
        return _verbatim(data[whole])
    described = next((field.name for field in schema if is_types(field)), None)
    names = [name for name in data.schema.names if name not in (whole, described)]
    refused, types = Reasons(), None
    if described in data.schema.names:
        types = [parse_types(text) for text in data[described].to_pylist()]
    if whole and "_id" in names and not setu.native_type(field := schema.field("_id")):
        # The runner forgets where a column came from when it widens it.
        logical = setu.logical_type(field)
        schema = pa.schema(
            [
                setu.column("_id", field.type, native=(SYSTEM, "any"), logical=logical),
                *(f for f in schema if f.name != "_id"),
            ]
        )
    columns = [_values(schema.field(name), data[name], types, config) for name in names]
    for name, values in zip(names, columns, strict=True):
        if Unwritable in set(map(type, values)):
            for index, value in enumerate(values):
                if type(value) is Unwritable:
                    refused.setdefault(index, []).append(f"{name}: {value.reason}")
    rows = enumerate(zip(*columns, strict=True))
    made: dict[int, Document]
    made = {n: dict(zip(names, row, strict=True)) for n, row in rows if n not in refused}
    if types:
        sources = {name: source_field(schema.field(name)) for name in names}
        for n, row in made.items():
            if (known := types[n]) is not None:
                made[n] = restore_document(row, sources, known)
    if whole in data.schema.names:  # a delete brings its key alone
        others = _verbatim(data[whole])
        typed = [n for n, there in enumerate(data[whole].is_valid().to_pylist()) if not there]
        made = others.documents | {n: made[n] for n in typed if n in made}
        refused = others.refused | {n: refused[n] for n in typed if n in refused}
        made = dict(sorted(made.items()))
    return Rows(made, refused)


def _values(
    field: pa.Field, array: pa.Array, types: Sequence[Types | None] | None, config: MongoSinkConfig
) -> list[Any]:
    as_text = config.timestamps == "text"
    values, logical = encode(field, array, as_text), setu.logical_type(field)
    if logical == "json" and field.nullable and field.name != "_id" and not config.merge_json_nulls:
        nulls = zip(values, array.is_valid().to_pylist(), strict=True)
        values = [_JSON_NULL if value is None and there else value for value, there in nulls]
    if types and not (as_text and pa.types.is_timestamp(field.type)):
        restore_column(field, array, values, types)
    elif not types and logical is None and source_field(field) not in (None, "_id"):
        # Keys and groups come without their types, which the text of a mixed field still shows.
        kinds = (setu.native_type(field, SYSTEM) or "long|objectId|uuid|date").split("|")
        if setu.is_text(field.type) and (pattern := mixed_types.pattern(kinds)):
            alike = re.compile(pattern, re.ASCII).match
            values = [mixed_types.parse(v) if type(v) is str and alike(v) else v for v in values]
    return values


def _verbatim(column: pa.Array) -> Rows:
    rows = Rows({}, {})
    for index, raw in enumerate(column.to_pylist()):
        if raw is None:
            continue
        document = RawBSONDocument(raw, RAW)
        zero = bson.Timestamp(0, 0)
        suspects = document.items() if _MAY_HOLD_ZERO_TIMESTAMP(raw) else ()
        if names := [name for name, value in suspects if value == zero and name != "_id"]:
            why = "MongoDB would replace Timestamp(0, 0) with the current time"
            rows.refused[index] = [f"{name}: {why}" for name in names]
        else:
            rows.documents[index] = document
    return rows


def to_bson(document: Document, **added: Any) -> RawBSONDocument:
    """As BSON, with an `_id`. Raises `ValueError` with the reason if MongoDB cannot take it."""
    if isinstance(document, RawBSONDocument) and not added:
        if document.raw[5:9] == b"_id\0" or "_id" in document:
            return document
        # Prefixed as bytes, since decoding would turn a symbol into a string.
        body = b"\x07_id\0" + bson.ObjectId().binary + bytes(document.raw[4:])
        raw = (len(body) + 4).to_bytes(4, "little") + body
    else:
        try:
            raw = bson.encode({"_id": bson.ObjectId(), **document, **added})
        except (bson.InvalidDocument, UnicodeError):
            raise ValueError("a name holds U+0000, or some text is not valid Unicode") from None
    if len(raw) > MAX_BYTES:
        raise ValueError(f"the document has {len(raw):,} bytes, and MongoDB takes {MAX_BYTES:,}")
    return RawBSONDocument(raw, RAW)


def comparable(value: Any) -> Any:
    """A hashable form that is equal where MongoDB finds two values equal."""
    if isinstance(value, bson.Decimal128):
        value = value.to_decimal()
        return "number", None if value.is_nan() else value
    if type(value) in (int, bson.Int64, float):
        return "number", None if value != value else value
    if type(value) is str or value is None:
        return value
    if isinstance(value, Mapping):
        return "object", *((name, comparable(each)) for name, each in value.items())
    if isinstance(value, list):
        return "array", *map(comparable, value)
    return bson.encode({"": value})


def not_below(ours: Any, theirs: Any) -> bool:
    """Compares cursors: NULL is lowest, and values of unlike types have no order."""
    if ours is None or theirs is None:
        return theirs is None
    ours, theirs = (v.to_decimal() if isinstance(v, bson.Decimal128) else v for v in (ours, theirs))
    try:
        return not ours < theirs
    except (TypeError, ArithmeticError):
        return True
