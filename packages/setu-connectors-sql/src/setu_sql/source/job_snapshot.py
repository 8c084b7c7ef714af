"""One state of the database for all the reads of a job."""

from __future__ import annotations

import threading
from collections.abc import Generator, Sequence
from contextlib import closing

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect
from setu_sql.reads import Fetched, Select, Snapshot, SnapshotLostError
from setu_sql.source import cursors, statements

_TRIES = 3


class JobSnapshot:
    """Opened by the first read that needs it. If it is lost, a new one serves the other reads."""

    def __init__(self, dialect: Dialect, streams: Sequence[setu.Stream]) -> None:
        self._dialect, self.streams = dialect, streams
        self._names = {stream.qualified_name for stream in streams}
        self._open: Snapshot | None = None
        self._lock = threading.RLock()
        self.is_whole = True

    def serves(self, stream: setu.Stream, parts: int) -> bool:
        """A single statement sees one state by itself."""
        several = len(self.streams) > 1 or parts > 1 or self._open is not None
        return several and stream.qualified_name in self._names

    def must_be_newer(self, stream: setu.Stream) -> None:
        """The stream's reads have to see all that is committed now."""
        with self._lock:
            if self._open:
                self._names.discard(stream.qualified_name)

    def begin_with(self, snapshot: Snapshot) -> None:
        """Before any read."""
        with self._lock:
            if self._open:
                self._open.close()
            self._open, self.is_whole = snapshot, True

    def highest(self, stream: setu.Stream, column: str) -> pa.Scalar | None:
        cursor = statements.column(self._dialect, stream, column)
        return cursors.highest(self._dialect, self.fetch, stream, cursor)

    def fetch(self, select: Select) -> Generator[Fetched, None, None]:
        for tries_left in reversed(range(_TRIES)):
            with self._dialect.errors():
                snapshot = self._current()
            try:
                with self._dialect.errors(), closing(snapshot.fetch(select)) as batches:
                    yield from batches
                return
            except SnapshotLostError:
                self._lose(snapshot)
                if not tries_left:
                    raise

    def _current(self) -> Snapshot:
        with self._lock:
            self._open = self._open or self._dialect.open_snapshot(self.streams)
            return self._open

    def _lose(self, snapshot: Snapshot) -> None:
        with self._lock:
            if self._open is snapshot:
                self._open, self.is_whole = None, False
                snapshot.close()

    def close(self) -> None:
        with self._lock:
            self._names.clear()
            if self._open:
                self._open.close()
                self._open = None
