"""Applying the log of changes to every stream's target, in epochs cut at source commits."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import cast

from setu.record.model import Batch, Stream
from setu.runner.capture import LOG_CURSOR, Capture, Log, change_key
from setu.runner.changes import as_written, has_values, push_changes
from setu.runner.checkpoints import WATERMARK, Entries, encode
from setu.runner.drift import Drift, conform
from setu.runner.flow import Flow, Rows
from setu.runner.options import RejectLog
from setu.runner.part import write_rows
from setu.runner.plan import Plan, inspect, plan_stream
from setu.runner.report import Committed, Lag, Notice, Progress, Status, StreamState
from setu.runner.session import Halted, Session
from setu.runner.tally import Tally
from setu.spi.changes import Boundary
from setu.spi.errors import FatalError
from setu.spi.sink import Committer, Target, WriteRequest

_FOLLOWING_SECONDS = 0.5


class Replay:
    def __init__(self, session: Session, capture: Capture, tallies: Mapping[str, Tally]) -> None:
        assert capture.log
        self._session, self._capture, self._log = session, capture, capture.log
        self._plans = dict(capture.plans)
        self._tallies = {name: tallies[plan.target.scope] for name, plan in self._plans.items()}
        self._label = self._log.label
        self._unsure: Log | None = None
        """The checkpoint of a commit that may or may not have landed."""

    def run(self) -> None:
        """Apply changes until the log has caught up or, when following, until the run is halted."""
        session = self._session
        self._set_status("running")
        try:
            session.retrying(self._attempt)
        except BaseException as error:
            self._set_status("cancelled" if isinstance(error, Halted) else "failed")
            raise
        self._set_status("succeeded")

    def _set_status(self, status: Status) -> None:
        for tally in self._tallies.values():
            tally.settle(self, committed=False)
            tally.stats.status, tally.stats.rows_expected = status, None
            self._session.emit(Progress(tally.stats))

    def _attempt(self, again: bool) -> None:
        if again:
            self._session.save({self._capture.scope: {}})  # fails if a later run has taken over
            self._log = self._capture.load() or self._log
            if self._unsure and self._log.epochs == self._unsure.epochs:
                self._committed()
        while True:
            try:
                return self._replay()
            except Drift as drift:
                self._replan(drift.wider)

    def _replan(self, stream: Stream) -> None:
        session, old = self._session, self._plans[stream.qualified_name]
        with session.writing(old.name, "plan"):
            new = plan_stream(session.source, session.sink, session.options, stream, old.options)
        self._plans[old.name] = replace(new, target=replace(new.target, scope=old.target.scope))

    def _target(self, plan: Plan) -> Target:
        session = self._session
        return replace(
            plan.target,
            token=session.tokens[plan.target.scope] if session.in_destination else None,
            changes=plan.target.mode != "append",
            replace=False,
            delete_missing=False,
            unique=False,
        )

    def _prepare(self, plan: Plan) -> None:
        """Migrate the target, and drop the rejects of an epoch that was never committed."""
        session, target = self._session, self._target(plan)
        self._tallies[plan.name].settle(self, committed=False)
        if added := ", ".join(inspect(session.sink, target).missing_columns):
            advice = "if the source gave its old rows a default, add --full-refresh once"
            session.emit(Notice(f"new in the source: {added}; {advice}", plan.name))
        with session.writing(plan.name):
            session.sink.plugin.create_or_migrate_schema(target)
        if quarantine := session.host.quarantine:
            part, start = self._rejects(plan)
            quarantine.keep(
                RejectLog(
                    run_id=session.run_id, stream=plan.name, part=part, start=start, rejects=()
                )
            )

    def _rejects(self, plan: Plan) -> tuple[str, int]:
        scope = plan.target.scope
        return f"{self._log.load}/{scope}/changes", self._log.streams[scope]["rejected"]

    def _replay(self) -> None:
        session, following = self._session, self._session.options.follow is not None
        self._unsure, self._label = None, self._log.label
        for plan in self._plans.values():
            self._prepare(plan)
        with session.writing(None):
            targets = tuple(map(self._target, self._plans.values()))
            writer = cast(Committer, session.sink.plugin.open(WriteRequest(targets=targets)))
        at: Boundary | None = None
        newest: datetime | None = None
        seconds, last = session.options.commit_seconds, time.monotonic()
        try:
            with closing(session.read_ahead(self._read())) as items:
                for item in items:
                    if isinstance(item, Boundary):
                        at, newest = item, item.committed_at or newest
                    elif item is not None:
                        at = None
                        self._write(writer, *item)
                    stop = session.halted()
                    if at and (at.caught_up or self._log.settled):
                        soon = (
                            min(seconds, _FOLLOWING_SECONDS) if at.caught_up and newest else seconds
                        )
                        done = at.caught_up and not following
                        if stop or done or time.monotonic() - last >= soon:
                            last = time.monotonic()
                            self._commit(writer, at, newest)
                            at = newest = None
                        if done:
                            return
                    if stop:
                        raise Halted
            raise FatalError("the source's changes ended before they had caught up")
        finally:
            with suppress(Exception):
                writer.close()

    def _read(self) -> Generator[Boundary | tuple[Plan, Batch, Rows], None, None]:
        flows: dict[str, Flow] = {}
        with ExitStack() as stack, self._session.reading(None):
            items = iter(self._capture.source.read_changes(self._capture.request(self._log)))
            with closing(cast(Generator[Batch | Boundary, None, None], items)):
                for item in items:
                    if isinstance(item, Boundary):
                        yield item
                        continue
                    plan = self._plans[item.stream or ""]
                    if plan.name not in flows:
                        chain = stack.enter_context(closing(plan.new_chain()))
                        flows[plan.name] = Flow(chain, plan.target.stream, plan.found.takes_spelled)
                    whole = conform(plan, item.data.filter(has_values(item)))
                    yield plan, item, push_changes(flows[plan.name], change_key(plan), item, whole)

    def _write(self, writer: Committer, plan: Plan, batch: Batch, rows: Rows) -> None:
        self._session.pace_rows(len(batch))
        if len(batch) and batch.log_positions is not None:
            self._label = max(self._label or "", batch.log_positions[-1].as_py())
        if not self._log.settled:  # these may be older than the snapshot, so they make no history
            batch = replace(batch, log_times=None)
        name, logged = plan.target.stream.qualified_name, plan.target.mode == "append"
        with self._session.writing(plan.name):
            written = write_rows(writer, rows, as_written(rows, batch, name, logged))
        self._tallies[plan.name].record(self, self._rejects(plan), rows, written)

    def _commit(self, writer: Committer, at: Boundary, newest: datetime | None) -> None:
        session, old = self._session, self._log
        position = [at.position.value, at.position.version]
        if position != old.position or newest or not old.settled or self._changed():
            streams = {}
            for name, plan in self._plans.items():
                joined, new = old.streams[plan.target.scope], self._tallies[name].pending(self)
                streams[plan.target.scope] = joined | {
                    "rejected": joined["rejected"] + new["rejected"]
                }
            self._unsure = Log(
                old.name, old.load, position, self._label, old.epochs + 1, streams=streams
            )
            entries: Entries = {WATERMARK: encode(self._unsure)}
            with session.writing(None):
                together = session.in_destination
                writer.commit(
                    session.checkpoint(self._capture.scope, entries) if together else None
                )
            if not together:
                session.save({self._capture.scope: entries})
            self._log = self._unsure
            self._committed()
        with session.reading(None):
            self._capture.source.acknowledge(old.name, at.position)
        lag = (datetime.now(UTC) - newest).total_seconds() if newest else 0.0
        session.emit(Lag(max(lag, 0.0), at.retained_bytes))

    def _changed(self) -> list[str]:
        return [name for name, tally in self._tallies.items() if tally.pending(self)]

    def _committed(self) -> None:
        self._unsure = None
        self._session.commits += 1
        for name in self._changed():
            tally, plan = self._tallies[name], self._plans[name]
            tally.settle(self, committed=True)
            tally.stats.watermark = self._label
            counts = tally.committed["written"], tally.committed["rejected"]
            place = plan.target.scope, name, plan.found.name, self._session.run_id
            state = StreamState(*place, "finished", 0, 0, *counts, LOG_CURSOR, self._label)
            self._session.emit(Committed(state))
