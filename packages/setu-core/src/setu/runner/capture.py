"""Where a change capture stands: its position in the log, and which streams have joined it."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from setu.record.model import Position
from setu.runner import logs
from setu.runner.changes import labelling
from setu.runner.checkpoints import WATERMARK, Entries, State, encode
from setu.runner.children import with_parents
from setu.runner.keys import digest
from setu.runner.logs import COPY, Copy, Log, Stored
from setu.runner.plan import Plan, inspect
from setu.runner.provenance import check_incremental, is_landing_table, recorded
from setu.runner.report import Notice, StreamState
from setu.runner.resume import Start, was_dropped
from setu.runner.session import Session
from setu.spi.changes import ChangeRequest, ChangeSource, SnapshotMark, SnapshotMarker
from setu.spi.errors import ConfigError
from setu.spi.sink import Target

LOG_CURSOR = "(log)"


class Capture:
    def __init__(
        self, session: Session, plans: Sequence[Plan], stored: Stored | None = None
    ) -> None:
        self._session, self.plans = session, {plan.name: plan for plan in plans}
        self.source = cast(ChangeSource, session.source.plugin)
        self.places = [stored] if stored else logs.load_all(session)
        self.stored = logs.own(self.places, session.options, self.scopes)

    @property
    def scopes(self) -> set[str]:
        return {plan.target.scope for plan in self.plans.values()}

    @property
    def log(self) -> Log:
        assert self.stored.log
        return self.stored.log

    def reload(self) -> None:
        scope = self.stored.scope
        self.stored.state = State(self._session.load([scope]).get(scope, {}))
        self.stored.apply({})

    def save(self, log: Log, copies: Mapping[str, Copy] | None = None) -> None:
        entries = self.entries(log, copies or {})
        self._session.save({self.stored.scope: entries})
        self.stored.apply(entries)

    def entries(self, log: Log, copies: Mapping[str, Copy]) -> Entries:
        kept = {COPY + scope for scope in log.scopes}
        entries: Entries = dict.fromkeys(set(self.stored.state.names(COPY)) - kept)
        entries |= {COPY + scope: encode(copy) for scope, copy in copies.items()}
        return entries | {WATERMARK: encode(log)}

    def request(self, log: Log | None) -> ChangeRequest:
        plans = self.plans.values()
        marked = plans if log and isinstance(self.source, SnapshotMarker) else ()
        return ChangeRequest(
            name=self.stored.name,
            streams=tuple(
                replace(p.stream.without_dropped_columns(), key=_source_key(p)) for p in plans
            ),
            position=Position(*log.position) if log else None,
            batch_rows=self._session.batch_rows,
            marks={plan.name: self.stored.copy(plan.target.scope).mark for plan in marked},
            histories={p.name: p.chain.source.schema.names for p in plans if is_history(p)},
        )

    def check(self) -> tuple[Log | None, dict[str, str]]:
        """Raise every problem. Returns the log to go on with, if any, and `outdated()`."""
        log, refresh = self.stored.log, self._session.options.full_refresh
        if log and (not log.position or (refresh and (log.streams or self._problems(log)))):
            log = None  # else it is the same refresh, left unfinished
        problems = self._problems(log)
        for plan in self.plans.values():
            joined = log and log.streams.get(plan.target.scope)
            if joined and joined["shape"] != _shape(plan):
                problems.append(f"{plan.name}: its mode or key changed; add --full-refresh")
        if problems:
            raise ConfigError(*problems)
        return log, self.outdated(list(self.plans.values())) if log else {}

    def _problems(self, log: Log | None) -> list[str]:
        with self._session.reading(None, "plan"):
            return list(self.source.check_changes(self.request(log)))

    def outdated(self, plans: Sequence[Plan]) -> dict[str, str]:
        """Why to copy each of the joined streams again that needs it, by scope; or raise."""
        joined = [plan for plan in plans if plan.target.scope in self.log.streams]
        stored = self._session.load([plan.target.scope for plan in joined])
        reasons, problems = {}, list[str]()
        for plan in joined:
            try:
                if reason := self._outdated(plan, State(stored.get(plan.target.scope, {}))):
                    reasons[plan.target.scope] = reason
            except ConfigError as error:
                problems += (f"{plan.name}: {problem}" for problem in error.args)
        if problems:
            raise ConfigError(*problems)
        return reasons

    def _outdated(self, plan: Plan, state: State) -> str | None:
        member = self.log.streams[plan.target.scope]
        if was_dropped(member["identity"], plan.found) and not is_landing_table(plan, state):
            return f"{plan.found.name} was dropped"
        reason = check_incremental(self._session, plan, state, member["identity"])
        unmarked = isinstance(self.source, SnapshotMarker) and self.stored.copy(plan.target.scope)
        if unmarked == Copy() and plan.target.evolve and plan.found.missing_columns:
            reason = reason or f"its column {plan.found.missing_columns[0]} was added"
        return reason or member.get("stale")

    def start(self) -> list[Plan]:
        """Have the log cover every stream. Returns those that need their snapshot."""
        session, (log, reasons), old = self._session, self.check(), self.stored.log
        if log is None:  # saved first, so that `setu cdc remove` finds whatever is made next
            old = old or Log(self.stored.name, "", [])
            self.save(self._chosen(replace(old, position=[], streams={}, copying=[])))
        with session.reading(None, "plan"):
            at = self.source.start_changes(self.request(log))
        log = log or replace(self.log, load=secrets.token_hex(6), position=[at.value, at.version])
        scopes = self.scopes
        streams = {s: each for s, each in log.streams.items() if s in scopes and s not in reasons}
        pending = [plan for plan in self.plans.values() if plan.target.scope not in streams]
        new = [plan.target.scope for plan in pending if plan.target.scope not in log.copying]
        stored, entries = session.load([*streams, *new]), dict[str, Entries]()
        for plan in self.plans.values():
            state = State(stored.get(scope := plan.target.scope, {}))
            if scope in reasons:
                session.emit(Notice(f"{reasons[scope]}, so it is copied again", plan.name))
            if scope in streams:
                entries[scope] = recorded(session, plan, state, plan.found.has_rows)
            elif scope in new:
                entries[scope] = state.without_run()
        if changed := {scope: each for scope, each in entries.items() if each}:
            session.save(changed)
        copying = [plan.target.scope for plan in pending]
        log = replace(log, streams=streams, copying=copying, settled=log.settled and not copying)
        joined = old.streams if old else {}
        again = {*stored, *joined, *(new if session.options.full_refresh else ())}
        copies = {s: Copy(again=s in again, may_be_empty=s in joined) for s in new}
        self.save(self._chosen(log), copies)
        return pending

    def _chosen(self, log: Log) -> Log:
        tables = [(plan.stream.namespace, plan.stream.name) for plan in self.plans.values()]
        return replace(log, selection=logs.selection(self._session.options), tables=tables)

    def mark(self, plans: Sequence[Plan]) -> Mapping[str, SnapshotMark]:
        if not isinstance(self.source, SnapshotMarker):
            return {}
        request, names = self.request(self.log), {plan.name for plan in plans}
        streams = tuple(each for each in request.streams if each.qualified_name in names)
        with self._session.reading(None, "plan"):
            return self.source.mark_snapshots(replace(request, streams=streams))

    def begin(self, starts: Sequence[Start], marks: Mapping[str, SnapshotMark]) -> None:
        """Note the snapshots that are about to start from their first row."""
        log, copies = self.log, {}
        for start in starts:
            plan = start.plan
            mark = marks.get(plan.name, SnapshotMark())
            copy = replace(self.stored.copy(plan.target.scope), **vars(mark), label=None)
            if mark.log_position and mark.log_position < (log.label or ""):
                log = replace(log, prefix=f"{log.prefix}{log.label}-9-", label=None)
            # An emptied log's new snapshot must not look like a dump of the old one.
            emptied = copy.may_be_empty and plan.found.identity is not None
            earlier = plan.found.has_rows or emptied or is_landing_table(plan, start.state)
            if _is_log(plan) and copy.again and earlier:
                log = replace(log, label=mark.log_position or log.label, copies=log.copies + 1)
                copy.label = f"{log.prefix}{log.label or ''}-{log.copies:06}"
            # Whatever this one writes, the next must supersede.
            copies[plan.target.scope] = replace(copy, again=copy.again or _is_log(plan))
        self.save(log, copies)

    def for_snapshot(self, plan: Plan) -> Plan:
        copy = self.stored.copy(plan.target.scope)
        if not copy.again:
            return plan
        steps = labelling(plan.options.steps, copy.label)
        empty = plan.options.allow_empty or copy.may_be_empty
        removes = not (_is_log(plan) or plan.target.replace)
        return replace(
            plan,
            options=replace(plan.options, steps=steps, allow_empty=empty),
            target=replace(plan.target, delete_missing=removes),
        )

    def join(self, copied: Sequence[Plan]) -> None:
        streams = dict(self.log.streams)
        for plan in copied:
            member: dict[str, Any] = {"shape": _shape(plan), "rejected": 0, "fresh": True}
            member["identity"] = inspect(self._session.sink, plan.target).identity
            streams[plan.target.scope] = member
        self.save(replace(self.log, streams=streams, copying=[]))

    def describe(self, plan: Plan, state: StreamState) -> StreamState:
        for log in (place.log for place in self.places if place.log):
            if plan.target.scope in log.streams:
                return replace(state, status="finished", cursor=LOG_CURSOR, watermark=log.label)
        return state


def change_key(plan: Plan) -> tuple[str, ...]:
    """The target columns that a delete is about. A change log has them, but not as its key."""
    return tuple(plan.options.key) or plan.chain.output.key


def changes_target(plan: Plan) -> Target:
    """The target as the log's changes are written to it."""
    target = replace(plan.target, replace=False, delete_missing=False, unique=False)
    return with_parents(plan.chain, replace(target, changes=not _is_log(plan)))


def _source_key(plan: Plan) -> tuple[str, ...]:
    key = plan.chain.sources(changes_target(plan).parent_key or change_key(plan))
    return key or (plan.stream.key if plan.chain.fan_outs else ())


def is_history(plan: Plan) -> bool:
    return plan.target.mode != "merge"


def _is_log(plan: Plan) -> bool:
    return plan.target.mode == "append"


def _shape(plan: Plan) -> str:
    return digest([plan.target.mode, change_key(plan)])
