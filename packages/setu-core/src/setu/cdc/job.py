"""A run with `--cdc`: copy the streams that need it and apply the log, as often as it takes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace

from setu.cdc.apply import ChangeApplier
from setu.cdc.capture import Capture, is_history
from setu.cdc.lag import LagMeter
from setu.cdc.state import CaptureState, remove_captures
from setu.execute.commit import Load
from setu.execute.job import JobRun
from setu.execute.session import Stopped
from setu.execute.snapshot import MIXED
from setu.extract.pacing import pause
from setu.plan.model import CopyPlan
from setu.plan.provenance import steps_changed
from setu.plan.resume import Start
from setu.report import Notice
from setu.spi.errors import AlreadyRunningError, ConfigError, FatalError
from setu.transform.changes import truncate_marker

_REMAKING_SECONDS = 5.0
"""How long a table may be missing, as it is between being dropped and made again."""


class CaptureRun:
    def __init__(self, run: JobRun) -> None:
        self._run, self._session, self._lag = run, run.session, LagMeter(run.session)
        self._following = run.session.options.follow is not None

    def run(self, plans: Sequence[CopyPlan], checked: Capture) -> None:
        session = self._session
        capture = self._claim(plans)
        capture.passed = checked.passed
        if capture.slot.log and capture.log.streams:
            self._lag.start()
        with self._lag.ticking() if self._following else nullcontext():
            self._take_over(capture)
            while not self._round(capture):
                if session.stopped():
                    raise Stopped
                starts = session.retrying(lambda again: self._replan(plans))
                capture.plans = {start.plan.name: start.plan for start in starts}

    def _claim(self, plans: Sequence[CopyPlan]) -> Capture:
        """Two new captures may go for the same free place, and the later one takes the next."""
        session, deadline = self._session, time.monotonic() + _REMAKING_SECONDS
        while (capture := Capture(session, plans)).slot.scope not in session.store.tokens:
            try:
                session.store.claim([capture.slot.scope])
            except AlreadyRunningError:
                if not capture.slot.is_free or time.monotonic() > deadline:
                    raise
                pause(0.1, session.stopped)
        return capture

    def _take_over(self, capture: Capture) -> None:
        """Take this run's streams out of other captures, and end those that have no more."""
        session, scopes = self._session, capture.scopes
        for slot in capture.slots:
            if slot is capture.slot or slot.log is None or slot.is_free:
                continue
            if scopes.isdisjoint(slot.log.scopes):
                if capture.slot.is_free:
                    session.emit(Notice(_still_held(slot.log)))
                continue
            session.store.claim([slot.scope])
            other = Capture(session, [], slot)
            other.reload()
            if other.log.scopes <= scopes:
                self._drain(other, capture)
                remove_captures(session.job, [slot], capture.slots)
            else:
                streams = {s: each for s, each in other.log.streams.items() if s not in scopes}
                copying = [scope for scope in other.log.copying if scope not in scopes]
                other.save(replace(other.log, streams=streams, copying=copying))
            session.store.release([slot.scope])

    def _drain(self, other: Capture, capture: Capture) -> None:
        """A history gets the changes that wait for it in a capture that is about to end."""
        joined = (p for p in capture.plans.values() if p.scope in other.log.streams)
        other.plans = {plan.name: plan for plan in joined if is_history(plan)}
        if other.plans and not self._session.options.full_refresh and not other.check()[1]:
            ChangeApplier(self._session, other, self._run.counters, self._lag).catch_up()

    def _replan(self, first: Sequence[CopyPlan]) -> list[Start]:
        """The same streams, as they are now. A new table might be one that stops the run."""
        session, deadline = self._session, time.monotonic() + _REMAKING_SECONDS
        options = replace(session.options, streams={plan.name: plan.options for plan in first})
        while True:
            try:
                plans = self._run.replan(options)
                break
            except ConfigError:
                if time.monotonic() > deadline:
                    raise
            session.wait(0.5)
        return self._run.claim(plans)

    def _round(self, capture: Capture) -> bool:
        """Whether the run is over. If not, the streams are to be planned again.

        So they are after an error, if a table has been altered since it was planned.
        """
        session = self._session
        try:
            with self._run.snapshot.held(list(capture.plans.values())):
                starts = session.retrying(lambda again: self._prepare(capture))
                if starts is None:
                    return False
                if starts:
                    self._copy(capture, starts)
        except (ConfigError, FatalError) as error:
            altered = capture.marker and error.phase in (None, "plan", "read")
            if not (altered and self._have_changed(list(capture.plans.values()))):
                raise
            session.recover()
            return False
        session.end_first_pass()
        applier = ChangeApplier(session, capture, self._run.counters, self._lag)
        return applier.follow() if self._following else applier.catch_up()

    def _prepare(self, capture: Capture) -> list[Start] | None:
        """The snapshots to take, or None if the source has changed since they were planned."""
        session = self._session
        capture.reload()  # a save that failed may have landed
        if not (pending := capture.start()):
            return []
        marks = capture.mark(pending)
        if marks and self._have_changed(pending):
            return None
        starts = self._run.claim([capture.for_snapshot(plan) for plan in pending])
        begun = [start for start in starts if start.action == "begin"]
        for start in filter(_keeps_earlier_rows, begun):
            if steps_changed(session.job, start.plan, start.state):
                raise ConfigError(
                    f"{start.plan.existing.name} has rows of an unfinished snapshot with other "
                    "steps, and a filtered one cannot tell which to remove; add --full-refresh"
                )
        # A snapshot that could still be resumed must keep its older mark.
        session.store.save({start.plan.scope: start.forget for start in begun if start.forget})
        capture.begin(list(filter(_is_marked_anew, starts)), marks)
        for start in begun:
            start.plan = capture.for_snapshot(start.plan)
            if label := capture.slot.snapshot(start.plan.scope).label:
                self._write_marker(start.plan, label)
        return starts

    def _have_changed(self, plans: Sequence[CopyPlan]) -> bool:
        try:
            now = self._session.source.streams([plan.name for plan in plans])
        except ConfigError:
            return True
        planned = {plan.name: plan.stream.generation for plan in plans}
        return planned != {stream.qualified_name: stream.generation for stream in now}

    def _write_marker(self, plan: CopyPlan, label: str) -> None:
        job = self._session.job
        target = job.store.fenced(replace(plan.target, unique=False))
        with job.sink.calling("write", plan.name):
            job.sink.plugin.create_or_migrate_schema(target)
        with Load(job, [target], plan.name) as load:
            for refusal in load.write(truncate_marker(target.stream, label), plan.name):
                raise FatalError(
                    f"{plan.existing.name} refuses the truncate line that must come before a new "
                    f"snapshot ({refusal.reasons[0]}); let its columns hold NULL"
                ).at("write", plan.name)
            load.commit()

    def _copy(self, capture: Capture, starts: Sequence[Start]) -> None:
        session, plans = self._session, [start.plan for start in starts]
        session.needs_one_snapshot |= bool(capture.cascades)
        marked_now = all(map(_is_marked_anew, starts))  # a retry keeps older marks
        self._run_snapshots(capture, starts)
        snapshot = self._run.snapshot
        again = [start for start in snapshot.mismatched(starts) if not is_history(start.plan)]
        stale = dict.fromkeys((start.plan.scope for start in again), MIXED)
        whole = marked_now and snapshot.is_whole
        session.retrying(lambda again: capture.join(plans, whole, stale))
        for start in again:
            self._run.counters[start.plan.scope].withdraw(start.state.run)
        self._run.close(starts)

    def _run_snapshots(self, capture: Capture, starts: Sequence[Start]) -> None:
        session = self._session
        targets = [plan.existing for plan in capture.plans.values()]
        alone = any(each.max_writers == "one" or each.depends_on for each in targets)
        others = any(not member["fresh"] for member in capture.log.streams.values())
        if alone or capture.cascades or not (self._following and others and capture.marker):
            self._run.copy_streams(starts)
            return
        with ThreadPoolExecutor(1, "setu-snapshot") as pool:
            copying = pool.submit(self._run.copy_streams, starts)
            try:
                with suppress(Stopped):
                    applier = ChangeApplier(session, capture, self._run.counters, self._lag)
                    applier.go_on(copying.done)
            except BaseException:
                session.failed.set()
                raise
            copying.result()
        session.retrying(lambda again: capture.reload())


def _keeps_earlier_rows(start: Start) -> bool:
    """Whether a first snapshot, which deletes nothing if it is filtered, was begun before."""
    target = start.plan.target
    supersedes = target.mode == "append" or target.replace or target.delete_missing
    return bool(start.state.entries) and start.plan.existing.has_rows and not supersedes


def _is_marked_anew(start: Start) -> bool:
    """With its older mark, the log removes the earlier rows that have gone since."""
    return start.action == "begin" and not _keeps_earlier_rows(start)


def _still_held(log: CaptureState) -> str:
    names = [name for _, name in log.tables]
    what = f"the capture of {', '.join(names)}" if names else "an earlier capture"
    return (
        f"{what} stays apart from this one, and the source keeps its log for it; "
        f"if it is no longer run, end it with `setu cdc remove --stream {(*names, 'NAME')[0]}`"
    )
