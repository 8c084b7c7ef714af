"""What a database must say for itself in order to be read. Everything else is shared.

A connector builds a `Dialect` and returns `SqlSource(dialect)`. Four functions are required:
`catalogue`, `describe`, `fetch` and `key_literal`. Every default is correct, and only slower or
more cautious than it could be. Statements have this shape, with values as literals:

    SELECT <output>, ... FROM <table> s WHERE <key range> AND <compare> ORDER BY <key_column>, ...
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

import setu
from setu_sql.database import Connection, Database

Key = list[Any]
"""One row's key as JSON: each value's canonical text, unless the dialect chooses otherwise."""

LONG_NUMBER = pa.decimal256(76, 28)
"""The type in which the runner compares a cursor of logical type decimal."""


def compared_as(field: pa.Field) -> pa.DataType:
    return LONG_NUMBER if setu.logical_type(field) == "decimal" else field.type


class Column(NamedTuple):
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
    wire_sql: str = ""
    """With `wire_formats`: the same statement, without `Dialect.output`."""


class Fetched(NamedTuple):
    data: pa.RecordBatch
    """May be empty, so that a run can stop while the server is silent. A column holding a value
    that its Arrow type lacks comes as text, under `setu.text_fallback(field)`."""
    last: Key | None = None
    """The last row's key, where the canonical text of `data` would not find that row again."""
    wire: setu.Wire | None = None


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The functions get an idle connection and leave it idle. Their errors are translated."""

    database: Database

    catalogue: Callable[[Connection, Collection[str] | None], Sequence[setu.Stream]]
    """The tables and views, in a fixed number of queries. Given bare names, it may leave out the
    others. A stream of type "view" is copied only when named. Give a `key` only if it is unique,
    ordered and never NULL; a stream without one is read in one piece, and cannot resume. A
    `generation` need not cover the columns' names and types, which are added to it."""
    describe: Callable[[Connection, str], pa.Schema]
    """The columns of one query. Raises the driver's error unless the query only reads."""
    refine: Callable[[Connection, setu.Stream], setu.Stream] = lambda connection, stream: stream
    """The costly part of describing a stream, which is done only for those that are wanted."""

    fetch: Callable[[Connection, Select], Generator[Fetched, None, None]]
    """Stream the rows, in batches near the `Select`'s limits, from one consistent state.

    If it is closed early or raises, the connection is closed and not used again.
    """
    table: Callable[[setu.Stream], str] | None = None
    """How FROM names a table, if not just by its quoted name."""
    output: Callable[[Column], str] = lambda column: column.sql
    """The column in a select list."""
    limit: Callable[[str, int], str] = lambda sql, rows: f"{sql} LIMIT {rows}"
    """A whole SELECT, with any ORDER BY, cut to its first rows."""
    count: str = "count(*)"
    """The number of rows, in 64 bits."""

    key_literal: Callable[[pa.Field, Any], str]
    """One value of a `Key`, such that comparing with it agrees with ORDER BY."""
    key_column: Callable[[Column], str] = lambda column: column.sql
    """A key's column as it is ordered and compared. Any collation will do, if both use it."""
    row_values: bool = False
    """Whether `(a, b) > (1, 2)` is understood, and is answered from an index."""
    boundaries: Callable[[Connection, setu.Stream, int], Sequence[Key]] = lambda *_: ()
    """Ascending keys that cut a table into parts of at least about that many rows. Be cheap."""
    export_snapshot: Callable[[Connection, setu.Stream], str] | None = None
    """A snapshot that `fetch` can join for as long as this connection is open."""

    compare: Callable[[Column, str, str], str | None] = lambda column, op, text: None
    """A condition true wherever Arrow finds `column op value` true, and maybe elsewhere too.

    The value is canonical text (`setu.to_text`) of the column's type; for a column of logical
    type decimal, of `LONG_NUMBER`. Arrow compares text byte by byte. None pushes nothing down.
    """
    beyond: Callable[[Column], str | None] = lambda column: None
    """A condition for the values that have no Arrow form or no place in its order (NaN, infinity,
    a zero date). They pass every `compare`, for the runner to judge."""
    countable: Callable[[Column], str | None] = lambda column: None
    """A condition that leaves out the values with no Arrow form which `beyond` does not find."""
    sort_key: Callable[[Column], str | None] = lambda column: None
    """An expression that sorts as Arrow would; None has the client look for the highest value."""
    indexed: Callable[[Connection, setu.Stream], Collection[str]] | None = None
    """The columns that lead an index."""
    clock: Callable[[Connection], datetime] = lambda connection: datetime.now(UTC)
    """The database's time, with a zone."""
    open_transactions: Callable[[Connection], Collection[str]] = lambda connection: ()
    """A lasting name for each transaction that is open now and might write. The watermark waits
    for them. Without this, a late commit is found only when the rows behind it are checked."""
    uncommitted: Callable[[Connection, str], int] | None = None
    """The result of a count, with the rows that open transactions have written. A watermark of
    whole numbers does not pass a row that only this sees."""
    revisions: Callable[[Connection, setu.Stream], Mapping[str, str]] = lambda *_: {}
    """For each column, what changes when DDL alters its values and yet leaves its type."""


UNTRACEABLE = "?"
"""Names an open transaction that may have had another name earlier."""
