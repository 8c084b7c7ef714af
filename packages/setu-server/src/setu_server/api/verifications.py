"""Comparing a pipeline's source with its copy."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel, Field

from setu_pipelines import VerifyRequest, verify_pipeline
from setu_pipelines.host import StreamResult, with_last_params
from setu_pipelines.store import Page, verifications
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Operator, Viewer, WithReason
from setu_server.api.errors import refused_as
from setu_server.api.redaction import visible_verification

router = APIRouter(tags=["verify"])


class VerifyOptions(WithReason):
    params: dict[str, str] = Field(
        default={}, description="Values for the document's parameters; by default its last run's."
    )
    streams: list[str] = Field(default=[], description="Only these of the pipeline's streams.")
    ignore: list[str] = Field(default=[], description="Target columns to leave out.")
    repair: bool = Field(default=False, description="Rewrite the rows that differ.")


class Verification(BaseModel):
    id: str
    pipeline: str | None
    source: str
    destination: str
    status: str = Field(
        description="equal, different, repaired, changing (the rows that differ are still being "
        "written, so nothing is proved), failed or cancelled."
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


@router.post("/pipelines/{name}/verify")
def verify(caller: Operator, name: str, wanted: VerifyOptions | None = None) -> Verification:
    """The reply comes when it is done. Differences are a result, and not an error."""
    wanted = wanted or VerifyOptions()
    pipeline = documents.saved_pipeline(caller, name, wanted.params)
    pipeline = caller.permitted(with_last_params(caller.workspace, pipeline))
    request = VerifyRequest(streams=wanted.streams, ignore=wanted.ignore, repair=wanted.repair)
    if wanted.repair:
        caller.record("pipeline.repair", name, wanted.reason, params=pipeline.storable_params)
    return Verification(**verify_pipeline(caller.workspace, pipeline, request).summary())


@router.get("/verifications")
def list_verifications(
    caller: Viewer, paging: Browsing, pipeline: str | None = None
) -> Page[Verification]:
    """Newest first."""
    page = verifications.list_verifications(caller.database, pipeline=pipeline, **vars(paging))
    return Page([Verification(**each) for each in page.items], page.next)


@router.get("/verifications/{id}")
def get_verification(caller: Viewer, id: str) -> Verification:
    with refused_as(404):
        found = verifications.get_verification(caller.database, id)
    return Verification(**visible_verification(caller, found))
