"""The entries of a ledger: digests of rows, with what became of each."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from hashlib import blake2b
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.fit import fit
from setu.record.text import to_text

# Zeros that come and go with a column's scale or time unit are not part of the value.
_PADDING = r"(\.\d*[1-9])0+(Z?)$|\.0+(Z?)$"
_RECENT_ROWS, _RECENT_BYTES, _FEWEST_ROWS = 1000, 8 << 20, 20


class Outcome(IntEnum):
    NEW = 0
    """The row is delivered."""
    SAME = 1
    """It was delivered before."""
    CHANGED = 2
    """It was appended before, with other values."""
    HELD = 3
    """It is unknown and below the window, so it waits until the source is known to go on."""
    UNLISTED = 4
    """Stands for `a` delivered rows that have no entry, and whose highest cursor is `cursor`."""
    BEHIND = 5
    """Stands for `a` rows below the ledger's reach."""
    CONTESTED = 6
    """The digest is of a key whose stored row may have a higher cursor; 0 stands for any key."""


ROWS = Outcome.NEW, Outcome.SAME, Outcome.CHANGED, Outcome.HELD
PUBLISHED_COLUMNS = ["a", "b", "cursor", "content", "gone"]
"""The columns of a published entry. `outcome` and `entry`, its place in that, are a run's own."""

_DEFAULTS: dict[str, Any] = {"a": 0, "b": 0, "gone": False, "outcome": Outcome.NEW}


def entries(kind: pa.DataType, size: int, **given: Any) -> pa.RecordBatch:
    """`size` entries with a cursor of type `kind`. A column is an array, or one value for all."""
    types = {"a": pa.uint64(), "b": pa.uint64(), "cursor": kind, "content": pa.uint64()}
    types |= {"gone": pa.bool_(), "outcome": pa.int8(), "entry": pa.int64()}
    columns = {}
    for name, of in types.items():
        value = given.get(name, _DEFAULTS.get(name))
        if not isinstance(value, pa.Array):
            value = pa.repeat(value if isinstance(value, pa.Scalar) else pa.scalar(value, of), size)
        columns[name] = value if value.type == of else fit(value, of)[0]
    return pa.record_batch(columns)


def concat_entries(kind: pa.DataType, tables: Sequence[pa.Table]) -> pa.RecordBatch:
    """Stored entries, with every column, and with cursors in today's type."""
    batches = [
        entries(kind, len(batch), **dict(zip(batch.schema.names, batch.columns, strict=True)))
        for table in tables
        for batch in table.to_batches()
    ]
    return pa.concat_batches(batches or [entries(kind, 0)])


def has_outcome(found: pa.RecordBatch, *outcomes: Outcome) -> pa.Array:
    return pc.is_in(found["outcome"], pa.array(outcomes, pa.int8()))


def rows_counted(found: pa.RecordBatch, outcome: Outcome) -> int:
    return int(pc.sum(found["a"].filter(has_outcome(found, outcome))).as_py() or 0)


def digests(data: pa.RecordBatch, columns: Sequence[str]) -> list[pa.Array]:
    """128 bits for each row, as two halves. A missing column is NULL."""
    pieces = []
    for name in columns:
        array = data[name] if name in data.schema.names else pa.nulls(len(data))
        text = to_text(array)
        if pa.types.is_decimal(array.type) or pa.types.is_temporal(array.type):
            text = pc.replace_substring_regex(text, _PADDING, r"\1\2\3")
        pieces += [pc.binary_length(text).cast(pa.string()).fill_null(""), text.fill_null("")]
    rows = pc.binary_join_element_wise(*pieces, ":").cast(pa.binary()).to_pylist()
    packed = pa.py_buffer(b"".join(blake2b(row, digest_size=16).digest() for row in rows))
    halves = pa.Array.from_buffers(pa.uint64(), 2 * len(rows), [None, packed])
    return [halves.take(pa.arange(start, 2 * len(rows), 2)) for start in (0, 1)]


def recent_rows(size: int, rows: int) -> int:
    """How many rows below the window are read again, where `rows` take `size` bytes."""
    fitting = _RECENT_BYTES * rows // size if size and rows else _RECENT_ROWS
    return max(_FEWEST_ROWS, min(_RECENT_ROWS, fitting))


def cutoff(cursors: pa.Array, rows: int) -> pa.Scalar | None:
    """The highest value above which there are `rows` or fewer. None if there are no more in all."""
    cursors = cursors.drop_null()
    place = len(cursors) - rows - 1
    return cursors[pc.partition_nth_indices(cursors, place)[place].as_py()] if place >= 0 else None


def below(cursors: pa.Array, bound: pa.Scalar | None) -> pa.Array:
    """NULL is below nothing, and nothing is below None."""
    if bound is None or not bound.is_valid:
        return pa.repeat(False, len(cursors))
    return pc.less(cursors, bound).fill_null(False)


def above(cursors: pa.Array, bound: pa.Scalar | None) -> pa.Array:
    if bound is None or not bound.is_valid:
        return pa.repeat(False, len(cursors))
    return pc.greater(cursors, bound).fill_null(False)


def count(mask: pa.Array) -> int:
    return int(mask.true_count)


class NewestRows:
    """The highest of the uncommitted rows that have no entry. They are digested at the commit."""

    def __init__(self) -> None:
        self.pieces: list[tuple[pa.RecordBatch, pa.Array]] = []
        self.dropped = 0
        self.cut: pa.Scalar | None = None

    def add(self, data: pa.RecordBatch, cursors: pa.Array) -> None:
        """`cursors` is NULL for the rows that have an entry."""
        pieces, self.pieces = [*self.pieces, (data, cursors)], []
        every = pa.concat_arrays([each for _, each in pieces])
        cut = cutoff(every, recent_rows(data.nbytes, len(data)))
        if cut is not None and (self.cut is None or pc.greater(cut, self.cut).as_py()):
            self.cut = cut
        for data, cursors in pieces:
            stay = cursors.is_valid() if self.cut is None else above(cursors, self.cut)
            self.dropped += len(cursors) - cursors.null_count - count(stay)
            if count(stay):
                places = pc.indices_nonzero(stay)
                self.pieces.append((data.take(places), cursors.take(places)))
