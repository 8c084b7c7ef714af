"""A source's cascading foreign keys in its targets' terms, for the sink to follow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from setu.plan.model import CopyPlan
from setu.spi.changes import CascadingKey


def cascade_problems(keys: Sequence[CascadingKey], plans: Mapping[str, CopyPlan]) -> Iterator[str]:
    children = {key.child for key in keys}
    for key in keys:
        parent = plans[key.parent] if key.parent in children else None
        if obstacle := next(_obstacles(key, plans[key.child], parent), None):
            yield (
                f"the log lacks the rows of {key.child} that its foreign key {key.name} deletes "
                f"or updates, and Setu cannot work them out {obstacle}; change that, or copy the "
                "table without --cdc"
            )


def _obstacles(key: CascadingKey, child: CopyPlan, parent: CopyPlan | None) -> Iterator[str]:
    """`parent` is given if cascades reach it too, and so go on from the rows of its target."""
    if child.target.mode != "merge":
        yield f"in {child.target.mode}, only in merge"
    if not child.existing.takes_cascades:
        yield "in this destination, only in Postgres, MySQL, SQLite and DuckDB"
    for plan, columns in (child, key.columns), (parent, key.parent_columns):
        for name in columns:
            if plan and not _target_columns(plan, [name]):
                yield f"while a step changes or drops {plan.name}.{name}"
    if key.on_update or key.on_delete == "set null":
        for name in child.chain.examined.intersection(key.columns):
            yield f"while a step depends on {child.name}.{name}"
        for name in key.columns:
            if sum(name in of.sources for of in child.chain.lineage.values()) > 1:
                yield f"while a step repeats {child.name}.{name}"
    if parent and (parent.chain.filters or parent.chain.fan_outs):
        yield f"while a step may leave out rows of {parent.name}"


def as_in_targets(key: CascadingKey, plans: Mapping[str, CopyPlan]) -> CascadingKey:
    """A parent that is no target, or has not all of the key's columns, gets no name."""
    child, parent = plans[key.child], plans.get(key.parent)
    referred = _target_columns(parent, key.parent_columns) if parent else ()
    return replace(
        key,
        child=child.target.stream.qualified_name,
        columns=_target_columns(child, key.columns),
        parent=parent.target.stream.qualified_name if parent and referred else "",
        parent_columns=referred,
    )


def _target_columns(plan: CopyPlan, names: Sequence[str]) -> tuple[str, ...]:
    """Empty unless they all arrive unchanged."""
    kept = {of.sources[0]: name for name, of in plan.chain.lineage.items() if of.unchanged}
    return tuple(kept[name] for name in names) if kept.keys() >= set(names) else ()
