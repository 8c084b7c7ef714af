"""Making a row of each item of a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

import setu
from setu_operators.columns import with_schema

MAX_BYTES = 1 << 30

Position = Annotated[
    str | None,
    Field(
        description="A new column for each item's place in its list, from 1; it is 0 in the one "
        "row that a NULL or empty list gives. With it the key is kept, and this column added to it."
    ),
]


def fan_out_stream(
    stream: setu.Stream, column: str, fields: Sequence[pa.Field], position: str | None
) -> setu.Stream:
    """The stream with these fields, after `column` has been turned into rows."""
    if position is None:
        return with_schema(stream, fields, ())
    names = {field.name for field in fields} - {column}
    key = (*stream.key, position) if stream.key and names >= set(stream.key) else ()
    return with_schema(stream, [*fields, pa.field(position, pa.int64(), nullable=False)], key)


def fan_out(lists: pa.Array, others: pa.RecordBatch) -> tuple[pa.Array, pa.Array, pa.Array]:
    """For each new row: the index of its old row, its item and its position.

    A NULL or empty list gives one row with a NULL item, so that no row is lost.
    """
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int64())
    rows = pc.max_element_wise(lengths, 1)
    _check_size(rows, others)
    ends = pc.cumulative_sum(rows)
    total = ends[-1].as_py() if len(ends) else 0
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    taken = pc.list_parent_indices(pa.LargeListArray.from_arrays(offsets, pa.nulls(total)))
    within = pc.subtract(pa.arange(0, total), offsets.take(taken))
    first = pc.subtract(pc.cumulative_sum(lengths), lengths)
    present = pc.greater(lengths, 0).take(taken)
    items = lists.flatten().take(pc.if_else(present, pc.add(first.take(taken), within), None))
    return taken, items, pc.if_else(present, pc.add(within, 1), 0)


def _check_size(rows: pa.Array, others: pa.RecordBatch) -> None:
    """The other columns are repeated for each item, which can multiply a batch without limit."""
    size = 0.0
    for array in others.columns if others.num_rows else ():
        measurable = array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        each = pc.binary_length(array) if measurable else array.nbytes / len(array)
        size += pc.sum(pc.multiply(rows, each)).as_py() or 0
    if size > MAX_BYTES:
        raise setu.FatalError(
            f"repeating the other columns for each item would take more than {MAX_BYTES >> 20:,} "
            "MiB for one batch; drop the large ones with a select step first"
        )
