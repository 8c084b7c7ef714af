"""The HTTP API. Its routes call the functions that the command line calls."""

from __future__ import annotations

from importlib.metadata import version

from fastapi import APIRouter, FastAPI

from setu_pipelines import Workspace
from setu_server.api import (
    administration,
    agent_routes,
    alerts,
    catalog,
    connections,
    edits,
    migrations,
    notifiers,
    overview,
    pipelines,
    previews,
    rejects,
    removals,
    replicas,
    runs,
    schedules,
    signin,
    uploads,
    verifications,
    watermarks,
)
from setu_server.api.errors import RESPONSES, handle_errors
from setu_server.api.middleware import LoginThrottle, SecurityMiddleware

__all__ = ["create_api"]


def create_api(workspace: Workspace) -> FastAPI:
    """Everything that `setu serve` answers but the console."""
    app = FastAPI(
        title="Setu",
        version=version("setu-server"),
        description="Each operation's `security` names the least role that it needs.",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.workspace, app.state.attempts = workspace, LoginThrottle()
    app.add_middleware(SecurityMiddleware, workspace=workspace, attempts=app.state.attempts)
    handle_errors(app, workspace)

    @app.get("/healthz", tags=["administration"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    api = APIRouter(prefix="/api", responses=RESPONSES)
    for each in (
        *(catalog, connections, overview, pipelines, previews, runs, rejects, verifications),
        *(schedules, alerts, administration),
        *(uploads, replicas, migrations, watermarks, notifiers),
        *(edits, removals),
    ):
        api.include_router(each.router)
    app.include_router(api)
    app.include_router(alerts.metrics, responses=RESPONSES)
    app.include_router(signin.router)
    app.include_router(agent_routes.router(workspace), include_in_schema=False)
    return app
