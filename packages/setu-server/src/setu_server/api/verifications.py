"""Comparing a pipeline's source with its copy."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

import setu
from setu_pipelines import VerifyRequest, verify_pipeline
from setu_pipelines.host import Sample, StreamResult, with_last_params
from setu_pipelines.store import Page, verifications
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Operator, Reason, Viewer, WithReason
from setu_server.api.errors import refused_as
from setu_server.api.exports import differences_csv
from setu_server.api.redaction import hides_samples, visible_verification
from setu_server.governance.rollouts.samples import redact_samples
from setu_server.store.differences import read_differences
from setu_server.store.jobs import Job, JobStateError, find_job
from setu_server.store.tables import OPEN
from setu_server.worker import queue
from setu_server.worker.verification import with_key

router = APIRouter(tags=["verify"])


class VerifyOptions(WithReason):
    params: dict[str, str] = Field(
        default={}, description="Values for the document's parameters; by default its last run's."
    )
    streams: list[str] = Field(default=[], description="Only these of the pipeline's streams.")
    key: list[str] = Field(
        default=[], description="Columns that identify a row, for a stream that has no key."
    )
    ignore: list[str] = Field(default=[], description="Target columns to leave out.")
    repair: bool = Field(default=False, description="Rewrite the rows that differ.")
    agreed: dict[str, int] | None = Field(
        default=None, description="By stream, the most rows that a repair may overwrite or delete."
    )


class Verification(BaseModel):
    id: str
    pipeline: str | None
    source: str
    destination: str
    status: str = Field(
        description="equal, different, repaired, changing (the rows that differ are still being "
        "written, so nothing is proved), failed or cancelled; or, for a job, queued or running."
    )
    params: dict[str, str] = Field(default={}, description="Those that it used, less secrets.")
    started_at: str
    seconds: float
    error: str | None
    rows_source: int
    rows_target: int
    missing: int
    extra: int
    different: int
    set_aside: int = Field(default=0, description="Of those, the rows that could not be copied.")
    quarantined: int
    changing: int = 0
    repaired: int
    streams: list[StreamResult] = Field(default=[], description="Lists leave this empty.")
    job: Job | None = Field(
        default=None,
        description="If it is a job: its `result` has `progress`, and how many differences are "
        "`kept` for export. Lists leave this out.",
    )


@dataclass(frozen=True, kw_only=True)
class ListedSample(Sample):
    number: int


@router.post("/pipelines/{name}/verify")
def verify(caller: Operator, name: str, wanted: VerifyOptions | None = None) -> Verification:
    """The reply comes when it is done. Differences are a result, and not an error."""
    wanted = wanted or VerifyOptions()
    pipeline = documents.saved_pipeline(caller, name, wanted.params)
    pipeline = caller.permitted(with_last_params(caller.workspace, pipeline))
    request = VerifyRequest(**wanted.model_dump(include={"streams", "ignore", "repair", "agreed"}))
    pipeline = with_key(caller.workspace, pipeline, wanted.key)
    if wanted.repair:
        caller.record("pipeline.repair", name, wanted.reason, params=pipeline.storable_params)
    return Verification(**verify_pipeline(caller.workspace, pipeline, request).summary())


@router.post("/pipelines/{name}/verifications", status_code=202)
def start_verification(
    caller: Operator, name: str, wanted: VerifyOptions | None = None
) -> Verification:
    """Queue it as a job, and ask `verifications/ID` for its progress."""
    wanted = wanted or VerifyOptions()
    pipeline = documents.saved_pipeline(caller, name, wanted.params)
    caller.permitted(with_last_params(caller.workspace, pipeline))
    options, actor = wanted.model_dump(exclude={"params", "reason"}), caller.token.actor
    job = queue.enqueue_task(
        caller.workspace, name, actor, "verify", wanted.params, options, wanted.reason
    )
    return _unfinished(job)


@router.get("/verifications")
def list_verifications(
    caller: Viewer, paging: Browsing, pipeline: str | None = None
) -> Page[Verification]:
    """Newest first."""
    page = verifications.list_verifications(caller.database, pipeline=pipeline, **vars(paging))
    return Page([Verification(**each) for each in page.items], page.next)


@router.get("/verifications/{id}")
def get_verification(caller: Viewer, id: str) -> Verification:
    job = find_job(caller.database, id)
    job = job if job and job.kind == "verify" else None
    if job and job.status in OPEN:
        return _unfinished(job)
    with refused_as(404):
        try:
            found = verifications.get_verification(caller.database, id)
        except setu.ConfigError:
            if job and job.status != "succeeded":  # it ended before it compared anything
                return _unfinished(job)
            raise
    return Verification(**visible_verification(caller, found), job=job)


@router.get("/verifications/{id}/samples")
def list_samples(
    caller: Viewer, paging: Browsing, id: str, stream: str | None = None
) -> Page[ListedSample]:
    """Those in its `streams`, by kind."""
    streams = (
        each for each in get_verification(caller, id).streams if stream in (None, each.stream)
    )
    numbered = enumerate(sample for each in streams for sample in each.samples)
    found = (ListedSample(**vars(sample), number=number) for number, sample in numbered)
    return paging.of(found, lambda each: f"{each.kind} {each.number:09}")


@router.post("/verifications/{id}/cancel")
def cancel_verification(caller: Operator, id: str, reason: Reason) -> Verification:
    """It stops at its next batch."""
    if not get_verification(caller, id).job:
        raise JobStateError(f"{id} has ended already, so there is nothing to cancel")
    queue.cancel_job(caller.database, id, caller.token.actor, reason)
    return get_verification(caller, id)


@router.get(
    "/verifications/{id}/differences.csv",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}}}},
)
def export_differences(caller: Operator, id: str) -> StreamingResponse:
    """Those that its job has kept: up to 100,000, with whole values."""
    found = get_verification(caller, id)
    if not found.job or found.job.status != "succeeded":
        raise JobStateError(
            f"only a finished job keeps its differences, and {id} is none; verify again"
        )
    streams = read_differences(caller.database, id)
    if hides_samples(caller, dict(found)):
        streams = (redact_samples([each])[0] for each in streams)
    caller.record("verify.export", found.job.pipeline, job=id)
    name = {"Content-Disposition": f'attachment; filename="differences-{found.job.id}.csv"'}
    return StreamingResponse(differences_csv(streams), headers=name, media_type="text/csv")


def _unfinished(job: Job) -> Verification:
    counts = (
        "rows_source",
        "rows_target",
        "missing",
        "extra",
        "different",
        "quarantined",
        "repaired",
    )
    known = {"id": job.id, "pipeline": job.pipeline, "status": job.status, "error": job.error}
    unknown = {"source": "", "destination": "", "seconds": 0} | dict.fromkeys(counts, 0)
    started = job.started_at or job.queued_at
    return Verification.model_validate(known | unknown | {"started_at": started, "job": job})
