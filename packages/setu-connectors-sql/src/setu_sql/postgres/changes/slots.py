"""The slot and publication of one capture. Both have the same name."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from psycopg import errors

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.postgres.changes.replication import format_lsn

_WAIT_SECONDS = 30

_PUBLISHED = """
SELECT nspname, relname, c.oid, r.oid,
    coalesce(pg_catalog.to_jsonb(r) ->> 'prqual', pg_catalog.to_jsonb(r) ->> 'prattrs') IS NOT NULL
FROM pg_catalog.pg_publication p
JOIN pg_catalog.pg_publication_rel r ON prpubid = p.oid
JOIN pg_catalog.pg_class c ON c.oid = prrelid
JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE pubname = %s
"""
_SLOT = """
SELECT (confirmed_flush_lsn - '0/0')::int8, wal_status = 'lost' OR restart_lsn IS NULL,
    (pg_catalog.pg_current_wal_lsn() - restart_lsn)::int8,
    (pg_catalog.pg_current_wal_insert_lsn() - '0/0')::int8, active
FROM pg_catalog.pg_replication_slots
WHERE slot_name = %s AND database = pg_catalog.current_database()
"""
# A transaction holds this lock until others can see its rows, which is after they are in the log.
_WRITERS = """
SELECT transactionid::text::int8, pid FROM pg_catalog.pg_locks
LEFT JOIN pg_catalog.pg_stat_activity USING (pid)
WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted
    AND coalesce(datname = pg_catalog.current_database(), true)
"""
_WRITERS_OF = """
SELECT own.transactionid::text::int8 FROM pg_catalog.pg_locks own
JOIN pg_catalog.pg_locks held USING (virtualtransaction)
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
    AND held.relation = ANY(%s::oid[]) AND held.mode = 'RowExclusiveLock' AND held.granted
"""


@dataclass(frozen=True)
class WalPosition:
    """A position. `tables` has each stream's entry in the publication, which is not the same
    again once the table has left it, even for a moment."""

    lsn: int
    tables: Mapping[str, int]
    last: Sequence[Any] | None = None
    """Where and when the last transaction committed.

    Before there is one: where the slot began, and 0; or where this was first kept, and None.
    """
    horizon: int = 0
    """The tables were as their marks say once every transaction below this had ended."""

    @property
    def position(self) -> setu.Position:
        return setu.Position(asdict(self), 2)

    @classmethod
    def of(cls, position: setu.Position) -> WalPosition:
        if position.version > 2:
            raise setu.ConfigError(f"another version of Setu saved this position; {REFRESH}")
        return cls(**position.value)


@dataclass(frozen=True)
class PublishedTable:
    namespace: str
    name: str
    oid: int
    entry: int
    narrowed: bool
    """Someone has limited it to some rows or columns."""


@dataclass(frozen=True)
class Slot:
    confirmed: int
    lost: bool
    retained: int | None
    log_end: int
    active: bool


def slot_name(name: str) -> str:
    if not re.fullmatch(r"[0-9a-z_]{1,58}", name):
        raise setu.ConfigError(f"{name!r} cannot name a slot; use lower-case letters and digits")
    return f"setu_{name}"


def find(connection: Connection, name: str) -> Slot | None:
    return next((Slot(*row) for row in rows(connection, _SLOT, name)), None)


def members(connection: Connection, name: str) -> dict[str, PublishedTable]:
    return {
        f"{row[0]}.{row[1]}": PublishedTable(*row) for row in rows(connection, _PUBLISHED, name)
    }


def has_publication(connection: Connection, name: str) -> bool:
    return bool(
        rows(connection, "SELECT 1 FROM pg_catalog.pg_publication WHERE pubname = %s", name)
    )


def gaps(
    connection: Connection, name: str, place: WalPosition, request: setu.ChangeRequest
) -> Iterator[str]:
    """Why the changes after `place` can no longer all be had, nor made up for by a new copy."""
    slot, lost = find(connection, name), f"so the changes after {format_lsn(place.lsn)} are lost"
    if slot is None:
        yield f"the replication slot {name} is gone, {lost}; {REFRESH}"
    elif slot.lost:
        yield f"the server has removed log that slot {name} needed, {lost}; {REFRESH}"
    elif slot.confirmed > place.lsn:
        yield f"slot {name} has been moved on to {format_lsn(slot.confirmed)}, {lost}; {REFRESH}"
    elif slot.log_end < place.lsn:
        yield f"the log ends before {format_lsn(place.lsn)}, as after a restore; {REFRESH}"
    elif place.last and place.last[1] == 0 and slot.confirmed < place.last[0]:
        yield f"slot {name} is older than the one that was read, as after a restore; {REFRESH}"
    entries = {table: member.entry for table, member in members(connection, name).items()}
    recopied = request.marks if entries or has_publication(connection, name) else {}
    for table in (stream.qualified_name for stream in request.streams):
        if table not in recopied and place.tables.get(table) not in (None, entries.get(table)):
            yield (
                f"{table} was replaced, renamed or taken out of publication {name}, "
                f"so some of its changes are not in the log; {REFRESH}"
            )


def publication_options(connection: Connection) -> str:
    generated: bool = connection.info.server_version >= 18_00_00
    return (
        "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
        + ", publish_generated_columns = stored" * generated
    )


def publish(
    dialect: Dialect, connection: Connection, name: str, streams: Sequence[setu.Stream]
) -> dict[str, int]:
    """Have the publication hold just these tables, and return their entries."""
    wanted = {dialect.table(stream.namespace, stream.name) for stream in streams}
    with connection.transaction():
        if not has_publication(connection, name):
            connection.execute(
                f"CREATE PUBLICATION {name} WITH ({publication_options(connection)})"
            )
        held = {dialect.table(m.namespace, m.name): m for m in members(connection, name).values()}
        kept = {table for table, member in held.items() if table in wanted and not member.narrowed}
        for verb, tables in ("DROP", held.keys() - kept), ("ADD", wanted - kept):
            if tables:
                listed = ", ".join(f"ONLY {table}" for table in sorted(tables))
                connection.execute(f"ALTER PUBLICATION {name} {verb} TABLE {listed}")
    return {table: member.entry for table, member in members(connection, name).items()}


def create(connection: Connection, name: str) -> int:
    """A new slot, in place of any of that name. Returns where its log begins."""
    drop(connection, name)
    make = "SELECT lsn - '0/0' FROM pg_catalog.pg_create_logical_replication_slot(%s, 'pgoutput')"
    try:
        with connection.transaction():
            connection.execute(f"SET LOCAL statement_timeout = '{_WAIT_SECONDS}s'")
            return int(rows(connection, make, name)[0][0])
    except errors.QueryCanceled as error:
        raise _blocked_by(dict(rows(connection, _WRITERS)).values()) from error


def try_evict(connection: Connection, name: str, seconds: float) -> bool:
    """End the slot's reader. It is that of an earlier run, which this one has taken over from."""
    reader = "FROM pg_catalog.pg_replication_slots WHERE slot_name = %s AND active"
    deadline = time.monotonic() + seconds
    while rows(connection, f"SELECT pg_catalog.pg_terminate_backend(active_pid) {reader}", name):
        if time.monotonic() > deadline:
            return False
        _pause(connection)
    return True


def evict(connection: Connection, name: str) -> None:
    if not try_evict(connection, name, _WAIT_SECONDS):
        raise _in_use(name)


def _in_use(name: str) -> setu.TransientError:
    return setu.TransientError(f"Postgres: slot {name} is in use; stop its other reader")


def temporary_copy(connection: Connection, name: str) -> str:
    """A copy of a slot whose reader will not end. It lasts as long as this connection."""
    spare = f"{name[:54]}_{secrets.token_hex(4)}"
    copy = "SELECT pg_catalog.pg_copy_logical_replication_slot('{}', '{}', true)"
    try:
        connection.execute(copy.format(name, spare))  # a replication connection takes no parameters
    except errors.ConfigurationLimitExceeded as error:
        raise _in_use(name) from error
    return spare


def drop(connection: Connection, name: str) -> bool:
    if found := find(connection, name) is not None:
        evict(connection, name)
        rows(connection, "SELECT pg_catalog.pg_drop_replication_slot(%s)", name)
    return found


def await_writers(connection: Connection, among: Collection[int] | None = None) -> None:
    """Return once the transactions that are writing now, or those of them, have ended."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while writers := {x: p for x, p in rows(connection, _WRITERS) if among is None or x in among}:
        if time.monotonic() > deadline:
            raise _blocked_by(writers.values())
        among = writers
        _pause(connection)


def await_writers_of(connection: Connection, tables: Sequence[int]) -> None:
    await_writers(connection, {xid for (xid,) in rows(connection, _WRITERS_OF, tables)})


def _pause(connection: Connection) -> None:
    """On the server, where an interrupt finds a statement to end."""
    rows(connection, "SELECT pg_catalog.pg_sleep(0.02)")


def _blocked_by(pids: Collection[int | None]) -> setu.TransientError:
    who = ", ".join(sorted({f"process {pid}" if pid else "a prepared one" for pid in pids}))
    return setu.TransientError(
        f"Postgres: change capture waits for open transactions ({who or 'in another database'}); "
        "let them end, then give the same command again"
    )


def mark_log(connection: Connection) -> int:
    """A place after every commit so far. It is flushed, as only then is the log sent that far."""
    with connection.transaction():
        connection.execute("SET LOCAL synchronous_commit = local")
        mark = "SELECT pg_catalog.pg_logical_emit_message(true, 'setu', '') - '0/0'"
        return int(rows(connection, mark)[0][0])
