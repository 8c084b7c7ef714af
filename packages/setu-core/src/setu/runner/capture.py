"""Where a change capture stands: its position in the log, and which streams have joined it."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from setu.record.model import Position
from setu.runner.checkpoints import WATERMARK, Entries, State, encode
from setu.runner.keys import digest
from setu.runner.plan import Plan, inspect
from setu.runner.provenance import check_incremental, is_landing_table, recorded
from setu.runner.report import Notice, StreamState
from setu.runner.resume import was_dropped
from setu.runner.session import Session
from setu.spi.changes import ChangeRequest, ChangeSource
from setu.spi.errors import ConfigError

LOG_CURSOR = "(log)"


@dataclass
class Log:
    """The one checkpoint of all streams. It is stored as a watermark, which a purge keeps."""

    name: str
    load: str
    position: list[Any]
    label: str | None = None
    epochs: int = 0
    settled: bool = True
    """False from a snapshot until the log has caught up, which must be a single commit."""
    copying: list[str] = field(default_factory=list)
    """Scopes whose snapshot began while the log stood at `position`."""
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Scopes whose snapshot is complete."""


class Capture:
    def __init__(self, session: Session, plans: Sequence[Plan]) -> None:
        self._session, self.plans = session, {plan.name: plan for plan in plans}
        self.source = cast(ChangeSource, session.source.plugin)
        self.scope = session.log_scope()
        self.log = self.load()

    def load(self) -> Log | None:
        return State(self._session.load([self.scope]).get(self.scope, {})).get(WATERMARK, Log)

    def _save(self, log: Log) -> None:
        self._session.save({self.scope: {WATERMARK: encode(log)}})
        self.log = log

    @property
    def name(self) -> str:
        """What the source knows this reader by; another destination is another reader."""
        session = self._session
        # Where the destination has lost its state, the same command must find the same reader.
        spelled = session.log_scope(session.directory.spelled)
        return self.log.name if self.log else digest([spelled, session.sink.identity])

    def request(self, log: Log | None) -> ChangeRequest:
        plans = self.plans.values()
        return ChangeRequest(
            name=self.name,
            streams=tuple(replace(p.stream, key=p.chain.sources(change_key(p))) for p in plans),
            position=Position(*log.position) if log else None,
            batch_rows=self._session.batch_rows,
        )

    def check(self) -> Log | None:
        """Raise every problem. Returns the log to go on with, or None to start afresh."""
        log, refresh = self.log, self._session.options.full_refresh
        if refresh and log and (log.streams or self._problems(log)):
            log = None  # else it is the same refresh, left unfinished
        problems = self._problems(log)
        for plan in self.plans.values():
            joined = log and log.streams.get(plan.target.scope)
            if joined and joined["shape"] != _shape(plan):
                problems.append(f"{plan.name}: its mode or key changed; add --full-refresh")
        if problems:
            raise ConfigError(*problems)
        return log

    def _problems(self, log: Log | None) -> list[str]:
        with self._session.reading(None, "plan"):
            return list(self.source.check_changes(self.request(log)))

    def start(self) -> list[Plan]:
        """Have the log cover every stream. Returns those that need their snapshot."""
        session, plans = self._session, list(self.plans.values())
        log = self.check()
        trusted = self._trusted(log)
        if log is None and self.log:
            self._save(replace(self.log, streams={}, copying=[]))
        with session.reading(None, "plan"):
            at = self.source.start_changes(self.request(log))
        log = log or Log(self.name, secrets.token_hex(6), [at.value, at.version])
        streams = {
            plan.target.scope: joined
            for plan in plans
            if (joined := log.streams.get(plan.target.scope)) and plan.target.scope in trusted
        }
        pending = [plan for plan in plans if plan.target.scope not in streams]
        scopes = [plan.target.scope for plan in pending]
        if stale := session.load([scope for scope in scopes if scope not in log.copying]):
            session.save({scope: State(each).without_run() for scope, each in stale.items()})
        self._save(
            replace(log, streams=streams, copying=scopes, settled=log.settled and not scopes)
        )
        return pending

    def _trusted(self, log: Log | None) -> set[str]:
        """The scopes whose targets are as the log left them. The others are copied again."""
        session, streams = self._session, log.streams if log else {}
        stored, trusted, problems = session.load(list(streams)), dict[str, Entries](), list[str]()
        for plan in (plan for plan in self.plans.values() if plan.target.scope in streams):
            scope = plan.target.scope
            state = State(stored.get(scope, {}))
            if was_dropped(streams[scope]["identity"], plan.found) and not is_landing_table(
                plan, state
            ):
                continue
            try:
                reason = check_incremental(session, plan, state, streams[scope]["identity"])
            except ConfigError as error:
                problems += (f"{plan.name}: {problem}" for problem in error.args)
                continue
            if reason:
                session.emit(Notice(f"{reason}, so it is copied again", plan.name))
            else:
                trusted[scope] = recorded(session, plan, state, plan.found.has_rows)
        if problems:
            raise ConfigError(*problems)
        if changed := {scope: entries for scope, entries in trusted.items() if entries}:
            session.save(changed)
        return set(trusted)

    def join(self, copied: Sequence[Plan]) -> None:
        assert self.log
        streams = dict(self.log.streams)
        for plan in copied:
            identity = inspect(self._session.sink, plan.target).identity
            streams[plan.target.scope] = {
                "identity": identity,
                "shape": _shape(plan),
                "rejected": 0,
            }
        self._save(replace(self.log, streams=streams, copying=[]))

    def describe(self, plan: Plan, state: StreamState) -> StreamState:
        if not self.log or plan.target.scope not in self.log.streams:
            return state
        return replace(state, status="finished", cursor=LOG_CURSOR, watermark=self.log.label)


def change_key(plan: Plan) -> tuple[str, ...]:
    """The target columns that a delete is about. A change log has them, but not as its key."""
    return tuple(plan.options.key) or plan.chain.output.key


def _shape(plan: Plan) -> str:
    return digest([plan.target.mode, change_key(plan)])
