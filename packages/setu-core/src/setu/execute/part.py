"""One part of a copy: one thread reads and applies the steps while another writes and commits."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from setu.execute.commit import Load, commit_loop
from setu.execute.finalize import finalize, would_empty
from setu.execute.progress import CopyProgress
from setu.execute.protected_keys import ProtectedKeys
from setu.extract.pacing import read_ahead
from setu.incremental.digests import NewestRows
from setu.incremental.latest import contested_entries, has_repeated_parents, latest_filter
from setu.incremental.ledger import NewRows
from setu.plan.new_files import pending_entries
from setu.plan.schema_changes import SchemaChange, conform
from setu.record.model import Batch, Position
from setu.spi.sink import FinalizingWriter, WireWriter
from setu.spi.source import RateLimited
from setu.state.records import Entries, Part, encode, table_entries
from setu.transform.children import whole_parents
from setu.transform.rows import Rows, Transformer


@dataclass(frozen=True)
class _Ready:
    rows: Rows
    position: Position | None = None
    new_rows: NewRows | None = None
    encoded: Batch | None = None
    """Rows that go to the writer as the source sent them."""

    def is_empty(self) -> bool:
        """A source may yield such a batch while its server is silent."""
        seen = self.new_rows and len(self.new_rows.seen)
        return not (self.position or seen or self.rows.counts["read"] or len(self.rows.data))


class _WireRefused(Exception):
    """Only rows that have been decoded can be told apart, and quarantined."""


class PartRun:
    def __init__(self, copy: CopyProgress, index: int, part: Part) -> None:
        self._copy, self._session, self._plan = copy, copy.session, copy.plan
        self._index, self._part = index, part
        self._log = f"{copy.run.load}/{copy.scope}/{index}"
        self._position: Position | None = None
        self._bookmark = part.start
        self._first_row: pa.RecordBatch | None = None
        self._seen: list[pa.Table] = []
        self._newest, self._protected = NewestRows(), ProtectedKeys(copy.plan)
        self._counted = bool(copy.ledger and copy.ledger.plan.winners_part is not None)
        """Its rows have been counted, and rejected, by an earlier part."""
        self._keep_latest = latest_filter(copy.plan, copy.ledger, copy.state)

    def run(self) -> None:
        if self._copy.retried:
            self._copy.counters.keep_rejects(self._log, self._part.counts.get("rejected", 0))
        with closing(self._protected):
            try:
                self._load()
            except _WireRefused:
                self._copy.may_skip_decoding, self._position = False, None
                self._load()

    def _load(self) -> None:
        copy, session, formats = self._copy, self._session, tuple[str, ...]()
        with Load(session.job, [copy.target], self._plan.name) as load:
            writer = load.writer
            if copy.may_skip_decoding and self._plan.untouched and isinstance(writer, WireWriter):
                with session.sink.calling("write", self._plan.name):
                    formats = tuple(writer.wire_formats())
            try:
                batches = session.source.calls.each(self._read(formats), _Ready.is_empty)
                with closing(read_ahead(batches)) as ready:
                    write, commit = partial(self._write, load), partial(self._commit, load)
                    commit_loop(ready, write, commit, copy.stopped)
                self._end(load)
            except SchemaChange:
                if self._position or not load.can_discard:
                    self._commit(load)
                raise
            finally:  # what a plain writer took is out of Setu's hands, committed or not
                copy.counters.end_batches(self, committed=not load.can_discard)

    def _read(self, wire_formats: tuple[str, ...]) -> Generator[_Ready, None, None]:
        copy, plan = self._copy, self._plan
        with plan.transformer() as transformer, self._session.source.calling("read", plan.name):
            request = replace(copy.request(), position=self._part.start, wire_formats=wire_formats)
            batches, first = copy.unread or (copy.reader.read(request), None)
            copy.unread = None
            # A new member needs no new request, if all before its page can be committed.
            asked = self._session.source.capability(RateLimited) and len(copy.state.parts) == 1
            at_position = copy.resumable
            try:
                for batch in itertools.chain([] if first is None else [first], batches):
                    yield self._transform(transformer, batch)
                    at_position = copy.resumable and batch.position is not None
                    if transformer.exhausted:
                        break
            except SchemaChange as change:
                goes_on = asked and at_position and change.wider.schema == plan.stream.schema
                if goes_on or not (copy.transactional or plan.chain.stateful):
                    copy.unread = batches, batch
                raise
            finally:
                if copy.unread is None:
                    batches.close()
            for rows in transformer.flush():
                self._keep_latest(rows)
                yield _Ready(rows)

    def _transform(self, transformer: Transformer, batch: Batch) -> _Ready:
        if batch.wire is not None:
            counts = Counter(read=len(batch), bytes=len(batch.wire.content))
            rows = Rows(batch.data, None, None, (), counts=counts)
            return _Ready(rows, batch.position, encoded=batch)
        ledger, data, new_rows = self._copy.ledger, conform(self._plan, batch.data), None
        if ledger and self._counted:
            data = ledger.inside(data)
        elif ledger:
            new_rows = ledger.new_rows(data)
            data = new_rows.data
        rejected = () if ledger and ledger.plan.late_part is not None else batch.rejected
        rows = transformer.push(replace(batch, data=data, rejected=rejected))
        rows.counts["unread"] = len(rejected)
        self._keep_latest(rows)
        return _Ready(rows, batch.position, new_rows)

    def _write(self, load: Load, item: _Ready | None) -> float | None:
        if item is not None:
            self._session.pace_rows(item.rows.counts["read"])
            if item.encoded is None:
                self._write_rows(load, item.rows)
            elif len(item.encoded):
                with self._session.sink.calling("write", self._plan.name):
                    taken = cast(WireWriter, load.writer).write_wire(item.encoded)
                if not taken:
                    raise _WireRefused
            if not self._counted:
                self._record(item)
            self._position = item.position if self._copy.resumable else None
            self._bookmark = item.position or self._bookmark
        return self._session.commit_seconds if self._position else None

    def _write_rows(self, load: Load, rows: Rows) -> None:
        plan, parents = self._plan, None
        if not self._counted or has_repeated_parents(plan):
            parents = whole_parents(plan.chain, plan.target, rows)
            rows.counts["parents"] = 0 if parents is None else len(parents)
        rows.remove("write", load.write(Batch(rows.data, parents=parents), plan.name))
        if len(rows.data) and self._first_row is None:
            self._first_row = pa.concat_batches([rows.data[:1]])  # a copy, which frees the rest

    def _record(self, item: _Ready) -> None:
        copy, ledger, rows, new = self._copy, self._copy.ledger, item.rows, item.new_rows
        if ledger and new and rows.source is not None:
            self._seen.append(pa.table(new.seen.filter(pc.less(new.rows, rows.source.num_rows))))
            if ledger.plan.contested:
                found = contested_entries(self._plan, ledger, new, rows, copy.run.staged)
                self._seen.append(pa.table(found))
            if not ledger.plan.exact:
                self._newest.add(new.data, new.unlisted)
        if self._plan.target.delete_missing and rows.rejects and not self._protected.add(rows):
            rows.counts["keys unknown"] += len(rows.rejects)
        copy.counters.record(self, (self._log, self._part.counts.get("rejected", 0)), rows)

    def _end(self, load: Load) -> None:
        copy, self._position = self._copy, None
        copy.counters.check(final=copy.parts_left == 1)
        if copy.ledger and copy.parts_left == 1:
            copy.continuity(copy.ledger).check(copy.state, self._seen)
        alone = copy.unsaved and not copy.held
        small = alone and not would_empty(self._plan, copy.counters.total())
        if small and isinstance(load.writer, FinalizingWriter):
            finalize(copy, load.writer, self._checkpoint(done=True)[1])
        else:
            self._commit(load, done=True)

    def _checkpoint(self, done: bool) -> tuple[Part, Entries]:
        copy, before, position = self._copy, self._part, self._position
        position = self._bookmark if done and self._plan.bookmarked else position
        counts = Counter(before.counts) + copy.counters.pending(self)
        where = [position.value, position.version] if position else None
        part = Part(where, done, before.epochs + 1, dict(counts))
        if copy.ledger:
            self._seen += map(pa.table, copy.ledger.list_newest(self._newest))
        name = f"{self._index}/{part.epochs}"
        entries: Entries = {f"part/{self._index}": encode(part)}
        if copy.drop and done:
            entries |= pending_entries(copy.drop.receipt())
        return part, entries | table_entries(f"seen/{name}", self._seen) | self._protected.take(
            name
        )

    def _commit(self, load: Load, done: bool = False) -> bool:
        copy, (part, entries) = self._copy, self._checkpoint(done)
        load.commit(copy.scope, copy.unsaved | entries)
        self._part, self._position, self._seen, self._newest = part, None, [], NewestRows()
        if copy.first_row is None:
            copy.first_row = self._first_row
        copy.counters.end_batches(self, committed=True)
        copy.committed(entries, done)
        return done
