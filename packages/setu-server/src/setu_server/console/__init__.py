"""The console. It is a client of the API, and so can do only what its user's token can."""

from __future__ import annotations

from pathlib import Path

import nicegui
from fastapi import FastAPI
from nicegui import ui

from setu_server.console import layout
from setu_server.console.builder import page as builder
from setu_server.console.pages import (
    alerts,
    connections,
    jobs,
    overview,
    pipeline,
    rejects,
    runs,
    schedules,
    settings,
    uploads,
    verifications,
)

__all__ = ["mount_console"]

_STATIC = Path(__file__).parent / "static"
_PAGES = (
    layout.Page("/", "Pipelines", overview.overview),
    layout.Page("/new", "Pipelines", builder.new_pipeline, "operator"),
    layout.Page("/edit/{name}", "Pipelines", builder.edit_pipeline, "operator"),
    layout.Page("/pipelines/{name}", "Pipelines", pipeline.pipeline),
    layout.Page("/connections", "Connections", connections.connections),
    layout.Page("/files", "Files", uploads.files),
    layout.Page("/runs", "Runs", runs.runs),
    layout.Page("/runs/{id}", "Runs", runs.run),
    layout.Page("/rejects", "Quarantine", rejects.quarantine),
    layout.Page("/verifications", "Verify", verifications.verifications),
    layout.Page("/verifications/{id}", "Verify", verifications.verification),
    layout.Page("/schedules", "Schedules", schedules.schedules),
    layout.Page("/workers", "Workers", jobs.workers),
    layout.Page("/alerts", "Alerts", alerts.alerts),
    layout.Page("/settings", "Settings", settings.settings, "admin"),
    layout.Page("/audit", "Audit log", settings.audit, "admin"),
)


def mount_console(app: FastAPI) -> None:
    """NiceGUI keeps one application for the whole process, so call this once."""
    for each in _PAGES:
        each.register(app)
    nicegui.app.add_static_files("/static", _STATIC, max_cache_age=0)
    for sheet in "console", "panels", "builder":
        ui.add_head_html(f'<link rel="stylesheet" href="/static/{sheet}.css">', shared=True)
    for script in "drafts", "keys", "times", "uploads":
        ui.add_head_html(f'<script type="module" src="/static/{script}.js"></script>', shared=True)
    ui.run_with(
        app,
        root=layout.not_found(app),
        title="Setu",
        favicon=(_STATIC / "logo.svg").read_text("utf-8"),
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=30,
        gzip_middleware_factory=None,
        show_welcome_message=False,
    )
