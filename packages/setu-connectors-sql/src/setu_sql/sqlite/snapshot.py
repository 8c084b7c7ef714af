"""One read transaction, whose statements take turns at fetching a batch."""

from __future__ import annotations

import threading
from collections.abc import Generator
from contextlib import suppress
from sqlite3 import ProgrammingError

from setu_sql.connection import discard, rows
from setu_sql.dialect import Dialect
from setu_sql.reads import Fetched, Select

_SMALL_BYTES = 16 << 20
_FILE = """
SELECT journal_mode, page_count * page_size
FROM pragma_journal_mode, pragma_page_count, pragma_page_size
"""


class SqliteSnapshot:
    """Without WAL a reader keeps writers out, so a small file is read from a copy in memory."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._turn = dialect, threading.Lock()
        connection = self._connection = dialect.connect()
        try:
            [(journal, size)] = rows(connection, _FILE)
            if journal != "wal" and 0 < size <= _SMALL_BYTES:
                connection.deserialize(connection.serialize())
            rows(connection, "BEGIN")
            rows(connection, "SELECT count(*) FROM sqlite_master")
        except BaseException:
            discard(connection)
            raise

    def fetch(self, select: Select) -> Generator[Fetched, None, None]:
        batches = self._dialect.fetch(self._connection, select)
        try:
            while True:
                with self._turn:
                    fetched = next(batches, None)
                if fetched is None:
                    return
                yield fetched
        finally:
            with self._turn, suppress(ProgrammingError):  # the connection may be closed
                batches.close()

    def close(self) -> None:
        with self._turn:
            discard(self._connection)
