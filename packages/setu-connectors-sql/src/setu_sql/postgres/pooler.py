"""Working behind a pooler in transaction mode, where only a transaction is Setu's own.

The next one may get another of the server's sessions, and this one goes to another client. So
settings are made anew in each transaction, and no lock or table outlives one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

from setu_sql.connection import Connection
from setu_sql.locks import SessionLocks

READER = "setu reader"
"""The name of the sessions that never write, for which no watermark waits."""
READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
"""Statements that are sent together with this are one transaction, which a standby can run too."""
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_OWN_BEGIN = re.compile(r"\s*BEGIN\b([^;]*);?", re.I)


class PostgresConnection(psycopg.Connection[Any]):
    local_settings = ""
    """Behind a pooler, the SET LOCAL statements that start each transaction."""
    descriptions = 0
    """How often it has described tables, with a statement that it prepares at first."""

    def is_pooled(self) -> bool:
        """A pooler greets its clients with process ids of its own, whatever its mode."""
        cursor = self.execute(f"{READ_COMMITTED}; SELECT pg_catalog.pg_backend_pid()")
        cursor.nextset()
        return cursor.fetchone() != (self.info.backend_pid,)

    def set_in_each_transaction(self, statements: str) -> None:
        self.local_settings, self.cursor_factory = statements, _PooledCursor

    @property
    def is_idle(self) -> bool:
        return self.info.transaction_status == TransactionStatus.IDLE

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        starts = self.local_settings and self.is_idle
        with super().transaction(savepoint_name, force_rollback) as transaction:
            if starts:
                self.execute(f"{READ_COMMITTED}; {self.local_settings}")
            yield transaction


class _PooledCursor(psycopg.Cursor[Any]):
    """Gives a statement that would run outside a transaction one of its own."""

    connection: PostgresConnection

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        begin = _OWN_BEGIN.match(query) if isinstance(query, str) else None
        if begin and self.connection.is_idle:
            super().execute(f"{_BEGIN}{begin[1]}; {self.connection.local_settings}")
            rest = query[begin.end() :]
            return super().execute(rest, params, **options) if rest.strip() else self
        with self._in_transaction():
            return super().execute(query, params, **options)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        with self._in_transaction():
            super().executemany(*arguments, **options)

    @contextmanager
    def copy(self, *arguments: Any, **options: Any) -> Iterator[psycopg.Copy]:
        with self._in_transaction(), super().copy(*arguments, **options) as copy:
            yield copy

    @contextmanager
    def _in_transaction(self) -> Iterator[None]:
        connection = self.connection
        if not connection.is_idle:
            yield
            return
        connection.execute("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        connection.commit()


class AdvisoryLocks(SessionLocks):
    """Behind a pooler they belong to a transaction, which stays open and holds no snapshot."""

    def __init__(self, connect: Callable[[], Connection], key: Callable[[str], int]) -> None:
        def lock(name: str) -> str:
            scope = "xact_" if self._is_pooled else ""
            return f"pg_catalog.pg_try_advisory_{scope}lock({key(name)})"

        super().__init__(connect, lock, lambda name: f"pg_catalog.pg_advisory_unlock({key(name)})")
        self._held: set[str] = set()

    @property
    def _is_pooled(self) -> bool:
        return bool(self._connection and self._connection.local_settings)

    def take(self, names: Sequence[str]) -> list[str]:
        if self._connection is None:
            self._connection, self._held = self._connect(), set()
        if self._is_pooled and self._connection.is_idle and names:
            self._connection.execute(f"BEGIN READ ONLY; SET LOCAL application_name = '{READER}'")
        taken = super().take(names)
        self._held.update(taken)
        return taken

    def release(self, names: Sequence[str]) -> None:
        kept = list(self._held.difference(names))
        if not self._is_pooled:
            super().release(names)
            self._held = set(kept)
            return
        # A transaction cannot give up just some. If another run takes one meanwhile, all are lost.
        assert self._connection
        with suppress(psycopg.Error):
            self._held.clear()
            self._connection.rollback()
            if self.take(kept) == kept:
                return
        self.close()
