"""One stream of a run: freeze its plan, run its parts, finalize its target."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

from setu.record.fit import fit_batch
from setu.record.model import Batch, Position, Stream
from setu.runner.checkpoints import KEPT, WATERMARK, Entries, Part, Run, State, encode, timestamp
from setu.runner.departed import column_entries
from setu.runner.drift import Drift
from setu.runner.ledger import Ledger
from setu.runner.options import PartJob
from setu.runner.part import PartRun
from setu.runner.plan import Plan, inspect, plan_stream
from setu.runner.provenance import is_landing_table, recorded, source_version
from setu.runner.report import Committed, Notice, Progress, StreamState
from setu.runner.rereading import Reader
from setu.runner.resume import Start
from setu.runner.review import Discontinuity, next_pass
from setu.runner.session import Halted, Session
from setu.runner.tally import Tally, TooManyRejects
from setu.runner.watermark import publish
from setu.runner.window import open_ledger
from setu.spi.errors import FatalError, LostRowsError, SetuError, TransientError
from setu.spi.sink import KEYED_MODES, FinalizeRequest, StreamFinalizer, Target, Transactional
from setu.spi.source import ReadRequest, ResumePlanner


def describe(plan: Plan, state: State) -> StreamState:
    run, mark, parts = state.run, state.watermark, state.parts
    counts = [run.totals if run else {}, *(part.counts for part in parts)]
    return StreamState(
        scope=plan.target.scope,
        stream=plan.name,
        target=plan.found.name,
        run_id=run.id if run else None,
        status="new" if run is None else "unfinished" if run.status == "open" else "finished",
        parts=len(parts),
        parts_done=sum(part.done for part in parts),
        rows_written=sum(each.get("written", 0) for each in counts),
        rows_quarantined=sum(each.get("rejected", 0) for each in counts),
        cursor=mark.column if mark else None,
        watermark=mark.high if mark else None,
        state_key=plan.state_key,
        window_start=mark.low if mark else None,
    )


class StreamRun:
    def __init__(self, session: Session, start: Start, tally: Tally, run: Run) -> None:
        self.session, self.plan, self.state, self.tally = session, start.plan, start.state, tally
        self.scope = start.plan.target.scope
        self.rejoined = start.action == "resume"
        self.run = replace(self.state.run or run, id=run.id) if self.rejoined else run
        self.ledger: Ledger | None = None
        self.unread: tuple[Iterator[Batch], Batch | None] | None = None
        self.reader = Reader(session.source)
        self.parts_left = 0
        self.first_row: pa.RecordBatch | None = None
        self.left_stale = False
        """Whether rows were written before a column that the target has came to light."""
        self.by_wire = not session.options.trace
        self._forget, self._begun = start.forget, self.rejoined
        self._delegated, self._written_earlier = False, 0
        self._stop, self._lock = threading.Event(), threading.Lock()
        self.commits = isinstance(session.sink.plugin, Transactional)
        """Whether the sink's writers can take back what they have not committed."""
        chain = self.plan.chain
        # A position holds key values, so a sensitive key must not be stored in one.
        secret_key = chain.sensitive & set(self.plan.stream.key)
        self.resumable = self.commits and not (chain.stateful or secret_key)

    @property
    def target(self) -> Target:
        target = self.plan.target
        if self.ledger:
            target = self.ledger.frozen.adapt(target)
        return replace(
            target,
            started_at=datetime.fromisoformat(self.run.started_at),
            token=self.session.tokens[self.scope] if self.session.in_destination else None,
            resume=self._begun,
        )

    def request(self) -> ReadRequest:
        request = self.plan.request(self.session.batch_rows)
        window = self.ledger.window if self.ledger else None
        return replace(request, window=window, throttle=self.session.pace_requests)

    def halted(self) -> bool:
        return self._stop.is_set() or self.session.halted()

    def committed(self, entries: Entries, part_done: bool = False) -> None:
        with self._lock:
            self.state.apply(entries)
            self.parts_left -= part_done
            self.session.commits += 1
            self.session.emit(Committed(describe(self.plan, self.state)))

    def execute(self) -> None:
        stats, began = self.tally.stats, time.monotonic()
        self.tally.rebase((part.counts for part in self.state.parts if self.rejoined), earlier=True)
        stats.status = "running"
        self._written_earlier = self.tally.committed["written"]
        stats.rows_resumed += self._written_earlier
        if (
            estimate := self.plan.stream.estimated_rows
        ) is not None and not self.plan.options.cursor:
            stats.rows_expected = max(0, estimate - self.tally.committed["read"])
        self.session.emit(Progress(stats))
        try:
            self.session.retrying(self._attempt, self.plan.name)
            stats.status = "succeeded"
        except BaseException as error:
            stats.status = "cancelled" if isinstance(error, Halted) else "failed"
            if isinstance(error, FatalError):
                self._give_up(error)
            elif isinstance(error, Discontinuity) and not self.tally.committed["written"]:
                with suppress(SetuError):  # so that the next run looks at the source afresh
                    self._save(self.state.without_run())
            raise
        finally:
            self.reader.close()
            stats.seconds += time.monotonic() - began
            stats.watermark = mark.high if (mark := self.state.watermark) else None
            self.session.emit(Progress(stats))

    def _attempt(self, again: bool) -> None:
        if again and not self._reload():
            return
        try:
            while True:
                try:
                    self._prepare()
                    self._delegate_parts()
                    self._run_parts(lambda index, part: PartRun(self, index, part).run())
                    if not (another := next_pass(self)):
                        break
                    self._save(another)
                except Drift as drift:
                    self._replan(drift.wider)
            self._finish()
        except TransientError as error:
            if self.commits or not self.tally.committed["written"]:
                raise
            fatal = FatalError(
                f"{error.args[0]}; another try would repeat rows in this destination"
            )
            fatal.stream, fatal.phase = error.stream, error.phase
            raise fatal from error

    def _reload(self) -> bool:
        """Learn what was committed, since a failed commit may have landed. False if all was."""
        self._save({})  # fails if a later run has taken over
        if self._delegated:
            self.session.claim_again(self.scope)
            self._delegated = False
        self.state = State(self.session.load([self.scope]).get(self.scope, {}))
        stored = self.state.run
        if stored is None or stored.load != self.run.load:
            return True
        self.run, self._forget = replace(stored, id=self.run.id), {}
        self.rejoined = self._begun = True
        self.tally.rebase(
            [stored.totals, *(part.counts for part in self.state.parts)], earlier=False
        )
        if stored.status != "open":
            return False
        if stored.staged and not inspect(self.session.sink, self.target).has_staging:
            raise FatalError("the staged rows are gone; give the same command to start afresh")
        return True

    def _save(self, entries: Entries) -> None:
        self.session.save({self.scope: entries}, self.plan.name)
        self.state.apply(entries)

    def _prepare(self) -> None:
        session, plan = self.session, self.plan
        if self._forget:
            self._save(self._forget)
            self._forget = {}
        self._open_ledger()
        entries = {} if self._begun else self.state.without_progress() | self._cut_parts()
        with session.writing(plan.name):
            session.sink.plugin.create_or_migrate_schema(self.target)
            found = inspect(session.sink, self.target)
        self.run.identity, self.run.staged = found.identity, found.has_staging
        self.run.staged_columns = plan.target.stream.schema.names if plan.target.replace else []
        self.run.source = self.run.source or source_version(session, plan)
        if not plan.target.replace:  # else the old rows stay until the end, and so does theirs
            entries |= recorded(session, plan, self.state, found.has_rows)
        self._save(entries | column_entries(plan, self.state) | {"run": encode(self.run)})
        self._begun = True

    def _open_ledger(self) -> None:
        if self.plan.options.cursor:
            self.ledger = open_ledger(self)

    def _cut_parts(self) -> Entries:
        source = self.session.source.plugin
        starts: list[Position] = []
        if self.resumable and isinstance(source, ResumePlanner):
            with self.session.reading(self.plan.name, "plan"):
                starts += source.plan_parts(self.request())
        parts = [Part([start.value, start.version]) for start in starts] or [Part()]
        return {f"part/{index}": encode(part) for index, part in enumerate(parts)}

    @property
    def _apart(self) -> bool:
        """Whether parts may be written at the same time."""
        target = self.plan.target
        return self.plan.found.max_writers == "any" and (target.unique or not target.stream.key)

    def execute_part(self, index: int) -> None:
        self.tally.rebase((part.counts for part in self.state.parts), earlier=True)
        self._open_ledger()
        if not (part := self.state.parts[index]).done:
            PartRun(self, index, part).run()

    def _delegate_parts(self) -> None:
        session, delegate = self.session, self.session.host.delegate
        if not (delegate and session.in_destination and self._apart and len(self.state.parts) > 1):
            return
        shared = {"run_id": session.run_id, "stream": self.plan.name, "scope": self.scope}

        def hand_out(index: int, part: Part) -> None:
            token, proof = session.tokens[self.scope], session.proof(self.plan)
            delegate(PartJob(**shared, token=token, index=index, proof=proof))
            with self._lock:
                self.state = State(session.load([self.scope]).get(self.scope, {}))
                self.tally.rebase((part.counts for part in self.state.parts), earlier=False)
            session.emit(Progress(self.tally.stats))
            self.committed({})

        self._delegated = self.rejoined = True
        self._run_parts(hand_out)
        self._open_ledger()

    def _run_parts(self, run: Callable[[int, Part], None]) -> None:
        todo = [pair for pair in enumerate(self.state.parts) if not pair[1].done]
        self.parts_left = len(todo)
        self._stop.clear()

        def lane() -> None:
            try:
                while (pair := next(taking, None)) is not None:
                    if self.halted():
                        raise Halted
                    run(*pair)
            except BaseException:
                self._stop.set()
                raise

        taking = iter(todo)
        count = min(len(todo), self.session.width if self._apart else 1)
        lanes = [self.session.lanes.submit(lane) for _ in range(count)]
        wait(lanes)
        if errors := [error for each in lanes if (error := each.exception())]:
            mildest_first = Halted, Drift, TransientError
            raise max(
                errors, key=lambda e: [*(isinstance(e, k) for k in mildest_first), True].index(True)
            )

    def _replan(self, stream: Stream) -> None:
        session, old = self.session, self.plan
        if not self.commits and self.unread is None and self.tally.committed["written"]:
            raise FatalError(
                f"{old.name}: the schema changed after a stateful step's rows were sent"
            )
        with session.writing(old.name, "plan"):
            new = plan_stream(session.source, session.sink, session.options, stream, old.options)
        target = replace(new.target, scope=self.scope, delete_missing=old.target.delete_missing)
        self.plan = replace(new, target=target, destination=old.destination)
        self.rejoined = True
        late = new.chain.lineage.keys() - old.chain.lineage.keys() - set(new.found.missing_columns)
        in_place = old.target.mode in KEYED_MODES and old.found.has_rows and not old.target.replace
        self.left_stale |= bool(late and in_place and self.tally.committed["written"])
        columns = ", ".join(field.name for field in stream.schema if field not in old.stream.schema)
        session.emit(Notice(f"new or widened in the source: {columns}", old.name))

    def _finish(self) -> None:
        session, plan, counts, target = self.session, self.plan, self.tally.committed, self.target
        self.tally.check(final=True)
        empties = target.delete_missing and not counts["read"] and plan.found.has_rows
        if empties and not plan.options.allow_empty:
            self._save(self.state.without_run())
            raise FatalError(
                f"{plan.name}: the source is empty, and {target.mode} would remove every row "
                f"of {plan.found.name}; add --allow-empty if that is right"
            )
        if counts["keys unknown"]:
            target = replace(target, delete_missing=False)
            if plan.found.has_rows:  # which makes the run partial, whatever rejects are allowed
                counts["deletes held"] = counts["keys unknown"]
                notice = "nothing was deleted: a quarantined row's key is unknown; mend that row"
                session.emit(Notice(notice, plan.name))
        run = replace(self.run, status="finished", identity="", window={}, totals=dict(counts))
        run.finished_at = timestamp()
        entries = self.state.without_progress() | {"run": encode(run)}
        kept = plan.found.has_rows and not target.replace
        has_rows = kept or (bool(counts["written"]) and session.in_destination)
        entries |= recorded(session, plan, self.state, has_rows)
        if self.ledger:
            entries |= publish(self.ledger, self.state, counts)
        elif target.replace:
            entries |= self.state.without(WATERMARK, "ledger/")
        remembers = session.options.cdc or plan.chain.sensitive or target.mode in KEYED_MODES
        if remembers and not (self.ledger or (self.state.watermark and not target.replace)):
            entries[WATERMARK] = KEPT
        together = session.in_destination and isinstance(session.sink.plugin, StreamFinalizer)
        if isinstance(session.sink.plugin, StreamFinalizer):
            worked = counts["written"] or counts["parents"] or session.options.full_refresh
            nothing_new = self.ledger and not worked
            request = FinalizeRequest(
                target=target,
                checkpoint=session.checkpoint(self.scope, entries) if together else None,
                discard=bool(nothing_new and plan.found.identity),
                protected_keys=self._spare_keys(),
                min_rows=self._least_rows(),
                first_row=self.first_row,
            )
            with session.writing(plan.name, "finalize"):
                session.sink.plugin.finalize(request)
        if not together:
            self._save(entries)
        self.committed(entries)

    def _least_rows(self) -> int:
        """The rows written since this start, if in several commits and each a row of its own."""
        target, several = self.target, sum(part.epochs for part in self.state.parts) > 1
        distinct = target.mode == "append" or (target.unique and not target.parent_key)
        if target.replace or not (several and distinct) or is_landing_table(self.plan, self.state):
            return 0
        return self.tally.committed["written"] - self._written_earlier

    def _spare_keys(self) -> pa.Table | None:
        shape = self.plan.target.stream
        schema = pa.schema(shape.schema.field(name) for name in shape.key)
        batches = [batch for table in self.state.tables("spare/") for batch in table.to_batches()]
        return pa.Table.from_batches(fit_batch(b, schema)[0] for b in batches) if batches else None

    def _give_up(self, error: FatalError) -> None:
        """Where bad data stopped a run that changed nothing, the mended source starts afresh."""
        if isinstance(error, LostRowsError):
            self._save({"run": encode(replace(self.run, lost_rows=True))})
        bad_data = isinstance(error, TooManyRejects) or (
            error.phase == "read" and self.plan.stream.fingerprint is not None
        )
        if bad_data and (self.plan.target.replace or not self.tally.committed["written"]):
            with suppress(SetuError):
                self._save(self.state.without_run())
