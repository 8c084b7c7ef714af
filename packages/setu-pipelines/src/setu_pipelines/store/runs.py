"""The history of runs, and the last state seen of each stream."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

import setu
import setu.host
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import FINISHED, RUNS, Run, read_entry, timestamp
from setu_pipelines.store.locks import file_lock
from setu_pipelines.store.pages import Page, having, newest_first
from setu_pipelines.store.tables import rejects, runs, states, traces

BRIEF = [column for column in runs.c if column.name not in ("streams", "recipe")]


def save_run(database: Database, *records: Run) -> None:
    with database.write() as connection:
        if not database.is_sqlite:  # so that two runs with one id do not take one number
            for run_id in sorted({run.run_id for run in records}):
                connection.execute(
                    sa.select(sa.func.pg_advisory_xact_lock(1, sa.func.hashtext(run_id)))
                )
        for run in records:
            same_id = runs.select().where(runs.c.run_id == run.run_id).order_by(runs.c.number)
            stored = [Run(**row) for row in connection.execute(same_id).mappings()]
            earlier = next((each for each in stored if _is_attempt_of(run, each)), None)
            if earlier is None:
                number = max((each.number for each in stored), default=0) + 1
                connection.execute(runs.insert().values(vars(replace(run, number=number))))
            elif earlier.updated_at <= run.updated_at and (
                run.streams or earlier.status not in FINISHED
            ):
                connection.execute(database.upsert(runs, vars(_continued(earlier, run))))
            for stream in run.streams:
                if state := stream["state"]:
                    key = stream.get("state_key", state["scope"])
                    place = key, run.pipeline, run.destination
                    _save_state(database, connection, state, *place, run.updated_at)


def _is_attempt_of(run: Run, stored: Run) -> bool:
    """A run that could not start knows neither its streams nor where they go."""
    if run.attempt == stored.attempt:
        return True
    if run.pipeline != stored.pipeline and run.pipeline and stored.pipeline:
        return False
    if run.state_keys and stored.state_keys:
        return bool(run.state_keys & stored.state_keys)
    if run.pipeline != stored.pipeline:
        return False
    ends = {(each.source, each.destination) for each in (run, stored) if each.source}
    return bool(run.pipeline) or len(ends) < 2


def _continued(earlier: Run, run: Run) -> Run:
    """The record of a run, updated with a later attempt."""
    run = replace(
        run,
        number=earlier.number,
        started_at=earlier.started_at,
        attempts=earlier.attempts + (earlier.attempt != run.attempt),
    )
    if earlier.streams and all(each["status"] in ("planned", "skipped") for each in run.streams):
        # It did no work, and knows less than earlier attempts.
        kept = "streams", "rows_read", "rows_written", "rows_quarantined"
        return replace(run, **{name: getattr(earlier, name) for name in kept})
    finished = {each["stream"]: each.get("finished_at") for each in earlier.streams}
    streams = [
        each | {"finished_at": each.get("finished_at") or finished.get(each["stream"])}
        for each in run.streams
    ]
    return replace(run, streams=streams)


def save_state(
    database: Database, state: setu.host.StreamState, pipeline: str | None, destination: str
) -> None:
    refresh_runs(database)
    with database.write() as connection:
        _save_state(
            database, connection, vars(state), state.state_key, pipeline, destination, timestamp()
        )


def _save_state(
    database: Database,
    connection: sa.Connection,
    state: dict[str, Any],
    key: str,
    pipeline: str | None,
    destination: str,
    at: str,
) -> None:
    row = {"state_key": key, "pipeline": pipeline, "destination": destination, "state": state}
    connection.execute(database.upsert(states, row | {"updated_at": at}, states.c.updated_at <= at))
    if key != state["scope"]:  # an older store has the scope for a key
        old = states.c.state_key == state["scope"], states.c.updated_at <= at
        connection.execute(states.delete().where(*old))


def refresh_runs(database: Database) -> None:
    """Move the journal into the database, and mark the runs whose process has died."""
    found, journal = [], database.home / RUNS
    for path in journal.glob("*.json") if os.access(journal, os.W_OK) else ():
        with file_lock(database.home / "locks", path.stem) as over:
            entry = read_entry(path)  # under the lock, so that a run that just ended reads as ended
        if entry:
            run = Run(**entry["run"])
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


def named_runs(database: Database, reference: str) -> list[Run]:
    """The runs with this id, oldest first; or the one that `ID~N` names."""
    refresh_runs(database)
    run_id, _, number = reference.partition("~")
    found = database.rows(runs.select().where(runs.c.run_id == run_id).order_by(runs.c.number))
    return [Run(**row) for row in found if number in ("", str(row["number"]))]


def find_run(database: Database, reference: str) -> Run | None:
    """As `Run.reference` names it."""
    return next(iter(named_runs(database, reference)), None)


def get_run(database: Database, reference: str) -> Run:
    if run := find_run(database, reference):
        return run
    raise setu.ConfigError(f"there is no run {reference!r}; `setu runs list` shows those there are")


def only_run(database: Database, reference: str) -> Run:
    """As `get_run`, for what a person typed: an id that several runs share is refused."""
    if len(found := named_runs(database, reference)) > 1:
        choices = (
            f"{run.run_id}~{run.number} ({run.pipeline or run.destination})" for run in found
        )
        raise setu.ConfigError(f"several runs have that id; give {' or '.join(choices)}")
    return get_run(database, reference)


def run_of_copy(database: Database, run_id: str, state_key: str) -> Run:
    """Of the runs with this id, the one that made that copy."""
    own = (run for run in named_runs(database, run_id) if state_key in run.state_keys)
    return next(own, None) or get_run(database, run_id)


def recent_runs(database: Database, *where: sa.ColumnElement[bool]) -> Iterator[Run]:
    """Whole records, newest first, fetched as they are needed."""
    refresh_runs(database)
    query, after = runs.select().where(*where), None
    while True:
        page = newest_first(database, query, (runs.c.started_at, runs.c.run_id), Run, 100, after)
        yield from page.items
        if not (after := page.next):
            return


def runs_into(database: Database, target_key: str, destination: str) -> Iterator[Run]:
    """Those that wrote to a target's destination, newest first. Older ones have only its URL."""
    keyed = sa.cast(runs.c.streams, sa.Text).contains(f'"{target_key.partition("/")[0]}/')
    return recent_runs(database, keyed | (runs.c.destination == destination))


def list_runs(
    database: Database,
    *,
    pipeline: str | None = None,
    status: str | Sequence[str] | None = None,
    kind: str | None = None,
    limit: int = 50,
    after: str | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[Run]:
    """Newest first."""
    refresh_runs(database)
    query = sa.select(*BRIEF).where(*having(runs, pipeline=pipeline, kind=kind))
    if status:
        query = query.where(runs.c.status.in_([status] if isinstance(status, str) else status))
    order = runs.c.started_at, runs.c.run_id
    return newest_first(database, query, order, Run, limit, after, search, sort)


def list_states(database: Database) -> list[dict[str, Any]]:
    """The last state seen of every stream. The destination's own is the truth."""
    refresh_runs(database)
    rows = database.rows(states.select().order_by(states.c.updated_at.desc()))
    about = "pipeline", "destination", "updated_at"
    return [row["state"] | {key: row[key] for key in about} for row in rows]


def purge_runs(database: Database, before: datetime) -> int:
    """Drop older runs with all they recorded, but for those with rows still in quarantine."""
    refresh_runs(database)
    waiting = sa.or_(rejects.c.status == "open", rejects.c.outbox.is_not(None))
    same_id = runs.alias()
    live = sa.or_(same_id.c.updated_at >= timestamp(before), same_id.c.status == "running")
    old = sa.select(runs.c.run_id).where(
        ~sa.exists().where(same_id.c.run_id == runs.c.run_id, live),
        runs.c.run_id.not_in(sa.select(rejects.c.run_id).where(waiting)),
    )
    with database.write() as connection:
        connection.execute(traces.delete().where(traces.c.run_id.in_(old)))
        connection.execute(rejects.delete().where(rejects.c.run_id.in_(old)))
        return connection.execute(runs.delete().where(runs.c.run_id.in_(old))).rowcount
