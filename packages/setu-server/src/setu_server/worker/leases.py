"""Taking jobs from the queue and giving them back.

A worker holds a job for as long as it renews its lease. Every change names the attempt that it is
for, so a worker that was given up for dead can change nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa

import setu
from setu_pipelines import Workspace
from setu_pipelines.store import Database, having, timestamp
from setu_pipelines.store.tables import pipelines
from setu_server import environment
from setu_server.governance.breaker import count_outcome
from setu_server.governance.run_monitor import record_job
from setu_server.store.differences import forget_differences
from setu_server.store.jobs import (
    ORDINARY,
    Job,
    cancel_open_jobs,
    is_leased,
    list_workloads,
    serialized,
)
from setu_server.store.tables import OPEN, jobs, workloads
from setu_server.store.workers import begin_attempt, end_attempt, purge_workers
from setu_server.worker.outcomes import Outcome
from setu_server.worker.staging.areas import discard_staged

log = logging.getLogger(__name__)

MAX_FAILURES = 12
_LONGEST_WAIT = 600


def _ready(now: datetime) -> sa.ColumnElement[bool]:
    """A pipeline has one run at a time, and a run that has begun goes before those that have not.

    A sub-job counts against no limit, since its run holds a place already.
    """
    other = jobs.alias()
    begun = sa.select(other.c.pipeline).where(other.c.kind.in_(ORDINARY), other.c.attempts > 0)
    running = begun.where(other.c.status == "running")
    interrupted = begun.where(other.c.status == "queued")
    its_turn = sa.and_(
        jobs.c.pipeline.not_in(running),
        sa.or_(jobs.c.attempts > 0, jobs.c.pipeline.not_in(interrupted)),
    )
    taken = sa.select(sa.func.count()).where(
        other.c.workload == workloads.c.name, other.c.status == "running", other.c.parent.is_(None)
    )
    full = sa.select(workloads.c.name).where(workloads.c.concurrency <= taken.scalar_subquery())
    return sa.and_(
        jobs.c.status == "queued",
        jobs.c.not_before <= timestamp(now),
        sa.or_(jobs.c.kind.not_in(ORDINARY), its_turn),
        sa.or_(jobs.c.parent.is_not(None), jobs.c.workload.not_in(full)),
    )


def job_ahead(database: Database, job: Job) -> str | None:
    """The run of its pipeline that a queued one waits for."""
    if (job.kind, job.status) != ("run", "queued"):
        return None
    begun = sa.select(jobs.c.id).where(
        *having(jobs, pipeline=job.pipeline, kind="run"),
        jobs.c.status.in_(("running",) if job.attempts else OPEN),
        jobs.c.attempts > 0,
    )
    return next((row["id"] for row in database.rows(begun.limit(1))), None)


def count_startable(database: Database, now: datetime) -> dict[str, int]:
    """For each workload class, about how many jobs workers could start now."""
    counts = sa.select(
        jobs.c.workload, sa.func.count().label("every"), sa.func.count(jobs.c.parent).label("parts")
    )
    rows = database.rows(counts.where(_ready(now), jobs.c.agent.is_(None)).group_by("workload"))
    limited = (each for each in (list_workloads(database) if rows else ()))
    room = {w.name: max(w.concurrency - w.running, 0) for w in limited if w.concurrency is not None}
    return {
        row["workload"]: min(row["every"], row["parts"] + room.get(row["workload"], row["every"]))
        for row in rows
    }


def claim(
    database: Database,
    worker: str,
    classes: Sequence[str] = (),
    *,
    agent: str | None = None,
    now: datetime | None = None,
) -> Job | None:
    """The job that is next, among these workload classes or else all, now leased to `worker`."""
    now = now or datetime.now(UTC)
    best = sa.select(jobs.c.id).where(_ready(now), jobs.c.agent == agent)
    best = best.where(jobs.c.workload.in_(classes)) if classes else best
    order = jobs.c.parent.is_(None), jobs.c.priority.desc(), jobs.c.queued_at, jobs.c.id
    if not database.rows(best.limit(1)):  # spares the lock when there is nothing to do
        return None
    with serialized(database, "queue") as connection:
        job_id = connection.scalar(best.order_by(*order).limit(1))
        taking = jobs.update().where(jobs.c.id == job_id, jobs.c.status == "queued")
        taking = taking.values(
            status="running",
            worker=worker,
            attempts=jobs.c.attempts + 1,
            lease_until=_lease(now),
            started_at=sa.func.coalesce(jobs.c.started_at, timestamp(now)),
        )
        row = connection.execute(taking.returning(jobs)).mappings().first()
        if job := Job(**row) if row else None:
            begin_attempt(connection, job)
    return job


def _lease(now: datetime) -> str:
    return timestamp(now + timedelta(seconds=environment.number("SETU_LEASE_SECONDS")))


def renew(database: Database, job: Job) -> Literal["held", "cancelling", "lost"]:
    renewal = jobs.update().where(is_leased(job)).values(lease_until=_lease(datetime.now(UTC)))
    with database.write() as connection:
        row = connection.execute(renewal.returning(jobs.c.cancelling)).first()
    return "lost" if row is None else "cancelling" if row.cancelling else "held"


def finish_attempt(
    workspace: Workspace,
    job: Job,
    outcome: Outcome,
    now: datetime | None = None,
    only_if: sa.ColumnElement[bool] | None = None,
) -> Job | None:
    """End an attempt. Returns the job as it then stands, or None if the lease was lost."""
    now = now or datetime.now(UTC)
    current = jobs.select().where(is_leased(job), sa.true() if only_if is None else only_if)
    with workspace.database.write() as connection:
        row = connection.execute(current.with_for_update()).mappings().first()
        if row is None:
            return None
        change = jobs.update().where(jobs.c.id == job.id).values(_after(Job(**row), outcome, now))
        job = Job(**connection.execute(change.returning(jobs)).mappings().one())
        cancel_open_jobs(connection, jobs.c.parent == job.id)
        end_attempt(connection, job, outcome.status, outcome.error)
        if job.kind == "run":
            count_outcome(connection, job)
    about = {"job": job.id, "pipeline": job.pipeline, "attempt": job.attempts, "error": job.error}
    level = logging.WARNING if job.error else logging.INFO
    log.log(level, "queued again" if job.status == "queued" else job.status, extra=about)
    if job.status not in OPEN and not job.parent:
        with suppress(setu.SetuError):  # `setu serve` sweeps what is left
            discard_staged(workspace.database, job.id)
    if job.status in ("succeeded", "partial", "failed") and not job.parent:
        try:
            record_job(workspace, job)
        except Exception as error:
            log.warning("metrics and alerts are behind: %s", workspace.explain(error), extra=about)
    return job


def _after(job: Job, outcome: Outcome, now: datetime) -> dict[str, Any]:
    result = outcome.result if job.parent else job.result
    values = {"lease_until": None, "error": outcome.error, "result": result}
    status: str = outcome.status
    if status in ("retry", "postponed"):
        failures = job.failures + (status == "retry")
        if job.parent:  # its run gives out a new sub-job, under a new fence
            status, values["result"] = "failed", {"transient": True}
        elif job.cancelling:
            status = "cancelled"
        elif failures >= MAX_FAILURES:
            status, values["error"] = "failed", f"{outcome.error}; gave up after {failures} tries"
        else:
            seconds = min(2**job.failures, _LONGEST_WAIT) if outcome.error else 0
            later = timestamp(now + timedelta(seconds=seconds))
            return values | {"status": "queued", "failures": failures, "not_before": later}
    return values | {"status": status, "finished_at": timestamp(now)}


def reclaim(workspace: Workspace, now: datetime) -> None:
    """Queue again the jobs whose workers have stopped renewing."""
    expired = sa.and_(jobs.c.status == "running", jobs.c.lease_until < timestamp(now))
    for row in workspace.database.rows(jobs.select().where(expired)):
        outcome = Outcome("retry", f"{row['worker']} stopped answering")
        finish_attempt(workspace, Job(**row), outcome, now, expired)


def sweep(database: Database, now: datetime | None = None) -> None:
    """Cancel the waiting jobs of removed pipelines, and delete what ended jobs have staged."""
    orphans = sa.and_(
        jobs.c.status == "queued", jobs.c.pipeline.not_in(sa.select(pipelines.c.name))
    )
    if database.rows(sa.select(jobs.c.id).where(orphans).limit(1)):
        with database.write() as connection:
            cancel_open_jobs(connection, sa.and_(orphans, jobs.c.parent.is_(None)))
    discard_staged(database, now=now)


def purge(database: Database, now: datetime) -> int:
    """Drop jobs that ended long ago. The history of their runs is kept apart, and stays."""
    before = timestamp(now - timedelta(days=environment.number("SETU_KEEP_JOBS_DAYS")))
    old = jobs.delete().where(jobs.c.status.not_in(OPEN), jobs.c.finished_at < before)
    count = database.change(old)
    purge_workers(database, now)
    forget_differences(database)
    return count
