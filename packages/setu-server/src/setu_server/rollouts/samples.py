"""Showing trials without the values that a later version holds sensitive."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import setu
from setu_pipelines.documents.pipeline import Pipeline, build, saved_definition
from setu_pipelines.workspace import Workspace
from setu_server.rollouts.store import Trial, list_trials


def shown_trials(workspace: Workspace, name: str) -> list[Trial]:
    """Newest first. A trial's own two versions were seen to when it was made."""
    latest, trials = saved_definition(workspace, name), list_trials(workspace.database, name)
    earlier = [
        each for each in trials if each.version != latest.version and "streams" in each.report
    ]
    if not (earlier and _hides_columns(build(workspace, latest))):
        return trials
    return [_without_values(each) if each in earlier else each for each in trials]


def _hides_columns(pipeline: Pipeline) -> bool:
    every = map(pipeline.settings, pipeline.steps)
    return any(s.sensitive or any(step.spec.kind == "mask" for step in s.steps) for s in every)


def _without_values(trial: Trial) -> Trial:
    """All of them, since that version may have given a sensitive column any name."""

    def hidden(sample: dict[str, Any]) -> dict[str, Any]:
        sides = "key", "source", "target"
        return sample | {side: dict.fromkeys(sample[side], setu.MASK) for side in sides}

    streams = [s | {"samples": list(map(hidden, s["samples"]))} for s in trial.report["streams"]]
    return replace(trial, report=trial.report | {"streams": streams})
