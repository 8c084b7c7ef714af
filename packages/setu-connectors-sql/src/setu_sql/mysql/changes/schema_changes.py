"""Polling the catalog while the log is read, since DDL too can be kept out of the log."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import setu
from setu_sql.changes.resnapshots import Resnapshots, next_poll
from setu_sql.connection import Connection, rows
from setu_sql.mysql import log_status
from setu_sql.mysql.changes import foreign_keys, positions
from setu_sql.pool import Pool

_WATCH_SECONDS = 2.0
_COLUMNS = """
SELECT table_name, column_name, column_default IS NOT NULL OR is_nullable = 'NO'
        OR generation_expression <> '',
    CONCAT_WS(' ', column_type, character_set_name, generation_expression)
FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name IN %s
"""

_Columns = dict[str, tuple[str, bool]]
"""Each column's definition, and whether adding it gave old rows a value."""


def marks(
    connection: Connection,
    streams: Sequence[setu.Stream],
    begin: Callable[[bool], tuple[log_status.Place, log_status.Place | None]],
) -> dict[str, setu.SnapshotMark]:
    """`begin(exactly)` gives the places in the log between which the copy's state lies."""
    # First: whatever alters a table after this is noticed.
    found, keys = _columns(connection, streams), _keys(connection, streams)
    first, last = begin(bool(keys))
    span = {"place": positions.order(*first)} | ({"until": positions.order(*last)} if last else {})
    return {
        stream.qualified_name: setu.SnapshotMark(
            positions.label(*first), span | _memo(found[stream.name], keys[stream.qualified_name])
        )
        for stream in streams
    }


def _keys(connection: Connection, streams: Sequence[setu.Stream]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for key in foreign_keys.of_streams(connection, streams):
        ends = *key.columns, key.parent, *key.parent_columns
        found[key.child] = sorted([*found[key.child], f"{ends} {key.on_delete} {key.on_update}"])
    return found


def _columns(connection: Connection, streams: Sequence[setu.Stream]) -> dict[str, _Columns]:
    found: dict[str, _Columns] = defaultdict(dict)
    for table, name, filled, kind in rows(connection, _COLUMNS, [s.name for s in streams]):
        found[table][name] = kind.decode() if isinstance(kind, bytes) else kind, bool(filled)
    return found


def _memo(columns: _Columns, keys: list[str]) -> dict[str, Any]:
    memo: dict[str, Any] = {"columns": {name: kind for name, (kind, _) in columns.items()}}
    return memo | {"cascades": keys} if keys else memo


def _alterations(old: dict[str, str], new: _Columns) -> Iterator[str]:
    if not new:
        yield "it was dropped or renamed"
    for name, kind in old.items():
        if name not in new:
            yield f"its column {name} was dropped or renamed"
        elif new[name][0] != kind:
            yield f"its column {name} changed type"
    yield from (f"its column {n} was added" for n in new if n not in old and new[n][1])


class MysqlSchemaWatcher:
    def __init__(self, pool: Pool, request: setu.ChangeRequest, resnapshots: Resnapshots) -> None:
        self._pool, self._resnapshots, self._next = pool, resnapshots, 0.0
        self._streams = [s for s in request.streams if s.qualified_name in request.marks]

    def poll(self, now: bool = False) -> None:
        began, resnapshots = time.monotonic(), self._resnapshots
        if not self._streams or (began < self._next and not now):
            return
        with self._pool.borrow() as connection:
            found, keys = _columns(connection, self._streams), _keys(connection, self._streams)
            for stream in (s for s in self._streams if s.qualified_name not in resnapshots.reasons):
                name, columns = stream.qualified_name, found[stream.name]
                old = resnapshots.memo(name) or _memo(columns, []) | {"place": 0}
                reason = next(_alterations(old["columns"], columns), None)
                if old.get("cascades", []) != keys[name]:
                    reason = reason or "its cascading foreign keys changed"
                if reason:
                    resnapshots.request(
                        name, reason, lambda: positions.order(*log_status.status(connection)[:2])
                    )
                elif (new := old | _memo(columns, keys[name])) != resnapshots.memo(name):
                    resnapshots.revise(name, new)
        self._next = next_poll(began, _WATCH_SECONDS)
