"""The MySQL source, with its changes. The log is the server's own, so Setu makes nothing there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

import setu
from setu_sql.changes.heartbeat import ChangeItem, with_heartbeats
from setu_sql.dialect import Dialect
from setu_sql.mysql import log_status, types
from setu_sql.mysql.changes import events, foreign_keys, positions, preflight, schema_changes
from setu_sql.mysql.changes.reader import BinlogReader
from setu_sql.mysql.snapshot import MysqlSnapshot, connections_for
from setu_sql.source.source import SqlSource

_QUIET_SECONDS = 3.0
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
        def begin(exactly: bool) -> tuple[log_status.Place, log_status.Place | None]:
            if self._job is None:
                place = log_status.status(connection)[:2]
                log_status.await_commits(connection)
                return place, None
            count, patience = connections_for(request.streams), _QUIET_SECONDS * exactly
            snapshot = MysqlSnapshot(self._dialect, count, patience)
            self._job.begin_with(snapshot)
            assert snapshot.between
            return snapshot.between

        with self._pool.borrow() as connection:
            return schema_changes.marks(connection, request.streams, begin)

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
        log = BinlogReader(self._pool, request, place, self._decode)
        with dialect.errors(), closing(dialect.connect()) as connection, closing(log):
            found = events.read(connection, place.file, place.offset, request.name)
            yield from with_heartbeats(log.read(found))

    def acknowledge(self, name: str, position: setu.Position) -> None:
        """The server drops its log by age, whoever has read it."""

    def stop_changes(self, name: str) -> Sequence[str]:
        return []
