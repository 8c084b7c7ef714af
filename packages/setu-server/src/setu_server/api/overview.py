"""The state of the whole installation: in a few numbers, by pipeline, and by worker."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime

import sqlalchemy as sa
from fastapi import APIRouter
from pydantic import BaseModel, Field

from setu_pipelines.store import Page
from setu_pipelines.store.tables import connections, rejects, runs
from setu_server.api.dependencies import Browsing, Viewer
from setu_server.governance.health.verdict import STATES, Health, State, health_of
from setu_server.store import workers
from setu_server.store.tables import jobs

router = APIRouter(tags=["pipelines"])


class Overview(BaseModel):
    connections: int
    pipelines: int
    states: dict[State, int] = Field(description="How many pipelines have each health.")
    attention: int = Field(description="How many need attention.")
    failing: list[str] = Field(description="The pipelines that are failing or stopped.")
    partial: list[str] = Field(description="Those whose last run left rows set aside.")
    running: int
    queued: int
    rejects: int = Field(description="Rows in quarantine.")


@router.get("/overview")
def get_overview(caller: Viewer) -> Overview:
    healths = health_of(caller.workspace).values()
    counted = {
        "connections": connections.select(),
        "running": runs.select().where(runs.c.status == "running"),
        "queued": jobs.select().where(jobs.c.status == "queued", jobs.c.parent.is_(None)),
        "rejects": rejects.select().where(rejects.c.status == "open"),
    }
    counts = (
        query.with_only_columns(sa.func.count(), maintain_column_froms=True).label(name)
        for name, query in counted.items()
    )
    [row] = caller.database.rows(sa.select(*counts))
    states = Counter(each.state for each in healths)
    return Overview(
        **row,
        pipelines=len(healths),
        states={state: states[state] for state in reversed(STATES)},
        attention=sum(each.needs_attention for each in healths),
        failing=[each.pipeline for each in healths if each.state in ("failing", "stopped")],
        partial=[e.pipeline for e in healths if any(why.code == "partial" for why in e.reasons)],
    )


@router.get("/health")
def list_health(
    caller: Viewer, paging: Browsing, pipeline: str | None = None, attention: bool | None = None
) -> Page[Health]:
    """Of each saved pipeline, by name. With `attention`, of those that need it, or do not."""
    found = health_of(caller.workspace, None if pipeline is None else [pipeline]).values()
    wanted = (each for each in found if attention in (None, each.needs_attention))
    return paging.of(wanted, lambda each: each.pipeline)


@router.get("/workers", tags=["runs"])
def list_workers(caller: Viewer, paging: Browsing) -> Page[workers.Worker]:
    """The servers and workers that were seen in the last week."""
    found = workers.list_workers(caller.database, datetime.now(UTC))
    return paging.of(found, lambda each: each.name)
