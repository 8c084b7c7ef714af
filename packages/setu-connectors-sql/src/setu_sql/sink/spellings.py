"""Keys that differ, and that a target's collation takes for one, as it may `jose` and `Jose`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.sink.dialect import Dialect
from setu_sql.sink.keyed import OPERATION, ROW
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column

_OTHER = object()
"""A stored spelling that no incoming row has."""


@dataclass
class Sorted:
    refused: list[int] = field(default_factory=list)
    """The rows that would overwrite the row of another key."""
    later: dict[int, int] = field(default_factory=dict)
    """For a row that follows other spellings of its key, how many."""
    idle: list[int] = field(default_factory=list)
    """The deletes of keys that are not there, which would remove the row of another."""


def sort_out(
    dialect: Dialect,
    session: Session,
    rows: pa.RecordBatch,
    *,
    incoming: str,
    key: Sequence[Column],
    stored: str | None,
    distinct: bool,
) -> Sorted:
    """`incoming` has the rows' keys, and `stored` those that stand already.

    Unless spellings are `distinct` keys in the source, each takes the place of the one before.
    """
    found = session.run(_alike(dialect, incoming, key, stored))
    groups, holder = defaultdict(set), dict[int, object]()
    chosen = rows.filter(pc.is_in(rows[ROW], pa.array([int(row[0]) for row in found], pa.int64())))
    places = chosen[ROW].to_pylist()
    texts = zip(*(setu.to_text(chosen[column.name]).to_pylist() for column in key), strict=True)
    spelling = dict(zip(places, texts, strict=True))
    operation = dict(zip(places, chosen[OPERATION].to_pylist(), strict=True))
    for row, group, standing in (map(int, each) for each in found):
        groups[group].add(row)
        if standing == 1:
            holder[group] = spelling[row]
        elif standing:
            holder.setdefault(group, _OTHER)
    result = Sorted()
    for group, members in groups.items():
        held, last, turn = holder.get(group), None, 0
        for row in sorted(members):
            deletes = operation[row] == setu.Operation.DELETE.value
            if distinct and held not in (None, spelling[row]):
                (result.idle if deletes else result.refused).append(row)
                continue
            held = None if deletes else spelling[row]
            turn, last = turn + (last not in (None, spelling[row])), spelling[row]
            if turn:
                result.later[row] = turn
    return result


def _alike(dialect: Dialect, incoming: str, key: Sequence[Column], stored: str | None) -> str:
    """Each row that meets another, the first of them, and 1 or 2 for a same or other stored key."""
    database = dialect.database
    names, row = [database.quote(column.name) for column in key], database.quote(ROW)
    standing, join = "0", ""
    if stored:
        differs = dialect.differs(database, [column for column in key if column.loose])
        standing = f"CASE WHEN t.{names[0]} IS NULL THEN 0 WHEN {differs} THEN 2 ELSE 1 END"
        join = f" LEFT JOIN {stored} t ON {' AND '.join(f't.{n} = s.{n}' for n in names)}"
    over = f"OVER (PARTITION BY {', '.join(f's.{name}' for name in names)})"
    return (
        f"SELECT place, head, standing FROM (SELECT s.{row} AS place, MIN(s.{row}) {over} AS head,"
        f" MAX(s.{row}) {over} AS tail, {standing} AS standing FROM {incoming} s{join}) r"
        " WHERE head <> tail OR standing = 2"
    )
