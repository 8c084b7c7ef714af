"""Positions in the binary log: its end, and whether a saved one is still there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.mysql import log_status
from setu_sql.mysql.changes import events

FIRST_OFFSET = 4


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


def file_start_time(dialect: Dialect, file: str) -> int:
    with closing(dialect.connect()) as connection:
        found = events.read(connection, file, FIRST_OFFSET, None)
        return next(event.seconds for event in found if event.type == events.FORMAT)


def end(dialect: Dialect, connection: Connection, streams: Sequence[setu.Stream]) -> BinlogPosition:
    file, offset, *_ = log_status.status(connection)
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
