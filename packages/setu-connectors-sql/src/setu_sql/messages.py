"""Messages that several databases give about a column that they cannot read or write."""

from __future__ import annotations

import setu
from setu_sql.schema import Column, Table


def rename_step(name: str, new: str) -> str:
    return f"add the step `select: {{rename: {{{name!r}: {new}}}}}`"


def unreadable(name: str, type: str) -> setu.ConfigError:
    return setu.ConfigError(
        f"{name}: Setu cannot read the type {type}; leave the column out with --select, or "
        "convert it in a --query"
    )


def unwritable(table: Table, column: Column) -> str:
    return (
        f"{table.name}.{column.name} is {column.type}, which Setu cannot write exactly; "
        "leave it out with --select, or write to a new table with --to"
    )
