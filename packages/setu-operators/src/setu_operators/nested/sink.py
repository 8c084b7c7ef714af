"""Any sink, as one that takes a target with child tables.

The runner sees one target with one checkpoint. Each child table has a scope of its own, which
names its staging and is claimed under the parent's token.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar, cast

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.nested.tables import DIGEST_CHARS, PARENT_ID, POSITION, Child, Family
from setu_operators.nested.writer import NestedWriter, Tables, own_checkpoint

T = TypeVar("T")
_WRITERS = "any", "one per target", "one"


def with_child_tables(sink: setu.ConfiguredSink) -> setu.ConfiguredSink:
    if isinstance(sink, _Adapted):
        return sink
    adapter = ChildTableSink(sink)
    return _Adapted(sink.spec, sink.config, adapter, calls=sink.calls, inner=sink)


@dataclass(frozen=True, kw_only=True)
class _Adapted(setu.ConfiguredSink):
    inner: setu.ConfiguredSink

    def capability(self, protocol: type[T]) -> T | None:
        """Those of the sink itself, which answers unless children make a difference."""
        own, theirs = super().capability(protocol), self.inner.capability(protocol)
        always = protocol in (setu.JobPlanner, setu.TableSplitter)
        return own if own and (theirs or always) else theirs


class ChildTableSink:
    def __init__(self, sink: setu.ConfiguredSink) -> None:
        self._sink, self._plugin = sink, cast(Any, sink.plugin)
        self._apart = not sink.spec.commits_together
        self._tokens: dict[str, dict[str, int]] = {}
        """By the parent's scope, those of its children."""
        self._prepared: dict[str, set[str]] = {}
        """Likewise, those that were last made ready."""
        self._lock = threading.Lock()

    def test(self) -> None:
        self._plugin.test()

    def close(self) -> None:
        self._plugin.close()

    def _tables(self, target: setu.Target) -> Tables:
        if target.stream.shape is None:
            return Tables(target)
        family = Family(target.stream)
        children = [self._child(target, child) for child in family.children]
        return Tables(replace(target, stream=family.parent), children, family)

    def _child(self, parent: setu.Target, child: Child) -> setu.Target:
        scope = hashlib.sha256(f"{parent.scope} {child.stream.name}".encode()).hexdigest()[:24]
        return replace(
            parent,
            stream=child.stream,
            scope=scope,
            token=self._tokens.get(parent.scope, {}).get(scope) if parent.token else None,
            unique=parent.unique and not self._apart,  # it may be a commit ahead of its parent
            cursor=None,
            recency=None,
            parent_key=child.parent_key if parent.mode in setu.KEYED_MODES else (),
        )

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        return self.plan_targets([target])[0]

    def plan_targets(self, targets: Sequence[setu.Target]) -> Sequence[setu.TargetPlan]:
        families = list(map(self._tables, targets))
        found = iter(self._plan([t for each in families for t in (each.parent, *each.children)]))
        return [self._as_one(each, next(found), found) for each in families]

    def _plan(self, targets: Sequence[setu.Target]) -> Sequence[setu.TargetPlan]:
        if planner := self._sink.capability(setu.JobPlanner):
            return planner.plan_targets(targets)
        if each := self._sink.capability(setu.TargetPlanner):
            return list(map(each.plan_target, targets))
        names = (target.stream.qualified_name for target in targets)
        return [setu.TargetPlan(name=name, identity="?", max_writers="one") for name in names]

    def _as_one(
        self, tables: Tables, own: setu.TargetPlan, found: Iterator[setu.TargetPlan]
    ) -> setu.TargetPlan:
        if (family := tables.family) is None:
            return own
        pairs = list(zip(family.children, found, strict=False))
        plans, exists = [own, *(plan for _, plan in pairs)], own.identity is not None
        absent = [child for child, plan in pairs if exists and plan.identity is None]
        changes = [f"the table {c.stream.name} is new" for c in absent if c.lists[1:]]
        for _, plan in pairs:
            changes += (f"{plan.name} gains the column {name}" for name in plan.missing_columns)
            changes += (f"{plan.name}.{line}" for line in plan.widenings)
        above = {name for plan in plans for name in plan.depends_on} - {p.name for p in plans}
        staged = (plan.has_staging for plan in plans if plan.identity or plan is own)
        return replace(
            own,
            # Children that commit before their parent may be ahead of its checkpoint.
            has_staging=all(staged) and not self._apart,
            max_writers=max((plan.max_writers for plan in plans), key=_WRITERS.index),
            accepts_text_fallback=all(plan.accepts_text_fallback for plan in plans),
            missing_columns=(
                *own.missing_columns,
                *(c.lists[0] for c in absent if not c.lists[1:]),
            ),
            widenings=(*own.widenings, *changes),
            depends_on=tuple(sorted(above)),
            can_stage=False,
            takes_cascades=False,
            problems=(*own.problems, *family.problems(), *_problems(tables.parent, own, pairs)),
            children=tuple(setu.ChildTable(c.stream, c.lists, plan) for c, plan in pairs),
        )

    def check_target(self, target: setu.Target) -> str | None:
        tables = self._tables(target)
        if loss := self._plugin.check_target(tables.parent):
            return str(loss)
        for child in tables.children:
            if loss := self._plugin.check_target(child):
                return f"has the child table {child.stream.name}, which {loss}"
        return None

    def create_or_migrate_schema(self, target: setu.Target) -> setu.TargetPlan | None:
        self._claim_children(target)
        tables = self._tables(target)
        made = self._plugin.create_or_migrate_schema(tables.parent)
        earlier = self._prepared.get(target.scope)
        for child in tables.children:
            # Whatever is staged for a table that is new to this run was left by another.
            if earlier is None:
                goes_on = target.resume and self._plan([child])[0].identity is not None
            else:
                goes_on = target.resume and child.scope in earlier
            self._plugin.create_or_migrate_schema(replace(child, resume=goes_on))
        self._prepared[target.scope] = {child.scope for child in tables.children}
        known = made is not None or tables.family is None
        return cast("setu.TargetPlan | None", made) if known else self._plan([tables.parent])[0]

    def _claim_children(self, target: setu.Target) -> None:
        with self._lock:
            new = [child.scope for child in self._tables(target).children if child.token is None]
            if new and (own := own_checkpoint(target)):
                self._plugin.save([own])  # fails if a later run has taken over
                self._tokens.setdefault(target.scope, {}).update(self._plugin.claim(new))

    def open(self, request: setu.WriteRequest) -> setu.Writer:
        tables = list(map(self._tables, request.targets))
        if not any(each.family for each in tables):
            return self._sink.plugin.open(request)
        return NestedWriter(self._plugin, request, tables, self._apart)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        requests = self._requests(request)
        together = self._sink.capability(setu.RelatedFinalizer)
        if together and len(requests) > 1:
            self.finalize_related([request])
            return
        if request.protected_keys and len(requests) > 1 and request.target.delete_missing:
            raise setu.ConstraintError(
                f"{self._sink.spec.display_name} cannot spare the children of a rejected "
                "document, so nothing was deleted; mend the rejects, or give --mode upsert"
            )
        for each in reversed(requests):  # the parent's checkpoint says that all have ended
            self._plugin.finalize(each)

    def finalize_related(
        self, requests: Sequence[setu.FinalizeRequest]
    ) -> Mapping[str, Sequence[setu.Rejected]]:
        every = [each for request in requests for each in self._requests(request)]
        refused: Mapping[str, Sequence[setu.Rejected]] = self._plugin.finalize_related(every)
        plain = {each.target.scope for each in requests if each.target.stream.shape is None}
        for target in (e.target for e in every if e.target.scope in refused.keys() - plain):
            raise setu.ConstraintError(
                f"{target.stream.name} refuses a row ({refused[target.scope][0].reasons[0]}), "
                "so the old rows stay; mend that document or the table"
            )
        return refused

    def _requests(self, request: setu.FinalizeRequest) -> list[setu.FinalizeRequest]:
        tables, keys = self._tables(request.target), request.protected_keys
        if tables.family is None:
            return [request]
        keys = pa.Table.from_batches(map(tables.family.keys, keys.to_batches())) if keys else None
        children = (
            setu.FinalizeRequest(
                target=child,
                checkpoint=own_checkpoint(child),
                discard=request.discard,
                protected_keys=keys,
            )
            for child in tables.children
        )
        return [replace(request, target=tables.parent, first_row=None), *children]

    def finalize_job(self, targets: Sequence[setu.Target]) -> None:
        for target in targets:
            self._claim_children(target)
        families = map(self._tables, targets)
        self._plugin.finalize_job([t for each in families for t in (each.parent, *each.children)])

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return dict(self._plugin.claim(scopes))

    def release(self, scopes: Sequence[str]) -> None:
        with self._lock:
            children = [child for scope in scopes for child in self._tokens.pop(scope, ())]
            for scope in scopes:
                self._prepared.pop(scope, None)
        self._plugin.release([*scopes, *children])

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return dict(self._plugin.load(scopes))

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        self._plugin.save(checkpoints)

    def purge(self, before: datetime, unless: str) -> int:
        return int(self._plugin.purge(before, unless))

    def child_rows(self, target: setu.Stream, data: pa.RecordBatch, name: str) -> pa.RecordBatch:
        family = Family(target)
        found = family.child_rows(data, family.keys(family.parent_rows(data)))
        names = [child.stream.name for child in family.children]
        return self.comparable(found[names.index(name)].data)

    def comparable(self, data: pa.RecordBatch) -> pa.RecordBatch:
        for index, field in enumerate(data.schema):
            if field.name.lower() == PARENT_ID:
                digest = pc.utf8_slice_codeunits(setu.to_text(data[index]), 0, DIGEST_CHARS)
                data = data.set_column(index, field.with_type(pa.string()), digest)
        return data


def _problems(
    target: setu.Target, own: setu.TargetPlan, children: Sequence[tuple[Child, setu.TargetPlan]]
) -> Iterator[str]:
    if target.parent_key:
        yield "a step makes several rows of one, so they cannot have child tables; drop that step"
    for child, plan in children:
        if plan.name == own.name:
            yield f"{own.name} holds one table, and lists make several; copy into a folder"
            return
        yield from (f"{child.stream.name}: {problem}" for problem in plan.problems)
        unlinked = plan.has_rows and set(child.parent_key) & set(plan.missing_columns)
        if unlinked and POSITION in plan.missing_columns:
            yield (
                f"{plan.name} has rows, and is no child table; rename it, give another name with "
                "--to, or keep that list with --keep-json"
            )
        elif unlinked and plan.problems:  # the old key's columns stand in the way
            yield f"{plan.name} was written with another key; drop it, and add --full-refresh"
        elif unlinked and not target.replace:
            yield f"{plan.name} was written with another key; add --full-refresh"
