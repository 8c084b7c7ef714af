"""The server's part in a removal: what its keys refer to, and the jobs and records that go."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from setu_pipelines.store import Database, timestamp
from setu_server.store import tables
from setu_server.store.alerts import UNRESOLVED
from setu_server.store.jobs import JobStateError, cancel_open_jobs
from setu_server.store.tables import OPEN, alerts, jobs, schedules
from setu_server.worker.leases import sweep

_STOP_SECONDS = 120
_REFERENCES = (
    ("pipeline", ("schedule", "after"), "is scheduled after it, and would never run again"),
    ("connection", ("rollout", "scratch"), "tries its new versions in it"),
    ("notifier", ("alerts", "notify"), "sends its alerts to it"),
    ("agent", ("agent",), "reads its source through it"),
)


def references(data: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for kind, keys, how in _REFERENCES:
        value: Any = data
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        names = value if isinstance(value, list) else [] if value is None else [value]
        yield from ((kind, str(name), how) for name in names)


def effects(database: Database, name: str) -> Iterator[str]:
    """Of removing that pipeline."""

    def count(table: sa.Table, *which: Any) -> int:
        query = sa.select(sa.func.count().label("n")).where(table.c.pipeline == name, *which)
        return int(database.rows(query)[0]["n"])

    counts = {
        "running job": (
            count(jobs, jobs.c.status == "running", jobs.c.parent.is_(None)),
            "stopped",
        ),
        "waiting job": (
            count(jobs, jobs.c.status == "queued", jobs.c.parent.is_(None)),
            "cancelled",
        ),
        "alert": (count(alerts, UNRESOLVED), "resolved"),
        "unsaved draft": (count(tables.drafts), "discarded"),
    }
    for noun, (number, fate) in counts.items():
        if number:
            yield f"{number:,} {noun}{' is' if number == 1 else 's are'} {fate}."


@contextmanager
def removing_pipeline(database: Database, name: str, *, wait: bool) -> Iterator[None]:
    """If the block fails, the pipeline's jobs stay cancelled and its schedule goes on."""
    schedule = schedules.update().where(schedules.c.pipeline == name)
    paused = database.change(schedule.where(schedules.c.paused.is_not(True)).values(paused=True))
    try:
        _stop_jobs(database, name, wait=wait)
        yield
    except BaseException:
        if paused:
            database.change(schedule.values(paused=False))
        raise
    own = alerts.update().where(alerts.c.pipeline == name)
    with database.write() as connection:
        connection.execute(own.where(UNRESOLVED).values(status="resolved", resolved_at=timestamp()))
        connection.execute(own.values(send_at=None))
        for table in schedules, tables.lag, tables.drafts:
            connection.execute(table.delete().where(table.c.pipeline == name))
    sweep(database)


def _stop_jobs(database: Database, name: str, *, wait: bool) -> None:
    own, deadline = jobs.c.pipeline == name, time.monotonic() + _STOP_SECONDS
    while True:
        with database.write() as connection:
            cancel_open_jobs(connection, own & jobs.c.parent.is_(None))
        alive = own, jobs.c.status.in_(OPEN), jobs.c.lease_until > timestamp()
        if not wait or not database.rows(sa.select(jobs.c.id).where(*alive).limit(1)):
            return
        if time.monotonic() > deadline:
            raise JobStateError(f"{name} is still stopping; remove it when its run has ended")
        time.sleep(0.2)


@contextmanager
def removing_connection(database: Database, name: str) -> Iterator[None]:
    """Or a later connection of that name and address would have its clearance."""
    yield
    database.change(tables.clearances.delete().where(tables.clearances.c.connection == name))
