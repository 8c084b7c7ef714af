"""The binary log as a replica receives it: events, checked and without their checksums."""

from __future__ import annotations

import struct
import uuid
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from pymysql.constants import COMMAND

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection, rows

QUERY, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT = 2, 4, 15, 16, 18, 19, 26
INSERTS, UPDATES, DELETES, XA_PREPARE, PARTIAL_UPDATES, COMPRESSED = 30, 31, 32, 38, 39, 40
HEARTBEATS = 27, 41
TRANSACTION_STARTS = GTID, ANONYMOUS_GTID, TAGGED_GTID = 33, 34, 42
OLD_ROWS = 23, 24, 25
WITHOUT_CHANGES = 3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37
"""A stop, comments, group replication's notes, and what only serves a statement that follows."""

_HEADER = struct.Struct("<xIBIIIH")
_IGNORABLE, _STOP_AT_END = 0x80, 1
_HEARTBEAT_NANOSECONDS = 100_000_000
_SILENCE_SECONDS = 120


class Event(NamedTuple):
    type: int
    seconds: int
    size: int
    """The bytes that it takes in the file; 0 if the server made it up for this reader."""
    body: bytes


class FieldReader:
    """Reads the fields of an event in turn."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        first = self.number(1)
        return first if first < 251 else self.number({252: 2, 253: 3, 254: 8}[first])

    def counted(self) -> bytes:
        return self.take(self.packed())


def read(connection: Connection, file: str, offset: int, reader: str | None) -> Iterator[Event]:
    """The events from a place on. The connection is of no other use afterwards.

    A named `reader` waits for more at the end, and takes over from an earlier one of its name.
    """
    settings = {"binlog_checksum": "'NONE'", "heartbeat_period": _HEARTBEAT_NANOSECONDS}
    lines = [f"@{who}_{k} = {v}" for k, v in settings.items() for who in ("source", "master")]
    if reader:  # with a UUID of its own, it displaces no replica that has the same server id
        own = uuid.uuid5(uuid.NAMESPACE_OID, reader)
        lines += [f"@replica_uuid = '{own}'", f"@slave_uuid = '{own}'"]
    rows(connection, f"SET {', '.join(lines)}")
    flags, server_id = (0, zlib.crc32(reader.encode()) | 1 << 30) if reader else (_STOP_AT_END, 0)
    request = struct.pack("<IHI", offset, flags, server_id) + file.encode()
    connection._read_timeout = _SILENCE_SECONDS
    connection._execute_command(COMMAND.COM_BINLOG_DUMP, request)
    checked = False  # 'NONE' holds only until a file says what it has
    while not (data := connection._read_packet().get_all_data())[0]:
        seconds, type, _, size, end, flags = _HEADER.unpack_from(data)
        if type == FORMAT:
            checked = bool(data[-5])
        elif checked and zlib.crc32(memoryview(data)[1:-4]) != int.from_bytes(data[-4:], "little"):
            raise setu.FatalError(f"the binary log is damaged: a checksum is wrong; {REFRESH}")
        if type in HEARTBEATS or (type == FORMAT and not end):
            size = 0
        type = WITHOUT_CHANGES[0] if flags & _IGNORABLE else type
        yield Event(type, seconds, size, data[_HEADER.size : -4 if checked else None])
    raise setu.TransientError("MySQL stopped sending its binary log")


def commit_time(event: Event) -> int:
    """In microseconds, from the event that starts a transaction."""
    if event.type == TAGGED_GTID:
        return event.seconds * 1_000_000
    return FieldReader(event.body, 42).number(7) & ~(1 << 55)
