"""Queueing, cancelling and resuming runs."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import setu
from setu_pipelines import Pipeline, Workspace, build
from setu_pipelines.host import PipelineError, saved_definition
from setu_pipelines.store import Database, require_resumable, timestamp
from setu_pipelines.store.runs import find_run
from setu_server.governance.placement import placement
from setu_server.governance.policies.permissions import check_actor, with_permissions
from setu_server.governance.rollouts.versions import in_force
from setu_server.store.audit import Actor, audited
from setu_server.store.jobs import Job, JobStateError, cancel_open_jobs, get_job
from setu_server.store.tables import OPEN, jobs
from setu_server.worker.staging.areas import discard_staged

_RESUMABLE = "failed", "cancelled"


def check_admission(
    workspace: Workspace,
    name: str,
    actor: Actor,
    params: Mapping[str, str],
    version: int | None,
    kind: str = "run",
) -> Pipeline:
    """That version or else the one in force, if the actor may queue it with these parameters."""
    named = build(workspace, saved_definition(workspace, name, version), params)
    pipeline = named if version else build(workspace, in_force(workspace, name), params)
    # A version that awaits its trial may take new parameters, or mend the one in force.
    if pipeline.problems and named.problems:
        raise PipelineError(pipeline.problems)
    if kind != "verify":
        named.require_enabled()
    stored = named.storable_params.items() & pipeline.storable_params.items()
    if hidden := [key for key in params if (key, params[key]) not in stored]:
        raise setu.ConfigError(
            f"the parameter {hidden[0]} holds a secret, and a queued job cannot; "
            "set it as an environment variable where the job runs"
        )
    check_actor(workspace.database, pipeline, actor)
    return pipeline


def new_job(pipeline: Pipeline, actor: Actor, **given: Any) -> Job:
    fields: dict[str, Any] = {
        "id": f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}",
        "pipeline": pipeline.name,
        "actor": actor.name,
        "permissions": None if actor.permissions is None else sorted(actor.permissions),
    }
    return Job(
        **fields | placement(pipeline.document) | {k: v for k, v in given.items() if v is not None}
    )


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
    """Queue one run of a saved pipeline, whether or not it has a schedule.

    If the same run waits for another try, that is tried now instead: both would copy the same
    rows. One that keeps an older version gives way.
    """
    params = dict(params or {})
    pipeline = check_admission(workspace, name, actor, params, None)
    options = {"full_refresh": full_refresh, "restart": restart, "follow": follow}
    for waiting in _retrying(workspace.database, name, params, options):
        if waiting.version in (None, pipeline.definition.version):
            if priority is not None:
                this = jobs.update().where(jobs.c.id == waiting.id)
                workspace.database.change(this.values(priority=priority))
            return retry_job(workspace.database, waiting.id, actor, reason)
        with suppress(JobStateError):
            cancel_job(workspace.database, waiting.id, actor, "a newer version was started")
    actor = with_permissions(workspace.database, actor)
    job = new_job(pipeline, actor, params=params, priority=priority, options=options)
    with audited(
        workspace.database, actor, "run.start", name, reason, job=job.id, params=params, **options
    ) as connection:
        connection.execute(jobs.insert().values(vars(job)))
    return job


def _retrying(
    database: Database, name: str, params: Mapping[str, str], options: Mapping[str, bool]
) -> list[Job]:
    """The open jobs that were asked for in this way, and whose last try has failed."""
    own = jobs.c.pipeline == name, jobs.c.kind == "run", jobs.c.status.in_(OPEN)
    failed = jobs.select().where(*own, jobs.c.error.is_not(None), ~jobs.c.cancelling)
    return [
        job
        for job in (Job(**row) for row in database.rows(failed.order_by(jobs.c.queued_at)))
        if job.params == params and all(job.options.get(k, False) == v for k, v in options.items())
    ]


def retry_job(database: Database, job_id: str, actor: Actor, reason: str = "") -> Job:
    """End the wait of a job for its next try. One whose try has begun is left to it."""
    job = get_job(database, job_id)
    if job.status not in OPEN:
        raise JobStateError(f"{job_id} has ended, and waits for no try; resume it, or run anew")
    waiting = jobs.update().where(jobs.c.id == job_id, jobs.c.status == "queued")
    with audited(database, actor, "run.retry", job.pipeline, reason, job=job_id) as connection:
        connection.execute(waiting.values(not_before=timestamp()))
    return get_job(database, job_id)


def enqueue_task(
    workspace: Workspace,
    name: str,
    actor: Actor,
    kind: Literal["verify", "migration"],
    params: Mapping[str, str],
    options: Mapping[str, Any],
    reason: str = "",
) -> Job:
    """Queue a job that is no plain run, for the version that is in force now."""
    pipeline = check_admission(workspace, name, actor, params, None, kind)
    version = pipeline.definition.version
    job = new_job(pipeline, actor, kind=kind, version=version, params=dict(params), options=options)
    action = "pipeline.repair" if options.get("repair") else f"{kind}.start"
    with audited(
        workspace.database, actor, action, name, reason, job=job.id, params=job.params, **options
    ) as connection:
        connection.execute(jobs.insert().values(vars(job)))
    return job


def follows_by(pipeline: Pipeline) -> Literal["log", "files", "cursor"] | None:
    """What would tell a continuous run of it which rows are new."""
    if pipeline.options.cdc:
        return "log"
    if pipeline.document.new_files:
        return "files"
    return "cursor" if any(pipeline.settings(each).cursor for each in pipeline.steps) else None


def cancel_job(database: Database, job_id: str, actor: Actor, reason: str = "") -> Job:
    """A queued job ends at once; a running one stops at its next batch, and can be resumed."""
    job = get_job(database, job_id)
    with audited(database, actor, "run.cancel", job.pipeline, reason, job=job_id) as connection:
        if not cancel_open_jobs(connection, jobs.c.id == job_id):
            raise JobStateError(f"{job_id} has ended already, so there is nothing to cancel")
    discard_staged(database, job_id)
    return get_job(database, job_id)


def resume_job(workspace: Workspace, job_id: str, actor: Actor, reason: str = "") -> Job:
    """Queue a failed or cancelled job again. It continues from its last commit."""
    database = workspace.database
    job = get_job(database, job_id)
    if job.parent:
        raise JobStateError(f"{job_id} is a sub-job of {job.parent}; resume that")
    check_admission(workspace, job.pipeline, actor, job.params, job.version, job.kind)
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
        held = with_permissions(workspace.database, actor).permissions
        again = again.values(permissions=None if held is None else sorted(held))
    discard_staged(database, job_id)
    with audited(database, actor, "run.resume", job.pipeline, reason, job=job_id) as connection:
        if not connection.execute(again).rowcount:
            raise JobStateError(f"only a failed or cancelled job resumes; this one is {job.status}")
    return get_job(database, job_id)
