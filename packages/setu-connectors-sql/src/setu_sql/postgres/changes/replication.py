"""The streaming replication protocol: messages in, acknowledgements out."""

from __future__ import annotations

import selectors
import struct
import time
from array import array

import psycopg
from psycopg import pq

from setu_sql.connection import Connection
from setu_sql.postgres.copy_out import GATHER_SECONDS, expect

_KEEPALIVE_BYTES = 18

# A slow destination may leave the stream unread for long, so only TCP may say that Setu is gone.
_SESSION = """
    SET wal_sender_timeout = 0; SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10;
    SET search_path = ''
"""


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Replication:
    """One slot's stream on a replication connection. One thread uses it."""

    def __init__(self, connection: Connection, slot: str, publication: str, start: int) -> None:
        self.data, self.bounds = bytearray(), array("q", [0])
        """The messages that have come and not been dropped, and where each begins and ends."""
        self.reached = start
        """Every transaction that committed before this has come."""
        self._pgconn: pq.abc.PGconn = connection.pgconn
        connection.execute(_SESSION)
        started = self._pgconn.exec_(
            f"START_REPLICATION SLOT {slot} LOGICAL {format_lsn(start)} "
            f"(proto_version '1', publication_names '{publication}')".encode()
        )
        expect(started, pq.ExecStatus.COPY_BOTH)

    def receive(self, size: int, seconds: float, until: int | None) -> bool:
        """Add about `size` bytes, or what comes in that time or before the log reaches `until`.

        Returns whether the server said anything.
        """
        pgconn, data, heard = self._pgconn, self.data, False
        next_message, mark = pgconn.get_copy_data, self.bounds.append
        deadline, full, dry = time.monotonic() + seconds, len(data) + size, 0
        with selectors.DefaultSelector() as socket:
            socket.register(pgconn.socket, selectors.EVENT_READ)
            while True:
                before = len(data)
                length, message = next_message(1)
                heard = heard or length > 0
                while length > 0:
                    if length == _KEEPALIVE_BYTES:
                        self.reached = max(self.reached, int.from_bytes(message[1:9]))
                    else:
                        data += message
                        mark(len(data))
                    length, message = next_message(1)
                if length < 0:
                    expect(pgconn.get_result(), pq.ExecStatus.COMMAND_OK)
                    raise psycopg.OperationalError("the server ended the replication stream")
                left = deadline - time.monotonic()
                if len(data) >= full or left <= 0 or (until is not None and self.reached >= until):
                    return heard
                dry = dry + 1 if len(data) == before else 0
                if dry and socket.select(left) and dry == 1:
                    time.sleep(GATHER_SECONDS)  # the server sends each message by itself
                pgconn.consume_input()

    def drop(self, count: int) -> None:
        """Forget the first `count` messages."""
        size = self.bounds[count]
        del self.data[:size]
        self.bounds = array("q", [bound - size for bound in self.bounds[count:]])

    def report(self, acknowledged: int) -> None:
        """Let the log go up to `acknowledged`, and ask how far the server has read."""
        self._pgconn.put_copy_data(
            struct.pack("!cQQQq?", b"r", self.reached, acknowledged, acknowledged, 0, True)
        )
        self._pgconn.flush()
