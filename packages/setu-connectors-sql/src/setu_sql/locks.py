"""The locks that tell a second run of the same copy that it is already running."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_data_dir

from setu_sql.connection import Connection, discard, rows


class Locks(Protocol):
    """Named locks that end with the process that holds them. Called by one thread at a time."""

    def take(self, names: Sequence[str]) -> list[str]:
        """Take the locks that are free, and return their names."""

    def release(self, names: Sequence[str]) -> None: ...

    def are_lost(self) -> bool:
        """Whether the locks have gone with their connection, and must be taken again."""

    def close(self) -> None: ...


class SessionLocks:
    """A server's own named locks, held by a connection that does nothing else.

    `lock` and `unlock` give a SQL expression for one name; `lock` is true if it was free.
    """

    def __init__(
        self,
        connect: Callable[[], Connection],
        lock: Callable[[str], str],
        unlock: Callable[[str], str],
        no_table: str = "",
    ) -> None:
        self._connect, self._lock, self._unlock, self._no_table = connect, lock, unlock, no_table
        self._connection: Connection | None = None

    def take(self, names: Sequence[str]) -> list[str]:
        if self._connection is None:
            self._connection = self._connect()
        answers = zip(names, self._evaluate(self._lock, names), strict=True)
        return [name for name, free in answers if free]

    def release(self, names: Sequence[str]) -> None:
        if self._connection is not None:
            with suppress(Exception):  # a lost connection has released them
                self._evaluate(self._unlock, names)

    def are_lost(self) -> bool:
        if self._connection is None:
            return True
        try:
            rows(self._connection, f"SELECT 1{self._no_table}")
        except Exception:
            self.close()
        return self._connection is None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            discard(connection)

    def _evaluate(self, expression: Callable[[str], str], names: Sequence[str]) -> list[object]:
        lists = (
            ", ".join(map(expression, names[at : at + 500])) for at in range(0, len(names), 500)
        )
        queries = (f"SELECT {each}{self._no_table}" for each in lists)
        return [value for query in queries for value in rows(self._connection, query)[0]]


class MachineLocks:
    """Lock files, for a server with no named locks.

    A run on another machine does not see them: it takes over, and its token fences this run.
    """

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._held: dict[str, BaseFileLock] = {}

    def take(self, names: Sequence[str]) -> list[str]:
        folder = Path(os.environ.get("SETU_HOME") or user_data_dir("setu")).expanduser() / "locks"
        taken = []
        for name in names:
            file = hashlib.sha256(f"{self._destination} {name}".encode()).hexdigest()[:32]
            lock = FileLock(folder / file, thread_local=False)
            with suppress(Timeout):
                lock.acquire(blocking=False)
                self._held[name] = lock
                taken.append(name)
        return taken

    def release(self, names: Sequence[str]) -> None:
        for name in names:
            if lock := self._held.pop(name, None):
                lock.release()

    def are_lost(self) -> bool:
        return False

    def close(self) -> None:
        self.release(list(self._held))
