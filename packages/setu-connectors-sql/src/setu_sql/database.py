"""One database as a value: how to reach it and how to spell SQL for it. Both halves share it."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import setu

Connection = Any
"""A DB-API connection. Drivers share no base class."""

_ABORT_SECONDS = 2.0


def quote_name(name: str) -> str:
    """A name as standard SQL quotes it."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """A string as standard SQL quotes it."""
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True, kw_only=True)
class Database:
    """Made without touching the network."""

    kind: str
    """The connector's kind, which is also the system in a column's native type."""
    connect: Callable[[], Connection]
    """A new connection in autocommit, with its session pinned. Any one thread may use it."""
    translate: Callable[[Exception], setu.SetuError | None]
    """A driver's error as one of Setu's three kinds; None if it is not the driver's."""
    quote: Callable[[str], str] = quote_name
    literal: Callable[[str], str] = quote_text
    default_namespace: Callable[[Connection], str | None] = lambda connection: None
    """Where a table with no namespace is created."""
    no_table: str = ""
    """What must end a SELECT that reads no table."""
    drop: Callable[[str], str] = "DROP TABLE IF EXISTS {}".format
    identify: Callable[[Callable[[str], list[Any]]], setu.SystemId | None] = lambda ask: None
    """What the database is. `ask` gives the rows of a statement."""
    interrupt: Callable[[], None] = lambda: None
    """End every statement that is under way; see `OpenConnections`."""

    def table(self, namespace: str | None, name: str) -> str:
        return f"{self.quote(namespace)}.{self.quote(name)}" if namespace else self.quote(name)

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Translate the driver's errors. The driver's own stays as `__cause__`."""
        try:
            yield
        except Exception as cause:
            if error := self.translate(cause):
                raise error from cause
            raise

    @contextmanager
    def session(self) -> Iterator[Connection]:
        """A connection for one block, with errors translated. What is not committed is lost."""
        with self.errors(), closing(self.connect()) as connection:
            yield connection


class OpenConnections:
    """Knows the connections that are alive, so that another thread can `abort` each of them."""

    def __init__(self, abort: Callable[[Connection], object]) -> None:
        self._abort = abort
        self._alive: WeakSet[Connection] = WeakSet()
        self._lock = threading.Lock()

    def add(self, connection: Connection) -> Connection:
        with self._lock:
            self._alive.add(connection)
        return connection

    def interrupt(self) -> None:
        def abort(connection: Connection) -> None:
            with suppress(Exception):  # it may be closed already
                self._abort(connection)

        with self._lock:
            threads = [threading.Thread(target=abort, args=[c], daemon=True) for c in self._alive]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + _ABORT_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))


def hang_up(descriptor: int) -> None:
    """Wake whoever waits on this socket, and leave it to its owner to close."""
    with socket.socket(fileno=os.dup(descriptor)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def rows(connection: Connection, sql: str, *parameters: Any) -> list[Any]:
    """Run one statement and return its rows, if any. Without parameters, a % is only a %."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql, *([parameters] if parameters else []))
        return list(cursor.fetchall()) if cursor.description else []
