"""Alerts, and the metrics for Prometheus."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response

from setu_pipelines.store import Page
from setu_server.api.dependencies import Browsing, Operator, Reason, Viewer
from setu_server.api.errors import refused_as
from setu_server.governance.metrics.prometheus import CONTENT_TYPE, render_metrics
from setu_server.store import alerts

router = APIRouter(tags=["alerts"])
metrics = APIRouter(tags=["alerts"])


@router.get("/alerts")
def list_alerts(
    caller: Viewer,
    paging: Browsing,
    pipeline: str | None = None,
    status: Literal["open", "acknowledged", "resolved"] | None = None,
) -> Page[alerts.Alert]:
    """Newest first."""
    return alerts.list_alerts(caller.database, pipeline=pipeline, status=status, **vars(paging))


@router.post("/alerts/{id}/acknowledge")
def acknowledge_alert(caller: Operator, id: int, reason: Reason) -> alerts.Alert:
    with refused_as(404):
        return alerts.acknowledge_alert(caller.database, id, caller.token.actor, reason)


@metrics.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(caller: Viewer) -> Response:
    """In Prometheus's text format."""
    return Response(render_metrics(caller.database), media_type=CONTENT_TYPE)
