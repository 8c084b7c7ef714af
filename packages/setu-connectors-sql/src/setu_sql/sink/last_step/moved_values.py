"""Unique values that staging passes from one stored row to another. The first gives it up early."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from setu_sql.sink.last_step.ending import Ending
from setu_sql.sink.placeholders import PLACE, placeholder
from setu_sql.writes import Join


@dataclass(frozen=True)
class Move:
    columns: tuple[str, ...]
    vacate: str
    """Leaves a placeholder, until the row is overwritten or deleted."""


def moves(ending: Ending) -> Iterator[Move]:
    """For each unique key that has such a value, and a placeholder that the table takes."""
    session, table, key = ending.session, ending.table, [column.name for column in ending.key]
    dialect, new = session.dialect, ending.staged_rows
    # Where a cursor decides, a staged row may lose to the stored one, and overwrite nothing.
    decided = ending.target.cursor and not ending.replaces
    if decided or not (key and ending.brings_rows and (ending.in_place or not ending.replaces)):
        return
    linking = {n for each in table.foreign_keys for n in (*each.columns, *each.parent_columns)}

    def same(one: str, other: str, names: Sequence[str]) -> str:
        return " AND ".join(f"{one}.{name} = {other}.{name}" for name in map(dialect.quote, names))

    for names in ending.other_unique_keys:
        rows = (
            f"{new} w JOIN {ending.rows} h ON {same('h', 'w', names)}"
            f" WHERE NOT ({same('w', 'h', key)}) AND {ending.gives_way('h')}"
        )
        if not session.run(f"SELECT 1 FROM {rows} {dialect.first_rows(1)}"):
            continue
        quoted = tuple(map(dialect.quote, key))
        listed = ", ".join(f"h.{name}" for name in quoted)
        place = f"ROW_NUMBER() OVER (ORDER BY {listed}) AS {dialect.quote(PLACE)}"
        holders = f"(SELECT {listed}, {place} FROM {rows})"
        join = Join(table=ending.rows, source=holders, key=quoted, columns=())
        for column in ending.written:
            free = column.name in names and column.name not in {*key, *linking} and column.updatable
            if not (free and (value := placeholder(session, column, [ending.rows, new]))):
                continue
            sql = dialect.update(join, {dialect.quote(column.name): value}, "1 = 1")
            if _is_taken(ending, sql):
                yield Move(names, sql)
                break


def _is_taken(ending: Ending, sql: str) -> bool:
    """Whether the table's checks allow the statement, which is undone."""
    session, taken = ending.session, True
    session.savepoint()
    try:
        session.run(sql)
    except Exception as cause:
        if session.dialect.data_error(cause, ending.table) is None:
            raise
        taken = False
    session.rollback_to_savepoint()
    return taken
