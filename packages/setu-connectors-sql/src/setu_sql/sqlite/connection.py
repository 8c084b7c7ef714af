"""Opening a SQLite file, and sorting its errors."""

from __future__ import annotations

import sqlite3
from functools import partial
from pathlib import Path

import setu
from setu_sql.config import SqliteConfig
from setu_sql.database import Connection, Database, OpenConnections

_BUSY_SECONDS = 30.0


class _Connection(sqlite3.Connection):
    """The base class takes no weak references."""


def database(config: SqliteConfig, *, create: bool) -> Database:
    """With `create`, connecting makes a missing file and its folder."""
    path, connections = Path(config.path), OpenConnections(_Connection.interrupt)
    return Database(
        kind="sqlite",
        connect=lambda: connections.add(_connect(path, create)),
        translate=partial(_translate, path),
        identify=lambda ask: setu.SystemId(str(path.resolve())),
        interrupt=connections.interrupt,
    )


def _connect(path: Path, create: bool) -> Connection:
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise setu.ConfigError(
            f"there is no SQLite file {path}; check the path "
            "(in a URL, sqlite:///name.db is relative and sqlite:////name.db is absolute)"
        )
    # Not mode=ro, which cannot roll back the journal that a killed writer left.
    return sqlite3.connect(
        f"{path.as_uri()}?mode={'rwc' if create else 'rw'}",
        uri=True,
        factory=_Connection,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _translate(path: Path, error: Exception) -> setu.SetuError | None:
    if not isinstance(error, sqlite3.Error):
        return None
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return setu.TransientError(f"{path}: {error}; let the other program finish with it")
    if str(error).startswith("Could not decode to UTF-8"):  # it goes on to quote the value
        return setu.FatalError(
            f"{path}: {str(error).partition(' with text')[0]}; mend the value, or read the column "
            "as bytes with --query and CAST(... AS BLOB)"
        )
    step = {
        sqlite3.SQLITE_NOTADB: "; check that it is a SQLite file, and not encrypted",
        sqlite3.SQLITE_CANTOPEN: "; check the path and its permissions",
        sqlite3.SQLITE_READONLY: "; check the permissions of the file and its folder",
        sqlite3.SQLITE_FULL: "; free some space, then give the same command again",
    }
    return setu.FatalError(f"{path}: {error}{step.get(code, '')}")
