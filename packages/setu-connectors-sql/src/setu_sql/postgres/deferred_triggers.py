"""Seeing what a deferred trigger will do to a table, before the commit at which it fires."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from setu_sql.dialect import Session
from setu_sql.postgres.copy_in import data_error
from setu_sql.schema import Table

_NAMES = """
SELECT DISTINCT connamespace::regnamespace::text || '.' || pg_catalog.quote_ident(conname)
FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_constraint k ON k.oid = tgconstraint,
    (VALUES (%s::regclass)) given(tab)
WHERE tgdeferrable AND NOT tgisinternal AND tgenabled <> 'D'
    AND (tgrelid = tab OR tgrelid IN (SELECT relid FROM pg_catalog.pg_partition_tree(tab)))
ORDER BY 1
"""


@contextmanager
def fired(session: Session, table: Table) -> Iterator[None]:
    """Undone afterwards, so each still fires at the commit, and on the rows as they are by then."""
    names = session.run(_NAMES, session.table(table.name))
    if not names:
        yield
        return
    session.run("SAVEPOINT setu_fired")
    for (name,) in names:
        try:
            session.run(f"SAVEPOINT setu_firing; SET CONSTRAINTS {name} IMMEDIATE")
        except psycopg.Error as error:
            if data_error(error, table) is None:
                raise
            # Its check may need rows that are still to come. If they do not, the commit fails.
            session.run("ROLLBACK TO SAVEPOINT setu_firing")
    yield
    session.run("ROLLBACK TO SAVEPOINT setu_fired; RELEASE SAVEPOINT setu_fired")
