"""Starting, watching, cancelling and resuming runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from setu_pipelines.host import Remedy, remedies_in
from setu_pipelines.store import FINISHED, Page, Run, rejects, runs
from setu_pipelines.store.rejects import RejectTotals
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Caller, Operator, Reason, Viewer, WithReason
from setu_server.store import jobs, workers
from setu_server.store.jobs import Job
from setu_server.store.tables import OPEN
from setu_server.worker import leases, queue

router = APIRouter(tags=["runs"])
_FAILED = "failed", "interrupted"


class RunOptions(WithReason):
    params: dict[str, str] = Field(default={}, description="Values for the document's parameters.")
    full_refresh: bool = Field(
        default=False, description="Forget the watermark, and replace the rows."
    )
    restart: bool = Field(
        default=False, description="Drop an unfinished run, and do not resume it."
    )
    follow: bool = Field(default=False, description="Keep copying what is new, until cancelled.")


class RunStatus(BaseModel):
    """Ask again to follow it: the counts move with every commit."""

    id: str
    pipeline: str | None
    status: str = Field(
        description="queued, running, succeeded, partial (finished, but rows are set aside), "
        "failed, cancelled or interrupted."
    )
    error: str | None
    remedies: list[Remedy] = Field(description="The settings that `error` advises.")
    retrying: bool = Field(description="Whether it is queued or running after `error`.")
    retry_at: str | None = Field(description="When it is tried again, if it waits for that.")
    waits_for: str | None = Field(description="The pipeline's run that this one is queued behind.")
    job: Job | None = Field(description="None for a run that the command line made.")
    run: Run | None = Field(description="None until it has started.")
    rejects: RejectTotals | None = Field(description="What has become of its rejects.")


class RunStream(BaseModel):
    stream: str
    target: str
    status: str
    rows_written: int
    rows_quarantined: int


@dataclass(frozen=True, kw_only=True)
class ListedRun(Run):
    """`status` and `error` are those that `runs/ID` gives."""

    retrying: bool
    open_rejects: int
    """Those of its rejects that are still in quarantine."""


@router.post("/pipelines/{name}/runs", status_code=202)
def start_run(caller: Operator, name: str, start: RunOptions | None = None) -> RunStatus:
    """If the same run waits for another try, that one is tried now, and is the reply."""
    start = start or RunOptions()
    for latest in False, True:  # a canary may put the latest in force as the run begins
        documents.saved_pipeline(caller, name, start.params, latest=latest)
    following = jobs.following_job(caller.database, name)
    if following and not following.cancelling and not (start.follow and following.retry_at):
        raise jobs.JobStateError(
            f"{name} is following its source, as {following.id}; stop that first"
        )
    job = queue.enqueue(caller.workspace, name, caller.token.actor, **dict(start))
    return get_run(caller, job.id)


@router.get("/runs")
def list_runs(
    caller: Viewer, paging: Browsing, pipeline: str | None = None, status: str | None = None
) -> Page[ListedRun]:
    """Those that have started, newest first, without their `streams` and `recipe`."""
    page = runs.list_runs(caller.database, pipeline=pipeline, status=status, **vars(paging))
    own = jobs.find_jobs(caller.database, [each.run_id for each in page.items])
    counted = zip(page.items, rejects.open_by_run(caller.database, page.items), strict=True)
    found = (
        ListedRun(**vars(each) | _standing(own.get(each.reference), each), open_rejects=rows)
        for each, rows in counted
    )
    # A failed attempt is not a failed run, if there will be another.
    return Page([e for e in found if status not in _FAILED or e.status not in OPEN], page.next)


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
    if not (either := job or run):
        raise HTTPException(404, f"there is no run {id!r}; it may have been purged")
    return RunStatus(
        id=id,
        pipeline=either.pipeline,
        **(standing := _standing(job, run)),
        remedies=remedies_in(standing["error"]),
        retry_at=job.retry_at if job else None,
        waits_for=leases.job_ahead(caller.database, job) if job else None,
        job=job,
        run=run,
        rejects=rejects.totals_of_run(caller.database, run) if run else None,
    )


def _standing(job: Job | None, run: Run | None) -> dict[str, Any]:
    """The one state of a run and its job. A failed job's run may have been finished by hand."""
    over = job and run and run.status in FINISHED and job.status not in OPEN
    latest = run if over else job or run
    assert latest
    going = run.error if run and run.status == latest.status == "running" else None
    error = going or latest.error
    retrying = bool(error) and latest.status in OPEN
    return {"status": latest.status, "error": error, "retrying": retrying}


@router.get("/runs/{id}/streams")
def list_run_streams(caller: Viewer, paging: Browsing, id: str) -> Page[RunStream]:
    """By name."""
    run = get_run(caller, id).run
    found = (RunStream(**each) for each in (run.streams if run else ()))
    return paging.of(found, lambda each: f"{each.stream} {each.target}")


@router.get("/runs/{id}/attempts")
def list_attempts(caller: Viewer, paging: Browsing, id: str) -> Page[workers.Attempt]:
    """Which worker made each try at its job, and took each part that was given out."""
    get_run(caller, id)
    found = workers.list_attempts(caller.database, id)
    return paging.of(found, lambda each: f"{each.started_at} {each.part}")


@router.post("/runs/{id}/retry")
def retry_run(caller: Operator, id: str, reason: Reason) -> RunStatus:
    """Try it now, if it waits for its next try."""
    job = _require_job(caller, id, "it tries again by itself")
    caller.permitted(documents.saved_pipeline(caller, job.pipeline))
    queue.retry_job(caller.database, id, caller.token.actor, reason)
    return get_run(caller, id)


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
