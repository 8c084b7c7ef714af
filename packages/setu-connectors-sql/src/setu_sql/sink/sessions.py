"""Connections, kept for reuse: a copy of many small tables would spend its time logging in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from setu_sql.database import Connection, Database, rows
from setu_sql.sink.tables import Table, TableName


@dataclass(frozen=True)
class Session:
    database: Database
    connection: Connection

    def run(self, sql: str, *parameters: Any) -> list[Any]:
        return rows(self.connection, sql, *parameters)

    def change(self, sql: str) -> int:
        """Run a statement and count the rows that it matched."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            return int(cursor.rowcount)

    def table(self, name: TableName) -> str:
        return self.database.table(*name)

    def rows_of(self, table: Table) -> str:
        """For any statement but an INSERT."""
        return f"{'ONLY ' * table.has_heirs}{self.table(table.name)}"


class Pool:
    """Holds only sessions that are outside a transaction. Safe for several threads."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._idle: SimpleQueue[Session] = SimpleQueue()

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session for one block, with errors translated. An error discards its transaction."""
        with self._database.errors():
            try:
                session = self._idle.get_nowait()
            except Empty:
                session = Session(self._database, self._database.connect())
            try:
                yield session
            except BaseException:
                _discard(session)
                self.close()  # what broke this connection may have broken the idle ones
                raise
            self._idle.put(session)

    def close(self) -> None:
        with suppress(Empty):
            while True:
                _discard(self._idle.get_nowait())


def _discard(session: Session) -> None:
    with suppress(Exception):
        session.connection.close()
