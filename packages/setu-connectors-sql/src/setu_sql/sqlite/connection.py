"""Opening a SQLite file, and translating its errors."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

import setu
from setu_sql.connection import Connection
from setu_sql.dialect import Dialect
from setu_sql.sqlite.config import SqliteConfig

_BUSY_SECONDS = 30.0


class _SqliteConnection(sqlite3.Connection):
    """The base class takes no weak references."""


class SqliteDialect(Dialect):
    kind = "sqlite"
    config: SqliteConfig

    @property
    def path(self) -> Path:
        return Path(self.config.path)

    def open(self, mode: str) -> Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            factory=_SqliteConnection,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )

    def cancel(self, connection: Connection) -> None:
        connection.interrupt()

    def identify(self, run: Callable[[str], list[Any]]) -> setu.SystemId:
        return setu.SystemId(str(self.path.resolve()))

    def translate(self, error: Exception) -> setu.SetuError | None:
        if not isinstance(error, sqlite3.Error):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return setu.TransientError(
                f"{self.path}: {error}; let the other program finish with it"
            )
        step = {
            sqlite3.SQLITE_NOTADB: "; check that it is a SQLite file, and not encrypted",
            sqlite3.SQLITE_CANTOPEN: "; check the path and its permissions",
            sqlite3.SQLITE_READONLY: "; check the permissions of the file and its folder",
            sqlite3.SQLITE_FULL: "; free some space, then give the same command again",
        }
        return setu.FatalError(f"{self.path}: {error}{step.get(code, '')}")
