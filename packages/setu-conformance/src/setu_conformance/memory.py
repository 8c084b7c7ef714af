"""The other end of a copy: a source, a sink and a host that live in memory."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pyarrow import csv

import setu
from setu_conformance.values import Row

_SPEC: dict[str, Any] = {
    "kind": "kit",
    "spi": 1,
    "display_name": "Kit",
    "description": "Rows in memory",
    "config": setu.Config,
    "location": None,
}


@dataclass
class Feed:
    """A resumable source of one stream. Each of its `pieces` has a schema of its own."""

    name: str
    pieces: Sequence[pa.RecordBatch]
    key: tuple[str, ...] = ("id",)
    parts: int = 1
    fails_at: int | None = None
    """The row at which reading fails."""

    def configured(self) -> setu.ConfiguredSource:
        spec = setu.SourceSpec(**_SPEC, create=lambda _: self, policies=("parts", "resume"))
        return setu.ConfiguredSource(spec, setu.Config(), self)

    def test(self) -> None: ...

    def close(self) -> None: ...

    def discover(self) -> list[setu.Stream]:
        return [setu.Stream(self.name, self.pieces[0].schema, key=self.key)]

    def plan_parts(self, request: setu.ReadRequest) -> list[setu.Position]:
        total = sum(map(len, self.pieces))
        cuts = [total * n // self.parts for n in range(self.parts + 1)]
        return [setu.Position(cuts[n : n + 2]) for n in range(self.parts)]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        at, end = (request.position or setu.Position([0, sum(map(len, self.pieces))])).value
        offset = 0
        for piece in self.pieces:
            while at < min(end, offset + len(piece)):
                if self.fails_at is not None and at >= self.fails_at:
                    raise setu.FatalError("the kit's source fails here")
                # A slice, because a sink that ignores Arrow's offsets mixes up rows.
                data = piece.slice(at - offset, min(request.batch_rows, end - at))
                at += len(data)
                yield setu.Batch(data, setu.Position([at, end]))
            offset += len(piece)


@dataclass
class Feeds:
    """A source of several streams, which it lists in this order."""

    feeds: Sequence[Feed]

    def configured(self) -> setu.ConfiguredSource:
        spec = setu.SourceSpec(**_SPEC, create=lambda _: self, policies=("resume",))
        return setu.ConfiguredSource(spec, setu.Config(), self)

    def test(self) -> None: ...

    def close(self) -> None: ...

    def discover(self) -> list[setu.Stream]:
        return [stream for feed in self.feeds for stream in feed.discover()]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        return next(feed for feed in self.feeds if feed.name == request.stream.name).read(request)


class CsvFeed(Feed):
    """A feed whose rows go as CSV to a writer that asks for it."""

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        for batch in super().read(request):
            if "csv" in request.wire_formats:
                content = pa.BufferOutputStream()
                csv.write_csv(batch.data, content, csv.WriteOptions(include_header=False))
                wire = setu.Wire("csv", content.getvalue().to_pybytes())
                batch = wire.batch(len(batch), batch.position)
            yield batch


@dataclass
class LogFeed(Feed):
    """A feed with a log of changes, in which each batch is a transaction."""

    log: Sequence[setu.Batch] = ()

    def configured(self) -> setu.ConfiguredSource:
        spec = replace(super().configured().spec, policies=("parts", "resume", "changes"))
        return setu.ConfiguredSource(spec, setu.Config(), self)

    def check_changes(self, request: setu.ChangeRequest) -> list[str]:
        return []

    def start_changes(self, request: setu.ChangeRequest) -> setu.Position:
        return request.position or setu.Position(len(self.log))

    def read_changes(self, request: setu.ChangeRequest) -> Iterator[setu.Batch | setu.Boundary]:
        start = self.start_changes(request).value
        for done, batch in enumerate(self.log[start:], start + 1):
            places = pa.array(f"{done:04}/{row:04}" for row in range(len(batch)))
            times = pa.array([datetime.now(UTC)] * len(batch))
            yield replace(batch, log_positions=places, log_times=times)
            yield setu.Boundary(setu.Position(done), caught_up=False)
        while True:
            yield setu.Boundary(setu.Position(len(self.log)), caught_up=True)

    def acknowledge(self, name: str, position: setu.Position) -> None: ...

    def stop_changes(self, name: str) -> list[str]:
        return []


@dataclass
class Collector:
    """A sink that appends to `rows`, and is its own writer."""

    rows: list[Row] = field(default_factory=list)

    def configured(self) -> setu.ConfiguredSink:
        spec = setu.SinkSpec(**_SPEC, create=lambda _: self)
        return setu.ConfiguredSink(spec, setu.Config(), self)

    def test(self) -> None: ...

    def close(self) -> None: ...

    def create_or_migrate_schema(self, target: setu.Target) -> None: ...

    def open(self, request: setu.WriteRequest) -> Collector:
        return self

    def write(self, batch: setu.Batch) -> setu.Written:
        self.rows += batch.data.to_pylist()
        return setu.Written(len(batch))


class Rejects:
    """A host's quarantine."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, str, str], list[setu.Rejected]] = {}

    def keep(self, log: setu.RejectLog) -> None:
        self._parts.setdefault((log.run_id, log.stream, log.part), [])[log.start :] = log.rejects

    def __iter__(self) -> Iterator[setu.Rejected]:
        return (rejected for part in self._parts.values() for rejected in part)


class Checkpoints:
    """A host's store, for the sinks that have none. It serves one run at a time."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, bytes]] = {}
        self._lock = threading.Lock()

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return dict.fromkeys(scopes, 1)

    def release(self, scopes: Sequence[str]) -> None: ...

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {scope: self._entries[scope] for scope in scopes if self._entries.get(scope)}

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        with self._lock:
            for each in checkpoints:
                entries = {**self._entries.get(each.scope, {}), **each.entries}
                self._entries[each.scope] = {k: v for k, v in entries.items() if v is not None}

    def purge(self, before: datetime, unless: str) -> int:
        return 0
