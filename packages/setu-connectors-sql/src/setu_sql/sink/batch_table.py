"""A writer's temporary table, which holds one batch at a time."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from setu_sql.dialect import Session
from setu_sql.schema import Column, TableName, bare
from setu_sql.sink.migration import drop


class BatchTable:
    def __init__(self, session: Session, columns: Sequence[Column]) -> None:
        self._dialect, self._session, self._columns = session.dialect, session, columns
        self.name = TableName(None, f"_setu_incoming_{id(self):x}")
        self.quoted = session.table(self.name)
        self._made = self._used = False
        self._transaction = 0

    def make(self) -> None:
        """Call it outside any savepoint, so that a refused row cannot undo it."""
        self._forget_if_ended()
        if not self._made:
            body = self._dialect.definitions(map(bare, self._columns))
            self._session.run(self._dialect.create_temporary(self.quoted, body))
            self._made = True

    def fill(self, rows: pa.RecordBatch) -> None:
        self.clear()
        self.add(rows)

    def clear(self) -> None:
        """Make it if need be, for statements that add rows themselves."""
        self._forget_if_ended()
        if self._used:
            self._session.run(self._dialect.empty_temporary.format(self.quoted))
            self._made = not self._dialect.empty_temporary.startswith("DROP")
        self.make()
        self._used = True

    def add(self, rows: pa.RecordBatch) -> None:
        """With those of its columns that the rows have."""
        columns = [column for column in self._columns if column.name in rows.schema.names]
        if rows.num_rows:
            self._dialect.load(self._session, self.name, columns, [rows[c.name] for c in columns])

    def close(self) -> None:
        if self._made and self._dialect.keeps_temporary:
            drop(self._session, self.name)
        self._made = False

    def _forget_if_ended(self) -> None:
        if not self._dialect.keeps_temporary and self._transaction != self._session.transactions:
            self._made = self._used = False
            self._transaction = self._session.transactions
