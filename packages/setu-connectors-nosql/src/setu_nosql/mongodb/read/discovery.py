"""A stream's first columns, from the documents at both ends of its collection."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import pyarrow as pa
from pymongo.database import Database

import setu
from setu_nosql.mongodb import mixed_types, saved_schema
from setu_nosql.mongodb.connection import SYSTEM
from setu_nosql.mongodb.elements import Documents
from setu_nosql.mongodb.read import columns, lookalikes, scan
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
    as_json, ambiguous = config.json_fields, set()

    def check(name: str, _: set[str], kinds: set[str], strings: Callable[[], pa.Array]) -> None:
        pattern = mixed_types.pattern(kinds)
        if pattern and name not in config.text_fields and lookalikes.any_match(strings(), pattern):
            ambiguous.add(name)

    seen = columns.decode(documents, pa.schema([]), None, as_json, check).data.schema
    found = {f.name: columns.mixed(f) if f.name in ambiguous else f for f in seen}
    if query.pipeline and not len(documents):
        found = {}
    written = (None if query.pipeline else saved_schema.load(database, entry)) or pa.schema([])
    wanted = pa.schema(
        columns.declared(field)
        for field in written
        if field.name not in (*as_json, *ambiguous) and not _is_plain(field, found.get(field.name))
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


def warnings(stream: setu.Stream) -> Iterator[str]:
    for name in columns.mixed_as_json(stream):
        yield (
            f'{name} mixes values such as 1 and "1", so it is read as JSON; the source option '
            f"json_fields={name} keeps it so, and text_fields={name} reads it as text"
        )
