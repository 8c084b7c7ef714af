"""Changing related tables in Postgres, where an owner cannot turn foreign keys off."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psycopg import errors

from setu_sql.dialect import Session
from setu_sql.schema import TableName


def together(statements: Sequence[str]) -> list[str]:
    """Even a key that is not deferrable is checked only when the whole statement has ended."""
    steps = ", ".join(f"setu_{place} AS ({sql})" for place, sql in enumerate(statements))
    return [f"WITH {steps} SELECT"] if len(statements) > 1 else list(statements)


@contextmanager
def temporary_index(session: Session, table: TableName, columns: Sequence[str]) -> Iterator[None]:
    """Only an owner can make it. It stays if dropping it would wait for a long reader."""
    name, dialect = f"_setu_{secrets.token_hex(8)}", session.dialect
    made = _attempt(
        session, f"CREATE INDEX {name} ON {session.table(table)} ({dialect.names(columns)})"
    )
    yield
    if made:
        session.run("SET CONSTRAINTS ALL IMMEDIATE")
        drop = f"DROP INDEX {dialect.table(table.namespace, name)}"
        _attempt(session, f"SET LOCAL lock_timeout = '500ms'; {drop}")
        session.run("SET LOCAL lock_timeout TO DEFAULT")


def _attempt(session: Session, sql: str) -> bool:
    session.run("SAVEPOINT setu_index")
    try:
        session.run(sql)
    except (errors.InsufficientPrivilege, errors.LockNotAvailable):
        session.run("ROLLBACK TO SAVEPOINT setu_index")
        return False
    return True
