"""The state of the whole installation, in a few numbers."""

from __future__ import annotations

import sqlalchemy as sa
from fastapi import APIRouter
from pydantic import BaseModel, Field

from setu_pipelines.store import refresh_runs
from setu_pipelines.store.tables import connections, pipelines, rejects, runs
from setu_server.api.dependencies import Viewer
from setu_server.store.tables import jobs

router = APIRouter(tags=["pipelines"])


class Overview(BaseModel):
    connections: int
    pipelines: int
    failing: list[str] = Field(description="The pipelines whose last run failed or died.")
    partial: list[str] = Field(description="Those whose last run left rows set aside.")
    running: int
    queued: int
    rejects: int = Field(description="Rows in quarantine.")


@router.get("/overview")
def get_overview(caller: Viewer) -> Overview:
    database = caller.database
    refresh_runs(database)
    last = sa.select(runs.c.status).where(runs.c.pipeline == pipelines.c.name)
    last = last.order_by(runs.c.started_at.desc(), runs.c.run_id.desc()).limit(1)
    health = sa.select(pipelines.c.name, last.scalar_subquery().label("status"))
    ended = database.rows(health.order_by(pipelines.c.name))
    counted = {
        "connections": connections.select(),
        "pipelines": pipelines.select(),
        "running": runs.select().where(runs.c.status == "running"),
        "queued": jobs.select().where(jobs.c.status == "queued", jobs.c.parent.is_(None)),
        "rejects": rejects.select().where(rejects.c.status == "open"),
    }
    counts = (
        query.with_only_columns(sa.func.count(), maintain_column_froms=True).label(name)
        for name, query in counted.items()
    )
    [row] = database.rows(sa.select(*counts))
    return Overview(
        **row,
        failing=[each["name"] for each in ended if each["status"] in ("failed", "interrupted")],
        partial=[each["name"] for each in ended if each["status"] == "partial"],
    )
