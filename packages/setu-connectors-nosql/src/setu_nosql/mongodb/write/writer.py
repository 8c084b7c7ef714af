"""The writer: batches as the writes of a transaction."""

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
from setu_nosql.mongodb.connection import RAW, translate_errors
from setu_nosql.mongodb.write import keys, targets
from setu_nosql.mongodb.write.checkpoints import CheckpointStore
from setu_nosql.mongodb.write.documents import Document, Reasons, comparable, to_bson, to_documents
from setu_nosql.mongodb.write.operations import Write, WriteError
from setu_nosql.mongodb.write.samples import Cursors
from setu_nosql.mongodb.write.transaction import Transaction
from setu_nosql.mongodb.write.upserts import KeyedWrites
from setu_nosql.plugin import MongoSinkConfig

_REMOVALS_PER_STEP = 5000


@dataclass(frozen=True)
class _Destination:
    """Where a target's documents go, and where the keys of a whole read are recorded."""

    target: setu.Target
    collection: str
    seen: str | None


class MongoWriter:
    def __init__(
        self,
        state: CheckpointStore,
        wanted: Sequence[setu.Target],
        transactional: bool,
        config: MongoSinkConfig,
    ) -> None:
        self._database, self._config = state.database, config
        self._transactional = transactional
        self._destinations = {
            target.stream.qualified_name: self._destination(target) for target in wanted
        }
        self._transaction = Transaction(state, wanted, transactional)
        for into in self._destinations.values():
            self._transaction.keep_samples(into.target.scope, into.collection)
        self._began = DatetimeMS(datetime.now(UTC))
        self._cursors: Cursors | None = None
        """The cursor values of the batch being written."""

    def _destination(self, target: setu.Target) -> _Destination:
        stage = targets.staging(self._database, target)
        if stage is None and (target.replace or target.delete_missing):
            raise setu.FatalError("the staged rows are gone; give the same command to start afresh")
        if target.replace and stage:
            return _Destination(target, stage, None)
        return _Destination(target, target.stream.name, stage)

    def _destination_of(self, stream: str | None) -> _Destination:
        return (
            next(iter(self._destinations.values()))
            if stream is None
            else self._destinations[stream]
        )

    def _keyed(self, target: setu.Target) -> KeyedWrites:
        return KeyedWrites(target, self._began if target.changes else DatetimeMS(target.started_at))

    @translate_errors()
    def write(self, batch: setu.Batch) -> setu.Written:
        into = self._destination_of(batch.stream)
        operations = [] if batch.operations is None else batch.operations.to_pylist()
        converted = to_documents(batch.data, into.target.stream.schema, self._config)
        documents, refused = converted.documents, converted.refused
        cursor = into.target.recency
        ordered = cursor in batch.data.schema.names and not setu.is_text_fallback(
            batch.data.schema.field(cursor)
        )
        self._cursors = (cursor, batch.data[cursor]) if cursor and ordered else None
        if into.target.mode not in setu.KEYED_MODES:
            self._append(into, documents, refused)
        else:
            self._change(into, documents, operations, batch.log_times, refused)
        if batch.parents is not None:
            self._remove_other_children(into, batch)
        refusals = [setu.Refusal(row, tuple(refused[row])) for row in sorted(refused)]
        return setu.Written(len(batch) - len(refusals), refusals)

    def _change(
        self,
        into: _Destination,
        documents: dict[int, Document],
        operations: Sequence[int],
        log_times: pa.Array | None,
        refused: Reasons,
    ) -> None:
        """In scd2, each source commit makes versions of its own, as of its time."""
        keyed, times = self._keyed(into.target), None
        if log_times is not None and into.target.mode == "scd2":
            times = [DatetimeMS(n // 1000) for n in log_times.view(pa.int64()).to_pylist()]
        deletes = {row for row, op in enumerate(operations) if op == setu.Operation.DELETE}
        truncates = {row for row, op in enumerate(operations) if op == setu.Operation.TRUNCATE}
        for now, run in groupby(documents, lambda row: times[row] if times else keyed.now):
            step, pending = replace(keyed, now=now), dict[int, Document]()
            for row in run:
                pending[row] = documents[row]
                if row in truncates:
                    self._truncate(into, step)
                    pending = {}
            self._apply(into, step, pending, deletes, refused)

    def _append(
        self, into: _Destination, documents: Mapping[int, Document], refused: Reasons
    ) -> None:
        writes = []
        for row, document in documents.items():
            try:
                raw = to_bson(document)
            except ValueError as error:
                refused[row] = [str(error)]
            else:
                # Without a transaction the ids are noted first, when only a new one is surely ours.
                undoable = self._transactional or "_id" not in document
                writes.append(Write(row, InsertOne(raw), raw, undoable=undoable))
        for row, why in self._send(into, writes).items():
            if self._transactional or not self._is_already_stored(into, documents[row], why):
                refused[row] = [why.reason]

    def _send(self, into: _Destination, writes: Sequence[Write]) -> dict[int, WriteError]:
        return self._transaction.apply(into.target.scope, into.collection, writes, self._cursors)

    def _is_already_stored(self, into: _Destination, document: Document, why: WriteError) -> bool:
        """Without transactions, a resumed run sends some documents a second time."""
        if not why.duplicate_of:
            return False
        same_key = {name: {"$eq": value} for name, value in why.duplicate_of.items()}
        there = self._database.get_collection(into.collection, RAW).find_one(same_key)
        names = {*document, *(there or ())} - ({"_id"} - document.keys())
        return there is not None and all(
            comparable(document.get(name)) == comparable(there.get(name)) for name in names
        )

    def _apply(
        self,
        into: _Destination,
        keyed: KeyedWrites,
        documents: dict[int, Document],
        deletes: set[int],
        refused: Reasons,
    ) -> None:
        for row, document in documents.items():
            for name in into.target.stream.key:
                if not keys.has_key(document, [name]):
                    refused[row] = [f"{name}: a key cannot be missing, an array or a pattern"]
        winners = keyed.winners({n: each for n, each in documents.items() if n not in refused})
        if into.seen:
            self._record_seen(into, {row: documents[row] for row in winners.values()}, refused)
        collection = self._database.get_collection(into.collection, RAW)
        wanted = [documents[row] for row in winners.values()]
        current = keyed.current(collection, wanted, self._transaction.session)
        if into.seen and (inexact := current.keys() - winners.keys()):
            new = {key: documents[row] for key, row in winners.items() if key not in current}
            current |= self._collation_matches(into, keyed, [current[key] for key in inexact], new)
        writes: list[Write] = []
        for key, row in winners.items():
            try:
                if row in deletes:
                    writes += keyed.remove(row, current.get(key))
                elif row not in refused:
                    writes += keyed.put(row, documents[row], current.get(key))
            except ValueError as error:
                refused[row] = [str(error)]
        for row, why in self._send(into, writes).items():
            refused[row] = [why.reason]

    def _collation_matches(
        self,
        into: _Destination,
        keyed: KeyedWrites,
        inexact: Sequence[RawBSONDocument],
        new: Mapping[Hashable, Document],
    ) -> dict[Hashable, RawBSONDocument]:
        """The documents that equal `new` ones only by collation, and that no row has matched."""
        assert into.seen is not None
        session, entries = self._transaction.session, [keyed.seen(each) for each in inexact]
        seen = keys.matching(self._database[into.seen], ["_id"], entries, {}, session)
        claimed = {keys.key_of(entry, ["_id"]) for entry in seen}
        free = {keyed.key(s) for s in inexact if keys.key_of(keyed.seen(s), ["_id"]) not in claimed}
        collection, found = self._database.get_collection(into.collection, RAW), {}
        for key, document in new.items():
            alike = keyed.current(collection, [document], session) if free else {}
            if twin := next((each for each in alike if each in free), None):
                free.remove(twin)
                found[key] = alike[twin]
        return found

    def _remove_other_children(self, into: _Destination, batch: setu.Batch) -> None:
        """A refused row's key is still its parent's, so the document that has it stays."""
        assert batch.parents is not None
        target, keyed = into.target, self._keyed(into.target)
        if batch.parents_at:
            keyed = replace(keyed, now=DatetimeMS(batch.parents_at))
        named_by = {*target.stream.key, setu.TYPES_COLUMN}
        child_keys = batch.data.select([n for n in batch.data.schema.names if n in named_by])
        parents, children = (
            list(to_documents(data, target.stream.schema, self._config).documents.values())
            for data in (batch.parents, child_keys)
        )
        kept, key = set(map(keyed.key, children)), target.parent_key
        named = {keys.key_of(each, key): each for each in parents if keys.has_key(each, key)}
        collection = self._database.get_collection(into.collection, RAW)
        found = keys.matching(
            collection, key, [*named.values()], keyed.live, self._transaction.session
        )
        gone = [d for d in found if keys.key_of(d, key) in named and keyed.key(d) not in kept]
        self._remove(into, keyed, gone)

    def _record_seen(
        self, into: _Destination, documents: Mapping[int, Document], refused: Reasons
    ) -> None:
        assert into.seen is not None
        entries = ((row, self._keyed(into.target).seen(each)) for row, each in documents.items())
        writes = [Write(row, ReplaceOne(entry, entry, upsert=True)) for row, entry in entries]
        for row, why in self._transaction.apply(into.target.scope, into.seen, writes).items():
            refused[row] = [why.reason]

    def _truncate(self, into: _Destination, keyed: KeyedWrites) -> None:
        collection = self._database.get_collection(into.collection, RAW)
        options: dict[str, Any] = {"hint": [("_id", 1)], "limit": _REMOVALS_PER_STEP}
        find = partial(collection.find, keyed.live, [targets.VALID_FROM])
        while some := list(find(session=self._transaction.session, **options)):
            self._remove(into, keyed, some)
            if not isinstance(last := some[-1]["_id"], MaxKey):  # so no step passes them again
                options["min"] = {"_id": last}

    def remove_missing(self, protected: Iterable[Document]) -> None:
        """Delete or close what the whole read did not bring, but for the `protected` keys."""
        into = self._destination_of(None)
        assert into.seen is not None
        keyed, seen = self._keyed(into.target), self._database[into.seen]
        for key in protected:
            seen.replace_one(entry := keyed.seen(key), entry, upsert=True)
        collection = self._database.get_collection(into.collection, RAW)
        missing = iter(keyed.missing(collection, into.seen))
        while some := list(islice(missing, _REMOVALS_PER_STEP)):
            self._remove(into, keyed, some)

    def _remove(
        self, into: _Destination, keyed: KeyedWrites, documents: Sequence[Document]
    ) -> None:
        writes = [write for row, each in enumerate(documents) for write in keyed.remove(row, each)]
        for why in self._transaction.apply(into.target.scope, into.collection, writes).values():
            raise setu.FatalError(f"a version in {into.collection} cannot be closed: {why.reason}")

    @translate_errors()
    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        self._transaction.commit(checkpoint)
        self._began = DatetimeMS(max(int(DatetimeMS(datetime.now(UTC))), int(self._began) + 1))

    def close(self) -> None:
        self._transaction.close()
