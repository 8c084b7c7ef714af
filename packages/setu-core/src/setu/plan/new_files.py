"""The state of a copy from a `DropSource`: the source's own ledger of the files it has delivered.

A pass commits once, with its rows and the ledger's changes, which wait under `seen/` until the
target is finalized. The ledger vouches for the target only beside a watermark: whatever forgets
that has every file loaded again.
"""

from __future__ import annotations

from collections.abc import Mapping

from setu.plan.model import JobPlan
from setu.spi.source import DropSource, Take
from setu.state.records import WATERMARK, Entries, State, Watermark, encode

LEDGER, PENDING = "files/", "seen/files/"
_DELETED = b"-"


def ledger(state: State) -> dict[str, bytes]:
    """With the changes that wait."""
    names = ((prefix, name) for prefix in (LEDGER, PENDING) for name in state.names(prefix))
    entries = {name.removeprefix(prefix): state.entries[name] for prefix, name in names}
    return {name: value for name, value in entries.items() if value != _DELETED}


def pending_entries(changes: Mapping[str, bytes | None]) -> Entries:
    return {PENDING + name: value or _DELETED for name, value in changes.items()}


def published_entries(state: State) -> Entries:
    waiting = {name.removeprefix("seen/"): state.entries[name] for name in state.names(PENDING)}
    entries = {name: None if value == _DELETED else value for name, value in waiting.items()}
    return entries | {WATERMARK: encode(Watermark("", None, None, []))}


def pick_up(job: JobPlan, drop: DropSource, state: State, take: Take | None = None) -> None:
    """Have the source choose the files that the state calls for."""
    due: Take = "all" if state.names(LEDGER) and not state.watermark else "new"
    due = "nothing" if state.names(PENDING) else "afresh" if job.options.full_refresh else due
    with job.source.calling("plan"):
        drop.pick_up(ledger(state), take or due, job.copies[0].target.mode != "append")
