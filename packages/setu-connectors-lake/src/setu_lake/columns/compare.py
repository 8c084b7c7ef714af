"""Comparing whole arrays, and rows with their neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

import setu

_BITS = {pa.float32(): pa.int32(), pa.float64(): pa.int64()}


def bare(array: pa.Array) -> pa.Array:
    """Arrow's kernels take no extension type."""
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array


def same(a: pa.Array, b: pa.Array, as_keys: bool = False) -> pa.Array:
    """NULL is the same as NULL, and NaN as NaN. Only `as_keys` is -0.0 the same as 0.0."""
    a, b = bare(a), bare(b)
    if pa.types.is_nested(a.type):
        a, b = setu.to_json(a), setu.to_json(b)
    if a.type in _BITS:
        exact = (a, b) if as_keys else (a.view(_BITS[a.type]), b.view(_BITS[b.type]))
        equal = pc.or_(pc.equal(*exact), pc.and_(pc.is_nan(a), pc.is_nan(b)))
    else:
        equal = pc.equal(a, b)
    return pc.coalesce(equal, pc.and_(a.is_null(), b.is_null())) if equal.null_count else equal


def every(masks: Iterable[pa.Array], length: int) -> pa.Array:
    return reduce(pc.and_, masks, pa.repeat(True, length))


def same_rows(
    a: pa.RecordBatch, b: pa.RecordBatch, names: Sequence[str], as_keys: bool = False
) -> pa.Array:
    return every((same(a[name], b[name], as_keys) for name in names), len(a))


def previous(array: pa.Array, first: object = None) -> pa.Array:
    """For each row, the value of the one before it."""
    return pa.concat_arrays([pa.array([first], array.type), array])[:-1]


def following(array: pa.Array, last: object = None) -> pa.Array:
    return pa.concat_arrays([array, pa.array([last], array.type)])[1:]


def group_starts(rows: pa.RecordBatch, key: Sequence[str]) -> pa.Array:
    """Which rows have another key than the one before."""
    if not len(rows):
        return pa.array([], pa.bool_())
    continues = same_rows(rows[:-1], rows[1:], key, as_keys=True)
    return pa.concat_arrays([pa.array([True]), pc.invert(continues)])


def latest(mask: pa.Array) -> pa.Array:
    """For each row, the index of the nearest true one at or before it."""
    return pc.fill_null_forward(pc.if_else(mask, pa.arange(0, len(mask)), None))


def earliest(mask: pa.Array) -> pa.Array:
    """For each row, the index of the nearest true one at or after it."""
    return pc.fill_null_backward(pc.if_else(mask, pa.arange(0, len(mask)), None))


def sort_order(arrays: Sequence[pa.Array]) -> pa.Array:
    """Stable and ascending, with NULL last."""
    keys = pa.record_batch({str(n): bare(array) for n, array in enumerate(arrays)})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names])
