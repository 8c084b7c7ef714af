"""A snapshot that one connection exports, and that each read joins on a connection of its own."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from setu_sql.connection import Connection, discard, rows
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.reads import Fetched, Select, SnapshotLostError

# The snapshot sees the catalog as it was, and the function sees it as it is.
_REWRITTEN = """
SELECT relation::regclass::text FROM pg_catalog.pg_locks
LEFT JOIN pg_catalog.pg_class c ON c.oid = relation
WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation' AND CASE
    WHEN c.oid IS NULL THEN pg_catalog.pg_index_has_property(relation, 'index_scan') IS NULL
    ELSE relkind IN ('r', 'm') AND relfilenode NOT IN (0, pg_catalog.pg_relation_filenode(c.oid))
END
"""
# The same for one table, at a cost that does not grow with the server's locks.
_TABLE_REWRITTEN = """
SELECT t::text FROM (SELECT {}::regclass) given(t) WHERE pg_catalog.pg_relation_filenode(t)
    <> coalesce((SELECT nullif(relfilenode, 0) FROM pg_catalog.pg_class WHERE oid = t), 0)
"""


class PostgresSnapshot:
    """It locks no table, so that DDL waits only for those that are being read."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._pool = dialect, Pool(dialect)
        self._holder = dialect.connect()
        try:
            self._holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            [(self._name,)] = rows(self._holder, "SELECT pg_catalog.pg_export_snapshot()")
        except BaseException:
            self.close()
            raise

    def fetch(self, select: Select) -> Generator[Fetched, None, None]:
        with self._pool.borrow() as connection:
            joined = replace(select, snapshot=self._name)
            with closing(self._dialect.fetch(connection, joined)) as batches:
                yield from batches

    def close(self) -> None:
        discard(self._holder)
        self._pool.close()


def check_visible(connection: Connection, select: Select, table: str | None) -> None:
    """To a snapshot from before it, a table that was truncated or rewritten looks empty.

    `table` is its name as a literal, if the read has locked one table and needs no other.
    """
    if table is None:
        connection.execute(f"SELECT FROM ({select.sql}) s LIMIT 0")
    for (name,) in rows(connection, _TABLE_REWRITTEN.format(table) if table else _REWRITTEN):
        raise SnapshotLostError(f"Postgres: {name} was rewritten after the snapshot was taken")
