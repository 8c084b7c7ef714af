"""The MySQL source, with its changes. The log is the server's own, so Setu makes nothing there."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import setu
from setu_sql.changes.heartbeat import ChangeItem, with_heartbeats
from setu_sql.connection import Connection
from setu_sql.dialect import Dialect
from setu_sql.mysql import log_status, types
from setu_sql.mysql.changes import events, foreign_keys, positions, preflight, schema_changes
from setu_sql.mysql.changes.reader import BinlogReader
from setu_sql.mysql.changes.spellings import MEMO, Spellings
from setu_sql.mysql.snapshot import MysqlSnapshot, connections_for
from setu_sql.source.source import SqlSource

_SNAPSHOT_TRIES = 30
_QUIET_SECONDS = 0.3
"""How long to look for an instant in which nothing commits."""


class MysqlSource(SqlSource):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._decode = partial(types.decode, zero_dates=dialect.config.zero_dates)

    def check_changes(self, request: setu.ChangeRequest) -> Sequence[str]:
        self._subset.refuse("--cdc")
        with self._pool.borrow() as connection:
            return preflight.problems(self._dialect, connection, request)

    def start_changes(self, request: setu.ChangeRequest) -> setu.Position:
        dialect, position = self._dialect, request.position
        with self._pool.borrow() as connection:
            position = position or positions.end(dialect, connection, request.streams).position
            log_status.await_commits(connection)
        return position

    def mark_snapshots(self, request: setu.ChangeRequest) -> Mapping[str, setu.SnapshotMark]:
        """A snapshot that began during a cascade is given up now, and not after the copy."""
        begun: list[MysqlSnapshot] = []
        for _ in range(_SNAPSHOT_TRIES):
            with self._pool.borrow() as connection:
                begin = partial(self._begin_snapshot, connection, request.streams, begun)
                marks = schema_changes.marks(connection, request.streams, begin)
            if not self._is_in_doubt(request, marks):
                break
        spellings = Spellings(self._pool, request)
        for name in marks.keys() & spellings.columns.keys():
            # In the snapshot, since a later cascade would hide the very rows that matter.
            with self._dialect.errors(), (begun[-1] if begun else self._pool).borrow() as reading:
                marks[name].memo[MEMO] = spellings.stored(reading, name)
        return marks

    def _begin_snapshot(
        self,
        connection: Connection,
        streams: Sequence[setu.Stream],
        begun: list[MysqlSnapshot],
        exactly: bool,
    ) -> tuple[log_status.Place, log_status.Place | None]:
        if self._job is None:
            place = log_status.status(connection)[:2]
            log_status.await_commits(connection)
            return place, None
        snapshot = MysqlSnapshot(self._dialect, connections_for(streams), _QUIET_SECONDS * exactly)
        self._job.begin_with(snapshot)
        begun.append(snapshot)
        assert snapshot.between
        return snapshot.between

    def _is_in_doubt(
        self, request: setu.ChangeRequest, marks: Mapping[str, setu.SnapshotMark]
    ) -> bool:
        """Whether a reader of the log would ask for another copy."""
        keys = tuple(key for key in request.cascades if key.child in marks)
        memo = marks[keys[0].child].memo if keys else {"place": 0}
        if memo.get("until", memo["place"]) == memo["place"]:
            return False
        with self._pool.borrow() as connection:
            start = positions.end(self._dialect, connection, request.streams)
        if (offset := memo["place"] - positions.order(start.file, 0)) < 0:
            return True  # another file has begun
        start = replace(start, offset=offset)
        whole = {name: replace(mark, whole=True) for name, mark in marks.items()}
        trial = replace(request, position=start.position, marks=whole, cascades=keys, histories={})
        with closing(self._read_log(trial, start)) as items:
            ends = (each for each in items if isinstance(each, setu.Resnapshot | setu.Boundary))
            last = next(e for e in ends if isinstance(e, setu.Resnapshot) or e.caught_up)
        return isinstance(last, setu.Resnapshot)

    def cascading_keys(self, streams: Sequence[setu.Stream]) -> Sequence[setu.CascadingKey]:
        with self._pool.borrow() as connection:
            return foreign_keys.of_streams(connection, streams)

    def read_changes(self, request: setu.ChangeRequest) -> Iterator[ChangeItem]:
        if request.position is None:
            raise setu.ConfigError("reading changes needs the position that start_changes gave")
        dialect, place = self._dialect, positions.BinlogPosition.of(request.position)
        with self._pool.borrow() as connection:  # a run that reconnects has had no pre-flight
            if gap := next(positions.gaps(dialect, connection, place), None):
                raise setu.FatalError(gap)
        yield from self._read_log(request, place)

    def _read_log(
        self, request: setu.ChangeRequest, place: positions.BinlogPosition
    ) -> Generator[ChangeItem, None, None]:
        dialect, log = self._dialect, BinlogReader(self._pool, request, place, self._decode)
        with dialect.errors(), closing(dialect.connect()) as connection, closing(log):
            found = events.read(connection, place.file, place.offset, request.name)
            yield from with_heartbeats(log.read(found))

    def acknowledge(self, name: str, position: setu.Position) -> None:
        """The server drops its log by age, whoever has read it."""

    def stop_changes(self, name: str) -> Sequence[str]:
        return []
