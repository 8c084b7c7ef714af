"""Which fields can serve as a cursor, and how far one can be trusted."""

from __future__ import annotations

import math
from datetime import timedelta
from typing import Any

import pyarrow as pa
from bson import ObjectId

import setu
from setu_nosql.mongodb.connection import Server
from setu_nosql.mongodb.elements import Documents
from setu_nosql.mongodb.read import columns, scan
from setu_nosql.mongodb.read.conditions import type_bracket
from setu_nosql.mongodb.read.query import Query

_ID_DELAY = timedelta(minutes=5)
"""How long after a client made an ObjectId its document may still arrive."""
_WESTERNMOST = timedelta(hours=12)
_ADVICE = {
    "date": "finds new and changed documents, if every write sets it to the current time",
    "objectId": "finds new documents, if their writers' clocks agree; misses changes",
}


def candidates(stream: setu.Stream) -> list[tuple[str, str]]:
    return [
        (field.name, advice)
        for kind, advice in _ADVICE.items()
        for field in stream.schema
        if type_bracket(field) == kind and (kind == "date" or field.name == "_id")
    ]


def horizon(server: Server, stream: setu.Stream, name: str) -> setu.Horizon:
    field = stream.schema.field(name)
    kind = type_bracket(field)
    high = settled = _highest(server, stream, field, kind) if kind else None
    if high is None:
        return setu.Horizon(None, None)
    now = server.hello()["localTime"].as_datetime()
    if kind == "date":
        earliest = now if getattr(field.type, "tz", None) else now - _WESTERNMOST
        clock = pa.scalar(earliest, pa.timestamp("ms")).cast(field.type, safe=False)
        settled = clock if clock.value < high.value else high
    elif kind == "objectId":
        settled = pa.scalar(min(high.as_py(), str(ObjectId.from_datetime(now - _ID_DELAY))))
    return setu.Horizon(high, settled)


def _highest(server: Server, stream: setu.Stream, field: pa.Field, kind: str) -> pa.Scalar | None:
    query, name = Query.of(stream), field.name
    comparable = {name: {"$type": kind, "$not": {"$type": "array"}}}
    top: list[dict[str, Any]] = [{"$sort": {name: -1}}, {"$limit": 1}, {"$project": {name: 1}}]
    options: dict[str, Any] = {}
    if kind == "string":
        # Under a collation the highest string is not the highest by its bytes.
        if not stream.key or query.filter:
            return None
        options["collation"] = {"locale": "simple"}
    pipeline = [*scan.stages(query, [comparable]), *top]
    replies = server.database[query.collection].aggregate_raw_batches(pipeline, **options)
    found = columns.decode(Documents.of(b"".join(replies)), pa.schema([field]), [name]).data[name]
    if not len(found) or found.type != field.type:
        return None
    if setu.logical_type(field) == "decimal":
        found = setu.fit(found, pa.decimal256(76, 28))[0]
    usable = found[0].is_valid and (kind != "number" or math.isfinite(found[0].as_py()))
    return found[0] if usable else None
