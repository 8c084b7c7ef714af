"""A target's child tables: the shape that earlier runs left, and what stands in their way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner
from setu.state.keys import add_to_index, digest, read_index


def _scope(plan: CopyPlan) -> str:
    """Every copy into a target shares it."""
    return digest(["shape", plan.existing.name.removeprefix(plan.existing.folder)])


def _stored(job: JobPlan, plan: CopyPlan) -> list[tuple[str, str]]:
    with job.sink.calling("plan", plan.name):  # from the backend, since a repair's store hides it
        entries = job.store.backend.load([_scope(plan)]).get(_scope(plan), {})
    return list(map(tuple, read_index(entries)))


def with_earlier_shape(job: JobPlan, plan: CopyPlan, planner: Planner | None = None) -> CopyPlan:
    """Else a day without some list or member would leave the old children and values in place."""
    if plan.target.stream.shape is None:
        return plan
    stages = (stage for stage in plan.chain.stages if stage.step.spec.adapts_sink)
    left_out = set(plan.stream.schema.names) - set(next(stages).before)
    earlier = [fact for fact in _stored(job, plan) if fact[0] not in left_out]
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
    if (shape := plan.target.stream.shape) is not None:
        stored, anew = set(_stored(job, plan)), plan.existing.identity is None
        if set(shape) - stored or (anew and stored - set(shape)):
            with job.sink.calling("write", plan.name):
                add_to_index(job.store.backend, _scope(plan), list(map(list, shape)), anew=anew)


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
