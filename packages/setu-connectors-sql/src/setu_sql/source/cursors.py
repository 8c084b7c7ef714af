"""Which columns can serve as a cursor, and how far one can be trusted."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.source import statements
from setu_sql.source.statements import compared_as

UNTRACEABLE = "?"
"""Names an open transaction that may have had another name earlier."""
WESTERNMOST = timezone(timedelta(hours=-12))
"""No clock anywhere is behind this one."""

_PATIENCE_SECONDS = 0.5
_CHANGED = re.compile(r"(?i)updat|modif|chang|edit|sync")
_ADDED = re.compile(r"(?i)creat|insert|add|load|ingest")


def candidates(stream: setu.Stream, indexed: Collection[str] | None) -> list[tuple[str, str]]:
    ranked = []
    for field in stream.schema:
        if _is_time(field.type) and _CHANGED.search(field.name):
            rank, advice = 0, "finds new and changed rows, if every change sets it"
        elif pa.types.is_integer(field.type) and stream.key == (field.name,):
            rank, advice = 1, "finds new rows, if keys are given in rising order; misses changes"
        elif _is_time(field.type) and _ADDED.search(field.name):
            rank, advice = 2, "finds new rows; misses changes"
        elif pa.types.is_timestamp(field.type):
            rank, advice = 3, "serves only if it is set to the time of writing"
        else:
            continue
        if indexed is not None and field.name not in indexed:
            advice += "; without an index on it, every run scans the table"
        ranked.append((rank, field.name, advice))
    return [(name, advice) for _, name, advice in sorted(ranked, key=lambda each: each[0])]


def horizon(
    dialect: Dialect,
    connection: Connection,
    stream: setu.Stream,
    window: setu.Window,
    memo: Any,
    zone: tzinfo,
) -> setu.Horizon:
    """`zone` is the one in which times without a zone are written."""
    cursor = statements.column(dialect, stream, window.column)
    high = mark = highest(dialect, partial(dialect.fetch, connection), stream, cursor)
    if high is not None and _is_time(high.type):
        now = _as_cursor(dialect.clock(connection), high.type, zone)
        mark = now if now.value < high.value else high
    # Only now: a transaction that begins after this look can only write above the mark.
    safe, memo = _safe_watermark(dialect, connection, cursor.field, mark, memo)
    count = _count(dialect, stream, window)
    remaining = int(rows(connection, count)[0][0])
    if safe is not None and pa.types.is_integer(safe.type):
        uncommitted = partial(dialect.count_uncommitted, connection)

        def pending(low: pa.Scalar | None, high: pa.Scalar) -> bool:
            sql = _count(dialect, stream, setu.Window(window.column, low, high))
            # In this order, a row that commits between the two counts is in both.
            return (uncommitted(sql) or 0) > int(rows(connection, sql)[0][0])

        if uncommitted(count) not in (None, remaining):
            safe = _highest_without(pending, window.low, safe)
    own = {} if stream.definition else dialect.column_versions(connection, stream)
    revisions = {f.name: f"{setu.native_type(f)} {own.get(f.name, '')}" for f in stream.schema}
    return setu.Horizon(high, safe, remaining, memo, revisions)


def count_behind(dialect: Dialect, connection: Connection, request: setu.ReadRequest) -> int:
    stream, window = request.stream, request.window
    inside = window and list(statements.filters(dialect, stream, replace(window, high=None)))
    if not window or not inside:
        return 0
    cursor = statements.column(dialect, stream, window.column)
    conditions = [f"NOT ({inside[0]})", *statements.filters(dialect, stream, None, request.where)]
    conditions += filter(None, [dialect.countable(cursor)])
    count = statements.select(dialect, stream, [dialect.count], conditions)
    return int(rows(connection, count)[0][0])


def _count(dialect: Dialect, stream: setu.Stream, window: setu.Window) -> str:
    conditions = list(statements.filters(dialect, stream, window))
    return statements.select(dialect, stream, [dialect.count], conditions)


def _highest_without(
    pending: Callable[[pa.Scalar | None, pa.Scalar], bool], start: pa.Scalar | None, mark: pa.Scalar
) -> pa.Scalar | None:
    """The highest whole number up to `mark` with no pending row from `start` to it, by halving."""
    if not pending(start, mark):
        return mark
    low, high = min(0, mark.as_py()) if start is None else start.as_py(), mark.as_py()
    if pending(start, pa.scalar(low, mark.type)):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        if pending(pa.scalar(low, mark.type), pa.scalar(middle, mark.type)):
            high = middle
        else:
            low = middle
    return pa.scalar(low, mark.type)


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _as_cursor(now: datetime, kind: pa.DataType, zone: tzinfo) -> pa.Scalar:
    if getattr(kind, "tz", None):
        return pa.scalar(now.astimezone(UTC)).cast(kind, safe=False)
    # Before the clocks go back, the hour that will come twice is not over yet.
    offset = min(
        (now + timedelta(hours=ahead)).astimezone(zone).utcoffset() or timedelta()
        for ahead in (0, 2)
    )
    return pa.scalar(now.astimezone(timezone(offset)).replace(tzinfo=None)).cast(kind, safe=False)


def highest(
    dialect: Dialect,
    fetch: Callable[[Select], Iterable[Fetched]],
    stream: setu.Stream,
    cursor: ColumnRef,
) -> pa.Scalar | None:
    conditions = [f"{cursor.sql} IS NOT NULL"]
    if beyond := dialect.out_of_range(cursor):
        conditions.append(f"NOT ({beyond})")
    order = dialect.sort_key(cursor)
    top = ([f"{order} DESC"], 1) if order else ([], None)
    sql = statements.select(dialect, stream, [dialect.output(cursor)], conditions, *top)
    select = Select(sql=sql, schema=pa.schema([cursor.field]), stream=stream, filtered=True)
    kind = compared_as(cursor.field)
    peaks = [pc.max(setu.fit(got.data[0], kind)[0]) for got in fetch(select)]
    high = pc.max(pa.array(peaks, kind))
    return high if high.is_valid else None


def _safe_watermark(
    dialect: Dialect, connection: Connection, field: pa.Field, mark: pa.Scalar | None, memo: Any
) -> tuple[pa.Scalar | None, Any]:
    """The latest mark, of this run or an earlier one, whose open transactions have all ended.

    The memo lists the marks that are still waiting, oldest first, with what they wait for.
    """
    if memo and memo["version"] != 1:
        raise setu.FatalError("a newer Setu saved this watermark; upgrade this one")
    waiting = still_open = dialect.open_transactions(connection)
    earlier = memo["marks"] if memo else []
    known_slow = {name for _, names in earlier for name in names}
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.005
    while waiting and not waiting & known_slow and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
        still_open = dialect.open_transactions(connection)
        waiting = (waiting | {UNTRACEABLE}) & still_open
    if not waiting:
        return mark, None
    marks = earlier if mark is None else [*earlier, (_text(mark), waiting)]
    latest = {tuple(sorted({*names, UNTRACEABLE} & still_open)): text for text, names in marks}
    safe = setu.fit(pa.array([latest.get(())], pa.string()), compared_as(field))[0][0]
    memo = {"version": 1, "marks": [[text, list(names)] for names, text in latest.items()]}
    return safe if safe.is_valid else None, memo


def _text(value: pa.Scalar) -> str:
    return str(setu.to_text(pa.repeat(value, 1))[0].as_py())
