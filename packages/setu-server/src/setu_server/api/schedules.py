"""Schedules, their breakers, and backfills."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException
from pydantic import Field

from setu_pipelines.store import Page
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Caller, Operator, Reason, Viewer, WithReason
from setu_server.api.errors import refused_as
from setu_server.scheduler import schedules
from setu_server.scheduler.schedules import Schedule
from setu_server.store.jobs import Job, find_job, list_jobs
from setu_server.worker.backfill.runs import queue_backfill
from setu_server.worker.backfill.windows import Window, list_windows

router = APIRouter(tags=["schedules"])


class Backfill(WithReason):
    start: str = Field(description="The first cursor value.")
    end: str = Field(description="The cursor value to stop before.")
    window: str = Field(description="How much each run covers: a time such as 1d, or a number.")
    allow_repeats: bool = Field(
        default=False, description="Append rows even if the target has them or will get them."
    )
    params: dict[str, str] = Field(default={}, description="Values for the document's parameters.")


@router.get("/schedules")
def list_schedules(caller: Viewer, paging: Browsing, pipeline: str | None = None) -> Page[Schedule]:
    found = schedules.list_schedules(caller.workspace, pipeline=pipeline, limit=10**9)
    return paging.of(found.items, lambda each: each.pipeline)


@router.post("/schedules/{name}/pause")
def pause_schedule(caller: Operator, name: str, reason: Reason) -> Schedule:
    return _change("pause", caller, name, reason)


@router.post("/schedules/{name}/resume")
def resume_schedule(caller: Operator, name: str, reason: Reason) -> Schedule:
    return _change("resume", caller, name, reason)


@router.post("/schedules/{name}/reset")
def reset_breaker(caller: Operator, name: str, reason: Reason) -> Schedule:
    """Let a schedule that repeated failures have stopped fire again."""
    return _change("reset", caller, name, reason)


@router.post("/pipelines/{name}/backfills", status_code=202)
def start_backfill(caller: Operator, name: str, backfill: Backfill) -> Job:
    """A range that does not suit the cursor is refused. Follow it under `/api/runs`."""
    documents.saved_pipeline(caller, name, backfill.params)
    return queue_backfill(caller.workspace, name, caller.token.actor, **dict(backfill))


@router.get("/backfills")
def list_backfills(caller: Viewer, paging: Browsing, pipeline: str | None = None) -> Page[Job]:
    return list_jobs(caller.database, kind="backfill", pipeline=pipeline, **vars(paging))


@router.get("/backfills/{id}/windows")
def list_backfill_windows(caller: Viewer, paging: Browsing, id: str) -> Page[Window]:
    """In the order of the cursor, each with its run and its rows."""
    job = find_job(caller.database, id)
    if not (job and job.kind == "backfill"):
        raise HTTPException(404, f"there is no backfill {id!r}; it may have been purged")
    return paging.of(list_windows(caller.database, job), lambda each: f"{each.number:06}")


def _change(change: schedules.Change, caller: Caller, name: str, reason: str) -> Schedule:
    documents.saved_pipeline(caller, name)
    with refused_as(404):
        schedules.get_schedule(caller.workspace, name)
    return schedules.change_schedule(caller.workspace, name, change, caller.token.actor, reason)
