"""How an attempt at a job ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import setu
from setu_pipelines import Workspace
from setu_pipelines.store import OvertakenError


@dataclass(frozen=True)
class Outcome:
    """The job is queued again after `retry`, which counts as a failure, and after `postponed`."""

    status: Literal["succeeded", "partial", "failed", "cancelled", "retry", "postponed"]
    error: str | None = None
    result: Mapping[str, Any] | None = None


def finished(rows_set_aside: int, runs: str) -> Outcome:
    """Another try would set the same rows aside, so a partial job is not queued again."""
    if not rows_set_aside:
        return Outcome("succeeded")
    rows = "1 row is" if rows_set_aside == 1 else f"{rows_set_aside:,} rows are"
    return Outcome("partial", f"{rows} set aside; see `setu rejects list {runs}`")


def failure(workspace: Workspace, error: Exception) -> Outcome:
    message = workspace.explain(error)
    if isinstance(error, OvertakenError):
        return Outcome("cancelled", message)
    if isinstance(error, setu.AlreadyRunningError):
        return Outcome("postponed", message)
    if isinstance(error, setu.TransientError | setu.FencedError):
        return Outcome("retry", message)
    untouched = isinstance(error, setu.ConfigError) and error.stats is None
    return Outcome("failed", message, {"refused": True} if untouched else None)
