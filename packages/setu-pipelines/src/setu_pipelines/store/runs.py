"""The history of runs, and the mirror of each stream's state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store.database import Database, Page
from setu_pipelines.store.journal import FINISHED, Run, entries, read_entry, timestamp
from setu_pipelines.store.locks import file_lock
from setu_pipelines.store.paging import having, newest_first
from setu_pipelines.store.tables import rejects, runs, states, traces

BRIEF = [column for column in runs.c if column.name not in ("streams", "recipe")]


def save_run(database: Database, *records: Run) -> None:
    with database.write() as connection:
        for run in records:
            kept: dict[str, Any] = {
                "started_at": runs.c.started_at,
                "attempts": runs.c.attempts + sa.case((runs.c.attempt != run.attempt, 1), else_=0),
            }
            if all(stream["status"] == "skipped" for stream in run.streams):
                # It did no work, and knows less than earlier attempts.
                kept |= {c.name: c for c in runs.c if c.name.startswith(("rows_", "streams"))}
            newer = runs.c.updated_at <= run.updated_at
            if not run.streams:
                newer &= runs.c.status.not_in(FINISHED)
            connection.execute(database.upsert(runs, vars(run), newer, **kept))
            for stream in run.streams:
                if stream["state"]:
                    connection.execute(
                        _mirror(database, stream["state"], run.pipeline, run.updated_at)
                    )


def mirror_state(database: Database, state: setu.StreamState, pipeline: str | None) -> None:
    settle(database)
    database.change(_mirror(database, vars(state), pipeline, timestamp()))


def _mirror(database: Database, state: dict[str, Any], pipeline: str | None, at: str) -> Any:
    row = {"scope": state["scope"], "pipeline": pipeline, "updated_at": at, "state": state}
    return database.upsert(states, row, states.c.updated_at <= at)


def settle(database: Database) -> None:
    """Take in the journal, and mark the runs whose process has died."""
    found = []
    for path in entries(database.home / "journal"):
        with file_lock(database.home / "locks", path.stem) as over:
            run = read_entry(path)  # after the lock, so that a run that just ended reads as ended
        if run:
            died = over and run.status == "running"
            found.append((replace(run, status="interrupted") if died else run, path, over))
    if found:
        found.sort(key=lambda each: each[0].updated_at)
        save_run(database, *(run for run, _, _ in found))
    for _, path, over in found:
        if over:
            path.unlink(missing_ok=True)
    journalled = {run.attempt for run, _, _ in found}
    for row in database.rows(sa.select(runs.c.attempt).where(runs.c.status == "running")):
        if row["attempt"] not in journalled:
            with database.lock(row["attempt"]) as over:
                if over:
                    dead = sa.and_(runs.c.status == "running", runs.c.attempt == row["attempt"])
                    database.change(runs.update().where(dead).values(status="interrupted"))


def find_run(database: Database, run_id: str) -> Run | None:
    settle(database)
    rows = database.rows(runs.select().where(runs.c.run_id == run_id))
    return Run(**rows[0]) if rows else None


def get_run(database: Database, run_id: str) -> Run:
    if run := find_run(database, run_id):
        return run
    raise setu.ConfigError(f"there is no run {run_id!r}; `setu runs list` shows those there are")


def overtaken_by(database: Database, run: Run) -> str | None:
    """A run with the same recipe that began after this one stopped, and succeeded."""
    later = sa.select(runs.c.run_id, runs.c.recipe).where(
        runs.c.status.in_(FINISHED),
        runs.c.started_at > run.updated_at,
        runs.c.source == run.source,
        runs.c.destination == run.destination,
    )
    same = (
        row["run_id"]
        for row in database.rows(later.order_by(runs.c.started_at).limit(100))
        if all(row["recipe"][key] == run.recipe[key] for key in ("data", "params", "replay_of"))
    )
    return next(same, None)


def list_runs(
    database: Database,
    *,
    pipeline: str | None = None,
    status: str | Sequence[str] | None = None,
    limit: int = 50,
    after: str | None = None,
) -> Page[Run]:
    """Newest first."""
    settle(database)
    query = sa.select(*BRIEF).where(*having(runs, pipeline=pipeline))
    if status:
        query = query.where(runs.c.status.in_([status] if isinstance(status, str) else status))
    return newest_first(database, query, (runs.c.started_at, runs.c.run_id), Run, limit, after)


def list_states(database: Database) -> list[dict[str, Any]]:
    """The last state seen of every stream. The destination's own is the truth."""
    settle(database)
    rows = database.rows(states.select().order_by(states.c.updated_at.desc()))
    return [row["state"] | {key: row[key] for key in ("pipeline", "updated_at")} for row in rows]


def purge_runs(database: Database, before: datetime) -> int:
    """Drop older runs with all they recorded, but for those with rows still in quarantine."""
    settle(database)
    waiting = sa.or_(rejects.c.status == "open", rejects.c.outbox.is_not(None))
    old = sa.select(runs.c.run_id).where(
        runs.c.updated_at < timestamp(before),
        runs.c.status != "running",
        runs.c.run_id.not_in(sa.select(rejects.c.run_id).where(waiting)),
    )
    with database.write() as connection:
        connection.execute(traces.delete().where(traces.c.run_id.in_(old)))
        connection.execute(rejects.delete().where(rejects.c.run_id.in_(old)))
        return connection.execute(runs.delete().where(runs.c.run_id.in_(old))).rowcount
