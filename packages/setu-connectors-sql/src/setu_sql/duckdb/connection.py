"""Connections that hold the file only for a statement or a transaction, and DuckDB's errors."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.duckdb.config import DuckdbConfig
from setu_sql.duckdb.database import Database, database_at
from setu_sql.quoting import quote_name

_STEPS = {
    "Permission denied": "check the permissions of the file and its folder",
    "No space left": "free some space, then give the same command again",
    "disabled by configuration": "Setu reads no other file through DuckDB; copy that file itself",
    "Constraint Error": "mend or leave out that row in a step, or drop the constraint",
}


class DuckdbConnection:
    """As much of the DB-API as Setu uses. Its temporary tables end with their transaction."""

    def __init__(self, database: Database, lock_seconds: float) -> None:
        self._database, self._lock_seconds = database, lock_seconds
        self._session: duckdb.DuckDBPyConnection | None = None
        self._in_transaction = self._failed = False
        self._cancelled = threading.Event()
        self.incoming = 0
        """How many rows this transaction has had to apply by key."""

    def cursor(self) -> _Cursor:
        return _Cursor(self)

    @contextmanager
    def session(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """That of the transaction, or else one for this block."""
        borrowed = self._session is not None
        session = self._session or self._enter(writes=False)
        try:
            yield session
        except duckdb.Error:
            self._failed = True
            raise
        finally:
            if not borrowed:
                self._leave()

    def begin(self) -> None:
        self._enter(writes=True).begin()
        self._in_transaction, self._failed, self.incoming = True, False, 0

    def commit(self) -> None:
        try:
            if self._in_transaction and self._failed:  # DuckDB would roll back without a word
                raise setu.FatalError("a statement failed, so DuckDB cannot commit the others")
            if self._in_transaction and self._session:
                self._session.commit()
        finally:
            self._leave()

    def rollback(self) -> None:
        if self._in_transaction and self._session:
            with suppress(duckdb.Error):
                self._session.rollback()
        self._leave()

    def cancel(self) -> None:
        self._cancelled.set()
        if session := self._session:
            session.interrupt()

    def close(self) -> None:
        self.rollback()
        self._database.release()

    def _enter(self, writes: bool) -> duckdb.DuckDBPyConnection:
        self._cancelled.clear()
        self._session = self._database.enter(writes, self._lock_seconds, self._cancelled.is_set)
        return self._session

    def _leave(self) -> None:
        session, self._session, self._in_transaction = self._session, None, False
        if session:
            self._database.leave(session)


class _Cursor:
    description = True

    def __init__(self, connection: DuckdbConnection) -> None:
        self._connection, self._rows = connection, list[Any]()

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        if sql == "BEGIN":
            self._connection.begin()
            return
        with self._connection.session() as session:
            self._rows = session.execute(sql, parameters).fetchall()

    def fetchall(self) -> list[Any]:
        return self._rows

    @property
    def rowcount(self) -> int:
        return int(self._rows[0][0])

    def close(self) -> None:
        self._rows = []


class DuckdbDialect(Dialect):
    kind = "duckdb"
    config: DuckdbConfig

    @cached_property
    def database(self) -> Database:
        return database_at(Path(self.config.path))

    def new_connection(self) -> Connection:
        return DuckdbConnection(self.database, self.config.lock_seconds)

    def identify(self, run: Callable[[str], list[Any]]) -> setu.SystemId:
        return setu.SystemId(self.config.path)

    def table(self, namespace: str | None, name: str) -> str:
        quoted = super().table(namespace, name)
        return f"{self.catalog}.{quoted}" if namespace else quoted

    @cached_property
    def catalog(self) -> str:
        """The database's name, which is the file's, and so may be that of a schema too."""
        with self.errors():
            return quote_name(rows(self.connect(), "SELECT current_database()")[0][0])

    def translate(self, error: Exception) -> setu.SetuError | None:
        if isinstance(error, PermissionError | NotADirectoryError | FileExistsError):
            return setu.FatalError(f"{self.config.path}: {error.strerror}; check the path")
        if not isinstance(error, duckdb.Error | OSError):
            return None
        said = re.split(r"\n\n|\nLINE \d", str(error))[0].strip().rstrip(".")
        message = f"{self.config.path}: {said}"
        if "Out of Memory" in said or "could not allocate" in said or "failed to pin" in said:
            if self.database.double_memory():
                return setu.TransientError(
                    "DuckDB ran out of memory, and may now use twice as much"
                )
        elif isinstance(error, duckdb.TransactionException) and "onflict" in said:
            return setu.TransientError(message)
        step = next((f"; {step}" for sign, step in _STEPS.items() if sign in said), "")
        return setu.FatalError(message + step)
