"""Applying the log of changes to every stream's target, in epochs cut at source commits."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, cast

from setu.record.model import Stream
from setu.runner.capture import LOG_CURSOR, Capture, changes_target
from setu.runner.changes import as_written
from setu.runner.departed import recall, remember
from setu.runner.drift import Drift
from setu.runner.lag import LagMeter
from setu.runner.log_reader import Changes, Item, LogReader
from setu.runner.options import RejectLog
from setu.runner.part import write_rows
from setu.runner.plan import Plan, inspect, plan_stream
from setu.runner.report import Committed, Progress, Status, StreamState
from setu.runner.session import Halted, Session
from setu.runner.tally import Tally
from setu.spi.changes import Boundary, Resnapshot, SnapshotMark
from setu.spi.errors import ConfigError, FatalError
from setu.spi.sink import Committer, Target, WriteRequest

_FOLLOWING_SECONDS = 0.5
SILENCE_SECONDS = 10.0
CHECK_SECONDS = 60.0
"""How often a run that follows looks whether its targets have lost rows."""


@dataclass
class _Epoch:
    """What has come since the last commit. Streams go by their names."""

    label: str | None
    at: Boundary | None = None
    """Set while all that has come is whole transactions."""
    newest: datetime | None = None
    applied: dict[str, str] = field(default_factory=dict)
    stale: dict[str, str] = field(default_factory=dict)
    marks: dict[str, SnapshotMark] = field(default_factory=dict)


class Replay:
    def __init__(
        self, session: Session, capture: Capture, tallies: Mapping[str, Tally], lag: LagMeter
    ) -> None:
        self._session, self._capture, self._lag = session, capture, lag
        self._plans = dict(capture.plans)
        self._tallies = {name: tallies[plan.target.scope] for name, plan in self._plans.items()}
        self._following = False
        self._until: Callable[[], bool] | None = None
        self._patience, self._checked_at = SILENCE_SECONDS, time.monotonic()
        self._widened: set[tuple[str, str]] = set()
        self._unsure: int | None = None
        """The number of a commit that may or may not have landed."""

    def catch_up(self) -> bool:
        """Apply changes until the log has caught up. False if a stream must be copied again."""
        return self._run()

    def follow(self) -> bool:
        """Apply changes until the run is halted, or the streams must be planned again."""
        self._following = True
        return self._run()

    def go_on(self, until: Callable[[], bool]) -> None:
        """Keep the other streams up to date while some are being copied.

        The position stays, since those will need the log from there. The others run ahead of it.
        """
        members = self._capture.log.streams
        for name, plan in list(self._plans.items()):
            if members.get(plan.target.scope, {"fresh": True})["fresh"]:
                del self._plans[name], self._tallies[name]
        self._following, self._until = True, until
        self._run()

    def _run(self) -> bool:
        self._set_status("running")
        try:
            over = self._session.retrying(self._attempt)
        except BaseException as error:
            self._set_status("cancelled" if isinstance(error, Halted) else "failed")
            raise
        self._set_status("succeeded" if over else "running")
        return over

    def _set_status(self, status: Status) -> None:
        for tally in self._tallies.values():
            tally.settle(self, committed=False)
            tally.stats.status, tally.stats.rows_expected = status, None
            self._session.emit(Progress(tally.stats))

    def _attempt(self, again: bool) -> bool:
        session, capture = self._session, self._capture
        if again:
            session.save({capture.stored.scope: {}})  # fails if a later run has taken over
            capture.reload()
            if capture.log.epochs == self._unsure:
                self._committed()
            if self._until() if self._until else self._targets_changed():
                return False
        self._plans = {plan.name: plan for plan in recall(session, self._plans.values())}
        while True:
            try:
                return self._replay()
            except Drift as drift:
                self._replan(drift.wider)

    def _targets_changed(self) -> bool:
        sink, self._checked_at = self._session.sink, time.monotonic()
        plans = [replace(p, found=inspect(sink, self._target(p))) for p in self._plans.values()]
        return bool(self._capture.outdated(plans))

    def _replan(self, stream: Stream) -> None:
        session, old = self._session, self._plans[stream.qualified_name]
        with session.writing(old.name, "plan"):
            new = plan_stream(session.source, session.sink, session.options, stream, old.options)
        self._plans[old.name] = new.with_scope(old.target.scope)

    def _target(self, plan: Plan) -> Target:
        session = self._session
        token = session.tokens[plan.target.scope] if session.in_destination else None
        return replace(changes_target(plan), token=token)

    def _member(self, plan: Plan) -> dict[str, Any]:
        return self._capture.log.streams[plan.target.scope]

    def _prepare(self, plan: Plan) -> None:
        """Migrate the target, and drop the rejects of an epoch that was never committed."""
        session = self._session
        self._tallies[plan.name].settle(self, committed=False)
        with session.writing(plan.name):
            session.sink.plugin.create_or_migrate_schema(self._target(plan))
        if quarantine := session.host.quarantine:
            part, start = self._rejects(plan)
            quarantine.keep(
                RejectLog(
                    run_id=session.run_id, stream=plan.name, part=part, start=start, rejects=()
                )
            )

    def _rejects(self, plan: Plan) -> tuple[str, int]:
        part = f"{self._capture.log.load}/{plan.target.scope}/changes"
        return part, self._member(plan)["rejected"]

    def _replay(self) -> bool:
        session, capture, self._unsure = self._session, self._capture, None
        remember(session, self._plans.values())
        for plan in self._plans.values():
            self._prepare(plan)
        with session.writing(None):
            targets = tuple(map(self._target, self._plans.values()))
            writer = cast(Committer, session.sink.plugin.open(WriteRequest(targets=targets)))
        reader = LogReader(session, capture, self._plans)
        try:
            with closing(session.read_ahead(reader.read())) as items:
                return self._apply(writer, reader, items)
        finally:
            with suppress(Exception):
                writer.close()

    def _apply(self, writer: Committer, reader: LogReader, items: Iterator[Item | None]) -> bool:
        session, capture, beside = self._session, self._capture, self._until is not None
        epoch, last = _Epoch(capture.log.label), time.monotonic()
        stale = any(member.get("stale") for member in capture.log.streams.values())
        for item in items:
            self._take(writer, epoch, item)
            stop, at, seconds = session.halted(), epoch.at, session.options.commit_seconds
            if at and (at.caught_up or capture.log.settled or beside):
                stale = stale or bool(epoch.stale)
                done = at.caught_up and not beside and (stale or not self._following)
                if at.caught_up and (epoch.newest or epoch.marks):
                    seconds = min(seconds, _FOLLOWING_SECONDS)
                if stop or done or time.monotonic() - last >= seconds:
                    last, revised = time.monotonic(), list(epoch.marks)
                    self._commit(writer, epoch, at)
                    epoch = _Epoch(epoch.label)
                    if done:
                        return not stale
                    if not (stop or beside) and self._is_outdated(revised):
                        return False
            if stop:
                raise Halted
            if self._until and self._until():
                return False
            if not beside and item is None and reader.is_silent_for(self._patience):
                # A server may just be slow, so each time it is given longer.
                waited, self._patience = self._patience, 2 * self._patience
                reader.give_up(waited)
        raise FatalError("the source's changes ended before they had caught up")

    def _take(self, writer: Committer, epoch: _Epoch, item: Item | None) -> None:
        if isinstance(item, Boundary):
            epoch.at, epoch.newest = item, item.committed_at or epoch.newest
            self._lag.retained_bytes = item.retained_bytes
            self._lag.start()
            if self._until:
                return
            epoch.marks |= item.marks
            if item.caught_up and not (epoch.newest or epoch.applied or epoch.stale):
                self._patience = SILENCE_SECONDS
                self._lag.reached(None)
        elif isinstance(item, Resnapshot):
            epoch.at, epoch.stale[item.stream] = None, item.reason
        elif item is not None:
            epoch.at = None
            self._write(writer, epoch, item)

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

    def _write(self, writer: Committer, epoch: _Epoch, changes: Changes) -> None:
        plan, batch, rows, parents = changes
        self._session.pace_rows(len(batch))
        if len(batch) and batch.log_positions is not None:
            epoch.applied[plan.name] = label = batch.log_positions[-1].as_py()
            epoch.label = max(epoch.label or "", label)
        prefix = self._capture.log.prefix if plan.target.mode == "append" else None
        name, rejected = plan.target.stream.qualified_name, len(rows.traced)
        ready = as_written(rows, batch, name, prefix)
        if parents is not None:
            at = None if batch.log_times is None else batch.log_times[-1].as_py()
            ready = replace(ready, parents=parents, parents_at=at)
        with self._session.writing(plan.name):
            written = write_rows(writer, rows, ready)
        if len(rows.traced) > rejected:
            self._widen(plan)
        self._tallies[plan.name].record(self, self._rejects(plan), rows, written)

    def _widen(self, plan: Plan) -> None:
        """Raise `Drift` if rows were refused by a column that has grown in the source.

        A longer text or a new label has the same Arrow type, so no batch shows it.
        """
        session, alone = self._session, plan.found.max_writers == "one"
        if alone or not plan.target.evolve:  # the writer may hold the only lock
            return
        with suppress(ConfigError):
            [stream] = session.source.streams([plan.name])
            now = plan_stream(session.source, session.sink, session.options, stream, plan.options)
            if new := {(plan.name, each) for each in now.found.widenings} - self._widened:
                self._widened |= new
                raise Drift(stream)

    def _commit(self, writer: Committer, epoch: _Epoch, at: Boundary) -> None:
        session, capture, old = self._session, self._capture, self._capture.log
        log = replace(old, streams=old.streams | self._members(epoch, at), label=epoch.label)
        if not self._until:
            log = replace(log, position=[at.position.value, at.position.version], settled=True)
        if log != old or epoch.newest or epoch.marks or self._changed():
            self._unsure = log.epochs = old.epochs + 1
            scopes = {self._plans[name].target.scope: mark for name, mark in epoch.marks.items()}
            copies = {s: replace(capture.stored.copy(s), **vars(m)) for s, m in scopes.items()}
            entries, scope = capture.entries(log, copies), capture.stored.scope
            with session.writing(None):
                together = session.in_destination
                writer.commit(session.checkpoint(scope, entries) if together else None)
            if not together:
                session.save({scope: entries})
            capture.stored.apply(entries)
            self._committed()
        if self._until:
            return
        with session.reading(None):
            capture.source.acknowledge(old.name, at.position)
        if epoch.newest or at.caught_up:
            self._lag.reached(epoch.newest)
        self._lag.tell()

    def _members(self, epoch: _Epoch, at: Boundary) -> dict[str, dict[str, Any]]:
        members = {}
        for name, plan in self._plans.items():
            member = members[plan.target.scope] = self._member(plan) | {"fresh": False}
            member["rejected"] += self._tallies[name].pending(self)["rejected"]
            if name in epoch.stale:
                member["stale"] = epoch.stale[name]
            if self._until and name in epoch.applied:
                member["applied"] = epoch.applied[name]
            elif not self._until and at.caught_up:
                member.pop("applied", None)
        return members

    def _changed(self) -> list[str]:
        return [name for name, tally in self._tallies.items() if tally.pending(self)]

    def _committed(self) -> None:
        self._unsure, label = None, self._capture.log.label
        self._session.commits += 1
        for name in self._changed():
            tally, plan = self._tallies[name], self._plans[name]
            tally.settle(self, committed=True)
            tally.stats.watermark = label
            counts = tally.committed["written"], tally.committed["rejected"]
            place = plan.target.scope, name, plan.found.name, self._session.run_id
            state = StreamState(*place, "finished", 0, 0, *counts, LOG_CURSOR, label)
            self._session.emit(Committed(state))
