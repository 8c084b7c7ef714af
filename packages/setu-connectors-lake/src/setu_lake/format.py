"""What a table format implements. The sink and the source do everything else.

The sink writes every Parquet file itself, and changes rows by writing their files anew. A format
keeps the metadata: which files a table has, its schema, and a mark for each copy that writes to it.
Every method raises only `setu.SetuError` or `ConflictError`, and may be called from any thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

import setu

ORIGINAL = b"setu:original"
"""In a top-level field's metadata: ASCII that says what the column was in its source.

A format stores it with the column, and gives it back in `Table.schema`.
"""
FILE_PREFIX = "setu-"
"""How the names of Setu's own data files begin. It compacts no others."""


class ConflictError(Exception):
    """The table has a later version than the one that was loaded, and nothing was committed."""


@dataclass(frozen=True)
class DataFile:
    """A file of one version of a table."""

    path: str
    """Absolute, or a URL."""
    size: int
    rows: int | None
    """At most this many, if it is known."""
    partition: Any = None
    """Hashable, and equal for files of one partition."""
    bounds: Mapping[str, tuple[Any, Any]] = field(default_factory=dict, compare=False)
    """For columns of integers or text: Python values that no value is below, and above."""
    deletes: Any = None
    """Hashable: what marks some of its rows as deleted, if anything does."""
    handle: Any = field(default=None, compare=False)
    """The format's own."""
    ordered: bool = True
    """Whether every read gives its rows in one order. If not, it is its table's only file."""


@dataclass(frozen=True)
class NewFile:
    """A Parquet file in the table's folder, with every column of `Change.schema` or with fewer."""

    path: str
    size: int
    partition: Mapping[str, pa.Scalar]
    """The one row that `Table.partition_values` gives for all of its rows."""
    metadata: pq.FileMetaData
    """Its statistics leave out NaN, and very long values."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """One commit. It may have no files at all."""

    scope: str
    mark: int
    """What `Table.mark(scope)` gives from this commit on. It rises, and is below 2 ** 63."""
    schema: pa.Schema
    """`Table.schema`, or a result of `Table.evolved`."""
    added: Sequence[NewFile] = ()
    removed: Sequence[DataFile] = ()
    replaces: bool = False
    """`removed` is every file. Only then may a type change in a way that `promotes` denies."""
    compacts: bool = False
    """The rows stay the same."""


class Table(Protocol):
    """One version of a table. It never changes."""

    @property
    def id(self) -> str:
        """Different after the table is dropped and made again."""

    @property
    def version(self) -> int | None:
        """For `Format.load`."""

    @property
    def schema(self) -> pa.Schema:
        """As data files are written: with `ORIGINAL`, and any `PARQUET:field_id` at every depth.

        Text is `string`, bytes are `binary`, lists are `list_`, and instants are in "UTC".
        """

    @property
    def partitioning(self) -> Sequence[str]:
        """As `Format.partitioning` spells it."""

    def problems(self, rewrites: bool) -> Sequence[str]:
        """Why Setu must not write to it, each with a remedy. With `rewrites`, rows may go too.

        Each follows the table's name in a message, as in "has the constraint positive_price; …".
        """

    def mark(self, scope: str) -> int | None:
        """The last `Change.mark` of the scope. It must outlive compaction and expiry."""

    def restored_before(self, version: int) -> bool:
        """Whether it has been put back to before that version, in a way that `mark` hides."""

    def files(self) -> Sequence[DataFile]: ...

    def read(self, file: DataFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The file's live rows in bounded memory, in the same order whatever the columns are.

        The batches have just these columns, with the types of `schema`.
        """

    def evolved(self, schema: pa.Schema, replaces: bool) -> pa.Schema:
        """`schema`, as `self.schema` will be once a `Change` has stored it. Changes nothing.

        It has this table's columns in their order, and then new ones. Columns may have become
        nullable, or have another `ORIGINAL` or another type.
        """

    def partition_values(self, data: pa.RecordBatch) -> Mapping[str, pa.Array]:
        """For each partition field, by name, its value in each row. Empty without partitions."""

    def refusals(self, data: pa.RecordBatch) -> Sequence[setu.Refusal]:
        """The rows with a value that the format would not give back, although it has the type."""

    def file_path(self, partition: Mapping[str, pa.Scalar], name: str) -> str:
        """Where a new data file goes: absolute, or a URL on the lake's own store."""

    def commit(self, change: Change) -> None:
        """Store it all atomically and durably as the very next version, or raise `ConflictError`.

        Never retry on a later version. Another error leaves open whether it was stored.
        """

    def expire(self, before: datetime) -> None:
        """Drop the versions that were replaced before then, and the files that only they have."""


class Format(Protocol):
    """The tables under one folder. Made without touching the network.

    A table's `name` is its folder's: a stream's qualified name, with `/` and the like escaped.
    """

    kind: str
    """The connector's."""

    def has_type(self, type: pa.DataType) -> bool:
        """Whether a column can have just this type, which is not nested.

        Every format has bool, int32, int64, float32, float64, string, binary, date32, decimal128
        with a scale from 0 to its precision, and microsecond timestamps with no zone or in UTC.
        """

    def promotes(self, old: pa.DataType, new: pa.DataType) -> bool:
        """Whether a column can change its type so, and keep its files. Either may be nested."""

    def partitioning(self, given: Sequence[str], schema: pa.Schema) -> Sequence[str]:
        """The option `partition_by` in one spelling, or a `ConfigError`."""

    def test(self) -> None:
        """Reach the catalog, if there is one."""

    def names(self) -> Sequence[str]:
        """Those of every table. Creates nothing."""

    def load(self, name: str, version: int | None = None) -> Table | None:
        """The table now, or at a version; None if there is no such thing. Creates nothing."""

    def create(
        self, name: str, schema: pa.Schema, partitioning: Sequence[str], sort_by: Sequence[str]
    ) -> None:
        """Make an empty table in the folder of its name, unless there is one by now."""

    def close(self) -> None: ...
