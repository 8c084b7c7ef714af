"""Messages that several databases give about rows and columns that they cannot copy."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import setu
from setu_sql.schema import Column, ForeignKey, Table

ROW_SECURITY = "row-level security applies to this user"
HIDDEN_ROWS = (
    "row-level security may hide rows from this user; connect as one who is exempt from it "
    "(BYPASSRLS in Postgres), or add --source-option row_security=visible if the visible rows are "
    "what you want"
)


def leave_out(selector: str) -> str:
    return f"leave it out with --stream {shlex.quote(f'!{selector}')}"


def rename_step(name: str, new: str) -> str:
    return f"add the step `select: {{rename: {{{name!r}: {new}}}}}`"


def other_spelling(key: Sequence[str]) -> str:
    return (
        f"{', '.join(key)}: the target takes this key for another that is spelled "
        "differently; give the column an exact collation, or spell keys alike in a step, "
        "or add --full-refresh once if the key was renamed"
    )


def no_parent(key: ForeignKey) -> str:
    return f"{', '.join(key.columns)}: this foreign key points at no row of {key.parent}"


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
