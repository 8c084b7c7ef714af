"""Moving a whole database: a saved pipeline with the key `migrate`."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
from setu_pipelines import Pipeline, RunRequest
from setu_pipelines.store import Page
from setu_server.api import documents
from setu_server.api.dependencies import Caller, Operator, Paging, Viewer, WithReason
from setu_server.store.jobs import Job, JobStateError, following_job, list_jobs
from setu_server.store.tables import OPEN
from setu_server.worker import queue
from setu_server.worker.migration import move_database

router = APIRouter(prefix="/pipelines/{name}/migration", tags=["migrations"])


class LeftOut(BaseModel):
    kind: str
    name: str
    reason: str
    original: str


class MigrationPlan(BaseModel):
    live: bool = Field(description="Whether it follows the source's changes until it is finished.")
    stage: str | None = Field(description="How far the destination has come; None if not begun.")
    tables: list[str]
    left_out: list[LeftOut]
    notes: list[str]
    ddl: str


class MigrationOptions(WithReason):
    params: dict[str, str] = Field(default={}, description="Values for the document's parameters.")


class MigrationStart(MigrationOptions):
    restart: bool = Field(default=False, description="Drop what an unfinished one has made.")


@router.post("/plan")
def plan_migration(
    caller: Operator, name: str, wanted: MigrationStart | None = None
) -> MigrationPlan:
    """What it would create, and what it cannot carry. Nothing is changed."""
    wanted = wanted or MigrationStart()
    pipeline = _migration(caller, name, wanted)
    request = RunRequest(dry_run=True, restart=wanted.restart)
    return MigrationPlan(
        **move_database(caller.workspace, pipeline, request), live=_is_live(pipeline)
    )


@router.post("/start", status_code=202)
def start_migration(caller: Operator, name: str, wanted: MigrationStart | None = None) -> Job:
    """Begin it, or go on with it. A live one keeps following. Cancel it under `/api/runs`."""
    wanted = wanted or MigrationStart()
    follow = _is_live(_migration(caller, name, wanted))
    if _open_job(caller, name):
        raise JobStateError(f"{name} is under way already; wait for it, or stop it")
    return _queue(caller, name, wanted, follow=follow, finish=False, restart=wanted.restart)


@router.post("/finish", status_code=202)
def finish_migration(caller: Operator, name: str, wanted: MigrationOptions | None = None) -> Job:
    """End a live one, once nothing writes to its source. It stops following first."""
    wanted = wanted or MigrationOptions()
    if not _is_live(_migration(caller, name, wanted)):
        raise setu.ConfigError(f"{name} is not live, so it finishes by itself; start it")
    if (running := _open_job(caller, name)) and running.options["finish"]:
        raise JobStateError(f"{name} is being finished already; wait for it")
    if (following := following_job(caller.database, name)) and not following.cancelling:
        queue.cancel_job(caller.database, following.id, caller.token.actor, "to finish")
    return _queue(caller, name, wanted, follow=False, finish=True, restart=False)


@router.get("/jobs")
def list_migration_jobs(caller: Viewer, paging: Paging, name: str) -> Page[Job]:
    """Newest first. A `result` has `lines` and `tables` as it goes, and at the end a `summary`."""
    return list_jobs(caller.database, kind="migration", pipeline=name, **vars(paging))


def _migration(caller: Caller, name: str, wanted: MigrationOptions) -> Pipeline:
    pipeline = documents.saved_pipeline(caller, name, wanted.params)
    if "migrate" not in pipeline.definition.data:
        raise setu.ConfigError(f"{name} is no migration; add the key `migrate` to its document")
    return pipeline


def _is_live(pipeline: Pipeline) -> bool:
    return bool(getattr(getattr(pipeline.document, "migrate", None), "live", False))


def _open_job(caller: Caller, name: str) -> Job | None:
    latest = list_jobs(caller.database, kind="migration", pipeline=name, limit=1).items
    return next((each for each in latest if each.status in OPEN), None)


def _queue(caller: Caller, name: str, wanted: MigrationOptions, **options: bool) -> Job:
    actor = caller.token.actor
    return queue.enqueue_task(
        caller.workspace, name, actor, "migration", wanted.params, options, wanted.reason
    )
