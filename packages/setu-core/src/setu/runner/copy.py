"""`setu.copy`: the one code path of every host."""

from __future__ import annotations

import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.runner.borrowing import BorrowingSession
from setu.runner.capture import Capture
from setu.runner.capture_run import CaptureRun, Snapshots
from setu.runner.checkpoints import WATERMARK, Entries, Run, State, encode
from setu.runner.departed import recall
from setu.runner.options import Host, Options, RejectCounter
from setu.runner.pacing import pause
from setu.runner.plan import Plan, inspect, plan_all
from setu.runner.provenance import recorded
from setu.runner.report import Event, Lag, Notice, Progress, Started, Stats, StreamStats
from setu.runner.resume import Start, survey
from setu.runner.session import Halted, Session
from setu.runner.siblings import list_siblings
from setu.runner.stream import StreamRun
from setu.runner.tally import Tally
from setu.runner.watchdog import watchdog
from setu.spi.errors import SetuError, TransientError


def copy(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options | None = None,
    host: Host | None = None,
) -> Stats:
    """Copy the selected streams, or go on with the same copy if it was left unfinished.

    A cancelled run returns its partial stats. A failed one raises a `SetuError` that has them as
    `stats`; an error without them means that nothing was touched.
    """
    options, host, began = options or Options(), host or Host(), time.monotonic()
    failed, observing, observe = threading.Event(), threading.RLock(), host.observe

    def emit(event: Event) -> None:
        with observing:
            observe(event)

    host = replace(host, observe=emit)
    with watchdog(source, sink, emit, lambda: failed.is_set() or host.cancel.is_set()):
        plans = plan_all(source, sink, options)
        kind = BorrowingSession if options.claim else Session
        with closing(kind(source, sink, options, host, plans, failed=failed)) as session:
            run, plans = _Run(session), recall(session, session.locate(plans))
            if options.cdc:
                Capture(session, plans).check()
            starts = run.join(plans)
            if not options.dry_run:
                try:
                    run.execute(starts)
                finally:
                    run.stats.seconds = time.monotonic() - began
    return run.stats


class _Run:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tallies: dict[str, Tally] = {}
        self._first_pass: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stats = Stats(session.run_id, "planned", [], [])

    def execute(self, starts: Sequence[Start]) -> None:
        session, options, stats = self._session, self._session.options, self.stats
        try:
            stats.status = "running"
            session.emit(Started(stats))
            worked = self.capture(starts) if options.cdc else self.pass_over(starts)
            while options.follow is not None:
                self.follow(options.follow)
            self._conclude(starts)
            stats.status = (
                "partial" if stats.rows_set_aside else "succeeded" if worked else "skipped"
            )
        except Halted:
            stats.status = "cancelled"
        except SetuError as error:
            if isinstance(error, TransientError) and session.host.cancel.is_set():
                stats.status = "cancelled"
                return
            stats.status, error.stats = "failed", stats
            raise

    def _conclude(self, starts: Sequence[Start]) -> None:
        for start in starts:
            tally, run = self._tallies[start.plan.target.scope], start.state.run
            counts: Mapping[str, int] = tally.committed + self._first_pass[start.plan.target.scope]
            if tally.stats.status == "skipped" and run:
                # Only a host that counts open rejects knows if a closed run's have been replayed.
                knows = isinstance(self._session.host.quarantine, RejectCounter)
                counts = {} if knows and run.status == "closed" else run.totals
            tally.conclude(start.plan.public(), counts)

    def join(self, plans: Sequence[Plan]) -> list[Start]:
        """Refuse what can be refused untouched; then claim the streams, and look again."""
        session, stats = self._session, self.stats
        scopes = [plan.target.scope for plan in plans]
        stored = session.load(scopes)
        runs = (State(entries).run for entries in stored.values())
        if not session.options.dry_run and any(run and run.status == "open" for run in runs):
            session.claim(scopes)  # it may be live, or have left a step for the claim to complete
            stored = session.load(scopes)
        starts = survey(session, plans, stored)
        if not session.options.dry_run and not session.tokens.keys() >= set(scopes):
            session.claim(scopes)
            if (claimed := session.load(scopes)) != stored:
                starts = survey(session, plans, claimed)
        if not session.options.dry_run and any(map(self._outlives_run, plans)):
            with session.writing(None, "plan"):
                session.directory.remember()
        if not session.options.dry_run:
            list_siblings(session, [start.plan for start in starts if not start.state.entries])
        if not stats.plans:
            unfinished = self._unfinished(starts)
            stats.resumed = unfinished is not None
            fresh = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
            stats.run_id = session.run_id = session.run_id or (
                unfinished.id if unfinished else fresh
            )
        for start in starts:
            plan = start.plan
            if plan.target.scope in self._tallies:
                start.notices = [each for each in start.notices if each not in plan.notices]
                continue
            stream = StreamStats(plan.name, plan.found.name, plan.target.mode, plan.guarantee)
            self._tallies[plan.target.scope] = Tally(session, plan, stream)
            stats.streams.append(stream)
            last = (
                (run.id, run.finished_at) if (run := start.state.run) and run.finished_at else None
            )
            stats.plans.append(
                replace(plan.public(), notices=tuple(start.notices), last_finished=last)
            )
        return starts

    def _outlives_run(self, plan: Plan) -> bool:
        """Whether rows would be lost or repeated if a later run did not find this state."""
        appends = plan.options.mode == "append" and plan.stream.type != "file"
        return appends or bool(plan.options.cursor) or self._session.options.cdc

    @staticmethod
    def _unfinished(starts: Sequence[Start]) -> Run | None:
        runs = (start.state.run for start in starts if start.action != "begin")
        return next((run for run in runs if run and run.status != "closed"), None)

    def pass_over(self, starts: Sequence[Start]) -> bool:
        """Run every stream to its end and close the run. False if it had been closed before."""
        worked = self._run_streams(starts)
        self._catch_up([start for start in starts if start.catch_up])
        self._session.retrying(lambda again: self._close(starts))
        return worked or self._session.options.run_id is None

    def _catch_up(self, starts: Sequence[Start]) -> None:
        """Before the run closes, so that a crash in here leaves its other streams finished."""
        session, unfinished = self._session, self._unfinished(starts)
        for start in starts:
            start.plan = replace(start.plan, found=inspect(session.sink, start.plan.target))
            start.action, start.forget, start.notices = "begin", {}, []
        self._run_streams([start for start in starts if not start.plan.options.cursor], unfinished)
        session.options = replace(session.options, full_refresh=False)
        incremental = [start for start in starts if start.plan.options.cursor]
        for start in incremental:
            plan, run = start.plan, start.state.run
            self._first_pass[plan.target.scope] = Counter(run.totals if run else {})
            target = replace(plan.target, replace=False, delete_missing=False)
            start.plan = replace(plan, target=target, full_refresh=False)
        self._run_streams(incremental, unfinished)

    def capture(self, starts: Sequence[Start]) -> bool:
        snapshots = Snapshots(self.join, self._run_streams, self._close, self._tallies)
        CaptureRun(self._session, snapshots).run([start.plan for start in starts])
        return True

    def _run_streams(self, starts: Sequence[Start], unfinished: Run | None = None) -> bool:
        session = self._session
        unfinished = unfinished or self._unfinished(starts)
        load, now = secrets.token_hex(6), datetime.now(UTC).isoformat()
        streams = []
        for start in starts:
            tally = self._tallies[start.plan.target.scope]
            for notice in start.notices:
                session.emit(Notice(notice, start.plan.name))
            if start.action == "skip":
                tally.stats.status = "skipped"
                session.emit(Progress(tally.stats))
                continue
            run = Run(session.run_id, load, now, start.plan.signature())
            run.mirrors, run.cdc = start.plan.mirrors, session.options.cdc
            run.group = unfinished.group if unfinished else load
            streams.append((start, StreamRun(session, start, tally, run)))
        self._execute([stream for _, stream in streams])
        for start, stream in streams:
            start.state = stream.state
            if stream.left_stale:
                start.plan, start.catch_up = stream.plan, True
        return bool(streams or unfinished)

    def _execute(self, streams: Sequence[StreamRun]) -> None:
        session = self._session

        def execute(stream: StreamRun) -> None:
            try:
                if session.halted():
                    raise Halted
                stream.execute()
            except BaseException:
                session.failed.set()
                raise

        with ThreadPoolExecutor(session.width, "setu-stream") as pool:
            try:
                futures = [pool.submit(execute, stream) for stream in streams]
                errors = [error for future in futures if (error := future.exception())]
            except KeyboardInterrupt:
                session.failed.set()
                raise
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Halted))

    def _close(self, starts: Sequence[Start]) -> None:
        """The run's last act: after it, the same command is a new run."""
        session, closing_entries = self._session, dict[str, Entries]()
        for start in starts:
            run, mark, target = start.state.run, start.state.watermark, start.plan.target
            if run is None or run.status != "finished":
                continue
            entries: Entries = {"run": encode(replace(run, status="closed"))}
            if session.options.run_id and not session.options.continuous:
                entries["finished"] = encode(start.state.finished.including(session.run_id))
            if mark:
                found = inspect(session.sink, target)
                entries[WATERMARK] = encode(replace(mark, identity=found.identity))
                entries |= recorded(session, start.plan, start.state, found.has_rows)
            closing_entries[target.scope] = entries
        if closing_entries:
            session.save(closing_entries)

    def follow(self, seconds: float) -> None:
        """Wait, then plan again, so that new tables and columns are seen, and pass over them."""
        session = self._session
        pause(seconds, session.halted)
        if session.halted():
            raise Halted
        session.options = replace(session.options, restart=False, full_refresh=False)
        began = time.monotonic()

        def rejoin(again: bool) -> list[Start]:
            plans = session.locate(plan_all(session.source, session.sink, session.options))
            return self.join(recall(session, plans))

        self.pass_over(session.retrying(rejoin))
        session.emit(Lag(seconds + time.monotonic() - began))
