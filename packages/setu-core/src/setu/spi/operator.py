"""What an operator implements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import pyarrow as pa

from setu.record.model import Refusal, Stream
from setu.spi.source import Comparison


@dataclass(frozen=True)
class Prepared:
    """What an operator will make of a stream.

    An output column that is in neither `derived` nor `renamed` is the input column of that name,
    unchanged. Clear `stream.key` if it no longer tells rows apart.
    """

    stream: Stream
    derived: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Output columns that are computed, each with the input columns it comes from."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Output columns that are an input column's values under another name."""
    reads: Sequence[str] | None = None
    """Other input columns that it looks at or names; None for any of them."""
    masks: Sequence[str] = ()
    """Input columns that are sensitive, and so are hidden in rejects at every stage."""
    drops_rows: bool = False
    """It leaves rows out without rejecting them, so the read is not whole."""
    stateful: bool = False
    """It remembers earlier batches, so the stream runs as one part and commits once."""
    needs_all_rows: bool = False
    """Its result would be wrong on only the new rows, so it is refused with a cursor."""
    where: Sequence[Comparison] = ()
    """Conditions that every row it keeps or rejects meets, which a source may push down."""
    limit: int | None = None
    """It wants no more than this many input rows, after which the runner stops reading."""
    fingerprint: str | None = None
    """Changes with a secret that shapes its output, such as a key, and does not reveal it."""
    dedupes_on: Sequence[str] | None = None
    """It drops rows that repeat these columns; empty if a later row may not stand for an earlier.

    Across runs only the target's key can do that, so a cursor needs a key among these columns.
    """
    fans_out: bool = False
    """It makes several rows of one, so a keyed mode removes those that a row no longer gives."""
    position: str | None = None
    """With `fans_out`: the output column that numbers the rows made of one."""
    hides: Callable[[str, str], bool] | None = None
    """Given a column's name and a value as text: whether the value has something sensitive inside,
    and so is hidden in rejects, previews and row lineage at every stage."""
    references: Mapping[str, str] = field(default_factory=dict)
    """Computed columns whose values are those of another table, each with its `table.column`."""


@dataclass(frozen=True)
class Processed:
    """`taken` has, for each output row, the index of its input row; None if they are the same.

    An input row that is neither taken nor refused was filtered out. A reason names the column and
    the rule but never quotes a value, since a later step may mask it.
    """

    data: pa.RecordBatch
    taken: pa.Array | None = None
    refused: Sequence[Refusal] = ()
    shape: tuple[tuple[str, str], ...] | None = None
    """The rows need this wider `Stream.shape`. They come again, to an operator prepared for it."""


@runtime_checkable
class Operator(Protocol):
    """One instance serves one part, on one thread. If it has `close`, that is called last."""

    def prepare(self, stream: Stream) -> Prepared:
        """Called once, first, and during planning too. Raises `ConfigError` with every problem."""

    def process(self, data: pa.RecordBatch) -> Processed:
        """Rows in the prepared schema. The result must not depend on where batches are cut."""


@runtime_checkable
class Flusher(Protocol):
    def flush(self) -> Iterator[pa.RecordBatch]:
        """The rows held back until the end. They go through the later steps."""
