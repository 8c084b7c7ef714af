"""One DuckDB file, which this process has open only while it is using it.

DuckDB lets one process write to a file, or several read it, and makes nobody wait. The threads of a
process share one instance, so all of Setu's connections to a path share one `Database`.
"""

from __future__ import annotations

import logging
import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import duckdb

import setu

OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
"""No extension is fetched or loaded."""

_MEMORY_BYTES = 128 << 20
_THRIFT = {
    "allocator_flush_threshold": "8MB",
    "allocator_bulk_deallocation_flush_threshold": "8MB",
    "write_buffer_row_group_count": 1,
}
_OTHER_WORK = {"threads": min(os.cpu_count() or 1, 4), "max_vacuum_tasks": 2}
"""Each task rewrites a few row groups, while readers wait."""
_BULK = {"threads": 1, "max_vacuum_tasks": 0}
"""Threads only wait for each other over one batch, and a vacuum would rewrite each commit's end."""
_CALENDAR = "SET {0} TimeZone = 'UTC'; SET {0} Calendar = 'gregorian'"
_LINGER_SECONDS, _BULK_LINGER_SECONDS = 0.1, 2.0
"""The file stays open this long after its last use, since closing it writes a checkpoint."""
_POLL_SECONDS, _QUIET_SECONDS = 0.05, 1.0
_HOLDER = re.compile(r"held in (.*?) \(PID (\d+)\)")
# DuckDB opens SQLite by an extension, and Parquet or CSV as a view in a database in memory.
_OTHER_FORMAT = re.compile("not a valid DuckDB|sqlite_scanner|launch in-memory|Is a directory")
_IS_STORED = """
SELECT type = 'duckdb' AND path IS NOT NULL FROM duckdb_databases()
WHERE database_name = current_database()
"""

_log = logging.getLogger("setu_sql")
_databases: WeakValueDictionary[Path, Database] = WeakValueDictionary()
_databases_lock = threading.Lock()


class _InUseError(Exception):
    """Says by whom."""


def database_at(path: Path) -> Database:
    with _databases_lock:
        return _databases.setdefault(path, Database(path))


class Database:
    """Safe for several threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.claiming = threading.Lock()
        """Of two threads that create the checkpoint tables at once, DuckDB would fail one."""
        self._lock = threading.Lock()
        self._instance: duckdb.DuckDBPyConnection | None = None
        self._writable = self._own_settings = self._loading = False
        self._users = self._writers = 0
        self._closing: threading.Timer | None = None
        self._left_at = self._gave_up_at = float("-inf")
        self._memory = _MEMORY_BYTES

    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def create(self) -> None:
        """Under another name first: DuckDB cannot open a file that it was killed in making."""
        path = self.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as folder:
            draft = Path(folder, "new.duckdb")
            duckdb.connect(draft, config=OFFLINE).close()
            try:
                path.hardlink_to(draft)  # unlike a rename, it spares a file that has just appeared
            except OSError:
                if not self.exists():
                    draft.replace(path)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Meanwhile reads open it for writing too, or a source in it would keep its sink out."""
        with self._lock:
            self._writers += 1
        try:
            yield
        finally:
            with self._lock:
                self._writers -= 1

    def enter(
        self, writes: bool, seconds: float, cancelled: Callable[[], bool]
    ) -> duckdb.DuckDBPyConnection:
        """A new session, for which it waits at most `seconds`. Give it back to `leave`."""
        began, told = time.monotonic(), False
        if began - self._gave_up_at < _POLL_SECONDS:  # the caller is only cleaning up
            seconds = 0
        while True:
            try:
                with self._lock:
                    session = self._open(writes).cursor()
                    if not self._own_settings:
                        session.execute(_CALENDAR.format("SESSION"))
                    self._users += 1
                    return session
            except _InUseError as holder:
                busy, waited = f"{self.path} is open in {holder}", time.monotonic() - began
            if waited >= seconds or cancelled():
                self._gave_up_at = time.monotonic()
                raise setu.TransientError(
                    f"{busy}; close it there, or wait longer with the option lock_seconds"
                )
            if waited >= _QUIET_SECONDS and not told:
                told = True
                _log.warning("%s; waiting up to %g s for it to be closed", busy, seconds)
            time.sleep(_POLL_SECONDS)

    def leave(self, session: duckdb.DuckDBPyConnection) -> None:
        with suppress(duckdb.Error):
            session.close()
        with self._lock:
            self._users, self._left_at = self._users - 1, time.monotonic()
            if self._closing is None:
                self._close_later()

    def release(self) -> None:
        """Let other processes in now, unless a session is open."""
        with self._lock:
            self._close()

    def reserve(self, size: int) -> None:
        """Let DuckDB use at least this many bytes. It spills the rest of its work to disk."""
        with self._lock:
            if size > self._memory:
                self._memory = size
                if self._instance and self._own_settings:
                    self._instance.execute(f"SET memory_limit = '{size:d}B'")

    def expect(self, bulk: bool) -> None:
        """Set it up for a bulk load, or for other work, which it is whenever it is opened."""
        with self._lock:
            if self._instance and self._own_settings and bulk != self._loading:
                self._loading = bulk
                for name, value in (_BULK if bulk else _OTHER_WORK).items():
                    self._instance.execute(f"SET {name} = {value:d}")

    def double_memory(self) -> bool:
        """After DuckDB has run out. False if that would not help."""
        machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if not self._own_settings or 2 * self._memory > machine // 2:
            return False
        self.reserve(2 * self._memory)
        return True

    def _open(self, writes: bool) -> duckdb.DuckDBPyConnection:
        if writes and not self._writable:
            self._close()
            if self._instance:
                raise _InUseError("this process, for reading")
        if self._instance is None:
            self._writable = writes or self._writers > 0
            if not self.exists():
                raise setu.FatalError(f"{self.path} was removed during the run; run it again")
            try:
                self._instance = self._connect()
            except (duckdb.IOException, duckdb.CatalogException) as error:
                if _OTHER_FORMAT.search(str(error)):
                    raise self._not_a_database() from error
                if "Conflicting lock" not in str(error):
                    raise
                found = _HOLDER.search(str(error))
                holder = f"{Path(found[1]).name} (PID {found[2]})" if found else "another process"
                raise _InUseError(holder) from error
            except duckdb.ResourceInUseException as error:
                raise _InUseError("this process, which has attached it") from error
            if self._instance.execute(_IS_STORED).fetchall() != [(True,)]:
                self._close()
                raise self._not_a_database()
        return self._instance

    def _not_a_database(self) -> setu.FatalError:
        return setu.FatalError(f"{self.path} is not a DuckDB file; check the path and its scheme")

    def _connect(self) -> duckdb.DuckDBPyConnection:
        settings: dict[str, Any] = OFFLINE | _THRIFT | _OTHER_WORK
        settings["memory_limit"] = f"{self._memory}B"
        if not self._writable:  # readers would share the default, which is beside the file
            spill = Path(tempfile.gettempdir(), f"setu-duckdb-{secrets.token_hex(8)}")
            settings["temp_directory"] = str(spill)
        self._own_settings, self._loading = True, False
        with suppress(duckdb.ConnectionException):
            instance = duckdb.connect(self.path, not self._writable, settings)
            # A view or a query could otherwise reach any file or host.
            instance.execute("SET enable_external_access = false")
            return instance.execute(_CALENDAR.format("GLOBAL"))
        # The program that calls Setu has the file open, and its own settings stay.
        self._own_settings = False
        for read_only in (False,) if self._writable else (True, False):
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(self.path, read_only)
        raise _InUseError("this process, with other settings")

    def _close(self) -> None:
        if self._instance and not self._users:
            instance, self._instance = self._instance, None
            if self._closing:
                self._closing.cancel()
                self._closing = None
            with suppress(duckdb.Error):  # what is committed is in the write-ahead log
                instance.close()

    def _close_later(self) -> None:
        self._closing = threading.Timer(_LINGER_SECONDS, self._close_if_idle)
        self._closing.name = "setu-duckdb"
        self._closing.start()

    def _close_if_idle(self) -> None:
        with self._lock:
            if self._closing is not threading.current_thread():
                return
            self._closing = None
            linger = _BULK_LINGER_SECONDS if self._loading else _LINGER_SECONDS
            if time.monotonic() - self._left_at >= linger:
                self._close()
            elif self._instance and not self._users:
                self._close_later()
