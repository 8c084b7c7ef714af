"""Connections kept for reuse: a copy of many small tables would spend its time logging in."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from setu_sql.connection import Connection, discard, rows
from setu_sql.dialect import Dialect, Session

# Long enough to serve the next of many small tables, and too short for a firewall to have cut it.
_IDLE_SECONDS = 5.0


class Pool:
    """Holds only connections that are outside a transaction. Safe for several threads."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._idle: list[tuple[Connection, float]] = []
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """A connection for one block, with errors translated. An error closes it."""
        with self._dialect.errors():
            connection = self._take()
            try:
                yield connection
            except BaseException:
                discard(connection)
                self.close()  # whatever broke this one has likely broken the idle ones
                raise
            with self._lock:
                self._idle.append((connection, time.monotonic()))

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self.borrow() as connection:
            yield Session(self._dialect, connection)

    def run(self, sql: str) -> list[Any]:
        with self.borrow() as connection:
            return rows(connection, sql)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                discard(self._idle.pop()[0])

    def _take(self) -> Connection:
        with self._lock:
            connection, since = self._idle.pop() if self._idle else (None, 0.0)
        if connection is not None and time.monotonic() - since <= _IDLE_SECONDS:
            return connection
        if connection is not None:
            discard(connection)
        return self._dialect.connect()
