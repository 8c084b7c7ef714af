"""Columns that a copy has written and that discovery no longer shows.

A keyed write leaves alone the target columns that its stream lacks, since they may be the user's
own. So a copy remembers its source columns, and plans back in those that have left, to write NULL.
A source that finds its columns from a sample may still give them values.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from setu.record.model import Stream
from setu.registry.configured import ConfiguredSink
from setu.runner.checkpoints import Entries, State, encode
from setu.runner.plan import Plan, compile_chain, inspect, plan_stream
from setu.runner.siblings import sibling_states
from setu.spi.sink import KEYED_MODES

if TYPE_CHECKING:
    from setu.runner.session import Session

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


def column_entries(plan: Plan, state: State) -> Entries:
    """What to save before the plan's rows are written."""
    if plan.target.mode not in KEYED_MODES:
        return {}
    before, now = _names(state), dict.fromkeys([*plan.enclosed, *plan.chain.source.schema.names])
    # Of a name that changed only in letter case, the target has one column.
    new = {name.casefold() for name in now.keys() - set(before)}
    kept = (name for name in before if name in now or name.casefold() not in new)
    entry = encode(_Written(list(dict.fromkeys([*kept, *now]))))
    return {} if entry == state.entries.get(COLUMNS) else {COLUMNS: entry}


def with_departed(sink: ConfiguredSink, plan: Plan, state: State) -> Stream:
    """The plan's stream, with the departed columns that the target still has."""
    stream, written = plan.stream, _names(state)
    key = plan.target.stream.key
    # An empty source may show no column at all, and yet its rows are to be deleted.
    emptied = plan.target.delete_missing and key and set(key) <= set(written)
    if plan.target.mode not in KEYED_MODES or not (len(stream.schema) or emptied):
        return stream
    present = {*stream.schema.names, *plan.chain.lineage}
    new = {name.casefold() for name in present - set(written)}
    names = [name for name in written if name not in present and name.casefold() not in new]
    if not names or plan.enclosed:  # a whole record replaces the stored one
        return stream
    chain = compile_chain(_including(stream, names), plan.options)
    shape = replace(plan.target.stream, schema=chain.output.schema)
    found = inspect(sink, replace(plan.target, stream=shape, replace=False))
    held = chain.lineage.keys() - set(found.missing_columns) if found.identity else ()
    kept = set(chain.sources(list(held)))
    names = [name for name in names if name in kept]
    return _including(stream, names) if names else stream


def _including(stream: Stream, names: list[str]) -> Stream:
    fields = [*stream.schema, *(pa.field(name, pa.null()) for name in names)]
    schema = pa.schema(fields, stream.schema.metadata)
    return replace(stream, schema=schema, dropped_columns=stream.dropped_columns | set(names))


def recall(session: Session, plans: Iterable[Plan]) -> list[Plan]:
    """The plans, each with its departed columns."""
    plans = list(plans)
    keyed = [plan.target.scope for plan in plans if plan.target.mode in KEYED_MODES]
    stored = session.load(keyed) if keyed else {}
    return [_recalled(session, plan, State(stored.get(plan.target.scope, {}))) for plan in plans]


def _recalled(session: Session, plan: Plan, state: State) -> Plan:
    if plan.target.mode in KEYED_MODES and not state.entries:  # its filter may have been edited
        names = dict.fromkeys(n for each in sibling_states(session, plan) for n in _names(each))
        state = State({COLUMNS: encode(_Written(list(names)))})
    stream = with_departed(session.sink, plan, state)
    if stream is plan.stream:
        return plan
    new = plan_stream(session.source, session.sink, session.options, stream, plan.options)
    target = replace(new.target, scope=plan.target.scope)
    return replace(plan, stream=new.stream, chain=new.chain, target=target, found=new.found)


def remember(session: Session, plans: Iterable[Plan]) -> None:
    """Save the columns of plans whose scopes the session has claimed."""
    keyed = {plan.target.scope: plan for plan in plans if plan.target.mode in KEYED_MODES}
    stored = session.load(list(keyed)) if keyed else {}
    entries = {s: column_entries(plan, State(stored.get(s, {}))) for s, plan in keyed.items()}
    if changed := {scope: each for scope, each in entries.items() if each}:
        session.save(changed)
