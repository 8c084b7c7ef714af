"""Moving a whole database as a job, through whichever extension does migrations."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

import setu
from setu_pipelines import Pipeline, RunRequest, Workspace
from setu_server.store.jobs import Job
from setu_server.worker.outcomes import Outcome, finished
from setu_server.worker.reports import reporting

_MOST_LINES = 50


def move_database(
    workspace: Workspace,
    pipeline: Pipeline,
    request: RunRequest,
    finish: bool = False,
    tell: Callable[[str], None] = lambda line: None,
) -> Mapping[str, Any]:
    done: Mapping[str, Any] | None = workspace.hook.setu_move_database(
        workspace=workspace, pipeline=pipeline, request=request, finish=finish, tell=tell
    )
    if done is None:
        raise setu.ConfigError(
            f"{pipeline.name} is no migration; install setu-migrate, and add the key `migrate`"
        )
    return done


def run_migration(
    workspace: Workspace, pipeline: Pipeline, job: Job, cancel: threading.Event
) -> Outcome:
    """Its result has `lines` and `tables` as it goes, and at the end its `summary`."""
    with reporting(workspace.database, job) as result:

        def tell(line: str) -> None:
            if line.startswith("caught up"):
                result.update(following=True, lines=[])
            elif not line.startswith(("left out: ", "note: ")):  # the summary has those
                result["lines"] = [*result.get("lines", ()), workspace.redact(line)][-_MOST_LINES:]

        def observe(event: setu.Event) -> None:
            if isinstance(event, setu.Progress):
                rows = event.stream.rows_written + event.stream.rows_resumed
                tables = result.get("tables", {})
                result["tables"] = tables | {
                    event.stream.stream: max(rows, tables.get(event.stream.stream, 0))
                }
            elif isinstance(event, setu.Notice):
                tell(event.message)

        # Only the first attempt drops what there is: a later one goes on from the first.
        restart = job.options["restart"] and job.attempts == 1
        follow, finish = job.options["follow"], job.options["finish"]
        request = RunRequest(cancel=cancel, observe=observe, follow=follow, restart=restart)
        done = move_database(workspace, pipeline, request, finish, tell)
        # A verification's samples are shown only by the routes that hide what a caller may not see.
        check = done["verification"] and done["verification"]["id"]
        result["summary"] = {**done, "verification": check}
    if done["status"] == "different":
        return Outcome("failed", done["error"])
    if done["status"] == "cancelled":
        return Outcome("cancelled")
    return finished(done["rows_set_aside"], job.pipeline)
