"""One copy while it runs: what its parts share, and its state as last committed."""

from __future__ import annotations

import threading
from collections.abc import Generator
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

from setu.execute.counters import Counters
from setu.execute.session import Session
from setu.extract.reader import Reader
from setu.incremental.continuity import Continuity
from setu.incremental.ledger import Ledger
from setu.plan.resume import Start
from setu.record.model import Batch
from setu.report import Committed
from setu.spi.sink import KEYED_MODES, Target, Transactional
from setu.spi.source import BookmarkSource, DropSource, ReadRequest
from setu.state.records import Entries, Run


class CopyProgress:
    def __init__(self, session: Session, start: Start, counters: Counters, run: Run) -> None:
        self.session, self.counters = session, counters
        self.plan, self.state, self.scope = start.plan, start.state, start.plan.scope
        self.begun = self.retried = start.action == "resume"
        """Whether the target has been prepared, and whether parts may have been tried before."""
        self.run = replace(self.state.run or run, id=run.id) if self.begun else run
        self.held = False
        """Whether its last step waits for related targets."""
        self.unsaved: Entries = {}
        """Entries that `state` has already, and that go with the next checkpoint."""
        self.ledger: Ledger | None = None
        self.reader = Reader(session.source)
        self.drop = session.source.capability(DropSource)
        self.unread: tuple[Generator[Batch, None, None], Batch | None] | None = None
        """A read to go on with after a schema change, for a sink that cannot take rows back."""
        self.parts_left = self.written_earlier = 0
        self.first_row: pa.RecordBatch | None = None
        self.may_skip_decoding = not session.options.trace
        self.stop, self.lock = threading.Event(), threading.Lock()
        self.transactional = session.sink.capability(Transactional) is not None
        # A position holds key values, so a sensitive key must not be stored in one.
        secret_key = self.plan.chain.sensitive & set(self.plan.stream.key)
        self.resumable = self.transactional and not (self.plan.chain.stateful or secret_key)
        if session.source.capability(BookmarkSource):  # whose rows may come again
            by_key = self.plan.target.mode in KEYED_MODES and not self.plan.full_refresh
            self.resumable &= self.plan.bookmarked and by_key

    @property
    def target(self) -> Target:
        target = self.session.store.fenced(self.plan.target)
        target = self.ledger.plan.adapt(target) if self.ledger else target
        began = datetime.fromisoformat(self.run.started_at)
        return replace(target, started_at=began, resume=self.begun, staged=self.run.deferred)

    @property
    def unlanded(self) -> bool:
        """Whether its rows reach the target only in the last step."""
        return self.run.deferred or self.plan.target.replace or self.plan.existing.holds_rows_back

    @property
    def parts_are_independent(self) -> bool:
        target = self.plan.target
        return self.plan.existing.max_writers == "any" and (target.unique or not target.stream.key)

    def request(self) -> ReadRequest:
        session, window = self.session, self.ledger.window if self.ledger else None
        alone = session.parallel == 1 or len(session.job.copies) == 1
        readers = session.options.parallel if alone and not self.parts_are_independent else 1
        request = self.plan.request(session.batch_rows)
        return replace(request, window=window, throttle=session.pace_requests, readers=readers)

    def stopped(self) -> bool:
        return self.stop.is_set() or self.session.stopped()

    def continuity(self, ledger: Ledger) -> Continuity:
        return Continuity(self.session.source, self.plan, ledger, self.request())

    def save(self, entries: Entries) -> None:
        self.session.store.save({self.scope: self.unsaved | entries}, self.plan.name)
        self.unsaved = {}
        self.state.apply(entries)

    def reload(self) -> None:
        self.state = self.session.store.load([self.scope])[self.scope]

    def committed(self, entries: Entries, part_done: bool = False) -> None:
        with self.lock:
            self.state.apply(entries)
            self.unsaved = {}
            self.parts_left -= part_done
            self.session.commits += 1
            self.session.emit(Committed(self.plan.report_state(self.state)))
