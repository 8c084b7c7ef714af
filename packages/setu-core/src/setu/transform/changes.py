"""A batch of changes on its way through a chain, and the extra columns of a change log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.fit import fit_batch, kept_rows
from setu.record.model import Batch, Operation, Rejected, Stream
from setu.registry.configured import Step, translated
from setu.spi.config import Config
from setu.spi.operator import Prepared, Processed
from setu.spi.spec import SPI_VERSION, OperatorSpec
from setu.transform.rows import Rows, Transformer

OPERATION, POSITION = "_setu_op", "_setu_position"


class _ChangeLog:
    """The last step of an appending chain. It marks rows as the snapshot's."""

    def __init__(self, position: str | None = None) -> None:
        self._position = pa.scalar(position, pa.string())

    def prepare(self, stream: Stream) -> Prepared:
        added = [pa.field(OPERATION, pa.string()), pa.field(POSITION, pa.string())]
        self._schema = _nullable(pa.schema([*stream.schema, *added], stream.schema.metadata))
        shape = replace(stream, schema=self._schema)
        return Prepared(shape, derived={OPERATION: (), POSITION: ()}, reads=())

    def process(self, data: pa.RecordBatch) -> Processed:
        added = pa.repeat("snapshot", data.num_rows), pa.repeat(self._position, data.num_rows)
        return Processed(pa.record_batch([*data.columns, *added], schema=self._schema))


CHANGE_LOG = Step(
    OperatorSpec(
        kind="changelog",
        spi=SPI_VERSION,
        display_name="Change log",
        description="Adds each row's operation and position.",
        config=Config,
        create=lambda config: _ChangeLog(),
    ),
    Config.model_construct(),
    _ChangeLog,
)


def with_snapshot_position(steps: Sequence[Step], label: str | None) -> list[Step]:
    """The steps of a snapshot whose rows follow the `truncate_marker` with that label."""
    make = partial(_ChangeLog, label and f"{label}-1")
    return [replace(step, make=make) if step.spec is CHANGE_LOG.spec else step for step in steps]


def truncate_marker(stream: Stream, label: str) -> Batch:
    """The line of a change log that voids the earlier ones."""
    line = {OPERATION: Operation.TRUNCATE.name.lower(), POSITION: f"{label}-0"}
    return Batch(pa.RecordBatch.from_pylist([line], stream.schema), stream=stream.qualified_name)


def _nullable(schema: pa.Schema) -> pa.Schema:
    return pa.schema((field.with_nullable(True) for field in schema), schema.metadata)


def take_changes(batch: Batch, indices: pa.Array, rejected: tuple[Rejected, ...] = ()) -> Batch:
    names = "data", "operations", "log_positions", "log_times"
    kept = {n: each.take(indices) for n in names if (each := getattr(batch, n)) is not None}
    return replace(batch, rejected=rejected, **kept)


def has_values(batch: Batch) -> pa.Array:
    """Which rows are inserts or updates."""
    return pc.less(batch.operations, Operation.DELETE.value)


def push_changes(
    transformer: Transformer, key: tuple[str, ...] | None, batch: Batch, whole: pa.RecordBatch
) -> Rows:
    """Take `whole`, the batch's inserts and updates, through the steps; the rest keep their `key`.

    An update that a step filters out becomes a delete. The result is in the batch's order. With
    None for a key it has only the inserts and updates.
    """
    assert batch.operations is not None
    places = pc.indices_nonzero(has_values(batch)).cast(pa.int64())
    rows = transformer.push(Batch(whole, rejected=batch.rejected))
    assert rows.origin is not None
    origin = places.take(rows.origin)
    rows.traced = {places[index].as_py(): reject for index, reject in rows.traced.items()}
    rows.counts["read"] += len(batch) - whole.num_rows
    rows.source, rows.origin, rows.operations = batch.data, origin, batch.operations.take(origin)
    if key is None or (whole.num_rows == len(batch) and not transformer.chain.filters):
        return rows

    def having(operation: Operation) -> pa.Array:
        return pc.indices_nonzero(pc.equal(batch.operations, operation.value)).cast(pa.int64())

    updates, truncates = having(Operation.UPDATE), having(Operation.TRUNCATE)
    settled = pa.concat_arrays([origin, pa.array(list(rows.traced), pa.int64())])
    left = updates.filter(pc.invert(pc.is_in(updates, settled)))
    gone = pa.concat_arrays([having(Operation.DELETE), left])
    schema = _nullable(rows.data.schema)
    keys, gone = target_keys(transformer, key, batch.data.take(gone), gone, schema)
    kept = pa.record_batch(rows.data.columns, schema=schema)
    data = pa.concat_batches([kept, keys, kept.take(pa.nulls(len(truncates), pa.int64()))])
    operations = pa.concat_arrays(
        [
            rows.operations,
            pa.repeat(pa.scalar(Operation.DELETE.value, pa.int8()), len(gone)),
            batch.operations.take(truncates),
        ]
    )
    origin = pa.concat_arrays([origin, gone, truncates])
    order = pc.sort_indices(origin)
    rows.data, rows.origin, rows.operations = (a.take(order) for a in (data, origin, operations))
    return rows


def target_keys(
    transformer: Transformer,
    key: tuple[str, ...],
    data: pa.RecordBatch,
    origin: pa.Array,
    schema: pa.Schema,
) -> tuple[pa.RecordBatch, pa.Array]:
    """The target keys of source rows, and where each came from. Only key-making steps run.

    A key that a step refuses never reached the target, so it is left out.
    """
    chain = transformer.chain
    key = key or tuple(name for name, of in chain.lineage.items() if of.unchanged)
    makers = {stage for name in key for stage in chain.lineage[name].stages}

    def fitted(
        data: pa.RecordBatch, origin: pa.Array, to: pa.Schema
    ) -> tuple[pa.RecordBatch, pa.Array]:
        shared = data.select([name for name in data.schema.names if name in to.names])
        fits, refused = fit_batch(shared, _nullable(to))
        return fits, origin.take(kept_rows(len(origin), refused)) if refused else origin

    if makers:
        data = data.select(chain.sources(key))
        shape = chain.source
        for stage in chain.stages:
            if stage.name in makers:
                data, origin = fitted(data, origin, shape.schema)
                with translated(stage.step.config, "transform", chain.source.qualified_name):
                    done = stage.operator.process(data)
                data, origin = done.data, origin if done.taken is None else origin.take(done.taken)
            shape = stage.prepared.stream
    return fitted(data.select(key), origin, schema)


def as_written(rows: Rows, batch: Batch, stream: str, prefix: str | None) -> Batch:
    """What the writer gets: rows with their operations, or with a `prefix` a change log's lines."""
    if prefix is None:
        times = None if batch.log_times is None else batch.log_times.take(rows.origin)
        return Batch(rows.data, operations=rows.operations, stream=stream, log_times=times)
    words = pa.array([operation.name.lower() for operation in Operation]).take(rows.operations)
    assert batch.log_positions is not None
    places = pc.binary_join_element_wise(prefix, batch.log_positions.take(rows.origin), "")
    for name, values in (OPERATION, words), (POSITION, places):
        index = rows.data.schema.get_field_index(name)
        rows.data = rows.data.set_column(index, name, values)
    return Batch(rows.data, stream=stream)
