"""Changes for a sink that cannot commit several tables together.

Each table commits its changes with a record of how far it got. The capture's position is saved
after the last of them, so it is the lowest, and a replay leaves out what a table already has.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from setu.cdc.state import CaptureState
from setu.execute.commit import Load
from setu.plan.model import JobPlan
from setu.record.model import Batch, Refusal
from setu.spi.sink import Target
from setu.state.records import KEPT, WATERMARK, State, encode

_APPLIED = "applied"


@dataclass
class _Applied:
    load: str
    member: dict[str, Any]
    """The stream's entry in `CaptureState.streams`, as of the table's last commit."""


class TableLoads(ExitStack):
    """A writer for each table, opened by its first change."""

    def __init__(self, job: JobPlan, targets: Mapping[str, Target]) -> None:
        super().__init__()
        self._job, self._targets, self._loads = job, targets, dict[str, Load]()
        self._written: set[str] = set()

    def write(self, batch: Batch, stream: str) -> Sequence[Refusal]:
        if not len(batch) and batch.parents is None:
            return ()
        if stream not in self._loads:
            self._loads[stream] = self.enter_context(
                Load(self._job, [self._targets[stream]], stream)
            )
        self._written.add(stream)
        return self._loads[stream].write(batch, stream)

    def commit(self, log: CaptureState, applied: Mapping[str, str]) -> CaptureState:
        """Commit each changed table, up to its place in `applied`. Save the result next."""
        members = dict(log.streams)
        for stream in sorted(self._written):
            scope = self._targets[stream].scope
            members[scope] = members[scope] | {"commit": log.epochs}
            record = _Applied(log.load, members[scope] | {"applied": applied[stream]})
            self._loads[stream].commit(scope, {_APPLIED: encode(record), WATERMARK: KEPT})
        self._written.clear()
        return replace(log, streams=members)


def with_tables_ahead(log: CaptureState, states: Mapping[str, State]) -> CaptureState:
    """Take in the commits that some tables made before a crash kept the position from moving."""
    found = {scope: _member(log, state) for scope, state in states.items()}
    ahead = {scope: each for scope, each in found.items() if each.get("commit", 0) > log.epochs}
    return replace(log, streams=log.streams | ahead)


def is_behind(log: CaptureState, scope: str, state: State) -> bool:
    """Whether the table lacks a commit that it once had, as after a restore."""
    return bool(_member(log, state).get("commit", 0) < log.streams[scope].get("commit", 0))


def _member(log: CaptureState, state: State) -> dict[str, Any]:
    applied = state.get(_APPLIED, _Applied)
    return applied.member if applied and applied.load == log.load else {}
