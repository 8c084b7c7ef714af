"""The writer of one table's captured changes.

A commit's changes are staged, and applied to a clone of the table, whose parts are hard links. The
journal then exchanges the two, so a reader never misses a row that is being replaced.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.clickhouse import catalog, samples
from setu_sql.clickhouse.catalog import table_sql
from setu_sql.clickhouse.connection import ANY_PARTITIONS, Client
from setu_sql.clickhouse.journal import Step, work_name
from setu_sql.clickhouse.net_change import KIND, ORDER, SINCE, Kind, NetChange
from setu_sql.clickhouse.writer import TableWriter, claim_of
from setu_sql.dialect import Session
from setu_sql.schema import TableName
from setu_sql.sink import values
from setu_sql.sink.layout import VALID_FROM
from setu_sql.sink.samples.finder import SampleFinder
from setu_sql.values import failing


class ClickhouseChangeWriter(TableWriter):
    def _start(self) -> None:
        self._net: NetChange | None = None
        self._next_row = 1
        self._stored: dict[str, Mapping[str, bytes]] = {}
        """By scope, the checkpoint as this writer found it or last left it."""
        if (target := self._layout.target).token is not None:
            self._stored[target.scope] = self._journal.entries(target.scope)

    def write(self, batch: setu.Batch) -> setu.Written:
        operations, times = batch.operations, batch.log_times
        if operations is None:
            operations = pa.repeat(pa.scalar(setu.Operation.UPDATE.value, pa.int8()), len(batch))
        now = pa.scalar(datetime.now(UTC), VALID_FROM.type)
        times = pa.repeat(now, len(batch)) if times is None else times
        truncates = failing(pc.equal(operations, setu.Operation.TRUNCATE.value))
        refused, start, first_row = [], 0, self._next_row
        with self._connected() as client:
            for end in [*truncates, len(batch)]:
                rows = slice(start, end)
                reasons = self._stage(client, batch.data[rows], operations[rows], times[rows])
                refused += [setu.Refusal(start + n, tuple(reasons[n])) for n in sorted(reasons)]
                if end < len(batch):
                    self._truncate(client, times[end].as_py())
                start = end + 1
            if batch.parents is not None and batch.parents.num_rows:
                self._remove_orphans(
                    client, batch.parents, first_row, batch.parents_at or now.as_py()
                )
        return setu.Written(len(batch) - len(refused), refused)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        checkpoint = claim_of(self._layout.target, checkpoint)
        with self._connected() as client:
            if checkpoint:
                self._check_history(checkpoint)
            if self._net is None:
                if checkpoint:
                    self._journal.save(checkpoint)
            else:
                self._apply(client, self._net, checkpoint)
            if checkpoint:
                self._stored[checkpoint.scope] = self._journal.entries(checkpoint.scope)

    def close(self) -> None:
        net, self._net = self._net, None
        if net:
            with suppress(setu.SetuError), self._connected() as client:  # or the next claim does
                catalog.drop(client, net.staging)

    def _check_history(self, checkpoint: setu.Checkpoint) -> None:
        self._journal.fence(checkpoint.scope, checkpoint.token)
        known = self._stored.get(checkpoint.scope)
        if known is not None and self._journal.entries(checkpoint.scope) != known:
            raise setu.TransientError(f"the checkpoint of {self._table.name} was put back")

    def _begin(self, client: Client) -> NetChange:
        if self._net is None:
            net = NetChange(self._layout, self._table, work_name(self._layout.staging))
            catalog.create(client, net.staging, net.columns, ())
            self._net = net
        return self._net

    def _stage(
        self, client: Client, data: pa.RecordBatch, operations: pa.Array, times: pa.Array
    ) -> values.Reasons:
        """A delete, and a refused row that its parent still has, are staged as keys alone."""
        if not data.num_rows:
            return {}
        target, deletes = self._layout.target, pc.equal(operations, setu.Operation.DELETE.value)
        first, self._next_row = self._next_row, self._next_row + data.num_rows

        def stage(kind: Kind, places: pa.Array, data: pa.RecordBatch) -> values.Reasons:
            rows, kept, misfits = values.fitting(self._dialect, data.take(places), self._columns)
            kept = places.take(kept).cast(pa.int64())
            self._insert(client, kind, rows, pc.add(kept, first), times.take(kept))
            if self._sampler and kind != Kind.REFUSED:
                self._sampler.note("insert" if kind == Kind.ROW else "delete", rows)
            return {places[n].as_py(): why for n, why in misfits.items()}

        keys = data.select(list(target.stream.key))
        reasons = stage(Kind.ROW, pc.indices_nonzero(pc.invert(deletes)), data)
        if reasons and target.parent_key:
            stage(Kind.REFUSED, pa.array(list(reasons), pa.int64()), keys)
        return reasons | stage(Kind.DELETE, pc.indices_nonzero(deletes), keys)

    def _insert(
        self, client: Client, kind: Kind, rows: pa.RecordBatch, order: pa.Array, times: pa.Array
    ) -> None:
        if rows.num_rows:
            kinds = pa.repeat(pa.scalar(kind.value, pa.uint8()), rows.num_rows)
            names = [*rows.schema.names, ORDER.name, KIND.name, SINCE.name]
            into = table_sql(self._begin(client).staging)
            client.insert(into, names, [*rows.columns, order, kinds, times])

    def _take_row(self) -> int:
        self._next_row += 1
        return self._next_row - 1

    def _truncate(self, client: Client, at: datetime) -> None:
        net = self._begin(client)
        if net.is_history:
            client.run(net.delete_all(self._take_row(), at))
        else:
            client.run(f"TRUNCATE TABLE {table_sql(net.staging)}", max_table_size_to_drop=0)
            self._net = replace(net, emptied=True)

    def _remove_orphans(
        self, client: Client, parents: pa.RecordBatch, first_row: int, at: datetime
    ) -> None:
        rows, row = values.fitting(self._dialect, parents, self._columns)[0], self._take_row()
        times = pa.repeat(pa.scalar(at, VALID_FROM.type), rows.num_rows)
        self._insert(client, Kind.PARENT, rows, pa.repeat(row, rows.num_rows), times)
        client.run(self._begin(client).delete_orphans(first_row, row, at))

    def _apply(self, client: Client, net: NetChange, checkpoint: setu.Checkpoint | None) -> None:
        name, work = self._table.name, work_name(self._layout.staging)
        uuid = catalog.create_like(client, work, name)
        try:
            exchanges = net.emptied or bool(client.run(net.meets_stored_rows))
            if exchanges and not net.emptied:
                client.run(
                    f"ALTER TABLE {table_sql(work)} ATTACH PARTITION ALL FROM {table_sql(name)}"
                )
                self._journal.delete(table_sql(work), net.outdated)
            for insert in net.inserts(table_sql(work)):
                client.run(insert, **ANY_PARTITIONS)
            checkpoint = checkpoint and self._with_samples(client, checkpoint, work, exchanges)
        except Exception:
            with suppress(Exception):
                catalog.drop(client, work)
            raise
        # From here on, only the journal knows whether the work table may be dropped.
        step = Step(uuid, "exchange" if exchanges else "add", name, slot=self._slot)
        self._journal.commit(checkpoint, work, step)
        self._net = None
        catalog.drop(client, net.staging)

    def _with_samples(
        self, client: Client, checkpoint: setu.Checkpoint, work: TableName, whole: bool
    ) -> setu.Checkpoint:
        if not (self._empty and self._sampler):
            return checkpoint
        noted = self._sampler.addresses
        self._sampler.commit(self._empty, {})  # so that it begins anew
        finder = SampleFinder(Session(self._dialect, client), self._table)
        stored = self._journal.own_entries(checkpoint.scope)
        entries = samples.after_changes(finder, self._layout, stored, noted, work, whole)
        return replace(checkpoint, entries={**checkpoint.entries, **entries})
