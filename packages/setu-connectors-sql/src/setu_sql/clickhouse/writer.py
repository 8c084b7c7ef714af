"""One part's rows, gathered in a work table from one commit to the next."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import pyarrow as pa
from clickhouse_connect.driver.exceptions import Error

import setu
from setu_sql.clickhouse import catalog, keyed
from setu_sql.clickhouse.connection import Client, message
from setu_sql.clickhouse.journal import Journal, Step, work_name
from setu_sql.dialect import Dialect
from setu_sql.schema import Table, TableName, match
from setu_sql.sink import values
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.samples.model import SampleSet
from setu_sql.sink.samples.sampler import Sampler
from setu_sql.sink.samples.tracking import ENTRY, STAGED, stored_samples

_VIOLATED_CONSTRAINT = 469


def claim_of(target: setu.Target, checkpoint: setu.Checkpoint | None) -> setu.Checkpoint | None:
    if checkpoint is None and target.token is not None:
        return setu.Checkpoint(target.scope, target.token, {})
    return checkpoint


class TableWriter:
    """`table` is where the rows go: the target, or its staging. `empty` is for their samples."""

    def __init__(
        self,
        connected: Callable[[], AbstractContextManager[Client]],
        journal: Journal,
        dialect: Dialect,
        layout: TargetLayout,
        table: Table,
        empty: SampleSet | None,
    ) -> None:
        self._connected, self._journal, self._dialect = connected, journal, dialect
        self._layout, self._table = layout, table
        self._columns = match(layout.target.stream.schema.names, table)[0]
        self._slot = secrets.token_hex(6)
        self._empty, self._sampler = empty, empty and Sampler(layout, empty, self._columns)
        self._start()

    def _start(self) -> None:
        raise NotImplementedError


class ClickhouseWriter(TableWriter):
    def _start(self) -> None:
        self._work: tuple[TableName, str] | None = None
        self._next_row = time.time_ns()

    def write(self, batch: setu.Batch) -> setu.Written:
        token = self._layout.target.token
        rows, places, reasons = values.fitting(self._dialect, batch.data, self._columns)
        marks = self._marks(batch, reasons) if self._layout.target.parent_key else []
        if self._layout.is_keyed:
            rows = self._numbered(rows)
        if rows.num_rows or marks:
            with self._connected() as client:
                if self._work is None and token is not None:
                    name = work_name(self._layout.staging)
                    self._work = name, catalog.create_like(client, name, self._table.name)
                for mark in marks:
                    into = catalog.table_sql(self._work[0] if self._work else self._table.name)
                    client.insert(into, mark.schema.names, mark.columns)
                if rows.num_rows:
                    self._insert(client, rows, places, reasons)
        refused = [setu.Refusal(index, tuple(reasons[index])) for index in sorted(reasons)]
        return setu.Written(len(batch) - len(refused), refused)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        checkpoint = claim_of(self._layout.target, checkpoint)
        # Forgotten first: after a failure, only the journal knows whether it may be dropped.
        work, self._work = self._work, None
        with self._connected():
            if work:
                checkpoint = checkpoint and self._with_samples(checkpoint)
                step = Step(work[1], "add", self._table.name, slot=self._slot)
                self._journal.commit(checkpoint, work[0], step)
            elif checkpoint:
                self._journal.save(checkpoint)

    def close(self) -> None:
        work, self._work = self._work, None
        if work:
            with (
                suppress(setu.SetuError),
                self._connected() as client,
            ):  # or the next claim drops it
                catalog.drop(client, work[0])

    def _numbered(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        first, self._next_row = self._next_row, self._next_row + rows.num_rows
        token = self._layout.target.token or 0
        order = pa.repeat(token, rows.num_rows), pa.arange(first, self._next_row)
        for column, array in zip(keyed.ORDER, order, strict=True):
            rows = rows.append_column(column.name, array)
        return rows

    def _marks(self, batch: setu.Batch, reasons: values.Reasons) -> list[pa.RecordBatch]:
        """The batch's parents, and the keys of its refused rows, which count as present."""
        target, marks = self._layout.target, []
        names = list(dict.fromkeys([*target.parent_key, *target.stream.key]))
        refused = batch.data.select(names).take(pa.array(list(reasons), pa.int64()))
        for kind, data in (keyed.PARENT, batch.parents), (keyed.REFUSED, refused):
            if data is not None and len(
                rows := values.fitting(self._dialect, data, self._columns)[0]
            ):
                kinds = pa.repeat(pa.scalar(kind, pa.uint8()), rows.num_rows)
                marks.append(self._numbered(rows).append_column(keyed.KIND.name, kinds))
        return marks

    def _with_samples(self, checkpoint: setu.Checkpoint) -> setu.Checkpoint:
        if not (self._empty and self._sampler):
            return checkpoint
        entry = STAGED if self._layout.is_keyed or self._layout.target.replace else ENTRY
        stored = stored_samples(self._journal.own_entries(checkpoint.scope).get(entry), self._empty)
        content = self._sampler.commit(stored, None).encode()
        return replace(checkpoint, entries={**checkpoint.entries, entry: content})

    def _insert(
        self, client: Client, rows: pa.RecordBatch, places: pa.Array, reasons: values.Reasons
    ) -> None:
        """A batch is one block, which the server checks before it writes any of it."""
        into = self._work[0] if self._work else self._table.name
        try:
            client.insert(catalog.table_sql(into), rows.schema.names, rows.columns)
        except Error as error:
            if error.code != _VIOLATED_CONSTRAINT:
                raise
            if rows.num_rows == 1:
                constraint = message(error).partition(" for table")[0]
                reasons[places[0].as_py()].append(f"{constraint} of the table is violated")
                return
            half = rows.num_rows // 2
            self._insert(client, rows[:half], places[:half], reasons)
            self._insert(client, rows[half:], places[half:], reasons)
        else:
            if self._sampler:
                self._sampler.note("insert", rows)
