"""Upsert, merge and scd2: what to write for each key, given the document that has it now."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bson import DatetimeMS
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

import setu
from setu_nosql.mongodb.write import keys
from setu_nosql.mongodb.write.documents import Document, comparable, not_below, to_bson
from setu_nosql.mongodb.write.operations import Write
from setu_nosql.mongodb.write.restore import Restored
from setu_nosql.mongodb.write.targets import VALID_FROM, VALID_TO


@dataclass(frozen=True)
class KeyedWrites:
    target: setu.Target
    now: DatetimeMS
    """When the versions being made begin."""

    @property
    def live(self) -> dict[str, Any]:
        """The filter for documents that are not closed history."""
        return {VALID_TO: None} if self.target.mode == "scd2" else {}

    def key(self, document: Document) -> Hashable:
        return keys.key_of(document, self.target.stream.key)

    def seen(self, document: Document) -> dict[str, Any]:
        """The document's entry among the keys that a whole read has brought."""
        key = self.target.stream.key
        return {"_id": {f"k{n}": document.get(name) for n, name in enumerate(key)}}

    def winners(self, documents: Mapping[int, Document]) -> dict[Hashable, int]:
        """For each key, the row that decides it."""
        best: dict[Hashable, int] = {}
        for row, document in documents.items():
            rival = best.get(key := self.key(document))
            if rival is None or self._wins(document, documents[rival]):
                best.pop(key, None)  # so that the rows stay in order
                best[key] = row
        return best

    def current(
        self, collection: Collection[Any], wanted: Sequence[Document], session: ClientSession | None
    ) -> dict[Hashable, RawBSONDocument]:
        found = keys.matching(collection, self.target.stream.key, wanted, self.live, session)
        return {self.key(document): document for document in found}

    def put(self, row: int, new: Document, old: RawBSONDocument | None) -> Iterable[Write]:
        """Raises `ValueError` if the result is no document that MongoDB can take."""
        history = self.target.mode == "scd2"
        began = old.get(VALID_FROM) if old else None
        since = max(began, self.now) if isinstance(began, DatetimeMS) else self.now
        opened = {VALID_FROM: since, VALID_TO: None} if history else {}
        if old is None:
            return [_insert(row, to_bson(new, **opened))]
        if not self._wins(new, old):
            return []
        absent = new.absent if isinstance(new, Restored) else ()
        if history:
            same = all(comparable(value) == comparable(old.get(n)) for n, value in new.items())
            if same and all(old.get(name) is None for name in absent):
                return []
            return [*self.remove(row, old), _insert(row, to_bson(new, **opened))]
        # Columns leave the document's other fields alone; a whole document replaces it.
        if isinstance(new, RawBSONDocument):
            merged = to_bson(new) if "_id" in new else to_bson(new, _id=old["_id"])
        elif isinstance(new, Restored):
            others = {n: value for n, value in old.items() if n not in new and n not in absent}
            merged = to_bson(new | others)
        else:
            merged = to_bson({**old, **new})
        if merged.raw == old.raw:
            return []
        if _id_bytes(merged) != _id_bytes(old):
            return [*self.remove(row, old), _insert(row, merged)]
        return [Write(row, ReplaceOne(_by_id(old), merged), merged, old)]

    def remove(self, row: int, old: Document | None) -> Iterator[Write]:
        """Delete a document or, in scd2, close it. A version that lasted no time is not kept."""
        if old is None:
            return
        began = old.get(VALID_FROM)
        if self.target.mode == "scd2" and not (isinstance(began, DatetimeMS) and began >= self.now):
            end = {VALID_TO: self.now}
            yield Write(
                row, UpdateOne(_by_id(old), {"$set": end}), to_bson(end, _id=old["_id"]), old
            )
        else:
            yield Write(row, DeleteOne(_by_id(old)), old=old)

    def missing(self, collection: Collection[Any], seen: str) -> Iterable[Document]:
        """The live documents whose key is not in the collection `seen`."""
        key = self.seen({name: f"${name}" for name in self.target.stream.key})["_id"]
        stages: list[dict[str, Any]] = [
            {"$match": self.live},
            {"$project": {"key": key, VALID_FROM: 1}},
            {"$lookup": {"from": seen, "localField": "key", "foreignField": "_id", "as": "seen"}},
            {"$match": {"seen": []}},
            {"$project": {VALID_FROM: 1}},
        ]
        return collection.aggregate(stages, collation={"locale": "simple"})

    def _wins(self, new: Document, old: Document) -> bool:
        if self.target.cursor is None:
            return True
        return not_below(new.get(self.target.cursor), old.get(self.target.cursor))


def _insert(row: int, document: RawBSONDocument) -> Write:
    return Write(row, InsertOne(document), document)


def _by_id(document: Document) -> dict[str, Any]:
    return {"_id": {"$eq": document["_id"]}}


def _id_bytes(document: Document) -> bytes:
    """An `_id` cannot be changed, not even from 1 to 1.0."""
    return bytes(to_bson({"_id": document["_id"]}).raw)
