"""How a target was written, by the copy's checkpoint and by the history of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import setu
import setu.host
from setu_pipelines.store.journal import FINISHED, Run
from setu_pipelines.workspace import Workspace

_MIRRORS = "overwrite", "merge", "scd2"


@dataclass(frozen=True, kw_only=True)
class TargetRecord:
    """With no `mode`, nothing is known: some other tool, or another copy, made the target."""

    mode: setu.Mode | None = None
    key: Sequence[str] = ()
    cursor: str | None = None
    mirrors: bool = True
    """The copy leaves nothing in the target that its source lacks."""
    other: str | None = None
    """Another copy whose rows may be there."""
    stranger: bool = False
    """Only `other` has written there."""
    lineage: Mapping[str, Any] | None = None
    """Where the last run's columns came from, if there is no checkpoint to compare steps with."""


def target_records(
    workspace: Workspace, rehearsals: Sequence[setu.host.ExpectedRows], *, others: bool
) -> list[TargetRecord]:
    """One pass over the history serves them all. `others`: look for other copies' writes too."""
    searches = [_Search(each) for each in rehearsals]
    waiting = {
        each.plan.location: each
        for each in searches
        if each.rehearsal.exists and (others or each.rehearsal.last_run is None)
    }
    if waiting and workspace.has_history:
        from setu_pipelines.store.runs import runs_into

        destination = rehearsals[0].sink.identity
        for run in runs_into(workspace.database, searches[0].plan.target_key, destination):
            for stream in () if run.recipe["replay_of"] else run.streams:
                search = waiting.get(stream["target"])
                if search and wrote(stream) and search.settled_by(run, stream):
                    del waiting[stream["target"]]
            if not waiting:
                break
    return [each.result() for each in searches]


def wrote(stream: Mapping[str, Any]) -> bool:
    return bool(stream["status"] in FINISHED or stream["rows_written"] or stream["rows_resumed"])


class _Search:
    """Goes back through the writes to one target, until earlier ones cannot matter."""

    def __init__(self, rehearsal: setu.host.ExpectedRows) -> None:
        self.rehearsal, self.plan = rehearsal, rehearsal.plan
        self._record, self._others = TargetRecord(), list[tuple[Run, Mapping[str, Any]]]()
        if rehearsal.exists and (last := rehearsal.last_run):
            mirrors = last.mode in _MIRRORS and not last.cursor
            self._record = TargetRecord(
                mode=last.mode,
                key=last.key,
                cursor=last.cursor,
                mirrors=mirrors if last.mirrors is None else last.mirrors,
            )

    def settled_by(self, run: Run, stream: Mapping[str, Any]) -> bool:
        finished = stream["status"] in FINISHED
        if _is_own(self.rehearsal, self.plan, run, stream):
            if self._record.mode is None:
                self._record = _from_history(stream)
            # A run that deleted what it did not bring left no row of another's.
            whole = finished and _from_history(stream).mirrors and not stream.get("cdc")
            if whole or not self._record.mirrors:
                return True
        else:
            self._others.append((run, stream))
            if self._record.mode:
                return True
            del self._others[2:]
        return finished and _replaced(run, stream)

    def result(self) -> TargetRecord:
        if not self._others:
            return self._record
        (run, stream), stranger = self._others[0], self._record.mode is None
        if stranger and len(self._others) == 1 and _is_one_off(self.rehearsal, run, stream):
            return replace(self._record, lineage=stream["lineage"])
        other = f"the pipeline {run.pipeline}" if run.pipeline else f"run {run.reference}"
        return replace(self._record, other=other, stranger=stranger)


def _is_own(
    rehearsal: setu.host.ExpectedRows,
    plan: setu.host.StreamPlan,
    run: Run,
    stream: Mapping[str, Any],
) -> bool:
    """A filter changes the state key, and may be given only to compare a part of the rows."""
    if stream.get("state_key") == plan.state_key:
        return True
    if "state_key" in stream and rehearsal.last_run:
        return False
    same = (run.source, stream["stream"]) == (rehearsal.source.identity, plan.source.qualified_name)
    filtered = any(each["stage"].partition("#")[0] == "filter" for each in stream["stages"])
    return same and (not filtered or (rehearsal.filtered and "state_key" not in stream))


def _is_one_off(rehearsal: setu.host.ExpectedRows, run: Run, stream: Mapping[str, Any]) -> bool:
    """A first copy from the same source, which no pipeline goes on with."""
    first = stream["mode"] == "append" and stream.get("mirrors", False)
    return first and run.pipeline is None and run.source == rehearsal.source.identity


def _replaced(run: Run, stream: Mapping[str, Any]) -> bool:
    refreshed = run.recipe["full_refresh"] and stream["mode"] != "scd2"
    first = stream["mode"] == "append" and stream.get("mirrors", False)
    return bool(stream["mode"] == "overwrite" or refreshed or first)


def _from_history(stream: Mapping[str, Any]) -> TargetRecord:
    return TargetRecord(
        mode=stream["mode"],
        key=stream.get("key", ()),
        cursor=stream.get("cursor"),
        mirrors=stream.get("mirrors", stream["mode"] in _MIRRORS and not stream["watermark"]),
        lineage=stream["lineage"],
    )
