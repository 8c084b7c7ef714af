"""Removing the rows that a parent no longer has: see `Batch.parents`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.sink import values
from setu_sql.sink.dialect import Dialect
from setu_sql.sink.incoming import Incoming
from setu_sql.sink.keyed import SINCE, History, Keyed
from setu_sql.sink.layout import VALID_FROM, Layout, match
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Table


class Children:
    def __init__(self, dialect: Dialect, session: Session, layout: Layout, table: Table) -> None:
        self._dialect, self._session, self._table = dialect, session, table
        target = layout.target
        matched = match([field.name for field in layout.fields], table)[0]
        self._parent = {name: matched[name] for name in target.parent_key}
        self._key = {name: matched[name] for name in target.stream.key}
        self._start = matched[VALID_FROM.name] if target.mode == "scd2" else None
        since = [Column(SINCE, self._start.plain_type)] if self._start else []
        self.parents = Incoming(dialect, session, [*self._parent.values(), *since])

    def remove_others(
        self,
        batch: setu.Batch,
        now: datetime,
        incoming: Incoming,
        keyed: Keyed,
        history: History | None,
    ) -> None:
        """After the batch's rows are written. The key of a refused row counts as present."""
        assert batch.parents is not None
        data = batch.data
        if batch.operations is not None:
            gone = pa.array([setu.Operation.DELETE.value, setu.Operation.TRUNCATE.value], pa.int8())
            data = data.filter(pc.invert(pc.is_in(batch.operations, gone)))
        parents, fits = self._fitting(batch.parents, self._parent)
        if self._start:
            since = values.moments(self._dialect, self._times(batch, now), self._start)
            parents = parents.append_column(SINCE, since.filter(fits))
        self.parents.fill(parents)
        incoming.fill(self._fitting(data, self._key)[0])
        if steer := self._dialect.join_settings:
            names = ([c.name for c in each.values()] for each in (self._parent, self._key))
            self._session.run(steer(all(map(self._table.is_indexed, names))))
        for sql in keyed.remove_others(self.parents.quoted, list(self._parent.values()), history):
            self._session.run(sql)

    def _fitting(
        self, data: pa.RecordBatch, columns: Mapping[str, Column]
    ) -> tuple[pa.RecordBatch, pa.Array]:
        """A key that does not fit the target cannot be in it."""
        arrays, reasons = values.prepare(self._dialect.types, data.select(list(columns)), columns)
        misfits = pa.array(reasons.keys(), pa.int64())
        fits = pc.invert(pc.is_in(pa.arange(0, data.num_rows), misfits))
        return pa.RecordBatch.from_pydict(arrays).filter(fits), fits

    def _times(self, batch: setu.Batch, now: datetime) -> pa.Array:
        """That of each parent's last change, or of the batch's for a parent with no rows."""
        assert batch.parents is not None
        if batch.log_times is None or not len(batch):
            return pa.repeat(pa.scalar(now, VALID_FROM.type), batch.parents.num_rows)
        own, asked = (
            zip(*(setu.to_text(rows[name]).to_pylist() for name in self._parent), strict=True)
            for rows in (batch.data, batch.parents)
        )
        places = {parent: place for place, parent in enumerate(own)}
        return batch.log_times.take([places.get(parent, len(batch) - 1) for parent in asked])
