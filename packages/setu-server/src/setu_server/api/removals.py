"""What a removal would do, to be shown before it is asked for."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter

from setu_pipelines import host
from setu_server.access.allowlists import Kind
from setu_server.api.dependencies import Viewer
from setu_server.api.errors import refused_as

router = APIRouter(tags=["administration"])


@router.get("/removals/{kind}/{name:path}")
def plan_removal(
    caller: Viewer, kind: Literal["pipeline", "connection", "notifier", "agent"] | Kind, name: str
) -> host.Removal:
    """The pipelines that depend on it, and what would be stopped or deleted with it."""
    with refused_as(404):
        return host.plan_removal(caller.workspace, kind, name)
