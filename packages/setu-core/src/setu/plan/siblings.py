"""Unnamed copies of one stream into one target that differ only in their filter or query.

Each has state of its own, so an edited filter looks like a new copy. A filtered copy therefore
lists itself in an index, where the others will look.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from setu.plan.model import CopyPlan, JobPlan
from setu.state.keys import Address, add_to_index, digest, read_index
from setu.state.records import State


def _family(job: JobPlan, plan: CopyPlan, address: Address) -> tuple[str, str]:
    """The scope of the copy that has no filter, and of the index of those that have one."""
    whole = plan.scope_at(address, job.options, unfiltered=True)
    return whole, digest(["siblings", whole])


def sibling_states(job: JobPlan, plans: Sequence[CopyPlan]) -> defaultdict[str, dict[str, State]]:
    """For copies that have no state yet: by their scopes, and then by the siblings'."""
    families = [
        (plan.scope, *_family(job, plan, address))
        for plan in plans
        if plan.existing.has_rows and not job.options.name
        for address in job.directory.addresses
    ]
    indexes = job.store.load([index for _, _, index in families])
    pairs = [
        (scope, sibling)
        for scope, whole, index in families
        for sibling in (whole, *read_index(indexes[index].entries))
    ]
    stored, found = (
        job.store.load([sibling for _, sibling in pairs]),
        defaultdict[str, dict[str, State]](dict),
    )
    for scope, sibling in pairs:
        if stored[sibling].entries:
            found[scope][sibling] = stored[sibling]
    return found


def list_as_sibling(job: JobPlan, plan: CopyPlan) -> None:
    """For a copy that has no state yet."""
    filtered = plan.chain.filters or plan.options.query is not None
    if filtered and not job.options.name and plan.target.mode != "overwrite":
        _, index = _family(job, plan, job.directory.true)
        with job.sink.calling("plan", plan.name):
            add_to_index(job.store.backend, index, [plan.scope])
