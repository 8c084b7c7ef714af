"""Pipelines that keep following their source. A run with `follow` starts one; cancel it to stop."""

from __future__ import annotations

import time
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from setu_pipelines.store import timestamp
from setu_pipelines.store.pipelines import get_version
from setu_server.api.dependencies import Viewer
from setu_server.api.errors import refused_as
from setu_server.store.jobs import Job, following_job
from setu_server.store.lag import KEPT_SECONDS, LagPoint, lag_history, lag_step

router = APIRouter(tags=["runs"])


class Replica(BaseModel):
    job: Job | None = Field(description="The one that follows now, or is waiting to.")
    until: str = Field(description="When `history` ends, by the server's clock.")
    step_seconds: int
    history: list[LagPoint]


@router.get("/pipelines/{name}/replica")
def get_replica(
    caller: Viewer, name: str, seconds: Annotated[int, Query(ge=60, le=KEPT_SECONDS)] = 3600
) -> Replica:
    """Its lag, and the log that the source has kept for it, over the last `seconds`."""
    with refused_as(404):
        get_version(caller.database, name)
    return Replica(
        job=following_job(caller.database, name),
        until=timestamp(),
        step_seconds=lag_step(seconds),
        history=lag_history(caller.database, name, time.time(), seconds),
    )
