"""How a target was written, by the copy's checkpoint and by the history of runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import setu
from setu_pipelines.store.journal import FINISHED, Run
from setu_pipelines.workspace import Workspace

_MIRRORS = "overwrite", "merge", "scd2"
_Write = tuple[Run, Mapping[str, Any]]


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


def target_record(workspace: Workspace, rehearsal: setu.Rehearsal) -> TargetRecord:
    record = TargetRecord()
    if not rehearsal.exists:
        return record
    last, seen = rehearsal.last_run, False
    if last:
        mirrors = (
            last.mode in _MIRRORS and not last.cursor if last.mirrors is None else last.mirrors
        )
        record = TargetRecord(mode=last.mode, key=last.key, cursor=last.cursor, mirrors=mirrors)
    others: list[_Write] = []
    for run, stream in _writes(workspace, rehearsal):
        if _is_own(rehearsal, run, stream):
            if not (last or seen):
                record = _from_history(stream)
            seen = True
            # A run that deleted what it did not bring left no row of another's.
            whole = _from_history(stream).mirrors and not stream.get("cdc")
            if (whole and stream["status"] in FINISHED) or not record.mirrors:
                break
        else:
            others.append((run, stream))
            if seen or last or len(others) > 1:
                break
        if stream["status"] in FINISHED and _replaced(run, stream):
            break
    if not others:
        return record
    (run, stream), stranger = others[0], not (seen or last)
    if stranger and len(others) == 1 and _is_one_off(rehearsal, run, stream):
        return replace(record, lineage=stream["lineage"])
    other = f"the pipeline {run.pipeline}" if run.pipeline else f"run {run.reference}"
    return replace(record, other=other, stranger=stranger)


def _writes(workspace: Workspace, rehearsal: setu.Rehearsal) -> Iterator[_Write]:
    """The runs that wrote to the target, newest first."""
    if not workspace.has_history:
        return
    from setu_pipelines.store.runs import runs_into

    plan, destination = rehearsal.plan, rehearsal.sink.identity
    for run in runs_into(workspace.database, plan.target_key, destination):
        for stream in () if run.recipe["replay_of"] else run.streams:
            spelled = (run.destination, stream["target"]) == (destination, plan.location)
            wrote = stream["status"] in FINISHED or stream["rows_written"] or stream["rows_resumed"]
            if wrote and (spelled or stream.get("target_key") == plan.target_key):
                yield run, stream


def _is_own(rehearsal: setu.Rehearsal, run: Run, stream: Mapping[str, Any]) -> bool:
    """A filter changes the state key, and may be given only to compare a part of the rows."""
    plan = rehearsal.plan
    if stream.get("state_key") == plan.state_key:
        return True
    if "state_key" in stream and rehearsal.last_run:
        return False
    same = (run.source, stream["stream"]) == (rehearsal.source.identity, plan.source.qualified_name)
    filtered = any(each["stage"].partition("#")[0] == "filter" for each in stream["stages"])
    return same and (not filtered or (rehearsal.filtered and "state_key" not in stream))


def _is_one_off(rehearsal: setu.Rehearsal, run: Run, stream: Mapping[str, Any]) -> bool:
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
