"""Looking at schedules, pausing them and resetting their breakers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

import setu
from setu_pipelines import Workspace
from setu_pipelines.store import Page
from setu_pipelines.store.pipelines import get_version
from setu_pipelines.store.tables import pipelines
from setu_server.governance.alerts.delivery import update_alerts
from setu_server.scheduler.settings import trigger_of
from setu_server.scheduler.ticks import sync
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import schedules

Change = Literal["pause", "resume", "reset"]
_CHANGES: dict[Change, tuple[str, dict[str, Any]]] = {
    "pause": ("schedule.pause", {"paused": True}),
    "resume": ("schedule.resume", {"paused": False}),
    "reset": ("breaker.reset", {"failures": 0, "tripped_at": None}),
}


@dataclass(frozen=True)
class Schedule:
    pipeline: str
    version: int
    when: str
    status: str
    """active, paused, tripped (by its breaker), disabled (in its document) or broken."""
    next_at: str | None
    """The next tick, for an active schedule that goes by the clock."""
    fired_at: str | None
    failures: int
    """Failed runs in a row."""
    skipped: int
    """Firings that the rules for missed and overlapping runs have dropped."""
    error: str | None


def list_schedules(
    workspace: Workspace, *, pipeline: str | None = None, limit: int = 50, after: str | None = None
) -> Page[Schedule]:
    """By pipeline name."""
    sync(workspace, pipeline)
    name = schedules.c.pipeline
    query = sa.select(schedules, pipelines.c.enabled).join(pipelines, pipelines.c.name == name)
    query = query.where(schedules.c.settings.is_not(None), name > (after or "")).order_by(name)
    query = query if pipeline is None else query.where(name == pipeline)
    found = list(map(_schedule, workspace.database.rows(query.limit(limit + 1))))
    return Page.of(found, limit, lambda each: each.pipeline)


def _schedule(row: dict[str, Any]) -> Schedule:
    states = {
        "disabled": not row["enabled"],
        "tripped": row["tripped_at"],
        "paused": row["paused"],
        "broken": row["error"],
    }
    status = next((status for status, holds in states.items() if holds), "active")
    when, next_at = "", None
    with suppress(ValueError):  # its trigger is not installed here
        trigger = trigger_of(row["settings"])
        when = trigger.describe()
        next_at = row["next_at"] if status == "active" and not trigger.watches else None
    same = ("pipeline", "version", "fired_at", "failures", "skipped", "error")
    return Schedule(when=when, status=status, next_at=next_at, **{key: row[key] for key in same})


def get_schedule(workspace: Workspace, name: str) -> Schedule:
    for found in list_schedules(workspace, pipeline=name).items:
        return found
    get_version(workspace.database, name)
    raise setu.ConfigError(f"{name} has no schedule; add `schedule:` to it and save it again")


def change_schedule(
    workspace: Workspace, name: str, change: Change, actor: Actor, reason: str = ""
) -> Schedule:
    """Queued and running jobs are left alone. Ticks that pass during a pause count as missed."""
    get_schedule(workspace, name)
    action, values = _CHANGES[change]
    with audited(workspace.database, actor, action, name, reason) as connection:
        connection.execute(schedules.update().where(schedules.c.pipeline == name).values(values))
    if change == "reset":
        update_alerts(workspace, name, {"breaker": None}, None)
    return get_schedule(workspace, name)
