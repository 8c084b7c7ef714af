"""The servers and workers that share the store, and the attempts that each has made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from setu_pipelines.store import Database, timestamp
from setu_server.store.jobs import Job
from setu_server.store.tables import attempts, jobs, workers

SEEN_EVERY = 5
"""Seconds between the signs of life of a server or worker."""
_SILENT_AFTER = timedelta(seconds=6 * SEEN_EVERY)
_LISTED_FOR = timedelta(days=7)


@dataclass(frozen=True)
class Worker:
    name: str
    """Its host and process id."""
    role: Literal["server", "worker"]
    status: Literal["alive", "silent", "ended"]
    """A silent one has died or been cut off; one that has ended was told to."""
    slots: int
    workloads: Sequence[str]
    """The classes that it takes jobs of; with none, all."""
    jobs: Sequence[str]
    """The runs that it works on now, in whole or in part."""
    started_at: str
    seen_at: str


@dataclass(frozen=True)
class Attempt:
    """One worker's try at a job, or at a part that the job's own worker gave out."""

    number: int
    part: str | None
    worker: str
    status: str
    """running, or how it ended: as a job does, or in retry or postponed."""
    error: str | None
    started_at: str
    finished_at: str | None


def list_workers(database: Database, now: datetime) -> list[Worker]:
    """By name."""
    running = sa.select(jobs.c.worker, sa.func.coalesce(jobs.c.parent, jobs.c.id).label("id"))
    busy = database.rows(running.where(jobs.c.status == "running").distinct())
    found = []
    for row in database.rows(workers.select().order_by(workers.c.name)):
        silent = row["seen_at"] < timestamp(now - _SILENT_AFTER)
        row["status"] = "ended" if row.pop("stopped") else "silent" if silent else "alive"
        found.append(
            Worker(**row, jobs=sorted(e["id"] for e in busy if e["worker"] == row["name"]))
        )
    return found


def list_attempts(database: Database, job_id: str) -> list[Attempt]:
    """Oldest first."""
    shown = sa.select(*(each for each in attempts.c if each.name not in ("id", "job")))
    rows = database.rows(shown.where(attempts.c.job == job_id).order_by(attempts.c.started_at))
    return [Attempt(**row) for row in rows]


def begin_attempt(connection: sa.Connection, job: Job) -> None:
    """An agent's calls are many and small, and are left out."""
    if job.agent:
        return
    part = job.options["part"] if job.kind == "part" else None
    connection.execute(
        attempts.insert().values(
            id=job.id,
            number=job.attempts,
            job=job.parent or job.id,
            part=part and f"{part['stream']}, part {part['index'] + 1}",
            worker=job.worker,
            status="running",
            started_at=timestamp(),
        )
    )


def end_attempt(connection: sa.Connection, job: Job, status: str, error: str | None) -> None:
    """Parts that are still out end with their job."""
    going = attempts.update().where(attempts.c.status == "running").values(finished_at=timestamp())
    connection.execute(going.where(attempts.c.id == job.id).values(status=status, error=error))
    connection.execute(going.where(attempts.c.job == job.id).values(status="cancelled"))


def purge_workers(database: Database, now: datetime) -> None:
    """Drop the workers that are long gone, and the attempts of jobs that are."""
    database.change(workers.delete().where(workers.c.seen_at < timestamp(now - _LISTED_FOR)))
    database.change(attempts.delete().where(attempts.c.job.not_in(sa.select(jobs.c.id))))
