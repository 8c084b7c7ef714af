"""Where the binary log ends, and which of its commits no query can see yet."""

from __future__ import annotations

import re
import time
from typing import Any

import pymysql
from pymysql.constants import ER

import setu
from setu_sql.connection import Connection, rows

Place = tuple[str, int]
"""A file and an offset."""
_WAIT_SECONDS = 30
_COMMIT_LOCKS = """
SELECT owner_thread_id, owner_event_id, object_instance_begin
FROM performance_schema.metadata_locks WHERE object_type = 'COMMIT'
    AND lock_type = 'INTENTION_EXCLUSIVE' AND lock_status = 'GRANTED'
"""


def status(connection: Connection) -> Any:
    """The last file, its size, and the databases that alone are logged or are left out."""
    try:
        return rows(connection, "SHOW BINARY LOG STATUS")[0][:4]
    except pymysql.ProgrammingError as error:
        if error.args[0] != ER.PARSE_ERROR:
            raise
        return rows(connection, "SHOW MASTER STATUS")[0][:4]  # before MySQL 8.2


def committing(connection: Connection) -> set[object]:
    """The transactions that may be in the log, though no query can see their rows yet."""
    [(mode, owned)] = rows(connection, "SELECT @@gtid_mode, @@global.gtid_owned")
    return set(re.findall(r"\d+#\d+", owned) if mode == "ON" else rows(connection, _COMMIT_LOCKS))


def await_commits(connection: Connection) -> None:
    """Return once a query sees all that the log holds now."""
    waited, deadline = committing(connection), time.monotonic() + _WAIT_SECONDS
    while waited := waited and waited & committing(connection):
        if time.monotonic() > deadline:
            raise setu.TransientError(
                f"a transaction has been committing for {_WAIT_SECONDS} seconds; "
                "look for it with SHOW PROCESSLIST"
            )
        time.sleep(0.01)
