"""Changing related tables in Postgres, where an owner cannot turn foreign keys off."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psycopg import errors

from setu_sql.dialect import Session
from setu_sql.schema import ForeignKey, TableName

_DEFINITION = """
SELECT pg_catalog.pg_get_constraintdef(oid),
    pg_catalog.quote_nullable(pg_catalog.obj_description(oid, 'pg_constraint'))
FROM pg_catalog.pg_constraint WHERE conrelid = %s::regclass AND conname = %s
"""


def together(statements: Sequence[str]) -> list[str]:
    """Even a key that is not deferrable is checked only when the whole statement has ended.

    Counting their rows makes the statements run in order, which unique keys need.
    """
    steps = ", ".join(f"setu_{n} AS ({sql} RETURNING 1)" for n, sql in enumerate(statements))
    counts = " UNION ALL ".join(f"SELECT count(*) FROM setu_{n}" for n in range(len(statements)))
    return [f"WITH {steps} {counts}"] if len(statements) > 1 else list(statements)


@contextmanager
def without(session: Session, keys: Sequence[ForeignKey]) -> Iterator[None]:
    """Only an owner can drop them. No other transaction sees that they were gone."""
    again = []
    for key in keys:
        table, name = session.table(key.child), session.dialect.quote(key.name)
        [(definition, comment)] = session.run(_DEFINITION, table, key.name)
        session.run(f"SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {table} DROP CONSTRAINT {name}")
        again.append(f"ALTER TABLE {table} ADD CONSTRAINT {name} {definition}")
        again.append(f"COMMENT ON CONSTRAINT {name} ON {table} IS {comment}")
    yield
    for sql in again:
        session.tune_joins(None)
        session.run(sql)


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
