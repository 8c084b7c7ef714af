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

from setu.record.fit import kept_rows
from setu.record.model import Batch, Position
from setu.runner.checkpoints import Entries, Part, encode, table_entries
from setu.runner.children import whole_parents
from setu.runner.drift import Drift, conform
from setu.runner.entries import Tail
from setu.runner.flow import Flow, Rows
from setu.runner.ledger import Ledger, Sifted
from setu.runner.options import RejectLog
from setu.runner.review import check
from setu.runner.session import Halted
from setu.runner.sparing import SparedKeys
from setu.runner.winners import contests, picker, picks_parents
from setu.spi.errors import FatalError
from setu.spi.sink import Committer, WireWriter, Writer, WriteRequest

if TYPE_CHECKING:
    from setu.runner.stream import StreamRun


@dataclass(frozen=True)
class _Ready:
    rows: Rows
    position: Position | None = None
    sifted: Sifted | None = None
    wired: Batch | None = None
    """Rows that go to the writer as the source sent them."""

    def is_empty(self) -> bool:
        """A source may yield such a batch while its server is silent."""
        seen = self.sifted and len(self.sifted.seen)
        return not (self.position or seen or self.rows.counts["read"] or len(self.rows.data))


class _WireRefused(Exception):
    """Only rows that have been read can be told apart, and quarantined."""


def write_rows(writer: Writer, rows: Rows, batch: Batch) -> int:
    """Write `batch`, whose data is `rows.data`, and move what the sink refuses to the rejects."""
    if not len(batch) and batch.parents is None:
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
        self._first_row: pa.RecordBatch | None = None
        self._seen: list[pa.Table] = []
        self._tail, self._spared = Tail(), SparedKeys(stream.plan)
        self._settling = bool(stream.ledger and stream.ledger.frozen.winners_part is not None)
        """Its rows have been counted, and rejected, by an earlier part."""
        self._pick = picker(stream.plan, stream.ledger, stream.state)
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
        finally:
            self._spared.close()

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
        if stream.parts_left == 1:
            check(stream, self._seen)
        self._commit(writer, None, done=True)

    def _read(self, wire_formats: tuple[str, ...]) -> Generator[_Ready, None, None]:
        stream, plan = self._stream, self._plan
        with closing(plan.new_chain()) as chain, self._session.reading(plan.name):
            flow = Flow(chain, plan.target.stream, plan.found.accepts_text_fallback)
            request = replace(
                stream.request(), position=self._part.start, wire_formats=wire_formats
            )
            batches, first = stream.unread or (stream.reader.read(request), None)
            stream.unread = None
            try:
                while (batch := next(batches, None) if first is None else first) is not None:
                    first = None
                    if batch.wire is not None:
                        counts = Counter(read=len(batch), bytes=len(batch.wire.content))
                        rows = Rows(batch.data, None, None, (), counts=counts)
                        yield _Ready(rows, batch.position, wired=batch)
                        continue
                    yield self._ready(flow, batch)
                    if flow.exhausted:
                        break
            except Drift:
                if not stream.commits and not chain.stateful:
                    stream.unread = batches, batch  # a plain writer cannot take rows back
                raise
            finally:
                if stream.unread is None:
                    getattr(batches, "close", lambda: None)()
            for rows in flow.flush():
                self._pick(rows)
                yield _Ready(rows)

    def _ready(self, flow: Flow, batch: Batch) -> _Ready:
        ledger, data, sifted = self._stream.ledger, conform(self._plan, batch.data), None
        if ledger and self._settling:
            data = ledger.inside(data)
        elif ledger:
            sifted = ledger.sift(data)
            data = sifted.data
        again = ledger and ledger.frozen.late_part is not None
        rows = flow.push(replace(batch, data=data, rejected=() if again else batch.rejected))
        rows.counts["unread"] = 0 if again else len(batch.rejected)
        self._pick(rows)
        return _Ready(rows, batch.position, sifted)

    def _take(self, writer: Writer, item: _Ready) -> None:
        stream, rows = self._stream, item.rows
        self._session.pace_rows(rows.counts["read"])
        parents = None
        if not self._settling or picks_parents(self._plan):
            parents = whole_parents(self._plan.chain, self._plan.target, rows)
            rows.counts["parents"] = 0 if parents is None else len(parents)
        with self._session.writing(self._plan.name):
            if item.wired is None:
                written = write_rows(writer, rows, Batch(rows.data, parents=parents))
                if written and self._first_row is None:
                    self._first_row = rows.data.take([0])
            else:
                written = len(item.wired)
                taken = not written or cast(WireWriter, writer).write_wire(item.wired)
        if item.wired is not None and not taken:
            raise _WireRefused
        if self._settling:
            return
        if stream.ledger and item.sifted:
            self._note(stream.ledger, item.sifted, rows)
        if stream.target.delete_missing and (rows.traced or rows.untraced):
            if (keys := self._spared.of(rows)) is None:
                rows.counts["keys unknown"] += len(rows.traced) + len(rows.untraced)
            else:
                self._spare.append(keys)
        stream.tally.record(self, (self._log, self._part.counts.get("rejected", 0)), rows, written)

    def _note(self, ledger: Ledger, sifted: Sifted, rows: Rows) -> None:
        assert rows.source is not None
        found = [sifted.seen.filter(pc.less(sifted.rows, rows.source.num_rows))]
        if ledger.frozen.contested:
            found.append(contests(self._plan, ledger, sifted, rows, self._stream.run.staged))
        self._seen += map(pa.table, found)
        if not ledger.frozen.exact:
            self._tail.add(sifted.data, sifted.unlisted)

    def _commit(self, writer: Writer, position: Position | None, done: bool = False) -> None:
        stream, session, before = self._stream, self._session, self._part
        counts = Counter(before.counts) + stream.tally.pending(self)
        where = [position.value, position.version] if position else None
        part = Part(where, done, before.epochs + 1, dict(counts))
        epoch = f"{self._index}/{part.epochs}"
        entries: Entries = {f"part/{self._index}": encode(part)}
        if stream.ledger:
            self._seen += map(pa.table, stream.ledger.list_tail(self._tail))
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
        self._part, self._seen, self._spare, self._tail = part, [], [], Tail()
        if stream.first_row is None:
            stream.first_row = self._first_row
        stream.tally.settle(self, committed=True)
        stream.committed(entries, done)
