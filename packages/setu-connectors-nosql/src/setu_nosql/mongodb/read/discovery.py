"""A stream's first columns, from the documents at both ends of its collection."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
from pymongo.database import Database

import setu
from setu_nosql.mongodb import saved_schema
from setu_nosql.mongodb.connection import SYSTEM
from setu_nosql.mongodb.elements import Documents
from setu_nosql.mongodb.read import columns, scan
from setu_nosql.mongodb.read.query import Query
from setu_nosql.plugin import MongoSourceConfig

_SAMPLE_BYTES = 8 << 20


def sample(database: Database[Any], query: Query, keyed: bool, count: int) -> Documents:
    """The lowest and highest ids are in it, so it shows whether the ids are all of one type."""
    orders = [[{"$sort": {"_id": way}}] for way in (1, -1)] if keyed else [[]]
    replies = []
    for order in orders:
        pipeline, size = [*scan.stages(query), *order, {"$limit": count}], 0
        with closing(scan.aggregate(database[query.collection], pipeline, 1000)) as found:
            for reply in filter(None, found):
                replies.append(reply.data[: reply.ends[-1]])
                if (size := size + len(reply.data)) > _SAMPLE_BYTES:
                    break
    return Documents.of(b"".join(replies))


def schema(
    database: Database[Any],
    entry: Mapping[str, Any],
    query: Query,
    documents: Documents,
    config: MongoSourceConfig,
) -> pa.Schema:
    as_json = config.json_fields
    seen = columns.decode(documents, pa.schema([]), as_json=as_json).data.schema
    found = {field.name: field for field in seen}
    if query.pipeline and not len(documents):
        found = {}
    written = (None if query.pipeline else saved_schema.load(database, entry)) or pa.schema([])
    wanted = pa.schema(
        columns.declared(field)
        for field in written
        if field.name not in as_json and not _is_plain(field, found.get(field.name))
    )
    fitted = columns.decode(documents, wanted, wanted.names).data.schema if wanted else ()
    for field in filter(columns.is_declared, fitted):
        kinds = setu.native_type(found[field.name]) if field.name in found else None
        native, logical = (SYSTEM, kinds or "null"), setu.logical_type(field)
        kept = setu.column(field.name, field.type, native=native, logical=logical)
        found[field.name] = columns.declared(kept)
    order = dict.fromkeys(["_id", *written.names, *found])
    return pa.schema(found[name] for name in order if name in found)


def _is_plain(written: pa.Field, found: pa.Field | None) -> bool:
    """Whether it was written as mere text, and so is better described by what it holds."""
    holds_values = found is not None and not pa.types.is_null(found.type)
    return holds_values and setu.is_text(written.type) and setu.logical_type(written) is None


def warnings(schema: pa.Schema) -> Iterator[str]:
    for field in schema:
        found = columns.kinds(field)
        as_text = setu.is_text(field.type) and setu.logical_type(field) is None
        if as_text and len(found) > 1 and field.name != "_id":
            yield (
                f"{field.name} mixes {', '.join(sorted(found))} and is read as text, where 1 and "
                f'"1" look alike; the source option json_fields={field.name} keeps them apart'
            )
