"""Whether an unfinished run still has work to do, by what history shows of later runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import setu
import setu.host
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import FINISHED, OvertakenError, Run, timestamp
from setu_pipelines.store.runs import recent_runs
from setu_pipelines.store.tables import runs


def require_resumable(database: Database, run: Run) -> None:
    """Raise if the run has finished, or if later runs have left it nothing to do."""
    if run.status in FINISHED:
        raise setu.ConfigError(f"run {run.reference} has finished, so there is nothing to resume")
    require_no_repeat(database, run)
    if run.streams:
        found = _finished_later(database, run, run.streams)
        later = next(iter(found.values())) if len(found) == len(run.streams) else None
    else:
        since = (runs.c.started_at > run.started_at) & runs.c.status.in_(FINISHED)
        later = next(
            (each for each in recent_runs(database, since) if _same_recipe(run, each)), None
        )
    if later:
        raise OvertakenError(
            f"run {later.reference} has since made the same copy, so {run.reference} is void "
            "and there is nothing to resume"
        )


def require_no_repeat(
    database: Database, run: Run, plans: Sequence[setu.host.StreamPlan] = ()
) -> None:
    """Raise if going on with this unfinished run would append rows that a later one has.

    `plans` carry what the destination knows of runs that are not in this history.
    """
    appended = [
        each
        for each in run.streams
        if each["mode"] == "append" and not any(map(each.get, ("cursor", "watermark", "cdc")))
    ]
    found = {
        name: each.reference for name, each in _finished_later(database, run, appended).items()
    }
    own = {each.get("state_key") for each in appended}
    for plan in (plan for plan in plans if plan.state_key in own):
        other, at = plan.last_finished or (run.run_id, run.started_at)
        if other != run.run_id and timestamp(datetime.fromisoformat(at)) > run.started_at:
            found[plan.source.qualified_name] = other
    for stream, later in found.items():
        raise OvertakenError(
            f"run {later} has since made the same copy of {stream}, so "
            f"{run.reference} is void and there is nothing to resume; to append the rows "
            "again, start a run with a new id"
        )


def _finished_later(
    database: Database, run: Run, streams: Sequence[Mapping[str, Any]]
) -> dict[str, Run]:
    """By stream, another run that finished its copy after `run` began."""
    waiting, found = {each["stream"]: each for each in streams}, {}
    for other in recent_runs(database, runs.c.updated_at > run.started_at) if waiting else ():
        if other.reference == run.reference or other.recipe["replay_of"]:
            continue
        for theirs in other.streams:
            ours = waiting.get(theirs["stream"])
            # Format 1 does not say when a stream finished.
            ended = theirs.get("finished_at") or other.started_at * (theirs["status"] in FINISHED)
            if ours and ended > run.started_at and _same_copy(run, ours, other, theirs):
                found[theirs["stream"]] = other
                del waiting[theirs["stream"]]
        if not waiting:
            break
    return found


def _same_copy(run: Run, ours: Mapping[str, Any], other: Run, theirs: Mapping[str, Any]) -> bool:
    if "state_key" in ours and "state_key" in theirs:
        return bool(ours["state_key"] == theirs["state_key"])
    ends = {(each.source, each.destination) for each in (run, other)}
    return len(ends) == 1 and ours["target"] == theirs["target"] and _same_recipe(run, other)


def _same_recipe(run: Run, other: Run) -> bool:
    keys = ("params", "replay_of") if run.pipeline else ("params", "replay_of", "data")
    return run.pipeline == other.pipeline and all(run.recipe[k] == other.recipe[k] for k in keys)
