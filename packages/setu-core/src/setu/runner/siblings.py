"""Unnamed copies of one stream into one target that differ only in their filter or query.

Each has state of its own, so an edited filter looks like a new copy. A filtered copy therefore
lists itself where the others will look.
"""

from __future__ import annotations

from collections.abc import Sequence

from setu.runner.checkpoints import State
from setu.runner.keys import Address, add_to_index, digest, read_index
from setu.runner.plan import Plan
from setu.runner.provenance import check_masks
from setu.runner.session import Session
from setu.spi.errors import ConfigError


def _family(session: Session, plan: Plan, address: Address) -> tuple[str, str]:
    """The scope of the copy that has no filter, and of the index of those that have one."""
    whole = plan.scope_at(address, session.options, unfiltered=True)
    return whole, digest(["siblings", whole])


def sibling_states(session: Session, plan: Plan) -> list[State]:
    """For a copy that has no state yet."""
    if session.options.name or not plan.found.has_rows:
        return []
    families = [_family(session, plan, each) for each in session.directory.addresses]
    indexes = session.load([index for _, index in families])
    scopes = [whole for whole, _ in families]
    scopes += (scope for entries in indexes.values() for scope in read_index(entries))
    return list(map(State, session.load(scopes).values()))


def check_siblings(session: Session, plan: Plan) -> None:
    for state in sibling_states(session, plan):
        check_masks(session, plan, state)
        had_cursor = state.watermark or (state.run and state.run.signature["cursor"])
        appends = plan.target.mode == "append" and plan.options.cursor and had_cursor
        if (appends or session.options.cdc) and not plan.full_refresh:
            raise ConfigError(
                f"{plan.found.name} has rows from this source under another filter or query; "
                "add --full-refresh to copy everything again, "
                "or give this copy a --name if its rows are others"
            )


def list_siblings(session: Session, plans: Sequence[Plan]) -> None:
    """For copies that have no state yet."""
    for plan in plans:
        filtered = plan.chain.filters or plan.options.query is not None
        if filtered and not session.options.name and plan.target.mode != "overwrite":
            _, index = _family(session, plan, session.directory.true)
            with session.writing(plan.name, "plan"):
                add_to_index(session.store, index, [plan.target.scope])
