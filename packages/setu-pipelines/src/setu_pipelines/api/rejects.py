"""Replaying rejected rows."""

from __future__ import annotations

import setu
from setu_pipelines.api.pipelines import pipeline_of_run
from setu_pipelines.api.runs import as_copy, runner
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.rejects.replay import Replay, Replayed, replay_open_rejects
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.store import Run, rejects, runs
from setu_pipelines.workspace import Workspace


def replay_rejects(
    workspace: Workspace, replay: Replay, request: RunRequest | None = None
) -> Replayed:
    """Put open rejects through their pipeline again. Each lands once, even after a crash."""

    def pipeline_of(run: Run) -> Pipeline:
        current = replay.definition or True
        found = pipeline_of_run(workspace, run, replay.params, replay.locations, current=current)
        return as_copy(workspace, found)

    return replay_open_rejects(runner(workspace), pipeline_of, replay, request or RunRequest())


def pipelines_with_rejects(
    workspace: Workspace, *, pipeline: str | None, run_id: str | None, stream: str | None
) -> list[Pipeline]:
    """The pipelines whose open rejects these are: as they are now, or as they were if removed."""
    database, found = workspace.database, []
    which = {"pipeline": pipeline, "stream": stream} | rejects.of_run(database, run_id)
    groups = rejects.count_rejects(database, "pipeline", "run_id", "flow", status="open", **which)
    for group in {each["pipeline"]: each for each in groups}.values():
        run = runs.run_of_copy(database, group["run_id"], group["flow"])
        try:
            found.append(pipeline_of_run(workspace, run, current=True))
        except setu.ConfigError:
            found.append(pipeline_of_run(workspace, run))
    return found
