"""One run of a job: claim its targets, copy them in order, and close the run."""

from __future__ import annotations

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NoReturn, cast

from setu.execute.counters import Counters, TooManyRejectsError
from setu.execute.related import run_streams
from setu.execute.session import Session
from setu.execute.snapshot import MIXED, JobSnapshot, can_repeat
from setu.execute.stream import StreamRun
from setu.options import Options, RejectCounter
from setu.plan.job import plan_job
from setu.plan.model import CopyPlan
from setu.plan.planner import refreshed
from setu.plan.provenance import provenance_entry
from setu.plan.relations import related_to
from setu.plan.resume import Start, decide_starts
from setu.plan.siblings import list_as_sibling
from setu.report import Lag, Notice, Progress, Stats
from setu.spi.errors import ConstraintError
from setu.spi.sink import JobFinalizer
from setu.state.records import WATERMARK, Entries, Run, State, encode, timestamp


class JobRun:
    def __init__(self, session: Session) -> None:
        self.session, self.stats = session, Stats(session.run_id, "planned", [], [])
        self.counters: dict[str, Counters] = {}
        """By scope."""
        self._first_pass: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.snapshot = JobSnapshot(session)

    def claim(self, plans: Sequence[CopyPlan]) -> list[Start]:
        """Refuse what can be refused untouched; then claim the targets, and look again."""
        job, store = self.session.job, self.session.store
        scopes, writes = [plan.scope for plan in plans], not job.options.dry_run
        states = store.load(scopes)
        if writes and any(each.run and each.run.status == "open" for each in states.values()):
            store.claim(scopes)  # it may be live, or have left a step for the claim to complete
            states = store.load(scopes)
        starts = decide_starts(job, plans, states)
        if writes and not store.tokens.keys() >= set(scopes):
            store.claim(scopes)
            if (claimed := store.load(scopes)) != states:
                starts = decide_starts(job, plans, claimed)
        if writes and (job.options.cdc or any(map(_outlives_run, plans))):
            with job.sink.calling("plan"):
                job.directory.remember()
        for start in starts:
            if writes and not start.state.entries:
                list_as_sibling(job, start.plan)
        self._report(starts)
        return starts

    def _report(self, starts: Sequence[Start]) -> None:
        session, stats = self.session, self.stats
        if not stats.plans:
            unfinished = _unfinished(starts)
            new = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
            stats.resumed = unfinished is not None
            stats.run_id = session.run_id = session.run_id or (unfinished.id if unfinished else new)
        for start in starts:
            plan, run = start.plan, start.state.run
            if plan.scope in self.counters:
                start.notices = [each for each in start.notices if each not in plan.notices]
                continue
            counters = self.counters[plan.scope] = Counters(session, plan)
            last = (run.id, run.finished_at) if run and run.finished_at else None
            shown = replace(plan.report(), notices=tuple(start.notices), last_finished=last)
            stats.streams.append(counters.stats)
            stats.plans.append(shown)

    def replan(self, options: Options) -> Sequence[CopyPlan]:
        """Plan again, so that a run that goes on sees new tables and columns."""
        session = self.session
        job = plan_job(session.source, session.sink, options, session.host, session.store)
        session.job = replace(job, options=session.options)
        return job.copies

    def copy_all(self, starts: Sequence[Start]) -> bool:
        """Run every copy to its end and close the run. False if it had been closed before."""
        try:
            worked = self.copy_streams(starts)
        except (ConstraintError, TooManyRejectsError) as error:
            by_key = isinstance(error, ConstraintError) or error.by_child
            if not by_key or all(start.action == "begin" for start in starts):
                raise
            worked = self._read_anew(starts)
        self._mend(starts)
        self._catch_up([start for start in starts if start.catch_up])
        self.close(starts)
        return worked or self.session.options.run_id is None

    def _read_anew(self, starts: Sequence[Start]) -> bool:
        """Rows that were read before and after an interruption need not fit together."""
        session, plans = self.session, [start.plan for start in starts]
        session.recover()
        session.emit(Notice("the resumed rows may break a foreign key, so they are read again"))
        names = {name for plan in plans for name in plan.existing.depends_on}
        linked = {p.scope: p for p in plans if p.existing.name in names or p.existing.depends_on}
        states = session.store.load(list(linked)).items()
        again = {scope: state for scope, state in states if _may_repeat(linked[scope], state)}
        session.store.save({scope: state.without_run() for scope, state in again.items()})
        for scope, state in again.items():
            reads_on = linked[scope].incremental and state.run and state.run.status != "open"
            if not reads_on:
                self.counters[scope].withdraw(state.run)
        for start, new in zip(starts, self.claim(plans), strict=True):
            start.plan, start.state, start.action = new.plan, new.state, new.action
            start.forget, start.catch_up, start.notices = new.forget, new.catch_up, []
        return self.copy_streams(starts)

    def follow(self, seconds: float) -> NoReturn:
        session = self.session
        while True:
            session.wait(seconds)
            began = time.monotonic()
            self.copy_all(session.retrying(lambda again: self.claim(self.replan(session.options))))
            session.emit(Lag(seconds + time.monotonic() - began))

    def _mend(self, starts: Sequence[Start]) -> None:
        """Have related tables copied once more, if they came from several snapshots and clash."""
        chosen = self.snapshot.mismatched(starts)
        plans = [start.plan for start in chosen]
        once = (plan for plan in plans if not can_repeat(plan))
        kept = {plan.scope for plan in related_to(once, plans)}
        for start in chosen:
            step = "copy the parents that its rejects lack and replay them, or add --full-refresh"
            if start.plan.scope not in kept:
                step, start.catch_up = "it is copied again", True
                self.counters[start.plan.scope].withdraw(start.state.run)
            if start.catch_up or start.state.count("write/rejected"):
                self.session.emit(Notice(f"{MIXED}; {step}", start.plan.name))

    def _catch_up(self, starts: Sequence[Start]) -> None:
        """Before the run closes, so that a crash in here leaves its other streams finished."""
        unfinished, plans = _unfinished(starts), [start.plan for start in starts]
        for start, plan in zip(starts, refreshed(self.session.sink, plans), strict=True):
            start.plan, start.action, start.forget, start.notices = plan, "begin", {}, []
        self.copy_streams([start for start in starts if not start.plan.options.cursor], unfinished)
        self.session.end_first_pass()
        incremental = [start for start in starts if start.plan.options.cursor]
        for start in incremental:
            plan, run = replace(start.plan, full_refresh=False), start.state.run
            self._first_pass[plan.scope] = Counter(run.totals if run else {})
            start.plan = plan.with_target(replace=False, delete_missing=False)
        self.copy_streams(incremental, unfinished)

    def copy_streams(self, starts: Sequence[Start], unfinished: Run | None = None) -> bool:
        session, unfinished = self.session, unfinished or _unfinished(starts)
        load, now, streams = secrets.token_hex(6), timestamp(), []
        for start in starts:
            plan, counters = start.plan, self.counters[start.plan.scope]
            for notice in start.notices:
                session.emit(Notice(notice, plan.name))
            if start.action == "skip":
                counters.stats.status = "skipped"
                session.emit(Progress(counters.stats))
                continue
            run = Run(session.run_id, load, now, plan.signature(), mirrors=plan.mirrors)
            run.group, run.cdc = unfinished.group if unfinished else load, session.options.cdc
            streams.append((start, StreamRun(session, start, counters, run)))
        runs = [stream for _, stream in streams]
        with self.snapshot.one_pass(starts, runs):
            run_streams(session, runs)
        for start, stream in streams:
            start.state = stream.copy.state
            if stream.left_stale:
                start.plan, start.catch_up = stream.copy.plan, True
        return bool(streams or unfinished)

    def close(self, starts: Sequence[Start]) -> None:
        """The run's last act: after it, the same command is a new run."""
        finished = [s for s in starts if s.state.run and s.state.run.status == "finished"]
        if finished:
            self.session.retrying(lambda again: self._close(finished))

    def _close(self, starts: Sequence[Start]) -> None:
        job, run_id, entries = self.session.job, self.session.run_id, dict[str, Entries]()
        if finalizer := job.sink.capability(JobFinalizer):
            with job.sink.calling("finalize"):
                finalizer.finalize_job([job.store.fenced(start.plan.target) for start in starts])
        marked = [start.plan for start in starts if start.state.watermark]
        now = {plan.scope: plan.existing for plan in refreshed(job.sink, marked)}
        for start in starts:
            plan, state = start.plan, start.state
            each = entries[plan.scope] = {
                "run": encode(replace(cast(Run, state.run), status="closed"))
            }
            if job.options.run_id and not job.options.continuous:
                each["finished"] = encode(state.finished.including(run_id))
            if mark := state.watermark:
                each[WATERMARK] = encode(replace(mark, identity=now[plan.scope].identity))
                each |= provenance_entry(job, plan, state, now[plan.scope].has_rows)
        job.store.save(entries)

    def count_set_aside(self, starts: Sequence[Start]) -> None:
        for start in starts:
            counters, run = self.counters[start.plan.scope], start.state.run
            counts: Mapping[str, int] = counters.committed + self._first_pass[start.plan.scope]
            if counters.stats.status == "skipped" and run:
                # Only a host that counts open rejects knows if a closed run's have been replayed.
                knows = isinstance(self.session.host.quarantine, RejectCounter)
                counts = {} if knows and run.status == "closed" else run.totals
            counters.count_set_aside(start.plan.report(), counts)


def _may_repeat(plan: CopyPlan, state: State) -> bool:
    """Whether a new start would bring no row twice."""
    if plan.target.mode != "append" or not state.run:
        return True
    return state.run.deferred if state.run.status == "open" else bool(plan.options.cursor)


def _outlives_run(plan: CopyPlan) -> bool:
    """Whether rows would be lost or repeated if a later run did not find this state."""
    return (plan.options.mode == "append" and plan.stream.type != "file") or plan.incremental


def _unfinished(starts: Sequence[Start]) -> Run | None:
    runs = (start.state.run for start in starts if start.action != "begin")
    return next((run for run in runs if run and run.status != "closed"), None)
