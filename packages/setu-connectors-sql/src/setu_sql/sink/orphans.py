"""Rows with no parent, where the database would take them, or refuse them only at the commit."""

from __future__ import annotations

from functools import partial

import pyarrow as pa

from setu_sql import messages
from setu_sql.dialect import Session
from setu_sql.schema import Table
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import ROW
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.row_errors import RowErrors, without
from setu_sql.sink.values import Reasons


class Orphans:
    def __init__(
        self,
        session: Session,
        layout: TargetLayout,
        table: Table,
        incoming: BatchTable,
        row_errors: RowErrors,
    ) -> None:
        self._session, self._incoming, self._row_errors = session, incoming, row_errors
        unchecked = not session.dialect.enforces_foreign_keys
        self.keys = [
            key
            for key in (() if layout.target.changes else table.foreign_keys)
            if key.child == table.name != key.parent
            and key.readable
            and (key.deferred or unchecked)
        ]

    def refuse(self, rows: pa.RecordBatch, reasons: Reasons) -> pa.RecordBatch:
        """Returns the other rows."""
        session, quote = self._session, self._session.dialect.quote
        keys = [key for key in self.keys if set(key.columns) <= set(rows.schema.names)]
        if not (keys and rows.num_rows and self._row_errors.can_stage()):
            return rows
        values = rows.select([*dict.fromkeys(name for key in keys for name in key.columns), ROW])
        if self._row_errors.attempt(partial(self._incoming.fill, values)):
            self._row_errors.write(values, self._incoming.fill, reasons)  # refuses unreadable ones
            self._incoming.fill(without(values, list(reasons)))
        session.tune_joins(True)
        for key in keys:
            pairs = zip(map(quote, key.parent_columns), map(quote, key.columns), strict=True)
            same = " AND ".join(f"p.{theirs} = s.{own}" for theirs, own in pairs)
            given = " AND ".join(f"s.{quote(name)} IS NOT NULL" for name in key.columns)
            for (row,) in session.run(
                f"SELECT {quote(ROW)} FROM {self._incoming.quoted} s WHERE {given}"
                f" AND NOT EXISTS (SELECT 1 FROM {session.table(key.parent)} p WHERE {same})"
            ):
                reasons[int(row)].append(messages.no_parent(key))
        return without(rows, list(reasons))
