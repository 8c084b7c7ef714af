"""One part of a stream, epoch by epoch: read to a position, write, commit rows and checkpoint."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.fit import fit_batch, kept_rows
from setu.record.model import Batch, Position
from setu.runner.checkpoints import Entries, Part, encode, table_entries
from setu.runner.drift import Drift, conform
from setu.runner.flow import Flow, Rows
from setu.runner.options import RejectLog
from setu.runner.session import Halted
from setu.spi.errors import FatalError
from setu.spi.sink import Committer, WireWriter, Writer, WriteRequest

if TYPE_CHECKING:
    from setu.runner.stream import StreamRun


@dataclass(frozen=True)
class _Ready:
    rows: Rows
    position: Position | None = None
    seen: pa.Table | None = None
    wired: Batch | None = None
    """Rows that go to the writer as the source sent them."""

    def is_empty(self) -> bool:
        """A source may yield such a batch while its server is silent."""
        return not (self.position or self.seen or self.rows.counts["read"] or len(self.rows.data))


class _WireRefused(Exception):
    """Only rows that have been read can be told apart, and quarantined."""


def write_rows(writer: Writer, rows: Rows, batch: Batch) -> int:
    """Write `batch`, whose data is `rows.data`, and move what the sink refuses to the rejects."""
    if not len(batch):
        return 0
    written = writer.write(batch)
    if written.rows + len(written.refused) != len(batch):
        raise FatalError(f"the writer accounted for {written.rows} of {len(batch)} rows")
    if written.refused:
        rows.reject("write", written.refused)
        kept = kept_rows(len(batch), list(written.refused))
        rows.advance(rows.data.take(kept), kept)
    return written.rows


class PartRun:
    def __init__(self, stream: StreamRun, index: int, part: Part) -> None:
        self._stream, self._session, self._plan = stream, stream.session, stream.plan
        self._index, self._part = index, part
        self._log = f"{stream.run.load}/{stream.scope}/{index}"
        self._closed = False
        self._seen: list[pa.Table] = []
        self._spare: list[pa.Table] = []

    def run(self) -> None:
        stream, session, name = self._stream, self._session, self._plan.name
        if stream.rejoined and (quarantine := session.host.quarantine):
            start = self._part.counts.get("rejected", 0)  # later ones were never committed
            quarantine.keep(
                RejectLog(
                    run_id=session.run_id, stream=name, part=self._log, start=start, rejects=()
                )
            )
        try:
            self._copy()
        except _WireRefused:
            stream.by_wire = False
            self._copy()

    def _copy(self) -> None:
        stream, session, formats = self._stream, self._session, tuple[str, ...]()
        with session.writing(self._plan.name):
            writer = session.sink.plugin.open(WriteRequest(targets=(stream.target,)))
        try:
            if stream.by_wire and self._plan.untouched and isinstance(writer, WireWriter):
                with session.writing(self._plan.name):
                    formats = tuple(writer.wire_formats())
            with closing(session.read_ahead(self._read(formats), _Ready.is_empty)) as ready:
                self._write(writer, ready)
        finally:
            # What a plain writer took is out of Setu's hands, committed or not.
            stream.tally.settle(self, committed=not isinstance(writer, Committer))
            if isinstance(writer, Committer) or not self._closed:
                with suppress(Exception):
                    writer.close()

    def _write(self, writer: Writer, ready: Iterator[_Ready | None]) -> None:
        stream, session = self._stream, self._session
        position, due = None, time.monotonic() + session.options.commit_seconds
        try:
            for item in ready:
                if item is not None:
                    self._take(writer, item)
                    position = item.position if stream.resumable else None
                stop = stream.halted()
                if position and (stop or time.monotonic() >= due):
                    self._commit(writer, position)
                    position, due = None, time.monotonic() + session.options.commit_seconds
                if stop:
                    raise Halted
        except Drift:
            if position or not isinstance(writer, Committer):
                self._commit(writer, position)
            raise
        stream.tally.check(final=stream.parts_left == 1)
        self._commit(writer, None, done=True)

    def _read(self, wire_formats: tuple[str, ...]) -> Generator[_Ready, None, None]:
        stream, plan = self._stream, self._plan
        with closing(plan.new_chain()) as chain, self._session.reading(plan.name):
            flow = Flow(chain, plan.target.stream, plan.found.takes_spelled)
            request = replace(
                stream.request(), position=self._part.start, wire_formats=wire_formats
            )
            batches, first = stream.unread or (
                iter(self._session.source.plugin.read(request)),
                None,
            )
            stream.unread = None
            try:
                while (batch := next(batches, None) if first is None else first) is not None:
                    first = None
                    if batch.wire is not None:
                        counts = Counter(read=len(batch), bytes=len(batch.wire.content))
                        rows = Rows(batch.data, None, None, (), counts=counts)
                        yield _Ready(rows, batch.position, wired=batch)
                        continue
                    data, seen = conform(plan, batch.data), None
                    if stream.ledger:
                        data, seen = stream.ledger.sift(data)
                    yield _Ready(flow.push(replace(batch, data=data)), batch.position, seen)
                    if flow.exhausted:
                        break
            except Drift:
                if not stream.commits and not chain.stateful:
                    stream.unread = batches, batch  # a plain writer cannot take rows back
                raise
            finally:
                if stream.unread is None:
                    getattr(batches, "close", lambda: None)()
            yield from map(_Ready, flow.flush())

    def _take(self, writer: Writer, item: _Ready) -> None:
        stream, rows = self._stream, item.rows
        self._session.pace_rows(rows.counts["read"])
        with self._session.writing(self._plan.name):
            if item.wired is None:
                written = write_rows(writer, rows, Batch(rows.data))
            else:
                written = len(item.wired)
                taken = not written or cast(WireWriter, writer).write_wire(item.wired)
        if item.wired is not None and not taken:
            raise _WireRefused
        if item.seen is not None and rows.source is not None:
            reached = pc.less(item.seen["row"], rows.source.num_rows)
            self._seen.append(item.seen.filter(reached).drop_columns("row"))
        if stream.target.delete_missing and (rows.traced or rows.untraced):
            self._spare_keys(rows)
        stream.tally.record(self, (self._log, self._part.counts.get("rejected", 0)), rows, written)

    def _spare_keys(self, rows: Rows) -> None:
        """A quarantined row is still in the source, so its key must not be deleted."""
        target, lineage = self._plan.target.stream, self._plan.chain.lineage
        if (
            rows.untraced
            or rows.source is None
            or not all(lineage[k].unchanged for k in target.key)
        ):
            rows.counts["keys unknown"] += 1
            return
        keys = rows.source.select([lineage[k].sources[0] for k in target.key])
        keys = keys.take(pa.array(list(rows.traced), pa.int64())).rename_columns(list(target.key))
        schema = pa.schema(target.schema.field(k) for k in target.key)
        self._spare.append(pa.table(fit_batch(keys, schema)[0]))

    def _commit(self, writer: Writer, position: Position | None, done: bool = False) -> None:
        stream, session, before = self._stream, self._session, self._part
        counts = Counter(before.counts) + stream.tally.pending(self)
        where = [position.value, position.version] if position else None
        part = Part(where, done, before.epochs + 1, dict(counts))
        epoch = f"{self._index}/{part.epochs}"
        entries: Entries = {f"part/{self._index}": encode(part)}
        entries |= table_entries(f"seen/{epoch}", self._seen)
        entries |= table_entries(f"spare/{epoch}", self._spare)
        with session.writing(self._plan.name):
            if not isinstance(writer, Committer):
                self._closed = True
                writer.close()
            elif session.in_destination:
                writer.commit(session.checkpoint(stream.scope, entries))
            else:
                writer.commit(None)
        if not session.in_destination:
            session.save({stream.scope: entries}, self._plan.name)
        self._part, self._seen, self._spare = part, [], []
        stream.tally.settle(self, committed=True)
        stream.committed(entries, done)
