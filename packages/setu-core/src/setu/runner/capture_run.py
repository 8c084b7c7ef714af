"""A run with `--cdc`: copy the streams that need it and replay the log, as often as it takes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import cast

from setu.runner import logs
from setu.runner.capture import Capture, is_history
from setu.runner.changes import truncate_marker
from setu.runner.departed import recall
from setu.runner.lag import LagMeter
from setu.runner.pacing import pause
from setu.runner.plan import Plan, plan_all
from setu.runner.replay import Replay
from setu.runner.report import Notice
from setu.runner.resume import Start
from setu.runner.session import Halted, Session
from setu.runner.tally import Tally
from setu.spi.changes import SnapshotMarker
from setu.spi.errors import AlreadyRunningError, ConfigError, FatalError
from setu.spi.sink import Committer, WriteRequest

_REMAKING_SECONDS = 5.0
"""How long a table may be missing, as it is between being dropped and made again."""


@dataclass(frozen=True)
class Snapshots:
    """The steps of an ordinary copy."""

    join: Callable[[Sequence[Plan]], list[Start]]
    run: Callable[[Sequence[Start]], object]
    close: Callable[[Sequence[Start]], None]
    tallies: Mapping[str, Tally]


class CaptureRun:
    def __init__(self, session: Session, snapshots: Snapshots) -> None:
        self._session, self._snapshots, self._lag = session, snapshots, LagMeter(session)
        self._following = session.options.follow is not None

    def run(self, plans: Sequence[Plan]) -> None:
        session = self._session
        capture = self._claim(plans)
        if capture.stored.log and capture.log.streams:
            self._lag.start()
        with self._lag.ticking() if self._following else nullcontext():
            self._take_over(capture)
            while not self._round(capture):
                if session.halted():
                    raise Halted
                starts = session.retrying(lambda again: self._snapshots.join(self._plan(plans)))
                capture.plans = {start.plan.name: start.plan for start in starts}

    def _claim(self, plans: Sequence[Plan]) -> Capture:
        """Two new captures may go for the same free place, and the later one takes the next."""
        session, deadline = self._session, time.monotonic() + _REMAKING_SECONDS
        while (capture := Capture(session, plans)).stored.scope not in session.tokens:
            try:
                session.claim([capture.stored.scope])
            except AlreadyRunningError:
                if not capture.stored.is_free or time.monotonic() > deadline:
                    raise
                pause(0.1, session.halted)
        return capture

    def _take_over(self, capture: Capture) -> None:
        """Take this run's streams out of other captures, and end those that have no more."""
        session, scopes = self._session, capture.scopes
        for place in capture.places:
            if place is capture.stored or place.log is None or place.is_free:
                continue
            if scopes.isdisjoint(place.log.scopes):
                if capture.stored.is_free:
                    session.emit(Notice(_still_held(place.log)))
                continue
            session.claim([place.scope])
            other = Capture(session, [], place)
            other.reload()
            if other.log.scopes <= scopes:
                self._drain(other, capture)
                logs.remove(session, [place], capture.places)
            else:
                streams = {s: each for s, each in other.log.streams.items() if s not in scopes}
                copying = [scope for scope in other.log.copying if scope not in scopes]
                other.save(replace(other.log, streams=streams, copying=copying))
            session.release([place.scope])

    def _drain(self, other: Capture, capture: Capture) -> None:
        """A history gets the changes that wait for it in a capture that is about to end."""
        joined = (p for p in capture.plans.values() if p.target.scope in other.log.streams)
        other.plans = {plan.name: plan for plan in joined if is_history(plan)}
        if other.plans and not self._session.options.full_refresh and not other.check()[1]:
            Replay(self._session, other, self._snapshots.tallies, self._lag).catch_up()

    def _plan(self, first: Sequence[Plan]) -> list[Plan]:
        """The same streams, as they are now. A new table might be one that stops the run."""
        session, deadline = self._session, time.monotonic() + _REMAKING_SECONDS
        options = replace(session.options, streams={plan.name: plan.options for plan in first})
        while True:
            try:
                plans = plan_all(session.source, session.sink, options)
                return recall(session, session.locate(plans))
            except ConfigError:
                if time.monotonic() > deadline:
                    raise
            pause(0.5, session.halted)
            if session.halted():
                raise Halted

    def _round(self, capture: Capture) -> bool:
        """Whether the run is over. If not, the streams are to be planned again.

        So they are after an error, if a table has been altered since it was planned.
        """
        session = self._session
        try:
            starts = session.retrying(lambda again: self._prepare(capture))
            if starts is None:
                return False
            if starts:
                self._copy(capture, starts)
        except (ConfigError, FatalError) as error:
            altered = isinstance(capture.source, SnapshotMarker) and error.phase in (
                None,
                "plan",
                "read",
            )
            if not (altered and self._have_changed(list(capture.plans.values()))):
                raise
            session.recover()
            return False
        session.options = replace(session.options, restart=False, full_refresh=False)
        replay = Replay(session, capture, self._snapshots.tallies, self._lag)
        return replay.follow() if self._following else replay.catch_up()

    def _prepare(self, capture: Capture) -> list[Start] | None:
        """The snapshots to take, or None if the source has changed since they were planned."""
        session = self._session
        capture.reload()  # a save that failed may have landed
        if not (pending := capture.start()):
            return []
        marks = capture.mark(pending)
        if marks and self._have_changed(pending):
            return None
        starts = self._snapshots.join([capture.for_snapshot(plan) for plan in pending])
        begun = [start for start in starts if start.action == "begin"]
        # A snapshot that could still be resumed must keep its older mark.
        if forgotten := {s.plan.target.scope: s.forget for s in begun if s.forget}:
            session.save(forgotten)
        capture.begin(begun, marks)
        for start in begun:
            start.plan = capture.for_snapshot(start.plan)
            if label := capture.stored.copy(start.plan.target.scope).label:
                self._write_marker(start.plan, label)
        return starts

    def _have_changed(self, plans: Sequence[Plan]) -> bool:
        try:
            now = self._session.source.streams([plan.name for plan in plans])
        except ConfigError:
            return True
        planned = {plan.name: plan.stream.generation for plan in plans}
        return planned != {stream.qualified_name: stream.generation for stream in now}

    def _write_marker(self, plan: Plan, label: str) -> None:
        session, sink = self._session, self._session.sink.plugin
        token = session.tokens[plan.target.scope] if session.in_destination else None
        target = replace(plan.target, token=token, unique=False)
        with session.writing(plan.name):
            sink.create_or_migrate_schema(target)
            with closing(sink.open(WriteRequest(targets=(target,)))) as writer:
                for refusal in writer.write(truncate_marker(target.stream, label)).refused:
                    raise FatalError(
                        f"{plan.found.name} refuses the truncate line that must come before a new "
                        f"snapshot ({refusal.reasons[0]}); let its columns hold NULL"
                    )
                cast(Committer, writer).commit(None)

    def _copy(self, capture: Capture, starts: Sequence[Start]) -> None:
        session, plans = self._session, [start.plan for start in starts]
        self._run_snapshots(capture, starts)
        session.retrying(lambda again: capture.join(plans))
        session.retrying(lambda again: self._snapshots.close(starts))

    def _run_snapshots(self, capture: Capture, starts: Sequence[Start]) -> None:
        session = self._session
        alone = any(plan.found.max_writers == "one" for plan in capture.plans.values())
        others = any(not member["fresh"] for member in capture.log.streams.values())
        if alone or not (self._following and others and isinstance(capture.source, SnapshotMarker)):
            self._snapshots.run(starts)
            return
        with ThreadPoolExecutor(1, "setu-snapshot") as pool:
            copying = pool.submit(self._snapshots.run, starts)
            try:
                with suppress(Halted):
                    Replay(session, capture, self._snapshots.tallies, self._lag).go_on(copying.done)
            except BaseException:
                session.failed.set()
                raise
            copying.result()
        session.retrying(lambda again: capture.reload())


def _still_held(log: logs.Log) -> str:
    names = [name for _, name in log.tables]
    what = f"the capture of {', '.join(names)}" if names else "an earlier capture"
    return (
        f"{what} stays apart from this one, and the source keeps its log for it; "
        f"if it is no longer run, end it with `setu cdc remove --stream {(*names, 'NAME')[0]}`"
    )
