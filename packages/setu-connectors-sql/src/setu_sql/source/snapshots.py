"""The connections that hold a snapshot open while a table is read in parts."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import setu
from setu_sql.connection import Connection
from setu_sql.dialect import Dialect


@dataclass
class _Held:
    connection: Connection
    name: str
    unread: set[int]


class Snapshots:
    """One for each stream that is being read in parts, from its first read until its last."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._held: dict[str, _Held] = {}
        self._planned: set[str] = set()
        self._lock = threading.RLock()

    def reset(self, stream: setu.Stream) -> None:
        with self._lock:
            self._release(stream.qualified_name)
            self._planned.add(stream.qualified_name)

    @contextmanager
    def shared(self, stream: setu.Stream, part: int, parts: int) -> Iterator[str | None]:
        """The snapshot for one part. A part that stops short gives it up for all the others."""
        dialect, name = self._dialect, stream.qualified_name
        if parts == 1 or not dialect.exports_snapshots:
            yield None
            return
        with self._lock:
            if name not in self._held:
                # A resumed run goes through its parts in order, and is done with the earlier ones.
                unread = set(range(0 if name in self._planned else part, parts))
                self._planned.discard(name)
                self._held[name] = _Held(*self._export(stream), unread)
            held = self._held[name]
            held.unread.add(part)
        done = held.unread
        try:
            yield held.name
            done = {part}
        finally:
            with self._lock:
                held.unread -= done
                if not held.unread and self._held.get(name) is held:
                    self._release(name)

    @contextmanager
    def own(self, stream: setu.Stream) -> Iterator[str]:
        """The snapshot for one read of several statements."""
        connection, name = self._export(stream)
        with closing(connection):
            yield name

    def _export(self, stream: setu.Stream) -> tuple[Connection, str]:
        connection = self._dialect.connect()
        try:
            return connection, self._dialect.export_snapshot(connection, stream)
        except BaseException:
            connection.close()
            raise

    def _release(self, name: str) -> None:
        if held := self._held.pop(name, None):
            held.connection.close()

    def close(self) -> None:
        with self._lock:
            for name in list(self._held):
                self._release(name)
