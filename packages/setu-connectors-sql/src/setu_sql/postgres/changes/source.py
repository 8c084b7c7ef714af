"""The Postgres source, with its changes."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import psycopg

import setu
from setu_sql.changes.heartbeat import ChangeItem, with_heartbeats
from setu_sql.connection import Connection, OpenConnections, rows, shut_down_socket
from setu_sql.postgres.changes import preflight, schema_changes, slots
from setu_sql.postgres.changes.reader import WalReader
from setu_sql.postgres.changes.replication import Replication, format_lsn
from setu_sql.postgres.connection import PostgresDialect
from setu_sql.source.source import SqlSource

_CLOSING_SECONDS = 3.0
_EVICTING_SECONDS = 2.0


@dataclass
class _Reader:
    acknowledged: int = 0
    """What it is to tell the server."""


class PostgresChangeSource(SqlSource):
    def __init__(self, dialect: PostgresDialect) -> None:
        super().__init__(dialect)
        self._postgres = dialect
        self._readers: dict[str, _Reader] = {}
        self._replicating = OpenConnections(lambda each: shut_down_socket(each.fileno()))
        self._lock = threading.Lock()

    def check_changes(self, request: setu.ChangeRequest) -> Sequence[str]:
        self._subset.refuse("--cdc")
        with self._pool.borrow() as connection:
            pooled = connection.local_settings
            problems = preflight.problems(connection, request)
        return problems or (self._pooler_problems() if pooled else [])

    def _pooler_problems(self) -> list[str]:
        try:
            with self._dialect.errors(), closing(self._replicate()) as own:
                own.execute("IDENTIFY_SYSTEM")
        except setu.FatalError as error:
            return [
                "change capture needs a replication connection, which this pooler does not pass "
                f"on ({str(error).partition(';')[0]}); give the server's own host and port"
            ]
        return []

    def start_changes(self, request: setu.ChangeRequest) -> setu.Position:
        name, before = slots.slot_name(request.name), request.position
        place = None if before is None else slots.WalPosition.of(before)
        if problems := self.check_changes(request):  # whoever calls, no table is ever harmed
            raise setu.ConfigError(*problems)
        with self._pool.borrow() as connection:
            # First the publication: the log is decoded with the catalog of its own time.
            tables = slots.publish(self._dialect, connection, name, request.streams)
            lsn = slots.create(connection, name) if place is None else place.lsn
            if place is None or not tables.items() <= place.tables.items():
                slots.await_writers(connection)  # what they wrote earlier is not published
        return replace(place or slots.WalPosition(lsn, {}, [lsn, 0]), tables=tables).position

    def mark_snapshots(self, request: setu.ChangeRequest) -> Mapping[str, setu.SnapshotMark]:
        with self._pool.borrow() as connection:
            return schema_changes.marks(connection, request)

    def read_changes(self, request: setu.ChangeRequest) -> Iterator[ChangeItem]:
        if request.position is None:
            raise setu.ConfigError("reading changes needs the position that start_changes gave")
        name, place = slots.slot_name(request.name), slots.WalPosition.of(request.position)
        with self._pool.borrow() as connection:
            free = slots.try_evict(connection, name, _EVICTING_SECONDS)

        log, reader = WalReader(self._dialect, self._pool, request, place), _Reader()
        with self._dialect.errors(), closing(log), closing(self._replicate()) as own:
            PostgresDialect.configure(self._postgres, own)
            replication = Replication(
                own, name if free else slots.temporary_copy(own, name), name, log.start
            )
            self._readers[name] = reader
            try:
                for item in with_heartbeats(log.read(replication, lambda: reader.acknowledged)):
                    yield item
                    if not (free or log.slot.active):  # only its own reader lets its log go
                        raise setu.TransientError(f"Postgres: slot {name} is free again")
            except GeneratorExit:
                self._forget(name, reader)
                with suppress(psycopg.Error, setu.SetuError):  # the next run will tell it
                    replication.report(reader.acknowledged)
                    self._await_slot(name, reader.acknowledged if free else 0)
                raise
            finally:
                self._forget(name, reader)

    def _forget(self, name: str, reader: _Reader) -> None:
        with self._lock:
            if self._readers.get(name) is reader:
                del self._readers[name]

    def _replicate(self) -> Connection:
        return self._replicating.add(self._postgres.new_connection(replication="database"))

    def interrupt(self) -> None:
        self._replicating.interrupt()
        super().interrupt()

    def _await_slot(self, name: str, lsn: int) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        with self._pool.borrow() as connection:
            while (slot := slots.find(connection, name)) and slot.confirmed < lsn:
                if time.monotonic() > deadline:
                    return
                time.sleep(0.005)

    def acknowledge(self, name: str, position: setu.Position) -> None:
        name, lsn = slots.slot_name(name), slots.WalPosition.of(position).lsn
        with self._lock:
            if reader := self._readers.get(name):
                reader.acknowledged = max(reader.acknowledged, lsn)
                return
        with self._pool.borrow() as connection:
            behind = (slot := slots.find(connection, name)) and slot.confirmed < lsn
            if behind and slots.try_evict(connection, name, _EVICTING_SECONDS):
                advance = "SELECT pg_catalog.pg_replication_slot_advance(%s, %s)"
                rows(connection, advance, name, format_lsn(lsn))

    def stop_changes(self, name: str) -> Sequence[str]:
        name, removed = slots.slot_name(name), []
        with self._pool.borrow() as connection:
            if slots.drop(connection, name):
                removed.append(f"replication slot {name}")
            if slots.has_publication(connection, name):
                connection.execute(f"DROP PUBLICATION {name}")
                removed.append(f"publication {name}")
        return removed
