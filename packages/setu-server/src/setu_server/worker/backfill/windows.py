"""How far a queued backfill has come, window by window."""

from __future__ import annotations

from dataclasses import dataclass

import sqlalchemy as sa

from setu_pipelines.store import Database, refresh_runs
from setu_pipelines.store.tables import runs
from setu_server.store.jobs import Job
from setu_server.worker.backfill.ranges import Bound, CursorRange


@dataclass(frozen=True)
class Window:
    number: int
    start: Bound
    end: Bound
    run_id: str | None = None
    """None until its run has begun."""
    status: str = "waiting"
    rows_written: int | None = None
    rows_quarantined: int | None = None


def list_windows(database: Database, job: Job) -> list[Window]:
    refresh_runs(database)
    own = runs.c.pipeline == job.pipeline, runs.c.kind == "backfill"
    query = sa.select(*runs.c["run_id", "status", "rows_written", "rows_quarantined"]).where(*own)
    rows = database.rows(query.where(runs.c.run_id.startswith(f"{job.id}-", autoescape=True)))
    begun = {row["run_id"]: row for row in rows}
    return [
        Window(number, *bounds, **begun.get(f"{job.id}-{number}", {}))
        for number, bounds in enumerate(CursorRange(**job.options["span"]).windows(), 1)
    ]
