"""What the store knows of how pipelines stand, read for many of them at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.host import parse_definition
from setu_pipelines.store import Database, refresh_runs
from setu_pipelines.store.tables import connections, pipelines, rejects, runs, versions
from setu_server.store.alerts import UNRESOLVED
from setu_server.store.gauges import current_lags, last_successes
from setu_server.store.jobs import ORDINARY
from setu_server.store.tables import OPEN, alerts, audit, jobs, schedules

Row = dict[str, Any]
_ENDS = "source", "destination", "rejects", "scratch"
_LOCATIONS = "connection", "url", "path"


@dataclass
class Facts:
    name: str
    enabled: bool
    ended: Row | None = None
    """The last ordinary run, or job without one, that came to an end which nobody asked for."""
    succeeded_at: float | None = None
    """When a run last succeeded, or a continuous one committed."""
    going: list[Row] = field(default_factory=list)
    """Its open ordinary jobs and running runs: `run_id`, `status`, `error` and `retry_at`."""
    schedule: Row | None = None
    alerts: list[Row] = field(default_factory=list)
    lag_seconds: float | None = None
    rejects: int = 0
    lost_connections: Sequence[str] = ()


def gather(database: Database, names: Sequence[str] | None) -> list[Facts]:
    """Of these saved pipelines or, with None, of all; by name."""

    def about(query: Any) -> Iterator[tuple[Facts, Row]]:
        whose = query.selected_columns.pipeline
        rows = database.rows(query if names is None else query.where(whose.in_(names)))
        return ((found[row["pipeline"]], row) for row in rows if row["pipeline"] in found)

    refresh_runs(database)
    saved = sa.select(pipelines.c.name, pipelines.c.enabled).order_by(pipelines.c.name)
    saved = saved if names is None else saved.where(pipelines.c.name.in_(names))
    found = {row["name"]: Facts(**row) for row in database.rows(saved)}
    for facts, row in (*about(_open_jobs()), *about(_running_runs())):
        facts.going.append(row)
    for facts, row in (*about(_last_runs()), *about(_last_failed_jobs())):
        if row["at"] and not (facts.ended and facts.ended["at"] >= row["at"]):
            facts.ended = row
    for facts, row in about(schedules.select().where(schedules.c.settings.is_not(None))):
        facts.schedule = row
    for facts, row in about(alerts.select().where(UNRESOLVED).order_by(alerts.c.id)):
        facts.alerts.append(row)
    waiting = sa.select(rejects.c.pipeline, sa.func.count().label("rows"))
    for facts, row in about(waiting.where(rejects.c.status == "open").group_by("pipeline")):
        facts.rejects = row["rows"]
    successes, lags = last_successes(database), current_lags(database)
    removed, lost = _removals(database, "pipeline.remove"), _lost_connections(database)
    for name, facts in found.items():
        facts.succeeded_at, facts.lag_seconds = successes.get(name), lags.get(name)
        facts.lost_connections = lost.get(name, ())
        if since := removed.get(name):  # what came before was of another pipeline of this name
            facts.ended = facts.ended if facts.ended and facts.ended["at"] > since else None
            facts.alerts = [each for each in facts.alerts if each["raised_at"] > since]
        if _is_outdone(database, facts):
            facts.ended = None
    return list(found.values())


def _is_outdone(database: Database, facts: Facts) -> bool:
    """Whether a continuous run has committed since the last run that ended badly."""
    if not (facts.ended and facts.succeeded_at) or facts.ended["status"] == "succeeded":
        return False
    if datetime.fromisoformat(at := facts.ended["at"]).timestamp() >= facts.succeeded_at:
        return False
    # One that died idle has itself committed since its record last changed.
    later = runs.c.pipeline == facts.name, runs.c.kind == "run", runs.c.updated_at > at
    return bool(database.rows(sa.select(runs.c.run_id).where(*later).limit(1)))


def _open_jobs() -> sa.Executable:
    retry_at = sa.case((jobs.c.status == "queued", sa.func.nullif(jobs.c.not_before, "")))
    columns = jobs.c.pipeline, jobs.c.id.label("run_id"), jobs.c.status, jobs.c.error
    query = sa.select(*columns, retry_at.label("retry_at")).order_by(jobs.c.queued_at)
    return query.where(jobs.c.status.in_(OPEN), jobs.c.kind.in_(ORDINARY))


def _running_runs() -> sa.Executable:
    columns = runs.c.pipeline, _REFERENCE, runs.c.status, runs.c.error, sa.null().label("retry_at")
    return sa.select(*columns).where(runs.c.status == "running", runs.c.kind == "run")


_REFERENCE = sa.case(
    (runs.c.number == 1, runs.c.run_id),
    else_=runs.c.run_id + "~" + sa.cast(runs.c.number, sa.Text),
).label("run_id")


def _last_runs() -> sa.Executable:
    """A run whose job is open has not ended, whatever became of its last attempt."""
    own = runs.alias()
    last = sa.select(own.c.updated_at).where(
        own.c.pipeline == pipelines.c.name,
        own.c.kind == "run",
        own.c.status.not_in(("running", "cancelled")),
        own.c.run_id.not_in(sa.select(jobs.c.id).where(jobs.c.status.in_(OPEN))),
    )
    at = last.order_by(own.c.updated_at.desc()).limit(1).correlate(pipelines).scalar_subquery()
    this = sa.and_(
        runs.c.pipeline == pipelines.c.name, runs.c.kind == "run", runs.c.updated_at == at
    )
    columns = _REFERENCE, runs.c.status, runs.c.error, runs.c.updated_at.label("at")
    query = sa.select(pipelines.c.name.label("pipeline"), *columns)
    # Outer, so that the pipelines lead: each then costs two looks into an index.
    return query.select_from(pipelines.outerjoin(runs, this))


def _last_failed_jobs() -> sa.Executable:
    """A job may fail before it has a run, or give up on one."""
    failed = jobs.c.status == "failed", jobs.c.kind.in_(ORDINARY)
    last = sa.select(sa.func.max(jobs.c.finished_at)).where(*failed).group_by(jobs.c.pipeline)
    columns = jobs.c.pipeline, jobs.c.id.label("run_id"), jobs.c.status, jobs.c.error
    query = sa.select(*columns, jobs.c.finished_at.label("at"))
    return query.where(*failed, jobs.c.finished_at.in_(last.correlate(None)))


def _removals(database: Database, action: str) -> dict[str, str]:
    last = sa.select(audit.c.subject, sa.func.max(audit.c.at).label("at"))
    rows = database.rows(last.where(audit.c.action == action).group_by(audit.c.subject))
    return {row["subject"]: row["at"] for row in rows}


def _lost_connections(database: Database) -> dict[str, list[str]]:
    """By pipeline. A bare name may also be a folder, so only one that was removed counts."""
    saved = {row["name"] for row in database.rows(sa.select(connections.c.name))}
    if not (gone := _removals(database, "connection.remove").keys() - saved):
        return {}
    current = sa.select(versions.c.name, versions.c.text).where(
        versions.c.name == pipelines.c.name, versions.c.version == pipelines.c.version
    )
    rows = (row for row in database.rows(current) if any(name in row["text"] for name in gone))
    return {row["name"]: sorted(gone & _named_ends(row["text"])) for row in rows}


@lru_cache(4096)
def _named_ends(text: str) -> frozenset[str]:
    try:
        return frozenset(_ends_in(parse_definition(text).data))
    except setu.ConfigError:
        return frozenset()


def _ends_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from (name for each in value for name in _ends_in(each))
    for key, each in value.items() if isinstance(value, Mapping) else ():
        if key in _ENDS:
            given = map(each.get, _LOCATIONS) if isinstance(each, Mapping) else [each]
            yield from (name for name in given if isinstance(name, str))
        yield from _ends_in(each)
