"""A batch as documents, and the rows that cannot be one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import bson
import pyarrow as pa
from bson.raw_bson import RawBSONDocument

import setu
from setu_nosql.mongodb.connection import RAW, SYSTEM
from setu_nosql.mongodb.verbatim import is_verbatim
from setu_nosql.mongodb.write.encoding import Unwritable, encode

MAX_BYTES = 16 << 20
_MAY_HOLD_ZERO_TIMESTAMP = re.compile(rb"\x11[^\0]{0,1000}\0{9}").search

Document = Mapping[str, Any]
Reasons = dict[int, list[str]]


@dataclass(frozen=True)
class Rows:
    documents: dict[int, Document]
    """By their index in the batch. Whole documents from another MongoDB stay undecoded."""
    refused: Reasons


def to_documents(data: pa.RecordBatch, schema: pa.Schema, timestamps_as_text: bool) -> Rows:
    whole = next((field.name for field in schema if is_verbatim(field)), None)
    if whole in data.schema.names and not data[whole].null_count:
        return _verbatim(data[whole])
    names, refused = [name for name in data.schema.names if name != whole], Reasons()
    if whole and "_id" in names and not setu.native_type(field := schema.field("_id")):
        # The runner forgets where a column came from when it widens it.
        logical = setu.logical_type(field)
        schema = pa.schema(
            [
                setu.column("_id", field.type, native=(SYSTEM, "any"), logical=logical),
                *(f for f in schema if f.name != "_id"),
            ]
        )
    columns = [encode(schema.field(name), data[name], timestamps_as_text) for name in names]
    for name, values in zip(names, columns, strict=True):
        if Unwritable in set(map(type, values)):
            for index, value in enumerate(values):
                if type(value) is Unwritable:
                    refused.setdefault(index, []).append(f"{name}: {value.reason}")
    rows = enumerate(zip(*columns, strict=True))
    made: dict[int, Document]
    made = {n: dict(zip(names, row, strict=True)) for n, row in rows if n not in refused}
    if whole in data.schema.names:  # a delete brings its key alone
        others = _verbatim(data[whole])
        typed = [n for n, there in enumerate(data[whole].is_valid().to_pylist()) if not there]
        made = others.documents | {n: made[n] for n in typed if n in made}
        refused = others.refused | {n: refused[n] for n in typed if n in refused}
        made = dict(sorted(made.items()))
    return Rows(made, refused)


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
