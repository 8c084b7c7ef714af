"""Hides the sample rows of a trial once a later version masks a column."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import setu
from setu_pipelines import Definition, Workspace
from setu_pipelines.host import saved_definition
from setu_server.governance.rollouts.versions import Trial, list_trials


def shown_trials(workspace: Workspace, name: str) -> list[Trial]:
    """Newest first. A trial already masks what its own two versions declare."""
    latest, trials = saved_definition(workspace, name), list_trials(workspace.database, name)
    if not declares_masks(latest):
        return trials
    return [each if each.version == latest.version else redact_trial(each) for each in trials]


def declares_masks(definition: Definition) -> bool:
    """Read from the document, since a mask step whose key is not set here cannot be built."""
    return bool(re.search(r"'(mask|sensitive)':", repr(definition.data)))


def redact_trial(trial: Trial) -> Trial:
    if "streams" not in trial.report:
        return trial
    streams = redact_samples(trial.report["streams"])
    return replace(trial, report=trial.report | {"streams": streams})


def redact_samples(streams: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Masks every value, since another version may give a sensitive column any name."""

    def hidden(sample: dict[str, Any]) -> dict[str, Any]:
        masks = {k: dict.fromkeys(sample[k], setu.MASK) for k in ("key", "source", "target")}
        return sample | masks | {"reasons": []}

    return [each | {"samples": list(map(hidden, each["samples"]))} for each in streams]
