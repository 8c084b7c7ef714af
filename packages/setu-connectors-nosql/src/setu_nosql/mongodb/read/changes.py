"""A change stream's events as batches of whole rows, with boundaries between transactions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import bson
import pyarrow as pa
from bson import Timestamp
from pymongo import ReadPreference
from pymongo.read_concern import ReadConcern

import setu
from setu import Operation
from setu_nosql.mongodb.connection import RAW, Server
from setu_nosql.mongodb.elements import Documents
from setu_nosql.mongodb.read import columns, oplog, timeline
from setu_nosql.mongodb.read.timeline import Anchor

IDS_CHANGED = "_id has gained or lost a type beside strings, which changes how some ids are spelled"
_JSON_CHANGED = 'a field has begun or ceased to mix values such as 1 and "1"'
_UNSURE = "the server has restarted or failed over, and may have lost writes"
_BOUNDARY_SECONDS = 0.2
_LOOKUPS = 1000
_NOTHING = bson.encode({})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Item = setu.Batch | setu.Boundary | setu.Resnapshot
Decode = Callable[[setu.Stream, Documents], columns.Decoded]


@dataclass(frozen=True, slots=True)
class _Change:
    """An update that the log has no whole document for is `partial`: `raw` is only its key."""

    operation: Operation
    raw: bytes
    log_position: str
    milliseconds: int
    partial: bool = False


def mark(hello: Mapping[str, Any], stream: setu.Stream) -> setu.SnapshotMark:
    """Its memo has the primary's term at the snapshot, until a position's anchor covers it."""
    start = oplog.after(oplog.head(hello, "majority"))
    memo: dict[str, Any]
    memo = {"tenure": timeline.primary_term(hello), "ids": columns.id_format(stream)}
    memo["json"] = columns.mixed_as_json(stream)
    return setu.SnapshotMark(oplog.log_position(start), memo)


def follow(server: Server, request: setu.ChangeRequest, decode: Decode) -> Iterator[Item]:
    pending, routed = _Pending(server, request, decode), server.client.is_mongos
    start, hello = oplog.time_of(request.position), server.hello()
    goal = head = oplog.head(hello, "primary")
    anchor, marks, to_copy = _check_resume(server, request, hello)
    yield from (pending.resnapshot(name, reason) for name, reason in to_copy.items())
    last: Timestamp | None = None
    """The time of the latest event, whose transaction may not be over."""
    given, due = None, time.monotonic() + _BOUNDARY_SECONDS
    while True:  # dropping the database ends a change stream
        with oplog.watch(server, request, start) as events:
            while events.alive:
                event = events.try_next()
                if event is not None:
                    reached = event["clusterTime"]
                    whole = last is None or reached > last
                else:
                    reached = oplog.scanned_to(events.resume_token or {})
                    # Another shard may still hold a part of the last transaction.
                    whole = not routed or last is None or reached > last
                    if whole and last and last >= reached:
                        reached = oplog.after(last)
                if whole and (event is None or time.monotonic() >= due):
                    start = max(start, reached)
                    yield from pending.drain()
                    # A stream stands still while no majority has the primary's writes.
                    stalled, hello = start == given and start < head, server.hello()
                    if timeline.primary_term(hello) != anchor.term:  # the driver went on by itself
                        raise setu.TransientError("MongoDB has restarted or failed over")
                    head = oplog.head(hello, "primary")
                    if last and last >= anchor.time:
                        anchor = replace(anchor, time=last, is_event=True)
                    if not stalled:
                        caught_up = start > goal or (event is None and start >= goal)
                        position, newest = anchor.position(start), pending.take_time()
                        yield setu.Boundary(position, caught_up, newest, marks=marks)
                    given, marks, due = start, {}, time.monotonic() + _BOUNDARY_SECONDS
                if event is not None:
                    if event["operationType"] == "invalidate":
                        start = max(start, oplog.after(reached))
                        break
                    last = reached
                    yield from pending.add(event)


def _check_resume(
    server: Server, request: setu.ChangeRequest, hello: Mapping[str, Any]
) -> tuple[Anchor, dict[str, setu.SnapshotMark], dict[str, str]]:
    """The anchor to go on with, the marks that it now covers, and why to copy streams again."""
    anchor, term = Anchor.of(request.position), timeline.primary_term(hello)
    holds = anchor.exists(server, term) if anchor else True
    if holds is False:
        raise setu.FatalError(timeline.RESTORED)
    marks, to_copy = {}, {}
    for stream in request.streams:
        mark = request.marks.get(stream.qualified_name, setu.SnapshotMark())
        memo, ids = dict(mark.memo or {}), columns.id_format(stream)
        copied_in, earlier = memo.pop("tenure", None), memo.get("ids", ids)
        if copied_in != term and (copied_in is not None or not holds):
            to_copy[stream.name] = _UNSURE
        elif earlier != ids and "quoted" in (earlier, ids):
            to_copy[stream.name] = IDS_CHANGED
        elif set(memo.get("json", ())) != set(columns.mixed_as_json(stream)):
            to_copy[stream.name] = _JSON_CHANGED
        elif copied_in is not None:
            marks[stream.qualified_name] = replace(mark, memo=memo)
    if anchor is None or marks or not holds:
        return Anchor(oplog.head(hello, "primary"), term), marks, to_copy
    return replace(anchor, term=term), marks, to_copy


class _Pending:
    """Changes that have been read and not yet given."""

    def __init__(self, server: Server, request: setu.ChangeRequest, decode: Decode) -> None:
        self._request, self._decode = request, decode
        # Never older than the event, and never a write that could be rolled back.
        self._database = server.database.with_options(
            RAW, ReadPreference.PRIMARY, read_concern=ReadConcern("majority")
        )
        self._streams = {stream.name: stream for stream in request.streams}
        self._changes: dict[str, list[_Change]] = {}
        self._rows = self._bytes = self._step = 0
        self._time: Timestamp | None = None
        self._newest: int | None = None

    def take_time(self) -> datetime | None:
        newest, self._newest = self._newest, None
        return None if newest is None else _EPOCH + timedelta(milliseconds=newest)

    def resnapshot(self, name: str, reason: str) -> setu.Resnapshot:
        """The stream's changes are left out from here on."""
        self._changes.pop(name, None)
        return setu.Resnapshot(self._streams.pop(name).qualified_name, reason)

    def add(self, event: Mapping[str, Any]) -> Iterator[setu.Batch | setu.Resnapshot]:
        if (at := event["clusterTime"]) != self._time:
            self._time, self._step = at, 0
        kind, name = event["operationType"], event.get("ns", {}).get("coll")
        if kind == "rename" and self._follows(to := event["to"]["coll"], at):
            yield self.resnapshot(to, "another collection took its place")
        if not self._follows(name, at):
            return
        if kind == "rename":
            yield self.resnapshot(name, f"it was renamed to {to}")
        elif self._lacks_images(self._streams[name], event):
            yield self.resnapshot(name, "MongoDB did not keep a changed document as it was")
        else:
            yield from self._take(self._streams[name], event)

    def _follows(self, name: str | None, at: Timestamp) -> bool:
        """Whether a change at this time is news to the collection's copy."""
        if name not in self._streams:
            return False
        mark = self._request.marks.get(self._streams[name].qualified_name)
        return mark is None or oplog.log_position(at, 1) > mark.log_position

    def _lacks_images(self, stream: setu.Stream, event: Mapping[str, Any]) -> bool:
        kind, old_rows = event["operationType"], oplog.needs_old_rows(stream)
        if kind not in ("update", "replace", "delete"):
            return False
        if old_rows and event.get("fullDocumentBeforeChange") is None:
            return True
        exact = old_rows or stream.qualified_name in self._request.histories
        return exact and kind != "delete" and event.get("fullDocument") is None

    def _take(self, stream: setu.Stream, event: Mapping[str, Any]) -> Iterator[setu.Batch]:
        for operation, raw, partial in _rows_of(stream, event):
            self._step += 1
            self._newest = int(event["wallTime"])
            position = oplog.log_position(event["clusterTime"], self._step)
            change = _Change(operation, bytes(raw), position, self._newest, partial)
            self._changes.setdefault(stream.name, []).append(change)
            self._rows, self._bytes = self._rows + 1, self._bytes + len(raw)
            if self._rows >= self._request.batch_rows or self._bytes >= self._request.batch_bytes:
                yield from self.drain()

    def drain(self) -> Iterator[setu.Batch]:
        changes, self._changes, self._rows, self._bytes = self._changes, {}, 0, 0
        for name, some in changes.items():
            ready, size = list[_Change](), 0
            for change in self._completed(name, some):
                ready.append(change)
                if (size := size + len(change.raw)) >= self._request.batch_bytes:
                    yield self._batch(self._streams[name], ready)
                    ready, size = [], 0
            if ready:
                yield self._batch(self._streams[name], ready)

    def _completed(self, name: str, changes: list[_Change]) -> Iterator[_Change]:
        """Partial updates get the document as it is now. If it is gone, a delete is on its way."""
        done, count = 0, 8
        while some := changes[done : done + count]:
            keys = {c.raw: bson.decode(c.raw, RAW) for c in some if c.partial}
            match = {"_id": {"$in": [key["_id"] for key in keys.values()]}}
            found = self._database[name].find(match, batch_size=count) if keys else ()
            now = {_id(document): bytes(document.raw) for document in found}
            for change in some:
                if not change.partial:
                    yield change
                elif raw := now.get(_id(keys[change.raw])):
                    yield replace(change, raw=raw, partial=False)
            largest = max(map(len, now.values()), default=1)
            done += count
            count = max(1, min(4 * count, _LOOKUPS, self._request.batch_bytes // largest))

    def _batch(self, stream: setu.Stream, changes: list[_Change]) -> setu.Batch:
        documents = Documents.of(b"".join(change.raw for change in changes))
        decoded = self._decode(stream, documents)
        kept = [change for row, change in enumerate(changes) if row not in decoded.rejected]
        times = pa.array([change.milliseconds * 1000 for change in kept], pa.int64())
        return setu.Batch(
            decoded.data,
            rejected=tuple(decoded.rejected.values()),
            operations=pa.array([change.operation.value for change in kept], pa.int8()),
            stream=stream.qualified_name,
            log_positions=pa.array([change.log_position for change in kept], pa.string()),
            log_times=times.view(pa.timestamp("us", "UTC")),
        )


def _rows_of(
    stream: setu.Stream, event: Mapping[str, Any]
) -> Iterator[tuple[Operation, bytes, bool]]:
    kind, new = event["operationType"], event.get("fullDocument")
    if kind == "drop":
        yield Operation.TRUNCATE, _NOTHING, False
    elif kind == "insert":
        yield Operation.INSERT, event["fullDocument"].raw, False
    elif kind in ("update", "replace", "delete"):
        old = event["fullDocumentBeforeChange" if oplog.needs_old_rows(stream) else "documentKey"]
        if kind == "delete":
            yield Operation.DELETE, old.raw, False
        elif new is None:
            yield Operation.UPDATE, old.raw, True
        elif oplog.needs_old_rows(stream) and _key(old, stream) != _key(new, stream):
            yield Operation.DELETE, old.raw, False
            yield Operation.INSERT, new.raw, False
        else:
            yield Operation.UPDATE, new.raw, False


def _id(document: Mapping[str, Any]) -> bytes:
    return bson.encode({"_id": document["_id"]})


def _key(document: Mapping[str, Any], stream: setu.Stream) -> bytes:
    return bson.encode({name: document.get(name) for name in stream.key})
