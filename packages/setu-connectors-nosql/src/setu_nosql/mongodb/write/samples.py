"""A few of the documents that a copy wrote last, whose absence shows that writes were lost.

Each writer keeps a record of its own in the state collection, in its rows' transaction, and a
later record overrules an earlier one. Only the fields that a write changed are compared, so a
user may add others. A missing document counts only among the last inserts: older ones may expire.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import bson
import pyarrow as pa
import pyarrow.compute as pc
from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.database import Database

from setu_nosql.mongodb.connection import RAW, STATE, is_path_safe, state_filter
from setu_nosql.mongodb.write import keys
from setu_nosql.mongodb.write.documents import Document, not_below
from setu_nosql.mongodb.write.operations import Write

_KEPT, _PER_WRITE, _FIELDS = 16, 8, 8
_KIND = "witnesses"

Cursors = tuple[str, pa.Array]
"""The cursor field's name, and its value in each row of the batch."""


@dataclass(frozen=True)
class _Sample:
    id: bytes
    """The `_id` as a BSON element."""
    kind: Literal["inserted", "changed", "deleted"]
    commit: int
    fields: Sequence[str] = ()
    digest: bytes = b""
    cursor: Any = None
    """Given for the insert that had the highest cursor of those sent with it."""
    fingerprint: tuple[str, Sequence[str], bytes] | None = None
    """For that insert too: the cursor's name, and some fields with their digest."""


def _element(document: Document) -> bytes:
    return bytes(bson.encode({"_id": document["_id"]})[4:-1])


def _as_document(sample: _Sample) -> RawBSONDocument:
    return RawBSONDocument((len(sample.id) + 5).to_bytes(4, "little") + sample.id + b"\0", RAW)


def _digest(document: Document, fields: Sequence[str]) -> bytes:
    try:
        values = bson.encode({"": [document.get(name) for name in fields]})
    except (bson.InvalidBSON, bson.InvalidDocument, UnicodeError):  # it can only be copied as bytes
        return b""
    return hashlib.blake2b(values, digest_size=12).digest()


def _latest(samples: Iterable[_Sample]) -> list[_Sample]:
    """The newest of each kind. The sort is stable, so within a commit the later ones stay."""
    ranked = sorted(samples, key=lambda each: (each.commit, each.cursor is not None))
    kinds = {each.kind for each in ranked}
    return [
        each for kind in sorted(kinds) for each in [w for w in ranked if w.kind == kind][-_KEPT:]
    ]


class WriteSamples:
    """The samples of one scope in one collection: those stored earlier, and this writer's."""

    def __init__(self, database: Database[Any], scope: str, collection: str) -> None:
        self._database, self._collection = database, collection
        self._name = f"{scope}/{_KIND}/{secrets.token_hex(8)}"
        found = database[STATE].find(state_filter(scope, _KIND) | {"collection": collection})
        self._records = sorted(found, key=lambda record: record["commit"])
        every = (_Sample(**each) for record in self._records for each in record[_KIND])
        self._earlier = {each.id: each for each in every}
        self._own: dict[bytes, _Sample] = {}
        self._commit = self._records[-1]["commit"] + 1 if self._records else 0
        self._has_rows: bool | None = self._records[-1]["has_rows"] if self._records else False
        self._unsaved = False

    def note(self, writes: Sequence[Write], keyed: bool, cursors: Cursors | None) -> None:
        """Sample writes that the server accepted."""
        inserts = [write for write in writes if write.old is None] if keyed else writes
        updates = [write for write in writes if write.old is not None] if keyed else []
        deletes = [write for write in updates if write.new is None]
        updates = [write for write in updates if write.new is not None]
        chosen = [each for some in (inserts, updates, deletes) for each in _spread(some)]
        top, cursor = _highest(inserts, cursors)
        picked, known = {id(each) for each in (*chosen, top)}, {*self._earlier, *self._own}
        sizes = {len(each) for each in known}
        for write in writes if keyed else filter(None, (*chosen, top)):
            if id(write) in picked or _touches(write, known, sizes):
                sample = self._sample(write, keyed)
                self._own.pop(sample.id, None)
                if write is top and cursors and write.new is not None:
                    some = [name for name in write.new if name != "_id"][:_FIELDS]
                    fingerprint = cursors[0], some, _digest(write.new, some)
                    sample = replace(sample, cursor=cursor, fingerprint=fingerprint)
                self._own[sample.id] = sample
                known.add(sample.id)
                sizes.add(len(sample.id))
        overruling = {name: each for name, each in self._own.items() if name in self._earlier}
        self._own = overruling | {each.id: each for each in _latest(self._own.values())}
        self._has_rows, self._unsaved = None if deletes else True, True

    def _sample(self, write: Write, keyed: bool) -> _Sample:
        new, old = write.new, write.old
        if new is None:
            assert old is not None
            return _Sample(_element(old), "deleted", self._commit)
        try:
            names = [n for n in new if n != "_id" and (old is None or new[n] != old.get(n))]
            fields = names[:_FIELDS] if keyed else []
            digest = _digest(new, fields)
        except (bson.InvalidBSON, UnicodeError):  # copied byte for byte, and never decoded
            fields, digest = [], _digest({}, [])
        sample = _Sample(
            _element(new), "inserted" if old is None else "changed", self._commit, fields, digest
        )
        known = self._own.get(sample.id)
        if old is not None and known and known.kind == "inserted" and known.commit == self._commit:
            return replace(sample, kind="inserted")
        return sample

    def save(self, session: ClientSession | None) -> None:
        if self._unsaved:
            if self._has_rows is None:
                self._has_rows = self._holds_any(session)
            record = {
                "collection": self._collection,
                "commit": self._commit,
                "has_rows": self._has_rows,
                _KIND: [asdict(each) for each in self._own.values()],
            }
            self._database[STATE].replace_one({"_id": self._name}, record, True, session=session)
            self._commit, self._unsaved = self._commit + 1, False

    def _holds_any(self, session: ClientSession | None = None) -> bool:
        return self._database[self._collection].find_one({}, ["_id"], session=session) is not None

    def loss(self) -> str | None:
        if self._has_rows and not self._holds_any():
            return "was emptied since the last run"
        samples = _latest(self._earlier.values())
        found = self._found(samples)
        if any(each.id in found and not _is_intact(each, found) for each in samples):
            return "has documents as they were before they were last changed or deleted"
        newest = max(
            (w.commit for w in samples if w.kind == "inserted" or w.id in found), default=0
        )
        last = [each for each in samples if each.kind == "inserted" and each.commit == newest]
        top = None
        for each in (each for each in last if each.cursor is not None):
            top = each if top is None or not_below(each.cursor, top.cursor) else top
        gone = last and not any(each.id in found for each in ([top] if top else last))
        if gone and not (top and self._was_written_again(top)):
            return "lacks the documents that were last written to it"
        return None

    def _was_written_again(self, sample: _Sample) -> bool:
        """Whether it is there under a later ObjectId. An earlier one would be from an old dump."""
        [id] = _as_document(sample).values()
        if sample.fingerprint is None or not isinstance(id, bson.ObjectId):
            return False
        name, fields, digest = sample.fingerprint
        later = {"_id": {"$gt": id}} | ({name: {"$eq": sample.cursor}} if name != "_id" else {})
        found = self._database.get_collection(self._collection, RAW).find(later)
        return is_path_safe(name) and any(_digest(each, fields) == digest for each in found)

    def _found(self, samples: Iterable[_Sample]) -> dict[bytes, RawBSONDocument]:
        collection = self._database.get_collection(self._collection, RAW)
        wanted = [_as_document(each) for each in samples]
        return {
            _element(each): each for each in keys.matching(collection, ["_id"], wanted, {}, None)
        }

    def compact(self, accept_losses: bool) -> None:
        """Make one record of all, while no writer is open."""
        kept, had_rows = _latest(self._earlier.values()), self._has_rows
        if accept_losses and self._records:
            found = self._found(kept)
            kept, self._has_rows = (
                [each for each in kept if _is_intact(each, found)],
                self._holds_any(),
            )
        if len(self._records) > 1 or len(kept) < len(self._earlier) or had_rows != self._has_rows:
            self._own, self._unsaved = {each.id: each for each in kept}, True
            self.save(None)
            self._database[STATE].delete_many({"_id": {"$in": [r["_id"] for r in self._records]}})


def _is_intact(sample: _Sample, found: Mapping[bytes, Document]) -> bool:
    if sample.kind == "deleted" or sample.id not in found:
        return sample.kind == "deleted" and sample.id not in found
    return _digest(found[sample.id], sample.fields) == sample.digest


def _spread(writes: Sequence[Write]) -> Sequence[Write]:
    """A few writes, evenly spaced and including the last."""
    return writes[:: -max(1, -(-len(writes) // _PER_WRITE))][::-1]


def _touches(write: Write, known: set[bytes], sizes: set[int]) -> bool:
    """Whether the write is to a known id. That nearly always comes first, so nothing is decoded."""
    document = write.old if write.new is None else write.new
    assert document is not None
    if isinstance(document, RawBSONDocument) and document.raw[5:9] == b"_id\0":
        return any(bytes(document.raw[4 : 4 + size]) in known for size in sizes)
    return _element(document) in known


def _highest(inserts: Sequence[Write], cursors: Cursors | None) -> tuple[Write | None, Any]:
    if inserts and cursors is not None:
        name, values = cursors[0], cursors[1].take([write.row for write in inserts])
        with suppress(pa.ArrowNotImplementedError):
            if (index := pc.index(values, pc.max(values)).as_py()) >= 0:
                return inserts[index], (inserts[index].new or {}).get(name)
    return None, None


def move(
    database: Database[Any], scope: str, stage: str, name: str, session: ClientSession | None
) -> None:
    """Give the target the samples of the staging collection that replaces it."""
    records = state_filter(scope, _KIND)
    database[STATE].delete_many(records | {"collection": {"$ne": stage}}, session=session)
    database[STATE].update_many(records, {"$set": {"collection": name}}, session=session)


def forget(database: Database[Any], scope: str, but: Sequence[str] = ()) -> None:
    database[STATE].delete_many(state_filter(scope, _KIND) | {"collection": {"$nin": list(but)}})
