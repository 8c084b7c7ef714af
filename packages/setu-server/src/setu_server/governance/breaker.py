"""The circuit breaker, which stops a schedule whose runs keep failing."""

from __future__ import annotations

import sqlalchemy as sa

from setu_pipelines.store import timestamp
from setu_server.store import audit
from setu_server.store.jobs import Job
from setu_server.store.tables import schedules


def count_outcome(connection: sa.Connection, job: Job) -> None:
    """Any run that succeeds clears the count; only the schedule's own failures add to it.

    A partial run does neither: it is no success, but its good rows must keep arriving.
    """
    change = schedules.update().where(
        schedules.c.pipeline == job.pipeline, schedules.c.tripped_at.is_(None)
    )
    if job.status == "succeeded":
        connection.execute(change.where(schedules.c.failures > 0).values(failures=0))
    elif job.status == "failed" and job.trigger != "manual":
        row = connection.execute(
            change.values(failures=schedules.c.failures + 1).returning(schedules)
        ).first()
        if row and 0 < (row.settings or {}).get("breaker", 0) <= row.failures:
            connection.execute(change.values(tripped_at=timestamp()))
            reason = f"{row.failures} runs failed in a row"
            connection.execute(
                audit.entry(audit.SCHEDULER, "breaker.trip", job.pipeline, reason, job=job.id)
            )
