"""Putting runs in the queue, and looking through it. The state store is the queue."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines import Pipeline, Workspace, build
from setu_pipelines.host import PipelineError, saved_definition
from setu_pipelines.store import Database, Page, having, newest_first, require_resumable, timestamp
from setu_pipelines.store.runs import find_run
from setu_server import audit
from setu_server.audit import Actor
from setu_server.hooks import server_hooks
from setu_server.policies.permissions import holder
from setu_server.rollouts.store import in_force
from setu_server.staging.areas import discard
from setu_server.tables import OPEN as OPEN
from setu_server.tables import jobs, workloads

ENDED = "succeeded", "partial", "failed", "cancelled"
_RESUMABLE = "failed", "cancelled"
DEFAULT_WORKLOAD = "default"


class JobStateError(setu.ConfigError):
    """The job exists, but is not in a state that allows this."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run, or a piece of one. It names a saved pipeline, and so holds no secret."""

    id: str
    """Also the id of its run."""
    kind: str = "run"
    """run or backfill; or, on behalf of a `parent`, part or extract."""
    pipeline: str
    version: int | None = None
    """Fixed when the job first starts."""
    params: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    trigger: str = "manual"
    actor: str
    permissions: Sequence[str] | None = None
    workload: str = DEFAULT_WORKLOAD
    priority: int = 0
    agent: str | None = None
    parent: str | None = None
    status: str = "queued"
    """queued, running, succeeded, partial (finished, with rows set aside), failed or cancelled."""
    due_at: str = field(default_factory=timestamp)
    queued_at: str = field(default_factory=timestamp)
    not_before: str = ""
    started_at: str | None = None
    finished_at: str | None = None
    attempts: int = 0
    failures: int = 0
    """Attempts that crashed or met a transient error."""
    worker: str | None = None
    lease_until: str | None = None
    cancelling: bool = False
    error: str | None = None
    result: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    concurrency: int | None
    """None if only the workers' own slots limit it."""
    running: int
    queued: int


def placement(pipeline: Pipeline) -> dict[str, Any]:
    """The fields of a job that its pipeline decides."""
    return {
        "workload": getattr(pipeline.document, "workload", None) or DEFAULT_WORKLOAD,
        "priority": server_hooks().setu_priority(pipeline=pipeline) or 0,
    }


def admitted(
    workspace: Workspace, name: str, actor: Actor, params: Mapping[str, str], version: int | None
) -> Pipeline:
    """That version or else the one in force, if the actor may queue it with these parameters."""
    named = build(workspace, saved_definition(workspace, name, version), params)
    pipeline = named if version else build(workspace, in_force(workspace, name), params)
    # A version that awaits its trial may take new parameters, or mend the one in force.
    if pipeline.problems and named.problems:
        raise PipelineError(pipeline.problems)
    named.require_enabled()
    stored = named.storable_params.items() & pipeline.storable_params.items()
    if hidden := [key for key in params if (key, params[key]) not in stored]:
        raise setu.ConfigError(
            f"the parameter {hidden[0]} holds a secret, and a queued job cannot; "
            "set it as an environment variable where the job runs"
        )
    server_hooks().setu_check_actor(workspace=workspace, pipeline=pipeline, actor=actor)
    return pipeline


def new_job(pipeline: Pipeline, actor: Actor, **given: Any) -> Job:
    fields: dict[str, Any] = {
        "id": f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}",
        "pipeline": pipeline.name,
        "actor": actor.name,
        "permissions": None if actor.permissions is None else sorted(actor.permissions),
    }
    return Job(**fields | placement(pipeline) | {k: v for k, v in given.items() if v is not None})


def enqueue(
    workspace: Workspace,
    name: str,
    actor: Actor,
    *,
    params: Mapping[str, str] | None = None,
    priority: int | None = None,
    full_refresh: bool = False,
    restart: bool = False,
    follow: bool = False,
    reason: str = "",
) -> Job:
    """Queue one run of a saved pipeline, whether or not it has a schedule."""
    params = dict(params or {})
    pipeline = admitted(workspace, name, actor, params, None)
    options = {"full_refresh": full_refresh, "restart": restart, "follow": follow}
    actor = holder(workspace, actor)
    job = new_job(pipeline, actor, params=params, priority=priority, options=options)
    with workspace.database.write() as connection:
        connection.execute(jobs.insert().values(vars(job)))
        connection.execute(
            audit.entry(actor, "run.start", name, reason, job=job.id, params=params, **options)
        )
    return job


def find_job(database: Database, job_id: str) -> Job | None:
    rows = database.rows(jobs.select().where(jobs.c.id == job_id))
    return Job(**rows[0]) if rows else None


def get_job(database: Database, job_id: str) -> Job:
    if job := find_job(database, job_id):
        return job
    raise setu.ConfigError(f"there is no job {job_id!r}; `setu jobs list` shows those there are")


def list_jobs(
    database: Database,
    *,
    pipeline: str | None = None,
    status: str | None = None,
    kind: str | None = None,
    limit: int = 50,
    after: str | None = None,
) -> Page[Job]:
    """Newest first. Pieces of runs are listed only if their `kind` is asked for."""
    query = jobs.select().where(*having(jobs, pipeline=pipeline, status=status))
    query = query.where(jobs.c.kind == kind if kind else jobs.c.parent.is_(None))
    return newest_first(database, query, (jobs.c.queued_at, jobs.c.id), Job, limit, after)


def cancel_job(database: Database, job_id: str, actor: Actor, reason: str = "") -> Job:
    """A queued job ends at once; a running one stops at its next batch, and can be resumed."""
    job = get_job(database, job_id)
    with database.write() as connection:
        if not stop(connection, jobs.c.id == job_id):
            raise JobStateError(f"{job_id} has ended already, so there is nothing to cancel")
        connection.execute(audit.entry(actor, "run.cancel", job.pipeline, reason, job=job_id))
    discard(database, job_id)
    return get_job(database, job_id)


def stop(connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    """Cancel the open jobs among `which`, and count them."""
    waiting = jobs.c.status == "queued"
    change = jobs.update().where(which, jobs.c.status.in_(OPEN))
    change = change.values(
        cancelling=True,
        status=sa.case((waiting, "cancelled"), else_="running"),
        finished_at=sa.case((waiting, timestamp())),
    )
    return connection.execute(change).rowcount


def resume_job(workspace: Workspace, job_id: str, actor: Actor, reason: str = "") -> Job:
    """Queue a failed or cancelled job again. It continues from its last commit."""
    database = workspace.database
    job = get_job(database, job_id)
    if job.parent:
        raise JobStateError(f"{job_id} is a piece of {job.parent}; resume that")
    admitted(workspace, job.pipeline, actor, job.params, job.version)
    if job.status in _RESUMABLE and (run := find_run(database, job_id)):
        try:
            require_resumable(database, run)
        except setu.ConfigError as error:
            raise JobStateError(*error.args) from None
    again = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(_RESUMABLE))
    again = again.values(
        status="queued", cancelling=False, failures=0, not_before="", finished_at=None, error=None
    )
    if job.kind == "run":  # its settings may have been mended, and the run checks its own state
        again = again.values(options={k: v for k, v in job.options.items() if k != "proof"})
    if job.version is None:
        held = holder(workspace, actor).permissions
        again = again.values(permissions=None if held is None else sorted(held))
    discard(database, job_id)
    with database.write() as connection:
        if not connection.execute(again).rowcount:
            raise JobStateError(f"only a failed or cancelled job resumes; this one is {job.status}")
        connection.execute(audit.entry(actor, "run.resume", job.pipeline, reason, job=job_id))
    return get_job(database, job_id)


def list_workloads(database: Database) -> list[Workload]:
    limits = {row["name"]: row["concurrency"] for row in database.rows(workloads.select())}
    counting = sa.select(jobs.c.workload, jobs.c.status, sa.func.count().label("n"))
    counting = counting.where(jobs.c.status.in_(OPEN), jobs.c.parent.is_(None))
    counts = {
        (row["workload"], row["status"]): row["n"]
        for row in database.rows(counting.group_by(jobs.c.workload, jobs.c.status))
    }
    return [
        Workload(name, limits.get(name), *(counts.get((name, s), 0) for s in ("running", "queued")))
        for name in sorted({DEFAULT_WORKLOAD, *limits, *(name for name, _ in counts)})
    ]


def limit_workload(
    database: Database, name: str, concurrency: int | None, actor: Actor, reason: str = ""
) -> None:
    """Let at most this many of the class's runs go on at once, over all workers."""
    with database.write() as connection:
        connection.execute(database.upsert(workloads, {"name": name, "concurrency": concurrency}))
        connection.execute(audit.entry(actor, "workload.limit", name, reason, limit=concurrency))
