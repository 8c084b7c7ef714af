"""Polling the catalog while the log is read, for what the server does not say in it."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import asdict, replace

import setu
from setu_sql.changes.resnapshots import REFRESH, Resnapshots, next_poll
from setu_sql.connection import Connection, rows
from setu_sql.pool import Pool
from setu_sql.postgres.changes import definitions, slots
from setu_sql.postgres.changes.definitions import TableDefinition

_REPLACED = "it was replaced, renamed or taken out of the publication"


def marks(connection: Connection, request: setu.ChangeRequest) -> dict[str, setu.SnapshotMark]:
    name = slots.slot_name(request.name)
    members = slots.members(connection, name)
    wanted = [stream.qualified_name for stream in request.streams]
    if missing := [table for table in wanted if table not in members]:
        raise setu.TransientError(f"{missing[0]} has just left publication {name}")
    # The catalog first: whatever alters a table after that is noticed.
    found, horizon = definitions.describe(
        connection, {members[table].oid: members[table].entry for table in wanted}
    )
    [(lsn,)] = rows(connection, "SELECT (pg_catalog.pg_current_wal_insert_lsn() - '0/0')::int8")
    slots.await_writers_of(connection, [int(oid) for each in found.values() for oid in each.files])
    return {
        table: setu.SnapshotMark(
            f"{lsn - 1:016X}",
            {"lsn": lsn, "horizon": horizon, "table": asdict(found[members[table].oid])},
        )
        for table in wanted
    }


class PostgresSchemaWatcher:
    """Knows the streams by their tables' oids."""

    def __init__(
        self, pool: Pool, request: setu.ChangeRequest, place: slots.WalPosition, seconds: float
    ) -> None:
        self._pool, self._request, self._seconds = pool, request, seconds
        self._name, self._next = slots.slot_name(request.name), 0.0
        self.place, self.resnapshots = place, Resnapshots(request)
        self._now: dict[int, TableDefinition] = {}
        with pool.borrow() as connection:
            members = slots.members(connection, self._name)
        named = {stream.qualified_name: stream for stream in request.streams}
        self.streams = {members[name].oid: named[name] for name in named if name in members}
        self.poll()
        for name in named.keys() - members.keys():
            if name not in request.marks:
                raise setu.FatalError(f"publication {self._name} lacks {name}; {REFRESH}")
            self.resnapshots.request_now(name, _REPLACED)
        entries = {name: members[name].entry for name in named if name in members}
        self.place = replace(self.place, tables=entries)

    def poll(self, now: bool = False) -> None:
        began = time.monotonic()
        if began < self._next and not now:
            return
        with self._pool.borrow() as connection:
            slot = slots.find(connection, self._name)
            if gaps := list(slots.gaps(connection, self._name, self.place, self._request)):
                raise setu.FatalError(*gaps)
            assert slot
            self.slot = slot
            if self._request.marks:
                self._compare(connection)
        self._next = next_poll(began, self._seconds)

    def _compare(self, connection: Connection) -> None:
        members, resnapshots = slots.members(connection, self._name), self.resnapshots
        entries = {member.oid: member.entry for member in members.values()}
        self._now, horizon = definitions.describe(
            connection, {oid: entries.get(oid, 0) for oid in self.streams}
        )
        for oid, stream in self.streams.items():
            name, old, new = stream.qualified_name, self._definition(oid), self._now[oid]
            if name not in resnapshots.marks or name in resnapshots.reasons:
                continue
            entry = old.entry if old else self.place.tables.get(name, new.entry)
            if name not in members or members[name].entry != entry:
                resnapshots.request_now(name, _REPLACED)
            elif old != new:
                memo = resnapshots.memo(name) or {"lsn": 0, "horizon": horizon}
                since = max(self.place.horizon, memo["horizon"])
                if reason := old and next(definitions.alterations(connection, old, new, since), ""):
                    resnapshots.request(name, reason, lambda: slots.mark_log(connection))
                else:
                    resnapshots.revise(name, memo | {"horizon": horizon, "table": asdict(new)})
        if not resnapshots.reasons:
            self.place = replace(self.place, horizon=horizon)

    def _named(self, oid: int) -> str:
        return self.streams[oid].qualified_name

    def _definition(self, oid: int) -> TableDefinition | None:
        memo = self.resnapshots.memo(self._named(oid))
        return TableDefinition(**memo["table"]) if memo else None

    def marked_at(self, oid: int) -> int:
        """What committed before this is in the stream's copy."""
        memo = self.resnapshots.memo(self._named(oid))
        return int(memo["lsn"]) if memo else 0

    def follows(self, oid: int) -> bool:
        return self.resnapshots.follows(self._named(oid))

    def explains(self, oid: int) -> bool:
        """Whether the table has been altered, in which case no more of its changes are given."""
        self.poll(now=True)
        if reason := self.resnapshots.reasons.get(self._named(oid)):
            self.resnapshots.request_now(self._named(oid), reason)
        return bool(reason)

    def _poll_after(self, xids: Collection[int]) -> None:
        with self._pool.borrow() as connection:  # a commit is in the log before it can be seen
            slots.await_writers(connection, xids)
        self.poll(now=True)

    def check_layout(
        self, oid: int, names: list[str], as_planned: bool, xids: Collection[int]
    ) -> None:
        """Rows may have been logged with columns that the table had only between two looks."""
        if self._definition(oid) and not (as_planned and self._now[oid].logs(names)):
            self._poll_after(xids)
        name, old = self._named(oid), self._definition(oid)
        if old and not (old.logs(names) and (as_planned or name not in self.resnapshots.reasons)):
            self.resnapshots.request_now(name, "its columns were altered")

    def check_partition(self, oid: int, partition: int, xids: Collection[int]) -> None:
        old = self._definition(oid)  # only a partitioned table has no file of its own
        if old and old.files.keys().isdisjoint(map(str, (oid, partition))):
            self._poll_after(xids)
            if str(partition) not in self._now[oid].files:
                self.resnapshots.request_now(
                    self._named(oid), "a partition was detached or dropped"
                )
