"""One copy of a run: prepare its target, run its parts, finalize it, and retry what fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import datetime

import pyarrow.compute as pc

from setu.execute.counters import Counters, TooManyRejectsError
from setu.execute.finalize import finalize
from setu.execute.part import PartRun
from setu.execute.progress import CopyProgress
from setu.execute.session import Session, Stopped
from setu.incremental.bookmarks import bookmark_entry, started_over, stored_bookmark
from setu.incremental.continuity import DiscontinuityError
from setu.incremental.ledger import Ledger, extreme
from setu.incremental.window import plan_window
from setu.options import PartJob
from setu.plan.children import remember_shape, with_earlier_shape
from setu.plan.dropped_columns import column_entries
from setu.plan.planner import plan_targets
from setu.plan.provenance import provenance_entry, source_version
from setu.plan.resume import Start
from setu.plan.schema_changes import SchemaChange
from setu.record.model import Position, Stream
from setu.report import Notice, Progress
from setu.spi.errors import (
    ConfigError,
    ConstraintError,
    FatalError,
    LostRowsError,
    SetuError,
    StartOverError,
    TransientError,
)
from setu.spi.sink import KEYED_MODES, TargetPlan
from setu.spi.source import HeldSnapshot, ResumePlanner
from setu.state.cursors import WindowPlan, cursor_text
from setu.state.records import Entries, Part, Run, encode


class StreamRun:
    def __init__(self, session: Session, start: Start, counters: Counters, run: Run) -> None:
        self._session, self._counters = session, counters
        self.copy = CopyProgress(session, start, counters, run)
        self.left_stale = False
        """Whether rows were written before a column that the target has came to light."""
        self.starts_afresh = False
        self._forget, self._delegated = start.forget, False

    def execute(self) -> None:
        copy, counters, stats = self.copy, self._counters, self._counters.stats
        counters.reset_to((part.counts for part in copy.state.parts if copy.begun), earlier=True)
        stats.status = "running"
        copy.written_earlier = counters.committed["written"]
        stats.rows_resumed += copy.written_earlier
        estimate = copy.plan.stream.estimated_rows
        if estimate is not None and not copy.plan.options.cursor:
            stats.rows_expected = max(0, estimate - counters.committed["read"])
        self._session.emit(Progress(stats))
        with self.reporting():
            self._session.retrying(self._attempt, copy.plan.name)

    def fix_window(self, snapshot: HeldSnapshot | None) -> None:
        """Ahead of `execute`. Given a snapshot, the window is raised to its highest cursor."""
        copy, session = self.copy, self._session

        def attempt(again: bool) -> None:
            self._drop_old_state()
            self._open_ledger()
            if snapshot and copy.ledger:
                with session.source.calling("read", copy.plan.name):
                    high = snapshot.highest(copy.plan.stream, copy.ledger.window.column)
                if high is not None:
                    high = extreme(pc.max, high.cast(copy.ledger.kind), copy.ledger.window.high)
                    copy.run.window["high"] = cursor_text(high)

        session.retrying(attempt, copy.plan.name)

    def abandon(self) -> None:
        """If it is held for a last step that will not come."""
        if self._counters.stats.status == "running":
            self._counters.stats.status = "cancelled"
            self._session.emit(Progress(self._counters.stats))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        copy, stats, began = self.copy, self._counters.stats, time.monotonic()
        try:
            yield
            stats.status = "running" if copy.held else "succeeded"
        except BaseException as error:
            stats.status = "cancelled" if isinstance(error, Stopped) else "failed"
            self._record_failure(error)
            raise
        finally:
            copy.reader.close()
            stats.seconds += time.monotonic() - began
            stats.watermark = mark.high if (mark := copy.state.watermark) else None
            self._session.emit(Progress(stats))

    def execute_part(self, index: int) -> None:
        """Only one part, for a run that another process leads."""
        self._counters.reset_to((part.counts for part in self.copy.state.parts), earlier=True)
        self._open_ledger()
        if not (part := self.copy.state.parts[index]).done:
            PartRun(self.copy, index, part).run()

    def _attempt(self, again: bool) -> None:
        copy = self.copy
        if again and not self.reload():
            return
        copy.plan = with_earlier_shape(self._session.job, copy.plan)  # from an earlier pass
        try:
            while not self._pass():
                pass
            if not (copy.held or (copy.state.run and copy.state.run.status == "finished")):
                finalize(copy)
        except TransientError as error:
            if copy.transactional or not self._counters.committed["written"]:
                raise
            problem = f"{error.args[0]}; another try would repeat rows in this destination"
            raise FatalError(problem).at(error.phase, error.stream) from error

    def _pass(self) -> bool:
        """Run the parts that are left. False if there is more to do before finalizing."""
        copy = self.copy
        try:
            self._prepare()
            self._delegate_parts()
            self._run_parts(lambda index, part: PartRun(copy, index, part).run())
        except SchemaChange as change:
            self._replan(change.wider)
            return False
        except StartOverError as error:
            self._start_over(error)
            return False
        if not copy.ledger:
            return True
        entries = copy.continuity(copy.ledger).next_pass(copy.state, copy.run, self._session.emit)
        if entries:
            copy.save(entries)
        return not entries

    def _start_over(self, error: StartOverError) -> None:
        """The position that led to it is kept, so that after a crash it does so again."""
        copy, job, position = self.copy, self._session.job, self.copy.state.parts[0].start
        if position is None:
            raise error
        copy.save(copy.state.without_run() | bookmark_entry(job, copy.plan, position))
        copy.plan, copy.begun, copy.resumable = started_over(job, copy.plan), False, False
        message = f"{error.args[0]}, so it is copied again"
        replaces = copy.plan.target.replace or copy.plan.target.delete_missing
        self._session.emit(Notice(message, copy.plan.name, replaces=replaces))
        copy.retried, copy.written_earlier = True, 0  # which drops the rejects so far
        self._counters.withdraw(None)

    def reload(self) -> bool:
        """Learn what was committed, since a failed commit may have landed. False if all was."""
        copy, session = self.copy, self._session
        copy.unsaved = {}
        if copy.transactional and copy.unread:  # it follows rows that may not be committed
            copy.unread[0].close()
            copy.unread = None
        copy.save({})
        if self._delegated:
            session.store.claim_again(copy.scope)
            self._delegated = False
        copy.reload()
        stored = copy.state.run
        if stored is None or stored.load != copy.run.load:
            copy.retried, copy.begun = copy.retried or copy.begun, False
            return True
        copy.run, self._forget = replace(stored, id=copy.run.id), {}
        copy.retried = copy.begun = True
        counts = [stored.totals, *(part.counts for part in copy.state.parts)]
        self._counters.reset_to(counts, earlier=False)
        if stored.status != "open":
            return False
        if stored.staged and not plan_targets(session.sink, [copy.target])[0].has_staging:
            raise FatalError("the staged rows are gone; give the same command to start afresh")
        return True

    def _prepare(self) -> None:
        copy, job, plan, run = self.copy, self._session.job, self.copy.plan, self.copy.run
        self._drop_old_state()
        self._open_ledger()
        remember_shape(job, plan)
        self._counters.children = plan.existing.children
        entries = {} if copy.begun else copy.state.without_progress() | self._plan_parts()
        with job.sink.calling("write", plan.name):
            made = job.sink.plugin.create_or_migrate_schema(copy.target)
            if not isinstance(made, TargetPlan):
                [made] = plan_targets(job.sink, [copy.target])
        run.identity, run.staged = made.identity, made.has_staging
        run.staged_columns = plan.target.stream.schema.names if copy.unlanded else []
        run.source = run.source or source_version(job, plan)
        if not plan.target.replace:  # else the old rows stay until the end, and so does theirs
            entries |= provenance_entry(job, plan, copy.state, made.has_rows)
        entries |= column_entries(plan, copy.state) | {"run": encode(run)}
        atomic = job.store.in_destination and plan.guarantee == "transactional"
        if (
            atomic
            and (copy.unsaved or not copy.begun)
            and not (copy.ledger or entries.get("part/1"))
        ):
            copy.unsaved |= entries  # one writer, whose first commit can store them
            copy.state.apply(entries)
        else:
            copy.save(entries)
        copy.begun = True

    def _drop_old_state(self) -> None:
        if self._forget:
            self.copy.save(self._forget)
            self._forget = {}

    def _open_ledger(self) -> None:
        copy, session = self.copy, self._session
        if not copy.plan.options.cursor:
            return
        if not copy.run.window:
            began = datetime.fromisoformat(copy.run.started_at)
            window, remaining = plan_window(session.job, copy.plan, copy.state, began, session.emit)
            copy.run.window, self._counters.stats.rows_expected = asdict(window), remaining
        plan, window = copy.plan, WindowPlan.load(copy.run.window)
        field, keyed = (
            plan.stream.schema.field(plan.options.cursor),
            plan.target.mode in KEYED_MODES,
        )
        copy.ledger = Ledger(field, copy.state, window, plan.options.lookback, keyed)
        if window.picks or window.late_part is not None:  # these remember what they have read
            copy.resumable = False

    def _plan_parts(self) -> Entries:
        copy, source, starts = self.copy, self._session.source, list[Position]()
        if copy.resumable and (planner := source.capability(ResumePlanner)):
            with source.calling("plan", copy.plan.name):
                starts += planner.plan_parts(copy.request())
        if bookmark := stored_bookmark(copy.plan, copy.state):
            starts = [bookmark]
        parts = [Part([start.value, start.version]) for start in starts] or [Part()]
        return {f"part/{index}": encode(part) for index, part in enumerate(parts)}

    def _delegate_parts(self) -> None:
        copy, session, delegate = self.copy, self._session, self._session.host.delegate
        shareable = session.store.in_destination and copy.parts_are_independent
        shareable &= copy.plan.target.stream.shape is None  # only this process claims child tables
        if not (delegate and shareable and len(copy.state.parts) > 1) or session.needs_one_snapshot:
            return
        shared = {"run_id": session.run_id, "stream": copy.plan.name, "scope": copy.scope}

        def hand_out(index: int, part: Part) -> None:
            token, proof = session.store.tokens[copy.scope], session.job.fingerprint(copy.plan)
            delegate(PartJob(**shared, token=token, index=index, proof=proof))
            with copy.lock:
                copy.reload()
                self._counters.reset_to((each.counts for each in copy.state.parts), earlier=False)
            session.emit(Progress(self._counters.stats))
            copy.committed({})

        self._delegated = copy.retried = True
        self._run_parts(hand_out)
        self._open_ledger()

    def _run_parts(self, run: Callable[[int, Part], None]) -> None:
        copy, session = self.copy, self._session
        todo = [pair for pair in enumerate(copy.state.parts) if not pair[1].done]
        copy.parts_left, queue = len(todo), iter(todo)
        copy.stop.clear()

        def work() -> None:
            try:
                for pair in queue:
                    if copy.stopped():
                        raise Stopped
                    run(*pair)
            except BaseException:
                copy.stop.set()
                raise

        count = min(len(todo), session.parallel if copy.parts_are_independent else 1)
        raise_gravest([session.writer_threads.submit(work) for _ in range(count)])

    def _replan(self, stream: Stream) -> None:
        copy, old, written = self.copy, self.copy.plan, self._counters.committed["written"]
        if not copy.transactional and copy.unread is None and written:
            problem = "the schema changed after a stateful step's rows were sent"
            raise FatalError(f"{old.name}: {problem}")
        new = self._session.replan(old, stream)
        new = new.with_target(delete_missing=old.target.delete_missing, replace=old.target.replace)
        copy.plan, copy.retried = replace(new, full_refresh=old.full_refresh), True
        late = new.chain.lineage.keys() - {*old.chain.lineage, *new.existing.missing_columns}
        keyed = old.target.mode in KEYED_MODES and not old.target.replace
        self.left_stale |= bool(late and keyed and old.existing.has_rows and written)
        columns = ", ".join(field.name for field in stream.schema if field not in old.stream.schema)
        if stream.shape != old.stream.shape:
            was, now = old.target.stream.schema, new.target.stream.schema
            columns = ", ".join(field.name for field in now if field not in was)
        self._session.emit(Notice(f"new or widened in the source: {columns}", old.name))

    def _record_failure(self, error: BaseException) -> None:
        """Where bad data stopped a run that changed nothing, the next run starts afresh."""
        copy, written = self.copy, self._counters.committed["written"]
        if isinstance(error, LostRowsError):
            copy.save({"run": encode(replace(copy.run, lost_rows=True))})
        bad_file = isinstance(error, FatalError) and error.phase == "read"
        bad_file = bad_file and copy.plan.stream.fingerprint is not None
        if bad_file or isinstance(error, TooManyRejectsError):
            afresh = copy.unlanded or not written
        elif isinstance(error, ConstraintError | ConfigError):
            afresh = error.phase == "finalize"
        else:
            afresh = isinstance(error, DiscontinuityError) and not written
        if afresh:
            self.start_afresh()

    def start_afresh(self) -> None:
        """In the next run."""
        self.starts_afresh = True
        with suppress(SetuError):
            self.copy.save(self.copy.state.without_run())


def raise_gravest(futures: Sequence[Future[None]]) -> None:
    """Wait for all. One failure stops the others, so raise the error that was the cause."""
    mildest_first = Stopped, SchemaChange, TransientError, BaseException
    if errors := [error for future in futures if (error := future.exception())]:
        raise max(errors, key=lambda e: [isinstance(e, kind) for kind in mildest_first].index(True))
