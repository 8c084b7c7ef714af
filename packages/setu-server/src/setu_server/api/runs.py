"""Starting, watching, cancelling and resuming runs."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from setu_pipelines.store import FINISHED, Page, Run, runs
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Caller, Operator, Reason, Viewer, WithReason
from setu_server.store import jobs
from setu_server.store.jobs import Job
from setu_server.store.tables import OPEN
from setu_server.worker import queue

router = APIRouter(tags=["runs"])


class RunOptions(WithReason):
    params: dict[str, str] = Field(default={}, description="Values for the document's parameters.")
    full_refresh: bool = Field(
        default=False, description="Forget the watermark, and replace the rows."
    )
    restart: bool = Field(
        default=False, description="Drop an unfinished run, and do not resume it."
    )


class RunStatus(BaseModel):
    """Ask again to follow it: the counts move with every commit."""

    id: str
    pipeline: str | None
    status: str = Field(
        description="queued, running, succeeded, partial (finished, but rows are set aside), "
        "failed, cancelled or interrupted."
    )
    error: str | None
    job: Job | None = Field(description="None for a run that the command line made.")
    run: Run | None = Field(description="None until it has started.")


@router.post("/pipelines/{name}/runs", status_code=202)
def start_run(caller: Operator, name: str, start: RunOptions | None = None) -> RunStatus:
    start = start or RunOptions()
    for latest in False, True:  # a canary may put the latest in force as the run begins
        documents.saved_pipeline(caller, name, start.params, latest=latest)
    job = queue.enqueue(caller.workspace, name, caller.token.actor, **dict(start))
    return get_run(caller, job.id)


@router.get("/runs")
def list_runs(
    caller: Viewer, paging: Browsing, pipeline: str | None = None, status: str | None = None
) -> Page[Run]:
    """Those that have started, newest first, without their `streams` and `recipe`."""
    return runs.list_runs(caller.database, pipeline=pipeline, status=status, **vars(paging))


@router.get("/jobs")
def list_jobs(
    caller: Viewer,
    paging: Browsing,
    pipeline: str | None = None,
    status: str | None = None,
    kind: str | None = None,
) -> Page[Job]:
    """The queue, newest first. A job's id is its run's."""
    return jobs.list_jobs(
        caller.database, pipeline=pipeline, status=status, kind=kind, **vars(paging)
    )


@router.get("/runs/{id}")
def get_run(caller: Viewer, id: str) -> RunStatus:
    job, run = jobs.find_job(caller.database, id), runs.find_run(caller.database, id)
    # A failed job's run may have been finished since, by the command line.
    over = job and run and run.status in FINISHED and job.status not in OPEN
    if not (latest := run if over else job or run):
        raise HTTPException(404, f"there is no run {id!r}; it may have been purged")
    return RunStatus(
        id=id, pipeline=latest.pipeline, status=latest.status, error=latest.error, job=job, run=run
    )


@router.post("/runs/{id}/cancel")
def cancel_run(caller: Operator, id: str, reason: Reason) -> RunStatus:
    """A run or a backfill stops at its next batch, and can be resumed."""
    _require_job(caller, id, "stop it where it was started")
    queue.cancel_job(caller.database, id, caller.token.actor, reason)
    return get_run(caller, id)


@router.post("/runs/{id}/resume", status_code=202)
def resume_run(caller: Operator, id: str, reason: Reason) -> RunStatus:
    """Go on from its last commit."""
    documents.saved_pipeline(
        caller, _require_job(caller, id, f"give `setu runs resume {id}`").pipeline
    )
    queue.resume_job(caller.workspace, id, caller.token.actor, reason)
    return get_run(caller, id)


def _require_job(caller: Caller, id: str, remedy: str) -> Job:
    if job := get_run(caller, id).job:
        return job
    raise jobs.JobStateError(f"{id} did not come from this server's queue; {remedy}")
