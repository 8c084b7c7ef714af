"""The writer: batches as writes of an epoch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, islice
from typing import Any

import pyarrow as pa
from bson import DatetimeMS, MaxKey
from bson.raw_bson import RawBSONDocument
from pymongo import InsertOne, ReplaceOne

import setu
from setu_nosql.mongodb.connection import RAW, translated
from setu_nosql.mongodb.write import keys, layout, rows
from setu_nosql.mongodb.write.epoch import Epoch
from setu_nosql.mongodb.write.keyed import Keyed
from setu_nosql.mongodb.write.operations import Refused, Write
from setu_nosql.mongodb.write.rows import Document, Reasons
from setu_nosql.mongodb.write.state import State
from setu_nosql.mongodb.write.witnesses import Cursors

_REMOVALS_PER_STEP = 5000


@dataclass(frozen=True)
class _Place:
    """Where a target's documents go, and where the keys of a whole read are noted."""

    target: setu.Target
    collection: str
    seen: str | None


class MongoWriter:
    def __init__(
        self, state: State, targets: Sequence[setu.Target], transactional: bool, as_text: bool
    ) -> None:
        self._database, self._as_text = state.database, as_text
        self._transactional = transactional
        self._places = {target.stream.qualified_name: self._place(target) for target in targets}
        self._epoch = Epoch(state, targets, transactional)
        for place in self._places.values():
            self._epoch.watch(place.target.scope, place.collection)
        self._began = DatetimeMS(datetime.now(UTC))
        self._cursors: Cursors | None = None
        """Of the batch in hand."""

    def _place(self, target: setu.Target) -> _Place:
        stage = layout.staging(self._database, target)
        if stage is None and (target.replace or target.delete_missing):
            raise setu.FatalError("the staged rows are gone; give the same command to start afresh")
        if target.replace and stage:
            return _Place(target, stage, None)
        return _Place(target, target.stream.name, stage)

    def _place_of(self, stream: str | None) -> _Place:
        return next(iter(self._places.values())) if stream is None else self._places[stream]

    def _keyed(self, target: setu.Target) -> Keyed:
        return Keyed(target, self._began if target.changes else DatetimeMS(target.started_at))

    @translated()
    def write(self, batch: setu.Batch) -> setu.Written:
        place = self._place_of(batch.stream)
        operations = [] if batch.operations is None else batch.operations.to_pylist()
        converted = rows.convert(batch.data, place.target.stream.schema, self._as_text)
        documents, refused = converted.documents, converted.refused
        cursor = place.target.recency
        ordered = cursor in batch.data.schema.names and not setu.is_text_fallback(
            batch.data.schema.field(cursor)
        )
        self._cursors = (cursor, batch.data[cursor]) if cursor and ordered else None
        if place.target.mode not in setu.KEYED_MODES:
            self._append(place, documents, refused)
        else:
            self._change(place, documents, operations, batch.log_times, refused)
        if batch.parents is not None:
            self._remove_other_children(place, batch)
        refusals = [setu.Refusal(row, tuple(refused[row])) for row in sorted(refused)]
        return setu.Written(len(batch) - len(refusals), refusals)

    def _change(
        self,
        place: _Place,
        documents: dict[int, Document],
        operations: Sequence[int],
        log_times: pa.Array | None,
        refused: Reasons,
    ) -> None:
        """In scd2, each source commit makes versions of its own, as of its time."""
        keyed, times = self._keyed(place.target), None
        if log_times is not None and place.target.mode == "scd2":
            times = [DatetimeMS(n // 1000) for n in log_times.view(pa.int64()).to_pylist()]
        deletes = {row for row, op in enumerate(operations) if op == setu.Operation.DELETE}
        truncates = {row for row, op in enumerate(operations) if op == setu.Operation.TRUNCATE}
        for now, run in groupby(documents, lambda row: times[row] if times else keyed.now):
            step, pending = replace(keyed, now=now), dict[int, Document]()
            for row in run:
                pending[row] = documents[row]
                if row in truncates:
                    self._truncate(place, step)
                    pending = {}
            self._apply(place, step, pending, deletes, refused)

    def _append(self, place: _Place, documents: Mapping[int, Document], refused: Reasons) -> None:
        writes = []
        for row, document in documents.items():
            try:
                raw = rows.packed(document)
            except ValueError as error:
                refused[row] = [str(error)]
            else:
                # Without a transaction the ids are noted first, when only a new one is surely ours.
                undoable = self._transactional or "_id" not in document
                writes.append(Write(row, InsertOne(raw), raw, undoable=undoable))
        for row, why in self._send(place, writes).items():
            if self._transactional or not self._arrived_before(place, documents[row], why):
                refused[row] = [why.reason]

    def _send(self, place: _Place, writes: Sequence[Write]) -> dict[int, Refused]:
        return self._epoch.apply(place.target.scope, place.collection, writes, self._cursors)

    def _arrived_before(self, place: _Place, document: Document, why: Refused) -> bool:
        """Without transactions, a resumed run sends some documents a second time."""
        if not why.duplicate_of:
            return False
        same_key = {name: {"$eq": value} for name, value in why.duplicate_of.items()}
        there = self._database.get_collection(place.collection, RAW).find_one(same_key)
        names = {*document, *(there or ())} - ({"_id"} - document.keys())
        return there is not None and all(
            rows.comparable(document.get(name)) == rows.comparable(there.get(name))
            for name in names
        )

    def _apply(
        self,
        place: _Place,
        keyed: Keyed,
        documents: dict[int, Document],
        deletes: set[int],
        refused: Reasons,
    ) -> None:
        for row, document in documents.items():
            for name in place.target.stream.key:
                if not keys.has_key(document, [name]):
                    refused[row] = [f"{name}: a key cannot be missing, an array or a pattern"]
        winners = keyed.winners({n: each for n, each in documents.items() if n not in refused})
        if place.seen:
            self._note(place, {row: documents[row] for row in winners.values()}, refused)
        collection = self._database.get_collection(place.collection, RAW)
        wanted = [documents[row] for row in winners.values()]
        current = keyed.current(collection, wanted, self._epoch.session)
        if place.seen and (strays := current.keys() - winners.keys()):
            new = {key: documents[row] for key, row in winners.items() if key not in current}
            current |= self._respelled(place, keyed, [current[key] for key in strays], new)
        writes: list[Write] = []
        for key, row in winners.items():
            try:
                if row in deletes:
                    writes += keyed.remove(row, current.get(key))
                elif row not in refused:
                    writes += keyed.put(row, documents[row], current.get(key))
            except ValueError as error:
                refused[row] = [str(error)]
        for row, why in self._send(place, writes).items():
            refused[row] = [why.reason]

    def _respelled(
        self,
        place: _Place,
        keyed: Keyed,
        strays: Sequence[RawBSONDocument],
        new: Mapping[Hashable, Document],
    ) -> dict[Hashable, RawBSONDocument]:
        """The documents that a collation takes for `new` ones, and that no row has claimed."""
        assert place.seen is not None
        session, entries = self._epoch.session, [keyed.seen(each) for each in strays]
        seen = keys.matching(self._database[place.seen], ["_id"], entries, {}, session)
        claimed = {keys.key_of(entry, ["_id"]) for entry in seen}
        free = {keyed.key(s) for s in strays if keys.key_of(keyed.seen(s), ["_id"]) not in claimed}
        collection, found = self._database.get_collection(place.collection, RAW), {}
        for key, document in new.items():
            alike = keyed.current(collection, [document], session) if free else {}
            if twin := next((each for each in alike if each in free), None):
                free.remove(twin)
                found[key] = alike[twin]
        return found

    def _remove_other_children(self, place: _Place, batch: setu.Batch) -> None:
        """A refused row's key is still its parent's, so the document that has it stays."""
        assert batch.parents is not None
        target, keyed = place.target, self._keyed(place.target)
        if batch.parents_at:
            keyed = replace(keyed, now=DatetimeMS(batch.parents_at))
        parents, children = (
            list(rows.convert(data, target.stream.schema, self._as_text).documents.values())
            for data in (batch.parents, batch.data.select(list(target.stream.key)))
        )
        kept, key = set(map(keyed.key, children)), target.parent_key
        named = {keys.key_of(each, key): each for each in parents if keys.has_key(each, key)}
        collection = self._database.get_collection(place.collection, RAW)
        found = keys.matching(collection, key, [*named.values()], keyed.live, self._epoch.session)
        gone = [d for d in found if keys.key_of(d, key) in named and keyed.key(d) not in kept]
        self._remove(place, keyed, gone)

    def _note(self, place: _Place, documents: Mapping[int, Document], refused: Reasons) -> None:
        assert place.seen is not None
        entries = ((row, self._keyed(place.target).seen(each)) for row, each in documents.items())
        writes = [Write(row, ReplaceOne(entry, entry, upsert=True)) for row, entry in entries]
        for row, why in self._epoch.apply(place.target.scope, place.seen, writes).items():
            refused[row] = [why.reason]

    def _truncate(self, place: _Place, keyed: Keyed) -> None:
        collection = self._database.get_collection(place.collection, RAW)
        options: dict[str, Any] = {"hint": [("_id", 1)], "limit": _REMOVALS_PER_STEP}
        find = partial(collection.find, keyed.live, [layout.VALID_FROM])
        while some := list(find(session=self._epoch.session, **options)):
            self._remove(place, keyed, some)
            if not isinstance(last := some[-1]["_id"], MaxKey):  # so no step passes them again
                options["min"] = {"_id": last}

    def remove_missing(self, spare: Iterable[Document]) -> None:
        """Delete or close what the whole read did not bring, but for the `spare` keys."""
        place = self._place_of(None)
        assert place.seen is not None
        keyed, seen = self._keyed(place.target), self._database[place.seen]
        for key in spare:
            seen.replace_one(entry := keyed.seen(key), entry, upsert=True)
        collection = self._database.get_collection(place.collection, RAW)
        missing = iter(keyed.missing(collection, place.seen))
        while some := list(islice(missing, _REMOVALS_PER_STEP)):
            self._remove(place, keyed, some)

    def _remove(self, place: _Place, keyed: Keyed, documents: Sequence[Document]) -> None:
        writes = [write for row, each in enumerate(documents) for write in keyed.remove(row, each)]
        for why in self._epoch.apply(place.target.scope, place.collection, writes).values():
            raise setu.FatalError(f"a version in {place.collection} cannot be closed: {why.reason}")

    @translated()
    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        self._epoch.commit(checkpoint)
        self._began = DatetimeMS(max(int(DatetimeMS(datetime.now(UTC))), int(self._began) + 1))

    def close(self) -> None:
        self._epoch.close()
