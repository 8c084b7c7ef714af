"""For migrations: rewriting a table's rows, such as to hide passwords."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from setu_pipelines.redaction import scrubbed as scrubbed

Row = dict[str, Any]


def rewrite(
    connection: sa.Connection, name: str, change: Callable[[Row], Row | None], *columns: str
) -> bool:
    """Give each row's key and `columns` to `change`, which returns new values. True if any did."""
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    query = sa.select(*table.primary_key, *(table.c[name] for name in columns))
    updates = []
    for row in map(dict, connection.execute(query.execution_options(yield_per=500)).mappings()):
        if new := {k: v for k, v in (change(row) or {}).items() if v != row.get(k)}:
            this = (column == row[column.name] for column in table.primary_key)
            updates.append(table.update().where(*this).values(new))
    for each in updates:
        connection.execute(each)
    return bool(updates)


def scrub(connection: sa.Connection, name: str, *columns: str) -> bool:
    return rewrite(connection, name, lambda row: {c: scrubbed(row[c]) for c in columns}, *columns)
