"""Alerts, and the metrics for Prometheus."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response

from setu_pipelines.store import Page
from setu_server.api.dependencies import Browsing, Operator, Reason, Viewer
from setu_server.api.errors import refused_as
from setu_server.governance.health.verdict import State, health_of
from setu_server.governance.metrics.prometheus import CONTENT_TYPE, render_metrics
from setu_server.store import alerts

router = APIRouter(tags=["alerts"])
metrics = APIRouter(tags=["alerts"])


@dataclass(frozen=True, kw_only=True)
class ListedAlert(alerts.Alert):
    health: State | None
    """Its pipeline's as it is now, if that is saved."""


@router.get("/alerts")
def list_alerts(
    caller: Viewer,
    paging: Browsing,
    pipeline: str | None = None,
    status: Literal["open", "acknowledged", "resolved"] | None = None,
) -> Page[ListedAlert]:
    """Newest first."""
    page = alerts.list_alerts(caller.database, pipeline=pipeline, status=status, **vars(paging))
    healths = health_of(caller.workspace, list({each.pipeline for each in page.items}))
    states = {name: each.state for name, each in healths.items()}
    return Page(
        [ListedAlert(**vars(e), health=states.get(e.pipeline)) for e in page.items], page.next
    )


@router.post("/alerts/{id}/acknowledge")
def acknowledge_alert(caller: Operator, id: int, reason: Reason) -> alerts.Alert:
    with refused_as(404):
        return alerts.acknowledge_alert(caller.database, id, caller.token.actor, reason)


@metrics.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(caller: Viewer) -> Response:
    """In Prometheus's text format."""
    return Response(render_metrics(caller.workspace), media_type=CONTENT_TYPE)
