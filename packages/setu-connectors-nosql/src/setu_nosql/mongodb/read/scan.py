"""Fetching raw documents: in `_id` order where there is one, between positions."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import bson
from pymongo.collection import Collection

import setu
from setu_nosql.mongodb.connection import RAW, collection_info, collection_uuid
from setu_nosql.mongodb.elements import Documents, document
from setu_nosql.mongodb.read.query import Query

_LOWEST, _HIGHEST = (bson.encode({"_id": each}).hex() for each in (bson.MinKey(), bson.MaxKey()))
_MAX_PARTS, _SAMPLES_PER_PART = 16, 50


@dataclass(frozen=True)
class Range:
    """Ids from `start` or `after`, and below `end`. Each is the BSON of `{_id: …}`, in hex."""

    start: str | None = None
    after: str | None = None
    end: str | None = None

    @classmethod
    def at(cls, position: setu.Position | None) -> Range:
        if position is not None and position.version != 1:
            raise setu.FatalError("the position was saved by a newer Setu; upgrade to use it")
        return cls(**position.value) if position else cls()

    def position(self) -> setu.Position:
        return setu.Position({name: value for name, value in vars(self).items() if value})

    def past(self, documents: Documents) -> Range:
        return Range(after=_bound(documents[-1:]), end=self.end)


def _bound(one: Documents) -> str:
    [(kind, elements)] = one.fields(["_id"])[0]["_id"].items()
    return document(b"_id", kind, one.slices(elements.at, elements.size)[0].as_py()).hex()


def _id(bound: str) -> Any:
    return bson.decode(bytes.fromhex(bound), RAW)["_id"]


def split(collection: Collection[Any], parts: int) -> list[Range]:
    """Ranges of about equal size, from a random sample of ids."""
    parts = min(parts, _MAX_PARTS)
    if parts < 2:
        return [Range()]
    stages: list[dict[str, Any]] = [
        {"$sample": {"size": parts * _SAMPLES_PER_PART}},
        {"$group": {"_id": "$_id"}},
        {"$sort": {"_id": 1}},
    ]
    ids = [each.raw.hex() for each in collection.with_options(RAW).aggregate(stages)]
    places = sorted({len(ids) * part // parts for part in range(1, parts)} - {0})
    bounds = [None, *(ids[place] for place in places), None]
    return [Range(start=bounds[n], end=bounds[n + 1]) for n in range(len(places) + 1)]


def pages(
    collection: Collection[Any], within: Range, size: int, projection: Mapping[str, int]
) -> Generator[Documents, None, None]:
    """Every document by `_id`, whatever the types of the ids: index bounds span them all.

    Each page is a command of its own. No cursor can then time out under a slow destination, and
    the driver makes no Python object for each document, as it does even for its raw batches.
    """
    database, began = (
        collection.database,
        collection_uuid(collection_info(collection.database, collection.name)),
    )
    find = {"find": collection.name, "hint": {"_id": 1}, "sort": {"_id": 1}, "singleBatch": True}
    find |= {"limit": size + 1, "batchSize": size + 1, "projection": projection}
    if collection.read_concern.level:
        find["readConcern"] = collection.read_concern.document

    def fetch(**options: Any) -> Documents:
        reply = database.command(
            find | options, codec_options=RAW, read_preference=database.read_preference
        )
        return Documents.in_reply(bytes(reply["cursor"].raw))

    while (low := within.start or within.after) != _HIGHEST:
        bounds = {"min": low or _LOWEST, "max": within.end or _HIGHEST}
        if bounds["min"] == bounds["max"]:
            break
        limits = {name: {"_id": _id(bound)} for name, bound in bounds.items()}
        page = fetch(**limits)
        if within.after and len(page) and _bound(page[:1]) == within.after:
            # The lower bound is inclusive, and that one document may have filled the reply.
            page = page[1:] or fetch(**limits, filter=_compare("$ne", within.after))
        if not len(page):
            break
        yield page
        within = within.past(page)
    # No upper bound takes in the highest id that there can be.
    if within.end is None and within.after != _HIGHEST:
        yield fetch(filter={"_id": bson.MaxKey()})
    if collection_uuid(collection_info(database, collection.name)) != began:
        raise setu.FatalError("the collection was dropped or replaced meanwhile; add --restart")


def matching(
    collection: Collection[Any],
    conditions: Sequence[Mapping[str, Any]],
    within: Range,
    size: int,
    projection: Mapping[str, int],
) -> Generator[Documents, None, None]:
    """Like `pages`, but the server may choose an index that serves the conditions."""
    bounds = {"$gte": within.start, "$gt": within.after, "$lt": within.end}
    match = {"$and": [*conditions, *(_compare(op, b) for op, b in bounds.items() if b)]}
    with collection.find_raw_batches(
        match, projection or None, sort=[("_id", 1)], batch_size=size, allow_disk_use=True
    ) as replies:
        yield from map(Documents.of, replies)


def _compare(op: str, bound: str) -> dict[str, Any]:
    """A plain `$gt` matches only ids of the bound's type; `$expr` follows BSON's whole order."""
    return {"$expr": {op: ["$_id", {"$literal": _id(bound)}]}}


def stages(query: Query, conditions: Sequence[Mapping[str, Any]] = ()) -> list[Mapping[str, Any]]:
    """The query and further conditions, as a pipeline."""
    return [*query.pipeline, *({"$match": each} for each in (query.filter, *conditions) if each)]


def aggregate(
    collection: Collection[Any], pipeline: Sequence[Mapping[str, Any]], batch_size: int
) -> Generator[Documents, None, None]:
    options: dict[str, Any] = {"batchSize": batch_size, "allowDiskUse": True}
    with collection.aggregate_raw_batches(list(pipeline), **options) as replies:
        yield from map(Documents.of, replies)
