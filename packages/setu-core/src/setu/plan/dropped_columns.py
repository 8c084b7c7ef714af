"""Columns that a copy has written and that discovery no longer shows.

A keyed write leaves alone the target columns that its stream lacks, since they may be the user's
own. So a copy remembers its source columns, and plans back in those that have left, to write NULL.
A source that finds its columns from a sample may still give them values. An overwrite leaves none
behind, but a verification before the next one must see them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner, plan_targets
from setu.plan.siblings import sibling_states
from setu.record.model import Stream
from setu.spi.sink import KEYED_MODES
from setu.state.records import Entries, State, encode
from setu.transform.chain import compile_chain

COLUMNS = "columns"
_OWN_PREFIX = "_setu_"


@dataclass
class _Written:
    names: list[str]


def _names(state: State) -> list[str]:
    """State that has no such entry may still list its last run's columns, for the ledger."""
    written, mark = state.get(COLUMNS, _Written), state.watermark
    names = written.names if written else mark.columns if mark else []
    return [name for name in names if not name.startswith(_OWN_PREFIX)]


def column_entries(plan: CopyPlan, state: State) -> Entries:
    """What to save before the plan's rows are written."""
    if plan.target.mode == "append":
        return {}
    before = _names(state) if plan.target.mode in KEYED_MODES else []
    now = dict.fromkeys([*plan.enclosed, *plan.chain.source.schema.names])
    # Of a name that changed only in letter case, the target has one column.
    new = {name.casefold() for name in now.keys() - set(before)}
    kept = (name for name in before if name in now or name.casefold() not in new)
    entry = encode(_Written(list(dict.fromkeys([*kept, *now]))))
    return {} if entry == state.entries.get(COLUMNS) else {COLUMNS: entry}


def with_dropped_columns(planner: Planner, plan: CopyPlan, state: State) -> CopyPlan:
    """The plan, with the dropped source columns that the target still has."""
    stream, written = plan.stream, _names(state)
    key = plan.target.stream.key
    if plan.target.replace and plan.existing.identity and not len(stream.schema):
        unseen = [name for name in key if name not in plan.target.stream.schema.names]
        return planner.replan(plan, _including(stream, unseen)) if unseen else plan
    # An empty source may show no column at all, and yet its rows are to be deleted.
    emptied = plan.target.delete_missing and key and set(key) <= set(written)
    modes = KEYED_MODES if planner.writes else (*KEYED_MODES, "overwrite")
    if plan.target.mode not in modes or not (len(stream.schema) or emptied):
        return plan
    present = {*stream.schema.names, *plan.chain.lineage}
    new = {name.casefold() for name in present - set(written)}
    names = [name for name in written if name not in present and name.casefold() not in new]
    if not names or plan.enclosed:  # a whole record replaces the stored one
        return plan
    chain = compile_chain(_including(stream, names), plan.options)
    shape = replace(plan.target.stream, schema=chain.output.schema)
    [found] = plan_targets(planner.sink, [replace(plan.target, stream=shape, replace=False)])
    held = chain.lineage.keys() - set(found.missing_columns) if found.identity else ()
    kept = set(chain.sources(list(held)))
    names = [name for name in names if name in kept]
    return planner.replan(plan, _including(stream, names)) if names else plan


def _including(stream: Stream, names: list[str]) -> Stream:
    fields = [*stream.schema, *(pa.field(name, pa.null()) for name in names)]
    schema = pa.schema(fields, stream.schema.metadata)
    return replace(stream, schema=schema, dropped_columns=stream.dropped_columns | set(names))


def add_dropped_columns(job: JobPlan, plans: Collection[CopyPlan]) -> list[CopyPlan]:
    keyed = [plan for plan in plans if plan.target.mode in KEYED_MODES]
    states = defaultdict(State, job.store.load([plan.scope for plan in keyed]))
    new = [plan for plan in keyed if not states[plan.scope].entries]
    for scope, siblings in sibling_states(job, new).items():  # a filter may have been edited
        names = dict.fromkeys(name for each in siblings.values() for name in _names(each))
        states[scope] = State({COLUMNS: encode(_Written(list(names)))})
    planner = Planner(job.source, job.sink, job.options)
    return [with_dropped_columns(planner, plan, states[plan.scope]) for plan in plans]


def save_columns(job: JobPlan, plans: Iterable[CopyPlan]) -> None:
    """For plans whose scopes the job has claimed."""
    keyed = {plan.scope: plan for plan in plans if plan.target.mode in KEYED_MODES}
    states = job.store.load(list(keyed))
    entries = {scope: column_entries(plan, states[scope]) for scope, plan in keyed.items()}
    job.store.save({scope: each for scope, each in entries.items() if each})
