"""Hides stored source values, in rejects and samples, from a caller who may not see them.

A run masks what its own version declares. These functions add what it could not know: who is
asking, and what the pipeline has come to mask since.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import setu
from setu_pipelines import Definition, Pipeline, build, find_definition
from setu_pipelines.host import saved_definition
from setu_pipelines.store import Reject, Run, pipelines, runs, tables
from setu_server.api.dependencies import Caller
from setu_server.governance.policies.permissions import permits
from setu_server.governance.rollouts.samples import (
    declares_masks,
    redact_samples,
    redact_trial,
    shown_trials,
)
from setu_server.governance.rollouts.versions import Trial, in_force
from setu_server.store.jobs import find_job

_NO_PERMISSION = "hidden: the pipeline needs a permission that you do not hold"
_NEW_MASKS = "hidden: the pipeline's steps or masks have changed since; replay it to see why"
_NO_RUN = "hidden until its run is in the history"


def visible_rejects(caller: Caller, rejects: Sequence[Reject]) -> list[Reject]:
    @cache
    def runs_and_reason(run_id: str, pipeline: str | None) -> tuple[list[Run], str | None]:
        own = [run for run in runs.named_runs(caller.database, run_id) if run.pipeline == pipeline]
        reasons = (_reason_to_hide(caller, run) for run in own)
        return own, next(filter(None, reasons), None) if own else _NO_RUN

    def visible(reject: Reject) -> Reject:
        own, reason = runs_and_reason(reject.run_id, reject.pipeline)
        if reason:
            return replace(reject, row=dict.fromkeys(reject.row, setu.MASK), reasons=[reason])
        # An operator can preview the source, but a viewer has no other way to its columns.
        return reject if caller.token.has("operator") else _without_dropped_columns(reject, own)

    return list(map(visible, rejects))


def visible_verification(caller: Caller, result: dict[str, Any]) -> dict[str, Any]:
    if hides_samples(caller, result):
        return result | {"streams": redact_samples(result["streams"])}
    return result


def hides_samples(caller: Caller, result: dict[str, Any]) -> bool:
    """Whether the caller may see none of the values that this verification found."""
    if not (name := result["pipeline"]):
        return False
    last_run = next(runs.recent_runs(caller.database, tables.runs.c.pipeline == name), None)
    versions = _current_versions(caller, name, last_run)
    began = datetime.fromisoformat(result["started_at"]).timestamp()
    # A job compares the version that was in force when it was queued.
    if job := find_job(caller.database, result["id"]):
        began = datetime.fromisoformat(job.queued_at).timestamp()
    masked_since = any(
        declares_masks(each.definition) and (versions[1:] or _edited_at(caller, each) > began)
        for each in versions
    )
    return masked_since or not _permits(caller, versions)


def visible_trials(caller: Caller, name: str) -> list[Trial]:
    trials = shown_trials(caller.workspace, name)
    if _permits(caller, _current_versions(caller, name, None)):
        return trials
    return list(map(redact_trial, trials))


def _reason_to_hide(caller: Caller, run: Run) -> str | None:
    versions = _current_versions(caller, run.pipeline, run)
    if not _permits(caller, versions):
        return _NO_PERMISSION
    # Any changed step may give a source column the name that a mask covers.
    for each in (each for each in versions if declares_masks(each.definition)):
        now, then = each.storable(), run.recipe["data"]
        if any(now.get(key) != then.get(key) for key in ("defaults", "streams", "policy")):
            return _NEW_MASKS
    return None


def _without_dropped_columns(reject: Reject, own: Sequence[Run]) -> Reject:
    streams = [each for run in own for each in run.streams if each["stream"] == reject.stream]
    stages = {stage["stage"] for each in streams for stage in each["stages"]}
    if streams and stages <= {"read", "write"}:
        return reject
    copied = {n for each in streams for of in each["lineage"].values() for n in of["sources"]}
    dropped = {name: value for name, value in reject.row.items() if value and name not in copied}
    reasons = [setu.redact(reason, dropped.values()) for reason in reject.reasons]
    return replace(reject, row={**reject.row, **dict.fromkeys(dropped, setu.MASK)}, reasons=reasons)


def _current_versions(caller: Caller, name: str | None, run: Run | None) -> list[Pipeline]:
    """The latest version and the one in force, or the run's file; failing those, as it ran."""
    workspace, recipe = caller.workspace, run.recipe if run else {}
    with suppress(setu.ConfigError):
        if recipe.get("path") and not recipe["saved_as"]:
            return [build(workspace, find_definition(workspace, recipe["path"]))]
        found = saved_definition(workspace, name or ""), in_force(workspace, name or "")
        return [build(workspace, each) for each in {e.version: e for e in found}.values()]
    if not recipe:
        return []
    recorded = Definition(
        data=recipe["data"], folder=Path(recipe["folder"]), limited=recipe["limited"]
    )
    return [build(workspace, recorded)]


def _edited_at(caller: Caller, pipeline: Pipeline) -> float:
    definition = pipeline.definition
    if definition.saved_as:
        saved = pipelines.get_version(caller.database, definition.saved_as, definition.version)
        return datetime.fromisoformat(saved.saved_at).timestamp()
    return definition.path.stat().st_mtime if definition.path else float("inf")


def _permits(caller: Caller, versions: Sequence[Pipeline]) -> bool:
    return all(permits(caller.database, each, caller.token.actor) for each in versions)
