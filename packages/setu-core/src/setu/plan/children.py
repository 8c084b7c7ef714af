"""A target's child tables: the shape that earlier runs left, and what stands in their way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner, plan_targets
from setu.record.model import Stream
from setu.spi.errors import ConfigError
from setu.spi.sink import Target, TargetPlan
from setu.state.keys import add_to_index, digest, read_index

_TABLE, _COLUMN = "table", "column"


def _scope(plan: CopyPlan) -> str:
    """Every copy into a target shares it."""
    return digest(["shape", plan.existing.name.removeprefix(plan.existing.folder)])


def _stored(job: JobPlan, plan: CopyPlan) -> list[tuple[Any, ...]]:
    with job.sink.calling("plan", plan.name):  # from the backend, since a repair's store hides it
        entries = job.store.backend.load([_scope(plan)]).get(_scope(plan), {})
    return list(map(tuple, read_index(entries)))


def _made(plan: CopyPlan) -> list[tuple[Any, ...]]:
    """What is stored beside a shape's pairs: its child tables, and the columns taken apart."""
    children = (child.stream for child in plan.existing.children)
    tables = ((_TABLE, child.namespace, child.name) for child in children)
    return [*tables, *((_COLUMN, None, name) for name in _taken_apart(plan))]


def _taken_apart(plan: CopyPlan) -> list[str]:
    stages = (stage for stage in plan.chain.stages if stage.step.spec.adapts_sink)
    return [name for stage in stages for name in stage.prepared.reads or ()]


def with_earlier_shape(job: JobPlan, plan: CopyPlan, planner: Planner | None = None) -> CopyPlan:
    """Else a day without some list or member would leave the old children and values in place."""
    if plan.target.stream.shape is None:
        return plan
    stages = (stage for stage in plan.chain.stages if stage.step.spec.adapts_sink)
    left_out = set(plan.stream.schema.names) - set(next(stages).before)
    earlier = [fact for fact in _stored(job, plan) if len(fact) == 2 and fact[0] not in left_out]
    if set(earlier) <= set(plan.target.stream.shape):
        return plan
    shape = tuple(dict.fromkeys([*earlier, *plan.target.stream.shape]))
    planner = planner or Planner(job.source, job.sink, job.options)
    wider = planner.replan(plan, replace(plan.stream, shape=shape))
    wider = wider.with_target(
        replace=plan.target.replace, delete_missing=plan.target.delete_missing
    )
    wider = replace(wider, full_refresh=plan.full_refresh)
    return wider if any(table.identity is not None for table in wider.tables) else plan


def remember_shape(job: JobPlan, plan: CopyPlan) -> None:
    """Before any table is made for it."""
    if plan.target.stream.shape is not None or plan.scope in job.flattened:
        stored, anew = set(_stored(job, plan)), plan.existing.identity is None
        shape = [*(plan.target.stream.shape or ()), *_made(plan)]
        anew |= plan.scope in job.flattened
        if set(shape) - stored or (anew and stored - set(shape)):
            with job.sink.calling("write", plan.name):
                add_to_index(job.store.backend, _scope(plan), list(map(list, shape)), anew=anew)


def check_nesting(job: JobPlan) -> JobPlan:
    """Refuse to leave stale columns or child tables, where nesting is turned on, off or away."""
    plans = [plan for plan in job.copies if len(plan.stream.schema) and job.store.in_destination]
    with job.sink.calling("plan"):
        found = job.store.backend.load(list(map(_scope, plans))) if plans else {}
    problems, flattened = list[str](), set[str]()
    for plan in plans:
        stored, nested = read_index(found.get(_scope(plan), {})), plan.target.stream.shape
        made = [each for each in stored if len(each) == 3]
        keeps_rows = plan.existing.has_rows and not plan.target.replace
        if made:
            problems += _left_behind(job, plan, made, keeps_rows)
        elif nested is not None and keeps_rows and not stored:
            problems += _held_whole(job, plan)
        if stored and nested is None and not keeps_rows:
            flattened.add(plan.scope)
    if problems:
        raise ConfigError(*problems)
    return replace(job, flattened=frozenset(flattened))


def _held_whole(job: JobPlan, plan: CopyPlan) -> Iterator[str]:
    names = [name for name in _taken_apart(plan) if name not in plan.target.stream.schema.names]
    found = _look(job, plan, plan.target.stream, names) if names else None
    if whole := [name for name in names if found and name not in found.missing_columns]:
        yield (
            f"{plan.name}: {plan.existing.name} holds {', '.join(whole)} whole, and those values "
            f"would go stale with --nested; {_write_again(plan)}"
        )


def _left_behind(job: JobPlan, plan: CopyPlan, made: list[Any], keeps_rows: bool) -> Iterator[str]:
    now, read = _made(plan), {*plan.chain.source.schema.names, *plan.chain.lineage}
    gone = [each for each in made if tuple(each) not in now]
    flat = plan.target.stream.shape is None
    whole = [name for kind, _, name in gone if flat and kind == _COLUMN and name in read]
    # An upsert of other columns leaves a list alone, as it does any column that it lacks.
    if not whole and keeps_rows and not (plan.target.delete_missing or job.options.cdc):
        return
    tables = (Stream(name, pa.schema([]), space) for kind, space, name in gone if kind == _TABLE)
    stale = [each.name for table in tables if (each := _look(job, plan, table, ["id"])).has_rows]
    columns = bool(whole) and keeps_rows
    steps = [f"drop {', '.join(stale)}"] * bool(stale) + [_write_again(plan)] * columns
    if steps:
        what = " and ".join(["columns"] * columns + ["child tables"] * bool(stale))
        yield (
            f"{plan.name}: {plan.existing.name} was written with --nested, and this copy would "
            f"leave its {what} stale; {'give --nested tables' if flat else 'copy those lists too'}"
            f", or {' and '.join(steps)}"
        )


def _look(job: JobPlan, plan: CopyPlan, table: Stream, columns: list[str]) -> TargetPlan:
    schema = pa.schema((name, pa.string()) for name in columns)
    stream = Stream(table.name, schema, table.namespace)
    scope, mode = digest([plan.scope, table.name]), job.sink.spec.modes[0]
    target = Target(stream=stream, mode=mode, scope=scope, started_at=plan.target.started_at)
    return plan_targets(job.sink, [target])[0]


def _write_again(plan: CopyPlan) -> str:
    if plan.target.mode == "scd2" or (plan.full_refresh and not plan.target.replace):
        return "name a new target with --to"
    return "add --full-refresh to write every row again"


def shared_tables(plans: Iterable[CopyPlan]) -> Iterator[str]:
    first: dict[str, CopyPlan] = {}
    for plan in plans:
        for table in plan.tables:
            if (other := first.setdefault(table.name, plan)) is not plan:
                yield (
                    f"{other.name} and {plan.name} would both land in {table.name}; "
                    "copy one stream at a time, or give each a target of its own"
                )


def late_problems(job: JobPlan, old: CopyPlan, new: CopyPlan) -> Iterator[str]:
    """Of the child tables that came to light in mid-stream."""
    known = {table.name for table in old.tables}
    for table in (table for table in new.tables if table.name not in known):
        if table.has_rows and not (new.options.mode or new.full_refresh or job.options.cdc):
            yield f"{table.name} already has rows; give --mode, or another name with --to"
    yield from shared_tables([*(plan for plan in job.copies if plan.scope != new.scope), new])
