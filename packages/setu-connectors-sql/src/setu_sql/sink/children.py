"""Removing the rows that a parent no longer has: see `Batch.parents`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, match
from setu_sql.sink import values
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import SINCE, History, KeyedStatements
from setu_sql.sink.layout import VALID_FROM, TargetLayout


class Children:
    def __init__(self, session: Session, layout: TargetLayout, table: Table) -> None:
        self._dialect, self._session, self._table = session.dialect, session, table
        target = layout.target
        matched = match([field.name for field in layout.fields], table)[0]
        self._parent = {name: matched[name] for name in target.parent_key}
        self._key = {name: matched[name] for name in target.stream.key}
        self._start = matched[VALID_FROM.name] if target.mode == "scd2" else None
        since = [Column(SINCE, self._start.plain_type)] if self._start else []
        self.parents = BatchTable(session, [*self._parent.values(), *since])

    def remove_others(
        self,
        batch: setu.Batch,
        now: datetime,
        incoming: BatchTable,
        keyed: KeyedStatements,
        history: History | None,
    ) -> None:
        """After the batch's rows are written."""
        names = self.stage(batch, now, incoming), [column.name for column in self._key.values()]
        self._session.tune_joins(all(map(self._table.is_indexed, names)))
        for sql in keyed.remove_others(self.parents.quoted, list(self._parent.values()), history):
            self._session.run(sql)

    def stage(self, batch: setu.Batch, now: datetime | None, incoming: BatchTable) -> list[str]:
        """Fill `parents`, whose columns it returns, and `incoming` with the keys that stay.

        The key of a refused row counts as present.
        """
        assert batch.parents is not None
        data = batch.data
        if batch.operations is not None:
            gone = pa.array([setu.Operation.DELETE.value, setu.Operation.TRUNCATE.value], pa.int8())
            data = data.filter(pc.invert(pc.is_in(batch.operations, gone)))
        parents = self._fitting(batch.parents, self._parent)
        if self._start:
            times = pa.repeat(pa.scalar(batch.parents_at or now, VALID_FROM.type), len(parents))
            parents = parents.append_column(
                SINCE, values.moments(self._dialect, times, self._start)
            )
        self.parents.fill(parents)
        incoming.fill(self._fitting(data, self._key))
        return [column.name for column in self._parent.values()]

    def _fitting(self, data: pa.RecordBatch, columns: Mapping[str, Column]) -> pa.RecordBatch:
        """A key that does not fit the target cannot be in it."""
        return values.fitting(self._dialect, data.select(list(columns)), columns)[0]
