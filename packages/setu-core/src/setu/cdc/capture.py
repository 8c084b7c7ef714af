"""Where a change capture stands: its position in the log, and which streams have joined it."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from setu.cdc.cascades import cascade_problems
from setu.cdc.state import (
    SNAPSHOT,
    CaptureState,
    Slot,
    Snapshot,
    load_slots,
    own_slot,
    selection_digest,
)
from setu.cdc.tables import is_behind, with_tables_ahead
from setu.execute.session import Session
from setu.plan.model import CopyPlan
from setu.plan.planner import refreshed
from setu.plan.provenance import check_incremental, is_landing_table, provenance_entry
from setu.plan.relations import related_to
from setu.plan.resume import Start, was_dropped
from setu.record.model import Position
from setu.report import Notice
from setu.spi.changes import (
    CascadeSource,
    CascadingKey,
    ChangeRequest,
    ChangeSource,
    SnapshotMark,
    SnapshotMarker,
)
from setu.spi.errors import ConfigError, collecting
from setu.spi.sink import Target
from setu.state.keys import digest
from setu.state.records import WATERMARK, Entries, State, encode
from setu.transform.changes import with_snapshot_position
from setu.transform.children import with_parents

LINKED = "foreign keys link it with {}"


class Capture:
    def __init__(
        self, session: Session, plans: Sequence[CopyPlan], slot: Slot | None = None
    ) -> None:
        self._session, self.plans = session, {plan.name: plan for plan in plans}
        self.source = cast(ChangeSource, session.source.plugin)
        self.marker = session.source.capability(SnapshotMarker)
        self.slots = [slot] if slot else load_slots(session.job)
        self.slot = own_slot(self.slots, session.options, self.scopes)
        self.cascades: tuple[CascadingKey, ...] = ()
        """As of the last `check`."""
        self.passed: ChangeRequest | None = None
        """What the source has just found no fault with, so that `start` need not ask again."""

    @property
    def scopes(self) -> set[str]:
        return {plan.scope for plan in self.plans.values()}

    @property
    def log(self) -> CaptureState:
        assert self.slot.log
        return self.slot.log

    def reload(self) -> None:
        scope = self.slot.scope
        self.slot.state = self._session.store.load([scope])[scope]
        self.slot.apply({})
        if self.slot.log and self._session.sink.spec.commits_apart:
            tables = self._session.store.load(list(self.log.streams))
            self.slot.log = with_tables_ahead(self.log, tables)

    def save(self, log: CaptureState, copies: Mapping[str, Snapshot] | None = None) -> None:
        entries = self.entries(log, copies or {})
        self._session.store.save({self.slot.scope: entries})
        self.slot.apply(entries)

    def entries(self, log: CaptureState, copies: Mapping[str, Snapshot]) -> Entries:
        kept = {SNAPSHOT + scope for scope in log.scopes}
        entries: Entries = dict.fromkeys(set(self.slot.state.names(SNAPSHOT)) - kept)
        entries |= {SNAPSHOT + scope: encode(copy) for scope, copy in copies.items()}
        return entries | {WATERMARK: encode(log)}

    def request(self, log: CaptureState | None) -> ChangeRequest:
        plans = self.plans.values()
        marked = plans if log and self.marker else ()
        return ChangeRequest(
            name=self.slot.name,
            streams=tuple(
                replace(p.stream.without_dropped_columns(), key=_source_key(p)) for p in plans
            ),
            position=Position(*log.position) if log else None,
            batch_rows=self._session.batch_rows,
            marks={plan.name: self.slot.snapshot(plan.scope).mark for plan in marked},
            histories={p.name: p.chain.source.schema.names for p in plans if is_history(p)},
            cascades=self.cascades,
        )

    def check(self) -> tuple[CaptureState | None, dict[str, str]]:
        """Raise every problem. Returns the log to go on with, if any, and `outdated()`."""
        log, refresh = self.slot.log, self._session.options.full_refresh
        problems = self._check_cascades()
        if log and (not log.position or (refresh and (log.streams or self._problems(log)))):
            log = None  # else it is the same refresh, left unfinished
        problems += self._problems(log) or [
            f"{plan.name}: {each}" for plan in self.plans.values() for each in plan.stream.problems
        ]
        for plan in self.plans.values():
            joined = log and log.streams.get(plan.scope)
            if joined and joined["shape"] != _shape(plan):
                problems.append(f"{plan.name}: its mode or key changed; add --full-refresh")
        if problems:
            raise ConfigError(*problems)
        return log, self.outdated(list(self.plans.values())) if log else {}

    def _problems(self, log: CaptureState | None) -> list[str]:
        request = self.request(log)
        if request == self.passed:
            return []
        with self._session.source.calling("plan"):
            problems = list(self.source.check_changes(request))
        self.passed = None if problems else request
        return problems

    def _check_cascades(self) -> list[str]:
        if source := self._session.source.capability(CascadeSource):
            streams = [plan.stream for plan in self.plans.values()]
            with self._session.source.calling("plan"):
                self.cascades = tuple(source.cascading_keys(streams))
        return list(cascade_problems(self.cascades, self.plans))

    def outdated(self, plans: Sequence[CopyPlan]) -> dict[str, str]:
        """Why to copy each of the joined streams again that needs it, by scope; or raise."""
        joined = [plan for plan in plans if plan.scope in self.log.streams]
        stored = self._session.store.load([plan.scope for plan in joined])
        reasons, problems = {}, list[str]()
        for plan in joined:
            with collecting(problems, plan.name):
                if reason := self._outdated(plan, stored[plan.scope]):
                    reasons[plan.scope] = reason
        if problems:
            raise ConfigError(*problems)
        # A copy is newer than the other targets, which would lack the rows that it refers to.
        for copied in [p for p in plans if p.scope in reasons or p.scope not in self.log.streams]:
            for plan in linked_mirrors(copied, plans) if joined else ():
                if plan.scope in self.log.streams:
                    reasons.setdefault(plan.scope, LINKED.format(copied.existing.name))
        return reasons

    def _outdated(self, plan: CopyPlan, state: State) -> str | None:
        member = self.log.streams[plan.scope]
        if was_dropped(member["identity"], plan.existing) and not is_landing_table(plan, state):
            return f"{plan.existing.name} was dropped"
        reason = check_incremental(self._session.job, plan, state, member["identity"])
        if is_behind(self.log, plan.scope, state):
            reason = reason or f"{plan.existing.name} was put back to an older version"
        unmarked = self.marker and self.slot.snapshot(plan.scope)
        if unmarked == Snapshot() and plan.target.evolve and plan.existing.missing_columns:
            reason = reason or f"its column {plan.existing.missing_columns[0]} was added"
        return reason or member.get("stale")

    def start(self) -> list[CopyPlan]:
        """Have the log cover every stream. Returns those that need their snapshot."""
        session, (log, reasons), old = self._session, self.check(), self.slot.log
        self.passed = None
        if log is None:  # saved first, so that `setu cdc remove` finds whatever is made next
            old = old or CaptureState(self.slot.name, "", [])
            self.save(self._chosen(replace(old, position=[], streams={}, copying=[])))
        with session.source.calling("plan"):
            at = self.source.start_changes(self.request(log))
        log = log or replace(self.log, load=secrets.token_hex(6), position=[at.value, at.version])
        scopes = self.scopes
        streams = {s: each for s, each in log.streams.items() if s in scopes and s not in reasons}
        pending = [plan for plan in self.plans.values() if plan.scope not in streams]
        new = [plan.scope for plan in pending if plan.scope not in log.copying]
        stored, entries = session.store.load([*streams, *new]), dict[str, Entries]()
        for plan in self.plans.values():
            scope = plan.scope
            if scope in reasons:
                session.emit(Notice(f"{reasons[scope]}, so it is copied again", plan.name))
            if scope in streams:
                entries[scope] = provenance_entry(
                    session.job, plan, stored[scope], plan.existing.has_rows
                )
            elif scope in new:
                entries[scope] = stored[scope].without_run()
        session.store.save({scope: each for scope, each in entries.items() if each})
        copying = [plan.scope for plan in pending]
        log = replace(log, streams=streams, copying=copying, settled=log.settled and not copying)
        log.epochs += bool(copying)  # so that no table's earlier commit counts as ahead of its copy
        joined = old.streams if old else {}
        again = {s for s in new if stored[s].entries or s in joined or session.options.full_refresh}
        copies = {s: Snapshot(again=s in again, may_be_empty=s in joined) for s in new}
        for plan in (each for each in pending if each.scope in copies and each.scope in joined):
            copies[plan.scope].replaces = _is_better_replaced(plan, pending)
        self.save(self._chosen(log), copies)
        return pending

    def _chosen(self, log: CaptureState) -> CaptureState:
        tables = [(plan.stream.namespace, plan.stream.name) for plan in self.plans.values()]
        return replace(log, selection=selection_digest(self._session.options), tables=tables)

    def mark(self, plans: Sequence[CopyPlan]) -> Mapping[str, SnapshotMark]:
        if not self.marker:
            return {}
        request, names = self.request(self.log), {plan.name for plan in plans}
        streams = tuple(each for each in request.streams if each.qualified_name in names)
        with self._session.source.calling("plan"):
            return self.marker.mark_snapshots(replace(request, streams=streams))

    def begin(self, starts: Sequence[Start], marks: Mapping[str, SnapshotMark]) -> None:
        """Note the snapshots that are about to start from their first row."""
        log, copies = self.log, {}
        for start in starts:
            plan = start.plan
            mark = marks.get(plan.name, SnapshotMark())
            copy = replace(self.slot.snapshot(plan.scope), **vars(mark), label=None)
            if mark.log_position and mark.log_position < (log.label or ""):
                log = replace(log, prefix=f"{log.prefix}{log.label}-9-", label=None)
            # An emptied log's new snapshot must not look like a dump of the old one.
            emptied = copy.may_be_empty and plan.existing.identity is not None
            earlier = plan.existing.has_rows or emptied or is_landing_table(plan, start.state)
            if _is_log(plan) and copy.again and earlier:
                log = replace(log, label=mark.log_position or log.label, copies=log.copies + 1)
                copy.label = f"{log.prefix}{log.label or ''}-{log.copies:06}"
            # Whatever this one writes, the next must supersede.
            copies[plan.scope] = replace(copy, again=copy.again or _is_log(plan))
        self.save(log, copies)

    def for_snapshot(self, plan: CopyPlan) -> CopyPlan:
        copy = self.slot.snapshot(plan.scope)
        if not copy.again:
            return plan
        steps = with_snapshot_position(plan.options.steps, copy.label)
        empty = plan.options.allow_empty or copy.may_be_empty
        replaces = plan.target.replace or copy.replaces
        removes = not (_is_log(plan) or replaces)
        return replace(
            plan,
            options=replace(plan.options, steps=steps, allow_empty=empty),
            target=replace(plan.target, replace=replaces, delete_missing=removes),
        )

    def join(self, copied: Sequence[CopyPlan], whole: bool, stale: Mapping[str, str]) -> None:
        """`stale` says, by scope, why some are to be copied once more."""
        streams = dict(self.log.streams)
        copies = {p.scope: replace(self.slot.snapshot(p.scope), whole=whole) for p in copied}
        for plan in refreshed(self._session.sink, copied):
            member: dict[str, object] = {"shape": _shape(plan), "rejected": 0, "fresh": True}
            member |= {"stale": stale[plan.scope]} if plan.scope in stale else {}
            streams[plan.scope] = member | {"identity": plan.existing.identity}
        self.save(replace(self.log, streams=streams, copying=[]), copies)


def change_key(plan: CopyPlan) -> tuple[str, ...]:
    """The target columns that a delete is about. A change log has them, but not as its key."""
    return tuple(plan.options.key) or plan.chain.output.key


def changes_target(plan: CopyPlan) -> Target:
    """The target as the log's changes are written to it."""
    target = replace(plan.target, replace=False, delete_missing=False, unique=False)
    return with_parents(plan.chain, replace(target, changes=not _is_log(plan)))


def _source_key(plan: CopyPlan) -> tuple[str, ...]:
    key = plan.chain.sources(changes_target(plan).parent_key or change_key(plan))
    return key or (plan.stream.key if plan.chain.fan_outs else ())


def is_history(plan: CopyPlan) -> bool:
    return plan.target.mode != "merge"


def linked_mirrors(plan: CopyPlan, plans: Iterable[CopyPlan]) -> list[CopyPlan]:
    """Those that must be copied again whenever `plan` is."""
    mirrors = [each for each in plans if not is_history(each)]
    return [each for each in related_to([plan], mirrors) if each.scope != plan.scope]


def _is_better_replaced(plan: CopyPlan, plans: Sequence[CopyPlan]) -> bool:
    """A merge would find old rows in the way, wherever a unique value has passed to another."""
    targets = [each.existing for each in (plan, *linked_mirrors(plan, plans))]
    loses = is_history(plan) or any(target.has_other_columns for target in targets)
    return not loses and any(target.has_other_keys for target in targets)


def _is_log(plan: CopyPlan) -> bool:
    return plan.target.mode == "append"


def _shape(plan: CopyPlan) -> str:
    return digest([plan.target.mode, change_key(plan)])
