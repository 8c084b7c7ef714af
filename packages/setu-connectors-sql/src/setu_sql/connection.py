"""DB-API connections: running a statement on one, and cancelling it from another thread."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any
from weakref import WeakSet

Connection = Any
"""A DB-API connection. Drivers share no base class."""

_CANCEL_SECONDS = 2.0


def rows(connection: Connection, sql: str, *parameters: Any) -> list[Any]:
    """Run one statement and return its rows, if any. Without parameters, a % is only a %."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql, *([parameters] if parameters else []))
        return list(cursor.fetchall()) if cursor.description else []


def discard(connection: Connection) -> None:
    """Close a connection that may be broken already."""
    with suppress(Exception):
        connection.close()


def shut_down_socket(descriptor: int) -> None:
    """Wake the thread that waits on this socket. Its owner still has to close it."""
    with socket.socket(fileno=os.dup(descriptor)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


class OpenConnections:
    """Tracks live connections, so that another thread can cancel their statements."""

    def __init__(self, cancel: Callable[[Connection], object]) -> None:
        self._cancel = cancel
        self._alive: WeakSet[Connection] = WeakSet()
        self._lock = threading.Lock()

    def add(self, connection: Connection) -> Connection:
        with self._lock:
            self._alive.add(connection)
        return connection

    def interrupt(self) -> None:
        def cancel(connection: Connection) -> None:
            with suppress(Exception):  # it may be closed already
                self._cancel(connection)

        with self._lock:
            threads = [threading.Thread(target=cancel, args=[c], daemon=True) for c in self._alive]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + _CANCEL_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
