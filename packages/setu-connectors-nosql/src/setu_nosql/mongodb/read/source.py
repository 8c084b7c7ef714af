"""The MongoDB source."""

from __future__ import annotations

from collections.abc import Collection, Container, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pymongo.errors import OperationFailure

import setu
from setu_nosql.mongodb.connection import (
    OWN_PREFIX,
    Server,
    collection_info,
    collection_uuid,
    is_path_safe,
    translate_errors,
)
from setu_nosql.mongodb.elements import MAX_FIELDS, Documents, too_many_fields
from setu_nosql.mongodb.mixed_types import LIKE_ANOTHER_KIND
from setu_nosql.mongodb.read import changes, columns, cursors, discovery, oplog, preflight, scan
from setu_nosql.mongodb.read.conditions import behind, conditions
from setu_nosql.mongodb.read.lookalikes import LookalikeCheck
from setu_nosql.mongodb.read.query import Query
from setu_nosql.mongodb.system_id import identify
from setu_nosql.mongodb.verbatim import DOCUMENT, is_verbatim, with_types
from setu_nosql.plugin import MongoSourceConfig


class MongoSource:
    def __init__(self, config: MongoSourceConfig) -> None:
        self._config, self._server = config, Server(config)
        self._document_bytes: dict[str, int] = {}
        self._checks: dict[tuple[str, str | None], LookalikeCheck] = {}

    @translate_errors()
    def test(self) -> None:
        self._server.database.list_collection_names(authorizedCollections=True)

    @translate_errors()
    def identify(self) -> setu.SystemId:
        return identify(self._server)

    def interrupt(self) -> None:
        self._server.interrupt()

    def close(self) -> None:
        self._server.close()

    @translate_errors()
    def discover(self) -> Sequence[setu.Stream]:
        return [self._stream(entry, Query(name)) for name, entry in self._entries().items()]

    @translate_errors()
    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        entries, prefix = self._entries(), f"{self._server.database.name}."
        bare = [name if name in entries else name.removeprefix(prefix) for name in selectors]
        outlines = [setu.Stream(n, pa.schema([]), type=e["type"]) for n, e in entries.items()]
        return [self._stream(entries[s.name], Query(s.name)) for s in setu.select(outlines, bare)]

    @translate_errors()
    def define(self, definition: str) -> setu.Stream:
        query, entries = Query.parse(definition), self._entries()
        if query.collection not in entries:
            hint = setu.suggest(query.collection, entries)
            raise setu.ConfigError(f"there is no collection {query.collection!r}; {hint}")
        try:
            stream = self._stream(entries[query.collection], query)
        except OperationFailure as error:
            try:
                with translate_errors():
                    raise
            except setu.FatalError as refusal:
                raise setu.ConfigError(f"the query was refused: {refusal}") from error
        return replace(stream, definition=definition, type="query", estimated_rows=None)

    def verbatim(self, stream: setu.Stream, columns: Collection[str] | None) -> setu.Stream:
        if columns is None:
            return replace(stream, schema=with_types(stream.schema))
        kept = [field for field in stream.schema if field.name in columns and field != DOCUMENT]
        return replace(stream, schema=pa.schema([*kept, DOCUMENT]), warnings=())

    def _entries(self) -> dict[str, Mapping[str, Any]]:
        found = sorted(self._server.database.list_collections(), key=lambda entry: entry["name"])
        return {e["name"]: e for e in found if not e["name"].startswith((OWN_PREFIX, "system."))}

    def _stream(self, entry: Mapping[str, Any], query: Query) -> setu.Stream:
        database, plain = self._server.database, entry["type"] == "collection"
        keyed = plain and not query.pipeline
        documents = discovery.sample(database, query, keyed, self._config.sample_documents)
        self._document_bytes[query.collection] = len(documents.data) // max(len(documents), 1)
        schema = discovery.schema(database, entry, query, documents, self._config)
        stream = setu.Stream(
            query.collection,
            schema,
            key=("_id",) if keyed else (),
            type=entry["type"],
            estimated_rows=database[query.collection].estimated_document_count() if plain else None,
            generation=collection_uuid(entry) or None,
        )
        return replace(stream, warnings=tuple(discovery.warnings(stream)))

    def _decode(
        self, stream: setu.Stream, documents: Documents, only: Container[str] | None = None
    ) -> columns.Decoded:
        query, key = Query.of(stream), (stream.name, stream.definition)
        lookalikes = self._checks.setdefault(key, LookalikeCheck(query, self._config.text_fields))
        check = partial(lookalikes.check, self._server.database[query.collection])
        return columns.decode(documents, stream.schema, only, self._config.json_fields, check)

    def _conditions(self, request: setu.ReadRequest, query: Query) -> list[Mapping[str, Any]]:
        entry = collection_info(self._server.database, query.collection)
        if entry is None:
            raise setu.FatalError(f"the collection {query.collection!r} was dropped or renamed")
        pushed = conditions(request, collated="collation" in entry["options"])
        return [each for each in (query.filter, *pushed) if each]

    @translate_errors()
    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        stream, query = request.stream, Query.of(request.stream)
        whole = stream.key and request.limit is None and not self._conditions(request, query)
        parts = (stream.estimated_rows or 0) // self._config.part_rows if whole else 1
        return [
            each.position() for each in scan.split(self._server.database[query.collection], parts)
        ]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        stream, within = request.stream, scan.Range.at(request.position)
        names = set(stream.schema.names)
        only = columns.AllBut(_unwanted(request)) if request.others else request.columns
        with translate_errors(), closing(self._replies(request, within)) as replies:
            for reply in replies:
                for documents in reply.cut(request.batch_rows, request.batch_bytes):
                    decoded = self._decode(stream, documents, only)
                    names.update(decoded.data.schema.names)
                    if len(names) > MAX_FIELDS:
                        raise too_many_fields()
                    position = within.past(documents).position() if stream.key else None
                    yield setu.Batch(decoded.data, position, tuple(decoded.rejected.values()))

    def _replies(
        self, request: setu.ReadRequest, within: scan.Range
    ) -> Generator[Documents, None, None]:
        stream, query = request.stream, Query.of(request.stream)
        collection, wanted = self._server.database[query.collection], request.columns
        fitting = request.batch_bytes * 9 // 10 // self._document_bytes.get(query.collection, 1024)
        size, found = max(2, min(request.batch_rows, fitting)), self._conditions(request, query)
        if not stream.key:
            limit = [{"$limit": request.limit}] if request.limit else []
            pipeline = [*query.pipeline, *({"$match": each} for each in found), *limit]
            return scan.aggregate(collection, pipeline, size)
        whole = any(map(is_verbatim, stream.schema)) or not all(map(is_path_safe, wanted or ()))
        projection = {} if whole else dict.fromkeys(wanted or (), 1)
        if projection and request.others:
            projection = dict.fromkeys(filter(is_path_safe, _unwanted(request) - {"_id"}), 0)
        if found:
            return scan.matching(collection, found, within, size, projection)
        return scan.pages(collection, within, size, projection)

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        return cursors.candidates(stream)

    @translate_errors()
    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> setu.Horizon:
        earlier, ids = (memo or {}).get("ids"), columns.id_format(stream)
        if {earlier, ids} == {"plain", "quoted"}:
            collection = self._server.database[Query.of(stream).collection]
            if collection.find_one({"_id": {"$regex": LIKE_ANOTHER_KIND}}, ["_id"]):
                raise setu.ConfigError(f"{stream.name}: {changes.IDS_CHANGED}; add --full-refresh")
        as_json = columns.mixed_as_json(stream)
        if window.low is not None:
            self._check_same_json(stream, (memo or {}).get("json", ()), as_json)
        horizon = cursors.horizon(self._server, stream, window.column)
        return replace(horizon, memo={"ids": ids or earlier, "json": as_json})

    def _check_same_json(
        self, stream: setu.Stream, before: Collection[str], now: Collection[str]
    ) -> None:
        """A string is in quotes as JSON and bare as text, so one column must not get both."""
        for name in sorted(set(now) - set(before)):
            raise setu.ConfigError(
                f'{stream.name}: {name} now mixes values such as 1 and "1", which only JSON keeps '
                f"apart; add --full-refresh, or give the source option text_fields={name} "
                f"(json_fields={name} if the target holds it as JSON)"
            )
        for name in sorted(set(before) & set(stream.schema.names) - set(now)):
            if name not in self._config.json_fields:
                raise setu.ConfigError(
                    f"{stream.name}: {name} has been copied as JSON so far; keep it so with the "
                    f"source option json_fields={name}, or add --full-refresh"
                )

    @translate_errors()
    def count_behind(self, request: setu.ReadRequest) -> int:
        query = Query.of(request.stream)
        entry = collection_info(self._server.database, query.collection) or {"options": {}}
        found = behind(request, collated="collation" in entry["options"])
        if found is None:
            return 0
        stages = [*scan.stages(query, found), {"$count": "rows"}]
        return sum(
            each["rows"] for each in self._server.database[query.collection].aggregate(stages)
        )

    @translate_errors()
    def check_changes(self, request: setu.ChangeRequest) -> Sequence[str]:
        return list(preflight.problems(self._server, request))

    @translate_errors()
    def start_changes(self, request: setu.ChangeRequest) -> setu.Position:
        start = oplog.after(oplog.head(self._server.hello(), "majority"))
        return request.position or oplog.position(start)

    @translate_errors()
    def mark_snapshots(self, request: setu.ChangeRequest) -> Mapping[str, setu.SnapshotMark]:
        hello = self._server.hello()
        return {stream.qualified_name: changes.mark(hello, stream) for stream in request.streams}

    def read_changes(self, request: setu.ChangeRequest) -> Iterator[changes.Item]:
        with translate_errors():
            yield from changes.follow(self._server, request, self._decode)

    def acknowledge(self, name: str, position: setu.Position) -> None:
        """The oplog keeps nothing for any one reader."""

    def stop_changes(self, name: str) -> Sequence[str]:
        return []


def _unwanted(request: setu.ReadRequest) -> set[str]:
    names = request.stream.schema.names
    return set(names) - set(request.columns or names)
