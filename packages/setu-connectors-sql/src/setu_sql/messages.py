"""Messages that several databases give about rows and columns that they cannot copy."""

from __future__ import annotations

import setu
from setu_sql.schema import Column, Table

ROW_SECURITY = "row-level security applies to this user"
HIDDEN_ROWS = (
    "row-level security may hide rows from this user; connect as one who is exempt from it "
    "(BYPASSRLS in Postgres), or add --source-option row_security=visible if the visible rows are "
    "what you want"
)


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
