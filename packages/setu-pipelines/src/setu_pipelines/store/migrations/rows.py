"""For migrations: rewriting a table's rows, such as to hide passwords."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from setu_pipelines.redaction import scrubbed as scrubbed

Row = dict[str, Any]

_PAGE = 500


def rewrite(
    connection: sa.Connection, name: str, change: Callable[[Row], Row | None], *columns: str
) -> bool:
    """Give each row's key and `columns` to `change`, which returns new values. True if any did."""
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    changed = False
    for row in _rows(connection, table, columns):
        if new := {k: v for k, v in (change(row) or {}).items() if v != row.get(k)}:
            this = (column == row[column.name] for column in table.primary_key)
            connection.execute(table.update().where(*this).values(new))
            changed = True
    return changed


def scrub(connection: sa.Connection, name: str, *columns: str) -> bool:
    return rewrite(connection, name, lambda row: {c: scrubbed(row[c]) for c in columns}, *columns)


def _rows(connection: sa.Connection, table: sa.Table, columns: tuple[str, ...]) -> Iterator[Row]:
    key = list(table.primary_key)
    first = sa.select(*key, *(table.c[name] for name in columns)).order_by(*key).limit(_PAGE)
    query = first
    while page := [dict(row) for row in connection.execute(query).mappings()]:
        yield from page
        query = first.where(sa.tuple_(*key) > tuple(page[-1][column.name] for column in key))
