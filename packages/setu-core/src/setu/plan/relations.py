"""Which of a job's related targets load now, which of them into staging, and which end together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from setu.plan.model import CopyPlan


@dataclass(frozen=True)
class Round:
    """Targets by the `name` of their plan."""

    names: set[str]
    staged: set[str]
    """Their rows wait in staging, for parents that may come at any time before the last step."""
    groups: list[set[str]]
    """Each is finalized in one transaction, once the round's rows are written."""


def rounds(plans: Sequence[CopyPlan], resumed: Mapping[str, bool]) -> Iterator[Round]:
    """`resumed` tells of a load under way whether it is staged, which cannot change any more."""
    left = {plan.existing.name: plan for plan in plans}
    while left:
        parents = {name: left.keys() & plan.existing.depends_on for name, plan in left.items()}
        now = Round(set(), set(), [])
        for related in _components(parents):
            _place({name: left[name] for name in related}, parents, resumed, now)
        yield now
        left = {name: plan for name, plan in left.items() if name not in now.names}


def _place(
    plans: Mapping[str, CopyPlan],
    parents: Mapping[str, set[str]],
    resumed: Mapping[str, bool],
    now: Round,
) -> None:
    """A child waits for a later round if its parent's rows land only at the end of this one.

    But where parents lose rows, their children must change in the same step, and are staged too.
    """
    above = {name: _reachable(name, parents) for name in plans}
    replaced = {name for name, plan in plans.items() if plan.target.replace}
    removing = replaced | {name for name, plan in plans.items() if _deletes(plan)}
    may_stage = {n for n, p in plans.items() if resumed.get(n, p.existing.can_stage)} - replaced
    staged = {name for name in may_stage if name in above[name] or name in resumed}
    # A new row may have the unique value of one that can go only in the last step.
    safe = replaced | {name for name in may_stage if not plans[name].existing.has_opaque_keys}
    blocked = {each for name in plans.keys() - safe for each in (name, *above[name])}
    if len(plans) > 1:
        staged |= {n for n in (may_stage & removing) - blocked if plans[n].existing.has_other_keys}
    unlanded = staged | replaced
    below = {n for n in plans if any(n not in above[each] for each in above[n] & unlanded)}
    if removing:
        staged |= below & may_stage
        below -= staged | replaced
    names = {name for name in plans if not below & {name, *above[name]}}
    now.names.update(names)
    now.staged.update(staged & names)
    if (group := (staged | removing) & names) and (staged & names or len(names) > 1):
        now.groups.append(group)


def related_to(chosen: Iterable[CopyPlan], plans: Sequence[CopyPlan]) -> list[CopyPlan]:
    """Those of `plans` that foreign keys link with a chosen one, the chosen included."""
    every, names = {plan.existing.name for plan in plans}, {plan.existing.name for plan in chosen}
    parents = {plan.existing.name: every.intersection(plan.existing.depends_on) for plan in plans}
    found = names.union(*(each for each in _components(parents) if each & names))
    return [plan for plan in plans if plan.existing.name in found]


def _deletes(plan: CopyPlan) -> bool:
    return plan.target.mode == "merge" and plan.target.delete_missing and plan.existing.has_rows


def _components(parents: Mapping[str, set[str]]) -> Iterator[set[str]]:
    linked, seen = {name: set(each) for name, each in parents.items()}, set[str]()
    for name, each in parents.items():
        for parent in each:
            linked[parent].add(name)
    for name in parents:
        if name not in seen:
            seen |= (related := {name} | _reachable(name, linked))
            yield related


def _reachable(name: str, links: Mapping[str, set[str]]) -> set[str]:
    found, todo = set[str](), [name]
    while todo:
        new = links[todo.pop()] - found
        found |= new
        todo += new
    return found
