"""Keys that differ, and that a target's collation takes for one, as it may `jose` and `Jose`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Table
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import OPERATION, ROW, History
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.migration import key_columns
from setu_sql.sink.row_errors import RowErrors, among, without
from setu_sql.sink.timeline import TICKS
from setu_sql.sink.values import Reasons

_OTHER = object()
"""A stored spelling that no incoming row has."""


@dataclass
class _Classified:
    refused: list[int] = field(default_factory=list)
    """The rows that would overwrite the row of another key."""
    later: dict[int, int] = field(default_factory=dict)
    """For a row that follows other spellings of its key, how many."""
    idle: list[int] = field(default_factory=list)
    """The deletes of keys that are not there, which would remove the row of another."""


@dataclass(frozen=True)
class KeyCollisions:
    session: Session
    layout: TargetLayout
    table: Table
    incoming: BatchTable
    row_errors: RowErrors
    stages_keys: bool
    current_rows: Callable[[], str] | None = None
    """A subquery in place of the table, where changes are held back. It may use `incoming`."""

    def turns(
        self, rows: pa.RecordBatch, reasons: Reasons, versions: History | None
    ) -> list[pa.RecordBatch]:
        """The rows to apply, without those that would overwrite the row of another key.

        A timeline tells keys apart by their bytes, so it gets one spelling of each at a time.
        """
        layout, session, key = self.layout, self.session, key_columns(self.layout, self.table)
        distinct, names = layout.may_collide(self.table), [column.name for column in key]
        timed = TICKS in rows.schema.names and any(column.loose for column in key)
        if not (rows.num_rows and (distinct or timed)):
            return [rows]
        stored = None
        if distinct and layout.trusts_stored_keys():
            stored = session.rows_of(self.table)
            if versions:
                stored = f"(SELECT * FROM {stored} v WHERE {versions.valid_to} IS NULL)"
        elif distinct and self.stages_keys:
            stored = session.table(layout.staging)
        keys = rows.select([*names, ROW])
        if self.row_errors.attempt(partial(self.incoming.fill, keys)):
            self.row_errors.write(keys, self.incoming.fill, reasons)  # refuses the unreadable ones
            rows = without(rows, list(reasons))
            self.incoming.fill(rows.select([*names, ROW]))
        if self.current_rows and stored:
            stored = self.current_rows()
            session.tune_joins(None)
        else:
            session.tune_joins(self.stages_keys or self.table.is_indexed(names))
        alike = session.run(_collisions_sql(session.dialect, self.incoming.quoted, key, stored))
        found = _classify(rows, key, alike, distinct)
        for row in found.refused:
            reasons[row].append(messages.other_spelling(names))
        turns = defaultdict(list)
        for row, turn in found.later.items() if timed else ():
            turns[turn].append(row)
        waiting = [row for each in turns.values() for row in each]
        first = without(rows, [*found.refused, *found.idle, *waiting])
        return [first, *(among(rows, turns[turn]) for turn in sorted(turns))]


def _classify(
    rows: pa.RecordBatch, key: Sequence[Column], found: Sequence[Sequence[int]], distinct: bool
) -> _Classified:
    """Unless spellings are `distinct` keys in the source, each replaces the one before."""
    groups, holder = defaultdict(set), dict[int, object]()
    chosen = among(rows, [int(row[0]) for row in found])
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
    result = _Classified()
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


def _collisions_sql(
    dialect: Dialect, incoming: str, key: Sequence[Column], stored: str | None
) -> str:
    """Each row that meets another, the first of them, and 1 or 2 for a same or other stored key."""
    names, row = [dialect.quote(column.name) for column in key], dialect.quote(ROW)
    standing, join = "0", ""
    if stored:
        differs = dialect.differs([column for column in key if column.loose])
        standing = f"CASE WHEN t.{names[0]} IS NULL THEN 0 WHEN {differs} THEN 2 ELSE 1 END"
        join = f" LEFT JOIN {stored} t ON {' AND '.join(f't.{n} = s.{n}' for n in names)}"
    over = f"OVER (PARTITION BY {', '.join(f's.{name}' for name in names)})"
    return (
        f"SELECT place, head, standing FROM (SELECT s.{row} AS place, MIN(s.{row}) {over} AS head,"
        f" MAX(s.{row}) {over} AS tail, {standing} AS standing FROM {incoming} s{join}) r"
        " WHERE head <> tail OR standing = 2"
    )
