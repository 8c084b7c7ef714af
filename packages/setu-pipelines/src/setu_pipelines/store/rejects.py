"""Stored rejects. `rejects/quarantine.py` says when they are confirmed and superseded.

Filters and values are given by column. `flow` holds the stream's state key, `load` names one pass
over the stream, and `edition` the version of the source that it read.
"""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import Run
from setu_pipelines.store.pages import Page, newest_first, serial
from setu_pipelines.store.runs import get_run, named_runs
from setu_pipelines.store.tables import rejects

_CHUNK = 5000
_OPEN = rejects.c.status == "open"


@dataclass(frozen=True)
class Reject:
    id: int
    run_id: str
    pipeline: str | None
    stream: str
    stage: str
    reasons: Sequence[str]
    row: Mapping[str, str | None]
    raw: bool
    status: str
    """open; or replayed, discarded, or superseded by a later run that read the row again."""
    confirmed: bool
    """Whether the run finished its stream. Until then, a restart would read the row again."""
    replay: str | None
    """The run id of the replay that took it."""
    origin: str | None = None
    """If a replay rejected it again, the id of the run that rejected it first."""


@dataclass(frozen=True)
class RejectTotals:
    """What has become of a run's rejects. A row that a replay rejects again is still one row."""

    rows: int
    open: int
    landed: int
    discarded: int
    superseded: int


_COLUMNS = [rejects.c[field.name] for field in fields(Reject)]


def keep(database: Database, log: setu.RejectLog, **labels: str | None) -> None:
    """Replace the part's rejects from `log.start` on. `labels` are more of their columns."""
    shared = labels | {"run_id": log.run_id, "stream": log.stream, "part": log.part}
    shared |= {"load": log.part.partition("/")[0], "status": "open"}
    rows: dict[int, dict[str, Any]] = {
        number: {**shared, **vars(each), "row": dict(each.row), "number": number}
        for number, each in enumerate(log.rejects, log.start)
    }
    stale = [rejects.c.part == log.part, rejects.c.stream == log.stream]
    stale.append(rejects.c.number >= log.start)
    with database.write() as connection:
        connection.execute(rejects.delete().where(*stale, rejects.c.delivery.is_(None)))
        # What was sent to a rejects destination is remembered, so that it is not sent again.
        connection.execute(rejects.update().where(*stale, _OPEN).values(status="withdrawn"))
        sent = sa.select(rejects.c.id, rejects.c.number, rejects.c.row)
        sent = sent.where(*stale, rejects.c.number < log.start + len(rows))
        for each in connection.execute(sent).all():
            if each.number in rows and rows[each.number]["row"] == each.row:
                again = {
                    key: value for key, value in rows.pop(each.number).items() if key != "outbox"
                }
                connection.execute(rejects.update().where(rejects.c.id == each.id).values(again))
        if rows:
            connection.execute(rejects.insert().values(confirmed=False), list(rows.values()))


def confirm(database: Database, flow: str, run_id: str | None) -> str | None:
    """Confirm the rejects of the copy's newest load, and name that load."""
    newest = sa.select(rejects.c.load).where(*matching(flow=flow, run_id=run_id))
    for row in database.rows(newest.order_by(rejects.c.id.desc()).limit(1)):
        change(database, {"flow": flow, "load": row["load"], "confirmed": False}, confirmed=True)
        return str(row["load"])
    return None


def supersede(
    database: Database, flow: str, load: str | None, replaced: bool, edition: str | None
) -> None:
    """Close other loads' rejects: all if `replaced`, else unconfirmed ones and `edition`'s."""
    outdated = sa.or_(~rejects.c.confirmed, rejects.c.edition == (edition or ""))
    others = rejects.c.flow == flow, _OPEN, rejects.c.load != (load or "")
    statement = rejects.update().where(*others, sa.true() if replaced else outdated)
    database.change(statement.values(status="superseded"))


def supersede_files(database: Database, flow: str, run_id: str) -> None:
    """Close the rejects of whole files that other runs have left."""
    others = *matching(flow=flow, stage="file"), _OPEN, rejects.c.run_id != run_id
    database.change(rejects.update().where(*others).values(status="superseded"))


def deliveries(database: Database, outbox: str, run_id: str) -> list[str]:
    """Put what waits into a new delivery, and list it after those that are unfinished."""
    waiting = rejects.c.outbox == outbox
    ready = sa.or_(rejects.c.confirmed, rejects.c.run_id == run_id)
    new = rejects.update().where(waiting, rejects.c.delivery.is_(None))
    database.change(new.where(_OPEN, ready).values(delivery=f"rejects-{secrets.token_hex(8)}"))
    database.change(new.where(~_OPEN).values(outbox=None))
    query = sa.select(rejects.c.delivery).where(waiting, rejects.c.delivery.is_not(None))
    query = query.group_by(rejects.c.delivery).order_by(sa.func.min(rejects.c.id))
    return [row["delivery"] for row in database.rows(query)]


def matching(**wanted: object) -> list[sa.ColumnElement[bool]]:
    """None matches anything, a list any of its items, and a stream without its namespace too.

    `run` also matches what replays have rejected again of that run's; `through` is the last id.
    """
    run, through = wanted.pop("run", None), wanted.pop("through", None)
    tests = {
        key: rejects.c[key].in_(value) if isinstance(value, list) else rejects.c[key] == value
        for key, value in wanted.items()
        if value is not None
    }
    if "stream" in tests:
        tests["stream"] |= rejects.c.stream.endswith(f".{wanted['stream']}", autoescape=True)
    if run is not None:
        ids = run if isinstance(run, list) else [run]
        tests["run"] = rejects.c.run_id.in_(ids) | rejects.c.origin.in_(ids)
    if through is not None:
        tests["through"] = rejects.c.id <= through
    return list(tests.values())


def of_run(database: Database, reference: str | None) -> dict[str, Any]:
    """For `matching`: the rejects of every run with an id, or of the one that `ID~N` names."""
    if reference is None or "~" not in reference:
        return {"run": reference}
    run = get_run(database, reference)
    return {"run": run.run_id, "flow": sorted(run.state_keys) or None, "pipeline": run.pipeline}


def totals_of_run(database: Database, run: Run) -> RejectTotals:
    own = {"run": run.run_id, "pipeline": run.pipeline}
    if len(named_runs(database, run.run_id)) > 1:
        own = of_run(database, f"{run.run_id}~{run.number}")
    counts = Counter[str]()
    for each in count_rejects(database, "status", "origin", **own):
        counts[each["status"]] += each["rows"]
        if each["origin"] == run.run_id and each["status"] != "withdrawn":
            counts["replayed"] -= each["rows"]  # each stands for an entry that did not land
    found = [max(counts[status], 0) for status in ("open", "replayed", "discarded", "superseded")]
    return RejectTotals(sum(found), *found)


def open_by_run(database: Database, listed: Sequence[Run]) -> list[int]:
    """How many of the rows in quarantine each of these runs was the first to reject."""
    ids, counts = [run.run_id for run in listed], Counter[tuple[str, str | None]]()
    for each in count_rejects(database, "run_id", "origin", "pipeline", status="open", run=ids):
        counts[each["origin"] or each["run_id"], each["pipeline"]] += each["rows"]
    return [counts[run.run_id, run.pipeline] for run in listed]


def carry_over(database: Database, flows: Mapping[str, str]) -> None:
    """Move rejects from older keys to today's. A replay that has begun keeps its key."""
    known = sa.select(rejects.c.flow).where(rejects.c.flow.in_(flows), _OPEN).distinct()
    for row in database.rows(known):
        waiting = rejects.c.flow == row["flow"], _OPEN, rejects.c.replay.is_(None)
        database.change(rejects.update().where(*waiting).values(flow=flows[row["flow"]]))


def change(database: Database, wanted: Mapping[str, object], /, **values: object) -> int:
    return database.change(rejects.update().where(*matching(**wanted)).values(values))


def mark(database: Database, ids: Sequence[int], **values: object) -> None:
    """Set columns of all these rejects, or of none."""
    with database.write() as connection:
        for start in range(0, len(ids), _CHUNK):
            chosen = rejects.c.id.in_(ids[start : start + _CHUNK])
            connection.execute(rejects.update().where(chosen).values(values))


def list_rejects(
    database: Database,
    *,
    run_id: str | None = None,
    pipeline: str | None = None,
    stream: str | None = None,
    status: str = "open",
    sort: str | None = None,
    limit: int = 50,
    after: str | None = None,
) -> Page[Reject]:
    """Oldest first, unless `sort` names a column."""
    wanted = matching(pipeline=pipeline, stream=stream, status=status)
    wanted += matching(**of_run(database, run_id))
    if sort:
        query = sa.select(*_COLUMNS).where(*wanted)
        return newest_first(database, query, (rejects.c.id,), Reject, limit, after, sort=sort)
    found = _fetch(database, wanted, serial(after or "0"), limit + 1)
    return Page.of(found, limit, lambda reject: str(reject.id))


def count_rejects(database: Database, *by: str, **wanted: object) -> list[dict[str, Any]]:
    """The columns `by`, and `rows`, for each group of the matching rejects; oldest group first."""
    return database.rows(_counting(by, wanted))


def count_open(database: Database, *by: str, **wanted: object) -> list[dict[str, Any]]:
    """As `count_rejects`, with each group's highest id as `through`."""
    query = _counting(by, wanted | {"status": "open"})
    return database.rows(query.add_columns(sa.func.max(rejects.c.id).label("through")))


def _counting(by: Sequence[str], wanted: Mapping[str, object]) -> Any:
    groups = [rejects.c[name] for name in by]
    query = sa.select(*groups, sa.func.count().label("rows")).where(*matching(**wanted))
    return query.group_by(*groups).order_by(sa.func.min(rejects.c.id))


def discard_rejects(
    database: Database,
    *,
    run_id: str | None,
    pipeline: str | None,
    stream: str | None = None,
    ids: Sequence[int] | None = None,
    through: int | None = None,
) -> int:
    chosen = None if ids is None else list(ids)
    wanted = matching(pipeline=pipeline, stream=stream, id=chosen, through=through)
    wanted += matching(**of_run(database, run_id))
    return database.change(rejects.update().where(*wanted, _OPEN).values(status="discarded"))


def with_ids(database: Database, ids: Sequence[int], **wanted: object) -> Iterator[Reject]:
    for start in range(0, len(ids), _CHUNK):
        chosen = rejects.c.id.in_(ids[start : start + _CHUNK])
        yield from _fetch(database, [chosen, *matching(**wanted)], 0, _CHUNK)


def in_chunks(database: Database, after: int = 0, /, **wanted: object) -> Iterator[list[Reject]]:
    while chunk := _fetch(database, matching(**wanted), after, _CHUNK):
        yield chunk
        after = chunk[-1].id


def _fetch(
    database: Database, wanted: Sequence[sa.ColumnElement[bool]], after: int, limit: int
) -> list[Reject]:
    query = sa.select(*_COLUMNS).where(*wanted, rejects.c.id > after).order_by(rejects.c.id)
    return [Reject(**row) for row in database.rows(query.limit(limit))]
