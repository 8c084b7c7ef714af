"""Gives a SQLite destination each value in the very form that its SQLite source has stored.

A copy carries what a value means, and writes it in one form. But SQLite hands an application what
was stored, and compares that: the spelling of a time, 1 as against '1', bytes in a text column.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import chain

from setu_migrate.schema import TableCopy
from setu_migrate.schema.sql import Sql

_SQL = Sql("sqlite")
_COLUMNS = "SELECT lower(name), type, pk FROM pragma_table_xinfo(?)"
_LISTED = "SELECT wr FROM pragma_table_list(?)"
_KEY_INDEX = "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'"


def restore(table: TableCopy, source: sqlite3.Connection, target: sqlite3.Connection) -> int:
    """If the table differs in any form or rowid, replace its rows in one transaction.

    Gives the number of rows that it wrote.
    """
    name, ends = _SQL.quote(table.target), (source, target)
    old, new = (end.execute(_COLUMNS, [table.target.name]).fetchall() for end in ends)
    rowid = _rowid(source, table) if _rowid(target, table) else []
    # A column that the user has given another type is meant to change its form.
    retyped = {own[0] for own, theirs in zip(old, new, strict=False) if own[1] != theirs[1]}
    compared = [*rowid, *(each for each in table.columns if each.lower() not in retyped)]
    order = f" ORDER BY {_SQL.names(rowid or table.key)}" * bool(rowid or table.key)
    if _same(f"SELECT {_SQL.names(compared) or 1} FROM {name}{order}", *ends):
        return 0
    columns = [*rowid, *table.columns]
    listed, marks = _SQL.names(columns), ", ".join("?" * len(columns))
    with target, closing(source.execute(f"SELECT {listed} FROM {name}")) as stored:
        target.execute("BEGIN IMMEDIATE")
        target.execute(f"DELETE FROM {name}")
        insert = f"INSERT OR ABORT INTO {name} ({listed}) VALUES ({marks})"
        return target.executemany(insert, stored).rowcount


def _rowid(connection: sqlite3.Connection, table: TableCopy) -> list[str]:
    """A name for the table's rowid, if it has one that is none of its columns."""
    columns, listed, indexed = (
        connection.execute(query, [table.target.name]).fetchall()
        for query in (_COLUMNS, _LISTED, _KEY_INDEX)
    )
    if listed[0][0] or (any(in_key for *_, in_key in columns) and not indexed):
        return []
    taken = {name for name, *_ in columns}
    return [name for name in ("rowid", "_rowid_", "oid") if name not in taken][:1]


def _same(query: str, source: sqlite3.Connection, target: sqlite3.Connection) -> bool:
    with closing(source.execute(query)) as old, closing(target.execute(query)) as new:
        while True:
            ours, theirs = old.fetchmany(16), new.fetchmany(16)  # any row may hold several MB
            if ours != theirs or _classes(ours) != _classes(theirs):
                return False
            if not ours:
                return True


def _classes(rows: Sequence[Sequence[object]]) -> list[type]:
    """Python takes 1 and 1.0 for equal."""
    return list(map(type, chain.from_iterable(rows)))
