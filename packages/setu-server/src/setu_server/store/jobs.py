"""The record of jobs, which is also the queue, and the limits of workload classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store import Database, Page, digest, having, newest_first, timestamp
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import OPEN, jobs, workloads

ENDED = "succeeded", "partial", "failed", "cancelled"
DEFAULT_WORKLOAD = "default"
ORDINARY = "run", "migration"
"""The kinds of job that say how a pipeline stands."""


class JobStateError(setu.ConfigError):
    """The job exists, but is not in a state that allows this."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run, or a sub-job of one. It names a saved pipeline, and so holds no secret."""

    id: str
    """Also the id of its run."""
    kind: str = "run"
    """run, backfill, verify or migration; or, on behalf of a `parent`, part or extract."""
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

    @property
    def retry_at(self) -> str | None:
        """When it is tried again, if it waits for that after an error."""
        waits = self.status == "queued" and self.error
        return (self.not_before or self.queued_at) if waits else None


@dataclass(frozen=True)
class Workload:
    name: str
    concurrency: int | None
    """None if only the workers' own slots limit it."""
    running: int
    queued: int


@contextmanager
def serialized(database: Database, name: str) -> Iterator[sa.Connection]:
    """A transaction that runs alone among those of its name."""
    with database.write() as connection:
        if not database.is_sqlite:
            # Else a machine that vanished in here would hold up all the others.
            limit = sa.func.set_config("idle_in_transaction_session_timeout", "30s", True)
            key = sa.cast(int(digest(name)[:15], 16), sa.BigInteger)
            connection.execute(sa.select(limit, sa.func.pg_advisory_xact_lock(key)))
        yield connection


def is_leased(job: Job) -> sa.ColumnElement[bool]:
    return sa.and_(jobs.c.id == job.id, jobs.c.attempts == job.attempts, jobs.c.status == "running")


def find_job(database: Database, job_id: str) -> Job | None:
    rows = database.rows(jobs.select().where(jobs.c.id == job_id))
    return Job(**rows[0]) if rows else None


def find_jobs(database: Database, ids: Sequence[str]) -> dict[str, Job]:
    return {row["id"]: Job(**row) for row in database.rows(jobs.select().where(jobs.c.id.in_(ids)))}


def get_job(database: Database, job_id: str) -> Job:
    if job := find_job(database, job_id):
        return job
    raise setu.ConfigError(f"there is no job {job_id!r}; `setu jobs list` shows those there are")


def following_job(database: Database, pipeline: str) -> Job | None:
    """The pipeline's open job that does not end by itself, if it has one."""
    rows = database.rows(jobs.select().where(jobs.c.pipeline == pipeline, jobs.c.status.in_(OPEN)))
    return next((Job(**row) for row in rows if row["options"].get("follow")), None)


def list_jobs(
    database: Database,
    *,
    pipeline: str | None = None,
    status: str | None = None,
    kind: str | None = None,
    limit: int = 50,
    after: str | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[Job]:
    """Newest first. Sub-jobs are listed only if their `kind` is asked for."""
    query = jobs.select().where(*having(jobs, pipeline=pipeline, status=status))
    query = query.where(jobs.c.kind == kind if kind else jobs.c.parent.is_(None))
    order = jobs.c.queued_at, jobs.c.id
    return newest_first(database, query, order, Job, limit, after, search, sort)


def cancel_open_jobs(connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    """Cancel the open jobs among `which`, and count them."""
    waiting = jobs.c.status == "queued"
    change = jobs.update().where(which, jobs.c.status.in_(OPEN))
    change = change.values(
        cancelling=True,
        status=sa.case((waiting, "cancelled"), else_="running"),
        finished_at=sa.case((waiting, timestamp())),
    )
    return connection.execute(change).rowcount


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
    with audited(database, actor, "workload.limit", name, reason, limit=concurrency) as connection:
        connection.execute(database.upsert(workloads, {"name": name, "concurrency": concurrency}))
