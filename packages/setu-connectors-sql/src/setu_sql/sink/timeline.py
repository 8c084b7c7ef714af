"""Changes that carry their commit times, as each key's run of scd2 versions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.sink.keyed import FIRST, OPERATION, ROW, SINCE, UNTIL

TICKS = "_setu_ticks"
"""`SINCE` as a number, whatever form the database takes it in."""


def timeline(rows: pa.RecordBatch, key: Sequence[str], columns: Sequence[str]) -> pa.RecordBatch:
    """One row for each state that a key had at the end of a commit, with `UNTIL` and `FIRST`."""
    rows = rows.sort_by([(name, "ascending") for name in (*key, ROW)])
    while True:
        later = pc.greater(rows[TICKS][1:], rows[TICKS][:-1])
        superseded = pc.and_not(_like_next(rows, key), later)
        if not superseded.true_count:
            break
        rows = rows.filter(_then(pc.invert(superseded), True))
    deletes = pc.equal(rows[OPERATION], setu.Operation.DELETE.value)
    unchanged = pc.and_(_like_next(rows, columns), pc.equal(deletes[1:], deletes[:-1]))
    rows = rows.filter(_after(True, pc.invert(unchanged)))
    goes_on, since = _like_next(rows, key), rows[SINCE]
    until = _then(pc.if_else(goes_on, since[1:], pa.scalar(None, since.type)), None)
    first = _after(True, pc.invert(goes_on)).cast(pa.int64())
    return rows.append_column(UNTIL, until).append_column(FIRST, first)


def _like_next(rows: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """For each row but the last, whether the next has the same values in these columns."""

    def same(array: pa.Array) -> pa.Array:
        if pa.types.is_nested(array.type) or pa.types.is_interval(array.type):
            array = setu.to_text(array)
        this, following = array[:-1], array[1:]
        return pc.coalesce(pc.equal(this, following), pc.and_(this.is_null(), following.is_null()))

    return reduce(pc.and_, (same(rows[name]) for name in names))


def _then(array: pa.Array, last: object) -> pa.Array:
    return pa.concat_arrays([array, pa.array([last], array.type)])


def _after(first: object, array: pa.Array) -> pa.Array:
    return pa.concat_arrays([pa.array([first], array.type), array])
