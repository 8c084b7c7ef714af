"""How a target was written, by the copy's checkpoint and by the history of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.runs.legacy import legacy_filtered
from setu_pipelines.store.home import Store
from setu_pipelines.store.journal import FINISHED, Run, wrote

_MIRRORS = "overwrite", "merge", "scd2"


@dataclass(frozen=True, kw_only=True)
class TargetHistory:
    """With no `mode`, nothing is known: some other tool, or another copy, made the target."""

    mode: setu.Mode | None = None
    key: Sequence[str] = ()
    cursor: str | None = None
    mirrors: bool = True
    """The copy leaves nothing in the target that its source lacks."""
    other: str | None = None
    """Another copy whose rows may be there."""
    only_other: bool = False
    """Only `other` has written there."""
    lineage: Mapping[str, Any] | None = None
    """Where the last run's columns came from, if there is no checkpoint to compare steps with."""


def target_histories(
    store: Store, streams: Sequence[setu.host.ExpectedRows], *, others: bool
) -> list[TargetHistory]:
    """One pass over the history serves them all. `others`: look for other copies' writes too."""
    searches = [_Search(each) for each in streams]
    waiting = {
        each.plan.location: each
        for each in searches
        if each.expected.exists and (others or each.expected.last_run is None)
    }
    if waiting and store.has_history:
        destination = streams[0].sink.identity
        for run in stored.runs.runs_into(store.database, searches[0].plan.target_key, destination):
            for stream in () if run.recipe["replay_of"] else run.streams:
                search = waiting.get(stream["target"])
                if search and wrote(stream) and search.ends_at(run, stream):
                    del waiting[stream["target"]]
            if not waiting:
                break
    return [each.result() for each in searches]


class _Search:
    """Goes back through the writes to one target, until earlier ones cannot matter."""

    def __init__(self, expected: setu.host.ExpectedRows) -> None:
        self.expected, self.plan = expected, expected.plan
        self._record, self._others = TargetHistory(), list[tuple[Run, Mapping[str, Any]]]()
        if expected.exists and (last := expected.last_run):
            mirrors = last.mode in _MIRRORS and not last.cursor
            self._record = TargetHistory(
                mode=last.mode,
                key=last.key,
                cursor=last.cursor,
                mirrors=mirrors if last.mirrors is None else last.mirrors,
            )

    def ends_at(self, run: Run, stream: Mapping[str, Any]) -> bool:
        finished = stream["status"] in FINISHED
        if _is_own(self.expected, self.plan, run, stream):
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

    def result(self) -> TargetHistory:
        if not self._others:
            return self._record
        (run, stream), only_other = self._others[0], self._record.mode is None
        if only_other and len(self._others) == 1 and _is_one_off(self.expected, run, stream):
            return replace(self._record, lineage=stream["lineage"])
        other = f"the pipeline {run.pipeline}" if run.pipeline else f"run {run.reference}"
        return replace(self._record, other=other, only_other=only_other)


def _is_own(
    expected: setu.host.ExpectedRows,
    plan: setu.host.StreamPlan,
    run: Run,
    stream: Mapping[str, Any],
) -> bool:
    """A filter changes the state key, and may be given only to compare a part of the rows."""
    if stream.get("state_key") == plan.state_key:
        return True
    if "state_key" in stream and expected.last_run:
        return False
    same = (run.source, stream["stream"]) == (expected.source.identity, plan.source.qualified_name)
    filtered = stream["filtered"] if "filtered" in stream else legacy_filtered(stream)
    return same and (not filtered or (expected.filtered and "state_key" not in stream))


def _is_one_off(expected: setu.host.ExpectedRows, run: Run, stream: Mapping[str, Any]) -> bool:
    """A first copy from the same source, which no pipeline goes on with."""
    first = stream["mode"] == "append" and stream.get("mirrors", False)
    return first and run.pipeline is None and run.source == expected.source.identity


def _replaced(run: Run, stream: Mapping[str, Any]) -> bool:
    refreshed = run.recipe["full_refresh"] and stream["mode"] != "scd2"
    first = stream["mode"] == "append" and stream.get("mirrors", False)
    return bool(stream["mode"] == "overwrite" or refreshed or first)


def _from_history(stream: Mapping[str, Any]) -> TargetHistory:
    return TargetHistory(
        mode=stream["mode"],
        key=stream.get("key", ()),
        cursor=stream.get("cursor"),
        mirrors=stream.get("mirrors", stream["mode"] in _MIRRORS and not stream["watermark"]),
        lineage=stream["lineage"],
    )
