"""What a writer was given, as rows in the table's schema, each with an operation and a time."""

from __future__ import annotations

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_lake.write.layout import INSTANT, Layout

# Inserts and updates are below DELETE, and the first four are those of `setu.Operation`.
STORED, UPSERT, DELETE, TRUNCATE, PARENT, PROTECTED, CLEARED = -1, 1, 2, 3, 4, 5, 6
"""STORED is a row of the table. PARENT ends the earlier rows of that parent, as TRUNCATE ends all
earlier rows; each row so ended is CLEARED. PROTECTED spares a key from that."""

_OPERATION, _TIME = pa.field("_setu_event", pa.int8()), pa.field("_SETU_EVENT", pa.int64())
"""No stream has both names, since a table's columns must differ in more than letter case."""


def event_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([*(field.with_nullable(True) for field in schema), _OPERATION, _TIME])


def is_of_events(schema: pa.Schema) -> bool:
    return bool(schema.names[-2:] == [_OPERATION.name, _TIME.name])


def as_events(
    data: pa.RecordBatch, operations: pa.Array | int = UPSERT, times: pa.Array | None = None
) -> pa.RecordBatch:
    """A time of NULL is that of the run, or for changes that of the commit."""
    if isinstance(operations, int):
        operations = pa.repeat(pa.scalar(operations, pa.int8()), len(data))
    times = pa.nulls(len(data), pa.int64()) if times is None else times.cast(pa.int64())
    return pa.record_batch([*data.columns, operations, times], schema=event_schema(data.schema))


def rows_of(events: pa.RecordBatch) -> pa.RecordBatch:
    return events.select(range(events.num_columns - 2))


def key_events(layout: Layout, keys: pa.RecordBatch, operation: int, at: object) -> pa.RecordBatch:
    """A key that does not fit the table cannot be in it, and is left out."""
    data, faults = layout.encode(keys)
    wrong = [setu.Refusal(index, ()) for each in faults.values() for index in each]
    data = data.take(setu.kept_rows(len(data), wrong))
    return as_events(data, operation, pa.repeat(pa.scalar(at, INSTANT), len(data)))


def to_events(layout: Layout, batch: setu.Batch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
    data, faults = layout.encode(batch.data)
    assert layout.table
    found = [(name, *fault) for name, each in faults.items() for fault in each.items()]
    faulty = {index for _, index, _ in found}
    for refusal in layout.table.refusals(data):
        found += (
            ("", refusal.index, why) for why in refusal.reasons if refusal.index not in faulty
        )
    operations, key = batch.operations, layout.own(layout.target.stream.key)
    reasons, unstored = defaultdict[int, list[str]](list), []
    for name, index, why in found:
        operation = UPSERT if operations is None else operations[index].as_py()
        if operation < DELETE:
            reasons[index].append(why)
        elif operation == DELETE and name in key:  # no row has that key
            unstored.append(setu.Refusal(index, ()))
    refused = [setu.Refusal(index, tuple(reasons[index])) for index in sorted(reasons)]
    events = as_events(data, UPSERT if operations is None else operations, batch.log_times)
    if refused or unstored:
        events = events.take(setu.kept_rows(len(events), refused + unstored))
    if batch.parents is None or not layout.target.parent_key:
        return events, refused
    parents = key_events(layout, batch.parents, PARENT, batch.parents_at)
    spared = _without_refused(parents, data.take(_indices(refused)), layout)
    return pa.concat_batches([spared, events]), refused


def _indices(refused: list[setu.Refusal]) -> pa.Array:
    return pa.array([refusal.index for refusal in refused], pa.int64())


def _without_refused(
    parents: pa.RecordBatch, rows: pa.RecordBatch, layout: Layout
) -> pa.RecordBatch:
    """A parent with a refused row keeps the rows that it has."""
    if not len(rows):
        return parents
    names = layout.own(layout.target.parent_key)
    texts = [setu.to_json(each.select(names).to_struct_array()) for each in (parents, rows)]
    return parents.filter(pc.invert(pc.is_in(*texts)))
