"""Taking a target's changes into its `Versions`. Only a row's own faults are refused here."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, TableName
from setu_sql.sink import values
from setu_sql.sink.changes.versions import (
    DELETE,
    FIRST_POSITION,
    POSITION,
    STEP,
    Versions,
    equal,
    position_column,
)
from setu_sql.sink.keyed import OPERATION, ROW, KeyedStatements
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import Loader
from setu_sql.sink.samples.tracking import ReadEntries
from setu_sql.values import failing


class HoldingLoader(Loader):
    def __init__(
        self,
        session: Session,
        layout: TargetLayout,
        table: Table,
        load: ReadEntries,
        targets: Collection[TableName],
    ) -> None:
        super().__init__(session, layout, (table, None), load, targets, [position_column(session)])
        self.versions = Versions(session, self.table, self._columns, self._key)
        self._collisions = replace(self._collisions, current_rows=self._current_rows)
        for each in self.versions.tables if session.dialect.temporary_commits else ():
            each.make()

    def column(self, name: str) -> Column | None:
        """The one that is written from a column of the stream."""
        column = self._matched.get(name)
        return column if column in self._columns else None

    def hold(self, batch: setu.Batch, first: int) -> setu.Written:
        """The batch's rows are numbered from `first`."""
        operations, positions, start = batch.operations, batch.log_positions, 0
        assert operations is not None
        if positions is None:
            positions = pa.repeat(FIRST_POSITION, len(batch))
        for last in failing(pc.equal(operations, setu.Operation.TRUNCATE.value))[-1:]:
            self._delete_all(first + last, positions[last].as_py())
            start = last + 1
        reasons: values.Reasons = {}
        self._incoming.make()
        if start < len(batch):
            more = {POSITION: positions[start:]}
            rows, reasons = self._prepared(batch.data[start:], operations[start:], more)
            for turn in self._collisions.turns(rows, reasons, None):
                put = partial(self._hold, first + start, self.versions.next_step())
                self._row_errors.write(turn, put, reasons)
        if self._children and batch.parents is not None and batch.parents.num_rows:
            self._delete_other_children(batch)
        refused = [setu.Refusal(start + n, tuple(reasons[n])) for n in sorted(reasons)]
        return setu.Written(len(batch) - len(refused), refused)

    def statements(self, rows: str) -> KeyedStatements:
        """For applying `rows`, a table or subquery of versions."""
        return replace(self._keyed(self.versions.size), incoming=rows, distinct=True)

    def check_triggers(self) -> None:
        """Once the net change has been applied."""
        if self._triggers and self.versions.size:
            self._tune_joins()
            self._triggers.applied(self.statements(self.versions.net))

    def cascades_from(self, rows: str) -> str | None:
        """Why not to delete these rows, in a database whose foreign keys are not listed."""
        unchecked = not self._dialect.lists_foreign_keys and self._cascades
        found = self._cascades.refusals(rows, self._key) if unchecked else {}
        return next(iter(found.values()), None)

    def close(self) -> None:
        super().close()
        for each in self.versions.tables:
            each.close()

    def _hold(self, first: int, step: int, rows: pa.RecordBatch) -> None:
        self._incoming.fill(rows)
        self._tune_joins()
        changes = self._changes(self._keyed(rows.num_rows), None, rows)
        numbers = {ROW: f"v.{self._dialect.quote(ROW)} + {first}", STEP: str(step)}
        self.versions.add(f"{self._incoming.quoted} v", numbers)
        self._record(rows, changes)

    def _delete_all(self, row: int, position: str) -> None:
        versions = self.versions
        versions.fetch()
        deleted = {OPERATION: str(DELETE), ROW: str(row), POSITION: self._dialect.literal(position)}
        versions.derive(f"WHERE {versions.is_current}", deleted)

    def _current_rows(self) -> str:
        """Those with an incoming key, as the changes so far have left them."""
        versions, key = self.versions, self.versions.key
        self._tune_joins()
        versions.fetch(
            f"JOIN {self._incoming.quoted} s ON {equal(self._session, ('s', key), ('v', key))}"
        )
        return f"(SELECT * FROM {versions.timeline} v WHERE {versions.is_current})"

    def _delete_other_children(self, batch: setu.Batch) -> None:
        assert self._children
        session, versions, key = self._session, self.versions, self.versions.key
        parent = self._children.stage(batch, None, self._incoming)
        theirs = f"JOIN {self._children.parents.quoted} p"
        theirs += f" ON {equal(session, ('p', parent), ('v', parent))}"
        session.tune_joins(None)
        versions.fetch(theirs)
        versions.derive(
            f"{theirs} LEFT JOIN {self._incoming.quoted} s"
            f" ON {equal(session, ('s', key), ('v', key))}"
            f" WHERE {versions.is_current} AND s.{self._dialect.quote(key[0])} IS NULL",
            {OPERATION: str(DELETE)},
        )
