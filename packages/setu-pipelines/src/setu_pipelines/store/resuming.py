"""Whether an unfinished run still has work to do, by what history shows of later runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import setu
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import FINISHED, OvertakenError, Run
from setu_pipelines.store.runs import recent_runs
from setu_pipelines.store.tables import runs


def require_resumable(database: Database, run: Run) -> None:
    """Raise if the run has finished, or if later runs have left it nothing to do."""
    if run.status in FINISHED:
        raise setu.ConfigError(f"run {run.reference} has finished, so there is nothing to resume")
    require_no_repeat(database, run)
    if run.streams:
        later = [_overtaker(database, run, stream) for stream in run.streams]
    else:
        same = (runs.c.started_at > run.started_at) & runs.c.status.in_(FINISHED)
        alike = (each for each in recent_runs(database, same) if _same_recipe(run, each))
        later = [next(alike, None)]
    if all(later) and later[0]:
        raise OvertakenError(
            f"run {later[0].reference} has since made the same copy, so {run.reference} is void "
            "and there is nothing to resume"
        )


def require_no_repeat(database: Database, run: Run) -> None:
    """Raise if going on with this unfinished run would append rows that a later one has."""
    for stream in run.streams:
        whole = not (stream.get("cursor") or stream["watermark"] or stream.get("cdc"))
        if stream["mode"] == "append" and whole and (later := _overtaker(database, run, stream)):
            raise OvertakenError(
                f"run {later.reference} has since made the same copy of {stream['stream']}, so "
                f"{run.reference} is void and there is nothing to resume; to append the rows "
                "again, start a run with a new id"
            )


def _overtaker(database: Database, run: Run, stream: Mapping[str, Any]) -> Run | None:
    """Another run that finished this stream's copy after `run` began."""
    for other in recent_runs(database, runs.c.updated_at > run.started_at):
        for each in (
            other.streams
            if other.reference != run.reference and not other.recipe["replay_of"]
            else ()
        ):
            if "state_key" in stream and "state_key" in each:
                same = stream["state_key"] == each["state_key"]
            else:
                same = (run.source, run.destination, stream["stream"], stream["target"]) == (
                    (other.source, other.destination, each["stream"], each["target"])
                )
            ended = each["status"] in FINISHED
            if same and (each.get("finished_at") or ended * other.started_at) > run.started_at:
                return other
    return None


def _same_recipe(run: Run, other: Run) -> bool:
    keys = ("params", "replay_of") if run.pipeline else ("params", "replay_of", "data")
    return run.pipeline == other.pipeline and all(run.recipe[k] == other.recipe[k] for k in keys)
