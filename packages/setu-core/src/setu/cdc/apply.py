"""Applying the log of changes to every stream's target, in commits of whole source transactions."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, cast

import pyarrow as pa

from setu.cdc.capture import LINKED, Capture, changes_target, linked_mirrors
from setu.cdc.cascades import as_in_targets
from setu.cdc.lag import LagMeter
from setu.cdc.reader import Changes, Item, LogReader
from setu.cdc.state import LOG_CURSOR
from setu.cdc.tables import TableLoads
from setu.cdc.unsettled import Unsettled
from setu.execute.commit import Load, commit_loop
from setu.execute.counters import Counters
from setu.execute.session import Session, Stopped
from setu.extract.pacing import read_ahead
from setu.plan.children import remember_shape, with_earlier_shape
from setu.plan.dropped_columns import add_dropped_columns, save_columns
from setu.plan.model import CopyPlan
from setu.plan.planner import refreshed
from setu.plan.schema_changes import SchemaChange
from setu.report import Committed, Progress, Status, StreamState
from setu.spi.changes import Boundary, Cascade, Resnapshot, SnapshotMark
from setu.spi.errors import ConfigError, FatalError
from setu.spi.sink import SettlingWriter, Target
from setu.transform.changes import as_written

_FOLLOWING_SECONDS = 0.5
SILENCE_SECONDS = 10.0
CHECK_SECONDS = 60.0
"""How often a run that follows looks whether its targets have lost rows."""


@dataclass
class _Uncommitted:
    """What has come since the last commit. Streams go by their names."""

    label: str | None
    at: Boundary | None = None
    """Set while all that has come is whole transactions."""
    newest: datetime | None = None
    applied: dict[str, str] = field(default_factory=dict)
    stale: dict[str, str] = field(default_factory=dict)
    marks: dict[str, SnapshotMark] = field(default_factory=dict)


class ChangeApplier:
    def __init__(
        self, session: Session, capture: Capture, counters: Mapping[str, Counters], lag: LagMeter
    ) -> None:
        self._session, self._capture, self._lag = session, capture, lag
        self._plans = dict(capture.plans)
        self._counters = {name: counters[plan.scope] for name, plan in self._plans.items()}
        self._following = False
        self._until: Callable[[], bool] | None = None
        self._patience, self._checked_at = SILENCE_SECONDS, time.monotonic()
        self._widened: set[tuple[str, str]] = set()
        self._unsure: int | None = None
        """The number of a commit that may or may not have landed."""
        self._open = _Uncommitted(None)
        self._caught_up = self._stale = False
        self._settler: SettlingWriter | None = None
        self._unsettled: Unsettled

    def catch_up(self) -> bool:
        """Apply changes until the log has caught up. False if a stream must be copied again."""
        return self._run()

    def follow(self) -> bool:
        """Apply changes until the run is stopped, or the streams must be planned again."""
        self._following = True
        return self._run()

    def go_on(self, until: Callable[[], bool]) -> None:
        """Keep the other streams up to date while some are being copied.

        The position stays, since those will need the log from there. The others run ahead of it.
        """
        members = self._capture.log.streams
        for name, plan in list(self._plans.items()):
            if members.get(plan.scope, {"fresh": True})["fresh"]:
                del self._plans[name], self._counters[name]
        self._following, self._until = True, until
        self._run()

    def _run(self) -> bool:
        self._set_status("running")
        try:
            over = self._session.retrying(self._attempt)
        except BaseException as error:
            self._set_status("cancelled" if isinstance(error, Stopped) else "failed")
            raise
        self._set_status("succeeded" if over else "running")
        return over

    def _set_status(self, status: Status) -> None:
        for counters in self._counters.values():
            counters.end_batches(self, committed=False)
            counters.stats.status, counters.stats.rows_expected = status, None
            self._session.emit(Progress(counters.stats))

    def _attempt(self, again: bool) -> bool:
        session, capture = self._session, self._capture
        if again:
            session.store.save({capture.slot.scope: {}})  # fails if a later run has taken over
            capture.reload()
            self._committed([name for name in self._changed() if self._has_landed(name)])
            if self._until() if self._until else self._targets_changed():
                return False
        plans = [with_earlier_shape(session.job, plan) for plan in self._plans.values()]
        plans = add_dropped_columns(session.job, plans)
        self._plans = {plan.name: plan for plan in plans}
        while True:
            try:
                return self._apply()
            except SchemaChange as change:
                name = change.wider.qualified_name
                self._plans[name] = session.replan(self._plans[name], change.wider)

    def _has_landed(self, name: str) -> bool:
        numbers = self._capture.log.epochs, self._member(self._plans[name]).get("commit")
        return self._unsure is not None and self._unsure in numbers

    def _targets_changed(self) -> bool:
        self._checked_at = time.monotonic()
        now = refreshed(self._session.sink, list(self._plans.values()), self._target)
        return bool(self._capture.outdated(now))

    def _target(self, plan: CopyPlan) -> Target:
        return self._session.store.fenced(changes_target(plan))

    def _member(self, plan: CopyPlan) -> dict[str, Any]:
        return self._capture.log.streams[plan.scope]

    def _prepare(self, plan: CopyPlan) -> None:
        """Migrate the target, and drop the rejects that were never committed."""
        self._counters[plan.name].end_batches(self, committed=False)
        self._counters[plan.name].children = plan.existing.children
        remember_shape(self._session.job, plan)
        with self._session.sink.calling("write", plan.name):
            self._session.sink.plugin.create_or_migrate_schema(self._target(plan))
        self._counters[plan.name].keep_rejects(*self._rejects(plan))

    def _rejects(self, plan: CopyPlan) -> tuple[str, int]:
        part = f"{self._capture.log.load}/{plan.scope}/changes"
        return part, self._member(plan)["rejected"]

    def _apply(self) -> bool:
        session, capture, self._unsure = self._session, self._capture, None
        save_columns(session.job, self._plans.values())
        for plan in self._plans.values():
            self._prepare(plan)
        self._open, self._caught_up = _Uncommitted(capture.log.label), False
        self._stale = any(member.get("stale") for member in capture.log.streams.values())
        with (
            self._open_load() as load,
            closing(Unsettled()) as self._unsettled,
            closing(self._read()) as items,
        ):
            write, commit = partial(self._take, load), partial(self._commit, load)
            ended = commit_loop(items, write, commit, session.stopped)
        return ended and self._caught_up and not self._stale

    def _open_load(self) -> Load | TableLoads:
        job, targets = self._session.job, {n: self._target(p) for n, p in self._plans.items()}
        if job.sink.spec.commits_apart:
            return TableLoads(job, targets)
        keys = tuple(as_in_targets(key, self._plans) for key in self._capture.cascades)
        load = Load(job, list(targets.values()), settles=True, cascades=keys)
        self._settler = load.writer if isinstance(load.writer, SettlingWriter) else None
        return load

    def _read(self) -> Generator[Item | None, None, None]:
        reader = LogReader(self._session, self._capture, self._plans)
        with closing(read_ahead(self._session.source.calls.each(reader.read()))) as items:
            for item in items:
                yield item
                if self._until and self._until():
                    return
                if not self._until and item is None and reader.is_silent_for(self._patience):
                    # A server may just be slow, so each time it is given longer.
                    waited, self._patience = self._patience, 2 * self._patience
                    reader.give_up(waited)
        raise FatalError("the source's changes ended before they had caught up")

    def _take(self, load: Load | TableLoads, item: Item | None) -> float | None:
        """Write the item. Returns how far apart commits should be, or None if none can be made."""
        pending, beside = self._open, self._until is not None
        if isinstance(item, Boundary):
            self._reach(item)
        elif isinstance(item, Resnapshot):
            pending.at, pending.stale[item.stream] = None, item.reason
            plan = self._plans[item.stream]
            for other in linked_mirrors(plan, self._plans.values()):
                pending.stale.setdefault(other.name, LINKED.format(plan.existing.name))
        elif isinstance(item, Cascade):
            pending.at, key = None, as_in_targets(item.key, self._plans)
            with self._session.sink.calling("write", item.key.child):
                cast(SettlingWriter, self._settler).cascade(replace(item, key=key))
        elif item is not None:
            pending.at = None
            self._write(load, item)
        at, seconds = pending.at, self._session.commit_seconds
        if not (at and (at.caught_up or self._capture.log.settled or beside)):
            return None
        self._stale = self._stale or bool(pending.stale)
        self._caught_up = at.caught_up and not beside and (self._stale or not self._following)
        cheap = self._session.sink.spec.commit_seconds is None
        if cheap and at.caught_up and (pending.newest or pending.marks):
            seconds = min(seconds, _FOLLOWING_SECONDS)
        return 0 if self._caught_up else seconds

    def _reach(self, boundary: Boundary) -> None:
        pending = self._open
        pending.at, pending.newest = boundary, boundary.committed_at or pending.newest
        self._lag.retained_bytes = boundary.retained_bytes
        self._lag.start()
        if not self._until:
            pending.marks |= boundary.marks
            if boundary.caught_up and not (pending.newest or pending.applied or pending.stale):
                self._patience = SILENCE_SECONDS
                self._lag.reached(None)

    def _is_outdated(self, revised: list[str]) -> bool:
        """Whether the plans are, since a source has new columns or a target has lost rows."""
        if not self._following:
            return False
        try:
            for stream in self._session.source.streams(revised) if revised else ():
                planned = self._plans[stream.qualified_name].stream.without_dropped_columns()
                if not set(stream.schema.names) <= set(planned.schema.names):
                    return True
        except ConfigError:
            return True
        return time.monotonic() - self._checked_at >= CHECK_SECONDS and self._targets_changed()

    def _write(self, load: Load | TableLoads, changes: Changes) -> None:
        (plan, batch, rows, parents), pending = changes, self._open
        self._session.pace_rows(len(batch))
        if len(batch) and batch.log_positions is not None:
            pending.applied[plan.name] = label = batch.log_positions[-1].as_py()
            pending.label = max(pending.label or "", label)
        prefix = self._capture.log.prefix if plan.target.mode == "append" else None
        name, rejected = plan.target.stream.qualified_name, len(rows.traced)
        ready = as_written(rows, batch, name, prefix)
        if parents is not None:
            at = None if batch.log_times is None else batch.log_times[-1].as_py()
            ready = replace(ready, parents=parents, parents_at=at)
        if (
            self._settler
            and name in self._settler.held_streams()
            and (len(ready) or parents is not None)
        ):
            self._unsettled.add(plan, rows)
            if self._capture.cascades and len(ready):
                positions = cast(pa.Array, batch.log_positions).take(rows.origin)
                ready = replace(ready, log_positions=positions)
        rows.remove("write", load.write(ready, plan.name))
        if len(rows.traced) > rejected:
            self._widen(plan)
        self._counters[plan.name].record(self, self._rejects(plan), rows)

    def _widen(self, plan: CopyPlan) -> None:
        """Raise `SchemaChange` if rows were refused by a column that has grown in the source.

        A longer text or a new label has the same Arrow type, so no batch shows it.
        """
        session, alone = self._session, plan.existing.max_writers == "one"
        if alone or not plan.target.evolve:  # the writer may hold the only lock
            return
        with suppress(ConfigError):
            [stream] = session.source.streams([plan.name])
            now = session.replan(plan, stream)
            if new := {(plan.name, each) for each in now.existing.widenings} - self._widened:
                self._widened |= new
                raise SchemaChange(stream)

    def _settle(self) -> None:
        """A stream that is to be copied again may lack changes that its held ones depend on."""
        stale = [
            plan.target.stream.qualified_name
            for name, plan in self._plans.items()
            if name in self._open.stale or self._member(plan).get("stale")
        ]
        with self._session.sink.calling("write"):
            refused = self._settler.settle(stale) if self._settler else {}
        for plan, rows in self._unsettled.settled(refused):
            self._widen(plan)
            self._counters[plan.name].record(self, self._rejects(plan), rows)

    def _commit(self, load: Load | TableLoads) -> bool:
        """Whether to stop applying: the log has caught up, or the plans are outdated."""
        session, capture, old = self._session, self._capture, self._capture.log
        self._settle()
        pending, at = self._open, cast(Boundary, self._open.at)
        self._open = _Uncommitted(pending.label)
        log = replace(old, streams=old.streams | self._members(pending, at), label=pending.label)
        if not self._until:
            log = replace(log, position=[at.position.value, at.position.version], settled=True)
        if log != old or pending.newest or pending.marks or self._changed():
            self._unsure = log.epochs = old.epochs + 1
            scopes = {self._plans[name].scope: mark for name, mark in pending.marks.items()}
            copies = {s: replace(capture.slot.snapshot(s), **vars(m)) for s, m in scopes.items()}
            if isinstance(load, TableLoads):
                capture.save(load.commit(log, pending.applied), copies)
            else:
                load.commit(capture.slot.scope, entries := capture.entries(log, copies))
                capture.slot.apply(entries)
            self._committed(self._changed())
        if self._until:
            return False
        with session.source.calling("read"):
            capture.source.acknowledge(old.name, at.position)
        if pending.newest or at.caught_up:
            self._lag.reached(pending.newest)
        self._lag.tell()
        return self._caught_up or (not session.stopped() and self._is_outdated(list(pending.marks)))

    def _members(self, pending: _Uncommitted, at: Boundary) -> dict[str, dict[str, Any]]:
        members = {}
        for name, plan in self._plans.items():
            member = members[plan.scope] = self._member(plan) | {"fresh": False}
            member["rejected"] += self._counters[name].pending(self)["rejected"]
            if name in pending.stale:
                member["stale"] = pending.stale[name]
            if self._until and name in pending.applied:
                member["applied"] = pending.applied[name]
            elif not self._until and at.caught_up:
                member.pop("applied", None)
        return members

    def _changed(self) -> list[str]:
        return [name for name, counters in self._counters.items() if counters.pending(self)]

    def _committed(self, names: list[str]) -> None:
        label = self._capture.log.label
        self._session.commits += bool(names) or self._unsure == self._capture.log.epochs
        self._unsure = None
        for name in names:
            counters, plan = self._counters[name], self._plans[name]
            counters.end_batches(self, committed=True)
            counters.stats.watermark = label
            counts = counters.committed["written"], counters.committed["rejected"]
            place = plan.scope, name, plan.existing.name, self._session.run_id
            state = StreamState(*place, "finished", 0, 0, *counts, LOG_CURSOR, label)
            self._session.emit(Committed(state))
