"""What a dialect is asked to read, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

import setu
from setu_sql.values import slices

Key = list[Any]
"""One row's key as JSON: each value's `setu.to_text`, unless `Fetched.last` gives another form."""


class ColumnRef(NamedTuple):
    """A source column in a SELECT."""

    field: pa.Field
    sql: str
    """Its name, quoted and qualified."""


@dataclass(frozen=True, kw_only=True)
class Select:
    """A statement to fetch, whose select list gives `schema`. It has no parameters."""

    sql: str
    schema: pa.Schema
    stream: setu.Stream
    ordered: bool = False
    """The rows come in the order of the stream's key, which is among the columns."""
    filtered: bool = False
    """It has conditions other than a range of keys."""
    snapshot: str | None = None
    """What `export_snapshot` returned, if the stream is read in several parts."""
    batch_rows: int = 65_536
    batch_bytes: int = 4 << 20
    wire_formats: tuple[str, ...] = ()
    with_outputs: Callable[[Callable[[ColumnRef], str]], str] | None = None
    """For a stream's own rows: the same statement, with that in place of `Dialect.output`."""

    def batches(self, columns: Iterable[tuple[pa.Field, pa.Array]]) -> Iterator[Fetched]:
        """A block of rows of the driver's own size, cut to this statement's limits."""
        fields, arrays = zip(*columns, strict=True)
        data = pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))
        return map(Fetched, slices(data, self.batch_bytes, self.batch_rows))


class Fetched(NamedTuple):
    data: pa.RecordBatch
    """May be empty, so that a run can stop while the server is silent. A column holding a value
    that its Arrow type lacks comes as text, under `setu.text_fallback(field)`."""
    last: Key | None = None
    """The last row's key, where its text in `data` would not find that row again."""
    wire: setu.Wire | None = None
    rejected: tuple[setu.Rejected, ...] = ()
    """Rows that could not be read. `last` is then the key of the last of all the rows."""


class SnapshotLostError(setu.TransientError):
    """A `Snapshot` cannot serve a read, and has given none of its rows."""


class Snapshot(Protocol):
    """One state of the whole database. Several threads read from it at once."""

    def fetch(self, select: Select) -> Generator[Fetched, None, None]: ...

    def close(self) -> None: ...
