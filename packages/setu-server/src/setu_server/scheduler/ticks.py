"""Following the saved pipelines, and turning their ticks into jobs.

A tick's job and the move to the next tick are one transaction, made only if the schedule is still
as it was read. So any number of schedulers can run, and die anywhere.
"""

from __future__ import annotations

import logging
import os
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines import Pipeline, Workspace, build
from setu_pipelines.host import saved_definition
from setu_pipelines.store import digest, timestamp
from setu_pipelines.store.tables import pipelines, versions
from setu_server.access.allowlists import AllowLists
from setu_server.governance.placement import placement
from setu_server.governance.rollouts.versions import in_force
from setu_server.hooks import Look, Seen
from setu_server.scheduler.settings import ScheduleSettings, trigger_kinds, trigger_of
from setu_server.store.audit import SCHEDULER
from setu_server.store.jobs import Job, serialized
from setu_server.store.tables import OPEN, jobs, schedules

log = logging.getLogger(__name__)

GRACE = timedelta(minutes=1)
"""A tick that is seen later than this counts as missed."""
_AFTER_ERROR = timedelta(seconds=30)
_CURRENT = sa.and_(
    schedules.c.pipeline == pipelines.c.name, schedules.c.version == pipelines.c.version
)


def schedule_problems(workspace: Workspace, pipeline: Pipeline) -> list[str]:
    """What is wrong with a schedule, beyond what its keys alone show."""
    settings: ScheduleSettings | None = getattr(pipeline.document, "schedule", None)
    if settings is None:
        return []
    try:
        trigger, definition = trigger_of(settings.given()), pipeline.definition
    except ValueError as error:
        return [f"schedule: {error}"]
    found = []
    for path in trigger.paths() if definition.limited else ():
        whole = path if "://" in path else str(definition.folder / os.path.expanduser(path))
        try:
            AllowLists(workspace.store, workspace.environ).check_path(whole)
        except setu.ConfigError as error:
            found.append(f"schedule: {error}")
    found += trigger.problems(workspace, pipeline.name or "")
    if settings.params:
        tried = build(workspace, pipeline.definition, settings.params)
        found += (f"schedule.params: {each.message}" for each in tried.problems)
        written = str(pipeline.definition.data["schedule"]["params"])
        if "${" in written or tried.storable_params != settings.params:
            found.append(
                "schedule.params are stored with each job, so they cannot hold a secret or a "
                "${NAME}; use the variable where its value is needed"
            )
    return found


def sync(workspace: Workspace, name: str | None = None) -> None:
    """Bring the schedules in line with the saved pipelines, or with one of them."""
    database = workspace.database
    gone = schedules.c.pipeline.not_in(sa.select(pipelines.c.name))
    if database.rows(sa.select(schedules.c.pipeline).where(gone).limit(1)):
        database.change(schedules.delete().where(gone))
    changed = pipelines.select().where(~sa.exists().where(_CURRENT))
    for saved in database.rows(changed.where(pipelines.c.name == name) if name else changed):
        row = {"pipeline": saved["name"], "version": saved["version"], "error": None}
        row |= _schedule_row(workspace, saved)
        with serialized(database, "schedules") as connection:
            mine = schedules.select().where(schedules.c.pipeline == saved["name"])
            old = connection.execute(mine).first()
            if old is None or old.settings is None:
                row |= {"paused": False, "failures": 0, "skipped": 0, "tripped_at": None}
            elif (
                row["next_at"]
                and old.next_at
                and _trigger_keys(old.settings) == _trigger_keys(row["settings"])
            ):
                row |= {"next_at": old.next_at, "memory": old.memory}
            if old is None or old.version < saved["version"]:
                connection.execute(database.upsert(schedules, row))


def _trigger_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in ScheduleSettings.model_fields}


def _schedule_row(workspace: Workspace, saved: dict[str, Any]) -> dict[str, Any]:
    idle = {"settings": None, "job": None, "next_at": None, "memory": None}
    try:
        definition = saved_definition(workspace, saved["name"], saved["version"])
        if definition.data.get("schedule") is None:
            return idle
        pipeline = build(workspace, definition)
        wrong = [p for p in (*pipeline.problems, *pipeline.unset) if p.where[:1] == ("schedule",)]
        if wrong:
            raise setu.ConfigError(*map(str, wrong))
    except setu.ConfigError as error:
        log.warning("the schedule is broken: %s", error, extra={"pipeline": saved["name"]})
        return idle | {"settings": {}, "error": workspace.explain(error)}
    settings = vars(pipeline.document)["schedule"].given()
    first = trigger_of(settings).first(datetime.fromisoformat(saved["saved_at"]))
    next_at = timestamp(first) if saved["enabled"] else None
    # A trial that puts another version in force has the schedule read again.
    current = build(workspace, in_force(workspace, saved["name"], saved["version"]))
    return idle | {"settings": settings, "job": placement(current.document), "next_at": next_at}


def fire(workspace: Workspace, now: datetime, *, watching: bool = False) -> list[Job]:
    """Queue what is due among the triggers that read the clock or, if `watching`, the others."""
    database = workspace.database
    live = sa.select(schedules).join(pipelines, _CURRENT)
    live = live.where(
        schedules.c.next_at <= timestamp(now), ~schedules.c.paused, schedules.c.tripped_at.is_(None)
    )
    clocks = {key for key, kind in trigger_kinds().items() if not kind.watches}
    folder = sa.select(versions.c.folder).where(
        versions.c.name == pipelines.c.name, versions.c.version == pipelines.c.version
    )
    due = database.rows(live.add_columns(folder.scalar_subquery().label("folder")))
    looked = [
        (row, *_check_trigger(workspace, row, now))
        for row in due
        if clocks.isdisjoint(row["settings"]) == watching
    ]
    if not looked:
        return []
    fired, moves = [], []
    with serialized(database, "schedules") as connection:
        marks = schedules.c.pipeline, schedules.c.version, schedules.c.next_at
        unchanged = set(map(tuple, connection.execute(live.with_only_columns(*marks))))
        runs = sa.select(jobs.c.pipeline).where(jobs.c.status.in_(OPEN), jobs.c.kind == "run")
        going = set(connection.scalars(runs))
        waiting = set(
            connection.scalars(runs.where(jobs.c.attempts == 0, jobs.c.trigger != "manual"))
        )
        for row, seen, error in looked:
            name, settings = row["pipeline"], row["settings"]
            if (name, row["version"], row["next_at"]) not in unchanged:
                continue
            move = {"name": name, "skipped": row["skipped"], "fired_at": row["fired_at"]}
            moves.append(move)
            move |= {"next_at": timestamp(seen.next_at), "memory": seen.memory, "error": error}
            if seen.tick is None:
                continue
            missed = settings["missed"] == "skip" and now - seen.tick > GRACE
            busy = settings["overlap"] == "skip" and name in going
            if missed or busy or name in waiting:
                move["skipped"] += 1
            else:
                fired.append(_job(row, seen.tick))
                move["fired_at"] = timestamp(now)
        if fired:
            connection.execute(jobs.insert(), list(map(vars, fired)))
        if moves:
            moving = schedules.update().where(schedules.c.pipeline == sa.bindparam("name"))
            connection.execute(moving, moves)
    for job in fired:
        log.info("queued", extra={"job": job.id, "pipeline": job.pipeline, "due_at": job.due_at})
    return fired


def _check_trigger(
    workspace: Workspace, row: dict[str, Any], now: datetime
) -> tuple[Seen, str | None]:
    due = datetime.fromisoformat(row["next_at"])
    look = Look(workspace=workspace, folder=row["folder"], now=now, due=due, memory=row["memory"])
    try:
        return trigger_of(row["settings"]).look(look), None
    except setu.TransientError:
        return Seen(due, memory=look.memory), None
    except Exception as error:
        message = workspace.explain(error)
        log.warning("the trigger failed: %s", message, extra={"pipeline": row["pipeline"]})
        return Seen(now + _AFTER_ERROR, memory=look.memory), message


def _job(row: dict[str, Any], tick: datetime) -> Job:
    return Job(
        id=f"{tick:%Y%m%dT%H%M%S}-{digest(row['pipeline'], row['version'], row['next_at'])[:12]}",
        pipeline=row["pipeline"],
        params=row["settings"]["params"],
        trigger=next(key for key in trigger_kinds() if key in row["settings"]),
        actor=SCHEDULER.name,
        due_at=timestamp(tick),
        **row["job"],
    )
