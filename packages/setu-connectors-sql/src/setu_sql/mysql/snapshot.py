"""Transactions that see one state, and that the reads of a job use in turns.

MySQL cannot share a snapshot, and locking the tables to start several could end an application's
transactions in a deadlock. So there are several only if the binary log shows that nothing was
committed while they began; otherwise there is one.
"""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pymysql
from pymysql.constants import ER

import setu
from setu_sql.connection import Connection, discard, rows
from setu_sql.dialect import Dialect
from setu_sql.mysql import log_status, protocol, types
from setu_sql.mysql.log_status import Place
from setu_sql.reads import Fetched, Select, SnapshotLostError

_TABLE_REBUILT = 1412
_HIDDEN = ER.TABLEACCESS_DENIED_ERROR, ER.SPECIFIC_ACCESS_DENIED_ERROR, ER.UNKNOWN_SYSTEM_VARIABLE
_BATCHES_AHEAD = 2
_CONNECTIONS, _MANY_ROWS = 4, 100_000


def connections_for(streams: Sequence[setu.Stream]) -> int:
    return _CONNECTIONS if sum(each.estimated_rows or 0 for each in streams) > _MANY_ROWS else 1


class MysqlSnapshot:
    def __init__(self, dialect: Dialect, connections: int, patience: float | None = None) -> None:
        """With `patience`, it tries for so many seconds to begin at a known place in the log."""
        self._decode = partial(types.decode, zero_dates=dialect.config.zero_dates)
        self._free: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self.between: tuple[Place, Place] | None = None
        """It sees all that the log has before the first place, and nothing after the second."""
        opened, kept = [], 0
        try:
            for _ in range(connections):
                opened.append(dialect.connect())
                rows(opened[-1], "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if connections > 1 or patience is not None:
                self.between = _begin_all(opened, patience)
            if self.between is None:
                _begin(opened[0])
            kept = len(opened) if self.between and self.between[0] == self.between[1] else 1
        finally:
            for connection in opened[kept:]:
                discard(connection)
        for connection in opened[:kept]:
            self._free.put(connection)

    def fetch(self, select: Select) -> Generator[Fetched, None, None]:
        """A short result frees its connection before it is decoded and written."""
        connection = yield from self._wait(select)
        ahead: deque[list[pa.Array]] = deque()
        try:
            count = len(protocol.start_query(connection, select.sql))
            for sent in protocol.columns(connection, count, select.batch_rows, select.batch_bytes):
                ahead.append(sent)
                if len(ahead) > _BATCHES_AHEAD:
                    yield from select.batches(map(self._decode, select.schema, ahead.popleft()))
            rows(connection, "ROLLBACK TO SAVEPOINT setu")  # or DDL would wait for the whole job
        except BaseException as error:
            self.close()
            if isinstance(error, pymysql.Error) and error.args[0] == _TABLE_REBUILT and not ahead:
                name = select.stream.qualified_name
                raise SnapshotLostError(f"MySQL: {name} was rebuilt after the snapshot") from error
            raise
        finally:
            with self._lock:
                (discard if self._closed else self._free.put)(connection)
        while ahead:
            yield from select.batches(map(self._decode, select.schema, ahead.popleft()))

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """One of its connections, for queries before the first `fetch`."""
        connection = self._free.get_nowait()
        try:
            yield connection
            rows(connection, "ROLLBACK TO SAVEPOINT setu")
        finally:
            self._free.put(connection)

    def _wait(self, select: Select) -> Generator[Fetched, None, Connection]:
        while not self._closed:
            try:
                return self._free.get(timeout=0.2)
            except queue.Empty:
                yield Fetched(pa.RecordBatch.from_pylist([], select.schema))
        raise SnapshotLostError("MySQL: the session that held the snapshot ended")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while True:
                try:
                    discard(self._free.get_nowait())
                except queue.Empty:
                    return


def _begin(connection: Connection) -> None:
    rows(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
    rows(connection, "SAVEPOINT setu")


def _begin_all(opened: list[Connection], patience: float | None) -> tuple[Place, Place] | None:
    """None if this user cannot see where the log stands."""
    first, deadline = opened[0], time.monotonic() + (patience or 0)
    try:
        if patience is None and not rows(first, "SELECT @@log_bin AND @@performance_schema")[0][0]:
            return None
        while True:
            before = log_status.status(first)[:2]
            log_status.await_commits(first)
            for connection in opened:
                _begin(connection)
            after = log_status.status(first)[:2]
            if before == after or time.monotonic() >= deadline:
                return before, after
            rows(first, "ROLLBACK")
            while len(opened) > 1:  # one begins sooner
                discard(opened.pop())
    except pymysql.OperationalError as error:
        if patience is not None or error.args[0] not in _HIDDEN:
            raise
        return None
