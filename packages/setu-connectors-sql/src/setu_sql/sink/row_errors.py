"""Finding the rows that a database refuses, in time that grows no faster than the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Table
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import ROW, repeated_keys
from setu_sql.sink.values import Reasons
from setu_sql.writes import DataError

_PIECES, _FEW = 16, 8
_ONE_BY_ONE = 256
"""Trying so many staged rows in turn costs about as much as a few more bulk loads."""

Put = Callable[[pa.RecordBatch], None]
Each = Callable[[pa.RecordBatch, Reasons], None]


class RowErrors:
    """Works inside a transaction. Rows are prepared, and have `ROW`."""

    def __init__(self, session: Session, table: Table, incoming: BatchTable) -> None:
        self._dialect, self._session = session.dialect, session
        self._table, self._incoming = table, incoming
        self._may_stage: bool | None = None

    def write(
        self,
        rows: pa.RecordBatch,
        put: Put,
        reasons: Reasons,
        each: Each | None = None,
        *,
        inserts: bool = False,
    ) -> None:
        """Put in every row that the database takes, in order. `each` tries staged rows in turn."""
        size = rows.num_rows
        error = self.attempt(partial(put, rows)) if size else None
        if error is None:
            return
        if size == 1:
            reasons[rows[ROW][0].as_py()] = [error.reason]
            return
        pieces = []
        if error.duplicate and inserts and size > _PIECES:
            pieces = self._refuse_duplicates(rows, reasons)
        if not pieces and each and _FEW < size <= _ONE_BY_ONE and self.can_stage():
            if not (error := self.attempt(partial(self._incoming.fill, rows))):
                each(rows, reasons)
                return
            pieces = self._refuse_unparsable(rows, reasons, error)
        step = -(-size // _PIECES)
        for piece in pieces or (rows.slice(start, step) for start in range(0, size, step)):
            self.write(piece, put, reasons, each, inserts=inserts)

    def attempt(self, action: Callable[[], object]) -> DataError | None:
        """Undo the action if a row is at fault."""
        if self._dialect.savepoint is None:
            action()
            return None
        self._session.savepoint()
        try:
            action()
        except Exception as cause:
            error = self._blame(cause)
            self._session.rollback_to_savepoint()
            return error
        return None

    def one_by_one(
        self,
        rows: pa.RecordBatch,
        statements: Callable[[str], Sequence[str]],
        reasons: Reasons,
        *,
        atomic: bool,
    ) -> pa.RecordBatch:
        """Run the statements for one staged row after another, and return the rows that land.

        They take the source of that row. If `atomic`, at most one of them changes anything.
        """
        session, places = self._session, rows[ROW].to_pylist()
        where = f"{self._incoming.quoted} one WHERE {session.dialect.quote(ROW)}"

        def of(place: str) -> Sequence[str]:
            return statements(f"(SELECT * FROM {where} = {place})")

        def run(place: int) -> None:
            for sql in of(str(place)):
                session.run(sql)

        errors: dict[int, DataError | None] = {}
        if (found := self._dialect.try_each_row(session, self._table, places, of)) is not None:
            errors |= found
        elif atomic and self._dialect.undoes_statements:
            for place in places:
                try:
                    run(place)
                except Exception as cause:
                    errors[place] = self._blame(cause)
        else:
            errors = {place: self.attempt(partial(run, place)) for place in places}
        refused = {place: [error.reason] for place, error in errors.items() if error}
        reasons.update(refused)
        return without(rows, list(refused))

    def without_repeats(self, rows: pa.RecordBatch, reasons: Reasons) -> pa.RecordBatch:
        """Refuse the rows whose unique key is taken, before the database has seen them."""
        table = self._session.rows_of(self._table)
        for key in self._unique_keys(rows):
            self._incoming.fill(rows.select([*key, ROW]))
            query = repeated_keys(self._dialect, table, self._incoming.quoted, key)
            refused = {row: [_taken(key)] for row, _ in self._session.run(query)}
            reasons.update(refused)
            rows = without(rows, list(refused))
        return rows

    def _unique_keys(self, rows: pa.RecordBatch) -> list[tuple[str, ...]]:
        names = set(rows.schema.names)
        return [i.columns for i in self._table.indexes if i.unique and names.issuperset(i.columns)]

    def _blame(self, cause: Exception) -> DataError:
        error = self._dialect.data_error(cause, self._table)
        if error is None:
            raise cause
        return error

    def can_stage(self) -> bool:
        """A user who only appends may lack the right to make a temporary table."""
        if self._may_stage is None and self._dialect.savepoint:
            self._may_stage = False
            self._session.savepoint()
            with suppress(setu.FatalError), self._dialect.errors():
                self._incoming.make()
                self._may_stage = True
            if not self._may_stage:
                self._session.rollback_to_savepoint()
        return bool(self._may_stage)

    def _refuse_unparsable(
        self, rows: pa.RecordBatch, reasons: Reasons, error: DataError
    ) -> list[pa.RecordBatch]:
        """Refuse at once the rows with a text that the database cannot parse."""
        columns = [c for c in self._table.columns if c.name in rows.schema.names]
        arrays = [rows[column.name] for column in columns]
        unread = dict(error.rows) or self._dialect.unparsable_rows(self._session, columns, arrays)
        refused = {rows[ROW][index].as_py(): [reason] for index, reason in unread.items()}
        reasons.update(refused)
        return [without(rows, list(refused))] if refused else []

    def _refuse_duplicates(self, rows: pa.RecordBatch, reasons: Reasons) -> list[pa.RecordBatch]:
        """Refuse at once all rows whose unique key is taken.

        Returns the other rows: first those with a new key, then those that repeat one of them.
        """
        keys, table = self._unique_keys(rows), self._session.rows_of(self._table)
        needed = [*dict.fromkeys(name for key in keys for name in key), ROW]
        if not (keys and self.can_stage()):
            return []
        if self.attempt(partial(self._incoming.fill, rows.select(needed))):
            return []
        self._session.tune_joins(True)
        taken, later = set[int](), set[int]()
        for key in keys:
            query = repeated_keys(self._dialect, table, self._incoming.quoted, key)
            for row, is_taken in self._session.run(query):
                if is_taken:
                    reasons[row].append(_taken(key))
                (taken if is_taken else later).add(row)
        first = without(rows, list(taken | later))
        if first.num_rows == rows.num_rows or not (taken or first.num_rows):
            return []
        return [first, among(rows, list(later - taken))]


def _taken(key: Sequence[str]) -> str:
    return f"{', '.join(key)}: the target already has a row with this unique key"


def without(rows: pa.RecordBatch, gone: Sequence[int]) -> pa.RecordBatch:
    return rows.filter(pc.invert(pc.is_in(rows[ROW], pa.array(gone)))) if gone else rows


def among(rows: pa.RecordBatch, chosen: Sequence[int]) -> pa.RecordBatch:
    return rows.filter(pc.is_in(rows[ROW], pa.array(chosen, pa.int64())))
