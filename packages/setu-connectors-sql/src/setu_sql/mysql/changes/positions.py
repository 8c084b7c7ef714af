"""Positions in the binary log: its end, and whether a saved one is still there."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import pymysql
from pymysql.constants import ER

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.mysql.changes import events

FIRST_OFFSET = 4
_WAIT_SECONDS = 30
_COMMIT_LOCKS = """
SELECT owner_thread_id, owner_event_id, object_instance_begin
FROM performance_schema.metadata_locks WHERE object_type = 'COMMIT'
    AND lock_type = 'INTENTION_EXCLUSIVE' AND lock_status = 'GRANTED'
"""


@dataclass(frozen=True)
class BinlogPosition:
    server: str
    file: str
    offset: int
    begun: int
    """When the file was started. After a reset of the log, another file has the same name."""
    tables: Sequence[str]
    """The streams that were captured up to here."""

    @property
    def position(self) -> setu.Position:
        return setu.Position(asdict(self))

    @classmethod
    def of(cls, position: setu.Position) -> BinlogPosition:
        if position.version != 1:
            raise setu.ConfigError(f"another version of Setu saved this position; {REFRESH}")
        return cls(**position.value)


def order(file: str, offset: int) -> int:
    return int(file.rpartition(".")[2]) * 10**12 + offset


def label(file: str, offset: int) -> str:
    return "{:010}-{:012}".format(*divmod(order(file, offset), 10**12))


def status(connection: Connection) -> Any:
    """The last file, its size, and the databases that alone are logged or are left out."""
    try:
        return rows(connection, "SHOW BINARY LOG STATUS")[0][:4]
    except pymysql.ProgrammingError as error:
        if error.args[0] != ER.PARSE_ERROR:
            raise
        return rows(connection, "SHOW MASTER STATUS")[0][:4]  # before MySQL 8.2


def file_start_time(dialect: Dialect, file: str) -> int:
    with closing(dialect.connect()) as connection:
        found = events.read(connection, file, FIRST_OFFSET, None)
        return next(event.seconds for event in found if event.type == events.FORMAT)


def end(dialect: Dialect, connection: Connection, streams: Sequence[setu.Stream]) -> BinlogPosition:
    file, offset, *_ = status(connection)
    names = sorted(stream.qualified_name for stream in streams)
    return BinlogPosition(_server(connection), file, offset, file_start_time(dialect, file), names)


def _server(connection: Connection) -> str:
    return str(rows(connection, "SELECT @@server_uuid")[0][0])


def gaps(dialect: Dialect, connection: Connection, place: BinlogPosition) -> Iterator[str]:
    sizes = {name: size for name, size, *_ in rows(connection, "SHOW BINARY LOGS")}
    if _server(connection) != place.server:
        yield f"the saved position is in the log of another server, as after a failover; {REFRESH}"
    elif place.file not in sizes:
        yield (
            f"the saved position is in {place.file}, which the server no longer has; {REFRESH}, "
            "and keep the log for longer with binlog_expire_logs_seconds"
        )
    elif sizes[place.file] < place.offset or file_start_time(dialect, place.file) != place.begun:
        yield f"the binary log was reset or cut short since the position was saved; {REFRESH}"


def committing(connection: Connection) -> set[object]:
    """The transactions that may be in the log, though no query can see their rows yet."""
    [(mode, owned)] = rows(connection, "SELECT @@gtid_mode, @@global.gtid_owned")
    return set(re.findall(r"\d+#\d+", owned) if mode == "ON" else rows(connection, _COMMIT_LOCKS))


def await_commits(connection: Connection) -> None:
    """Return once a query sees all that the log holds now."""
    waited, deadline = committing(connection), time.monotonic() + _WAIT_SECONDS
    while waited := waited and waited & committing(connection):
        if time.monotonic() > deadline:
            raise setu.TransientError(
                f"a transaction has been committing for {_WAIT_SECONDS} seconds; "
                "look for it with SHOW PROCESSLIST"
            )
        time.sleep(0.01)
