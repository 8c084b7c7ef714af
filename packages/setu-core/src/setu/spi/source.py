"""What a source implements. Only `Source` is required; the rest are optional capabilities."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import pyarrow as pa

from setu.record.model import Batch, Position, Stream


@dataclass(frozen=True)
class Comparison:
    """`column op value`, as in SQL: NULL never passes, and text compares byte by byte."""

    column: str
    op: Literal["=", "<>", "<", "<=", ">", ">="]
    value: pa.Scalar


@dataclass(frozen=True)
class Window:
    """The rows with `low <= column <= high`; a bound of None is open. Text compares byte by byte.

    Rows whose cursor is NULL, or has no Arrow form (infinity), are inside every window.
    """

    column: str
    low: pa.Scalar | None = None
    high: pa.Scalar | None = None


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """What to read. `position` is a part, or a point that a batch carried; None is the start.

    `columns`, `window`, `where` and `limit` are hints. The runner applies them again, so a source
    may return more than they ask for, and never less. `limit` comes only without `window` and
    `where`. Keep batches near `batch_rows` and `batch_bytes`, and call `throttle` before each
    request to a rate-limited service. `wire_formats` are those that the sink takes: a source
    whose rows are exactly in one may answer with `Batch.wire`.
    """

    stream: Stream
    position: Position | None = None
    columns: tuple[str, ...] | None = None
    window: Window | None = None
    where: tuple[Comparison, ...] = ()
    limit: int | None = None
    batch_rows: int = 65_536
    batch_bytes: int = 4 << 20
    throttle: Callable[[], None] = lambda: None
    wire_formats: tuple[str, ...] = ()
    others: bool = False
    """Beside `columns`, any that `stream` does not list are wanted too."""
    readers: int = 1
    """Connections that the read may use at once. Above 1, parts would be read one after another."""


@runtime_checkable
class Source(Protocol):
    """Made without touching the network. Its methods may be called from several threads."""

    def test(self) -> None:
        """Reach the system with the given credentials, or raise."""

    def discover(self) -> Sequence[Stream]:
        """Every stream, with its schema."""

    def read(self, request: ReadRequest) -> Iterator[Batch]:
        """Yield rows lazily. One thread drives the iterator, and may close it early.

        A batch with a new column or a wider type is a schema change; a missing column is NULL.
        """

    def close(self) -> None:
        """Free everything. May be called twice."""


@runtime_checkable
class Definer(Protocol):
    def define(self, definition: str) -> Stream:
        """The stream that a user's query describes, with `definition` kept on it for `read`."""


@runtime_checkable
class ResourcePlanner(Protocol):
    def resolve(self, selectors: Sequence[str]) -> Sequence[Stream]:
        """The streams that `selectors` ask for (all, if empty), in place of `discover`.

        For a source where describing a stream is costly; `setu.select` does the matching.
        """


@runtime_checkable
class SelectionPlanner(Protocol):
    def plan_selection(
        self, streams: Sequence[Stream], left_out: Collection[str]
    ) -> Sequence[Stream]:
        """Each of a run's streams, where its rows depend on which others are copied or left out."""


@runtime_checkable
class ResumePlanner(Protocol):
    def plan_parts(self, request: ReadRequest) -> Sequence[Position]:
        """Starting positions whose reads together give each row once, in order.

        They are frozen in the checkpoint, so they must stay valid in another process: key ranges,
        never offsets or physical addresses. The end of a part is always a point to commit at.
        """


class HeldSnapshot(Protocol):
    @property
    def is_whole(self) -> bool:
        """False once it was lost, and later reads were given a newer one."""

    def highest(self, stream: Stream, column: str) -> pa.Scalar | None:
        """As `Horizon.high`, in this state. It counts as a read."""


@runtime_checkable
class SnapshotSource(Protocol):
    def hold_snapshot(
        self, streams: Sequence[Stream]
    ) -> AbstractContextManager[HeldSnapshot | None]:
        """Inside it, all reads of these streams see one state; with None, there is no such promise.

        That state is no older than the last call of `mark_snapshots`, nor, for a stream, than the
        last call of its `horizon`. So take it at the first `read`.
        """


@dataclass(frozen=True)
class Horizon:
    """How far a cursor can be read now.

    `high` is the highest value in the stream, or None if there is none or it is unknown. No row
    that is still to appear, look-back aside, will have a cursor below `settled`; None keeps the
    watermark where it is. `memo` is JSON that the next run gets back.
    """

    high: pa.Scalar | None
    settled: pa.Scalar | None
    remaining: int | None = None
    memo: Any = None
    revisions: Mapping[str, str] | None = None
    """For each column, text that changes when a statement such as ALTER TABLE may have changed its
    stored values. A keyed mode then reads every row again."""
    exact: bool = False
    """The source itself tells new rows from old, so none below the window is asked for."""


@runtime_checkable
class IncrementalSource(Protocol):
    """A source that pushes `ReadRequest.window` down. Others are filtered by the runner."""

    def cursor_candidates(self, stream: Stream) -> Sequence[tuple[str, str]]:
        """Columns that would serve as a cursor, best first, each with a line of advice."""

    def horizon(self, stream: Stream, window: Window, memo: Any) -> Horizon:
        """Called before `plan_parts` and `read`. `remaining` counts the rows in `window`.

        The window that is then read may begin lower, to check the rows that came last.
        """


@runtime_checkable
class RowCounter(Protocol):
    """An `IncrementalSource` in which a row that appears far below the watermark can be noticed."""

    def count_behind(self, request: ReadRequest) -> int:
        """How many rows `read` leaves out only because their cursor is below the window's low end.

        A count that is too high looks like rows that were missed.
        """


Take = Literal["nothing", "new", "all", "afresh"]
"""Which files: "all" are those delivered before too, and "afresh" also forgets their columns."""


@runtime_checkable
class DropSource(Protocol):
    """One stream of files that keep arriving, of which each is delivered once.

    The runner keeps the source's ledger in the checkpoint, and copies in passes. A pass has no
    positions, so it lands whole, with its `receipt`, or not at all.
    """

    def pick_up(self, ledger: Mapping[str, bytes], take: Take, keyed: bool = False) -> None:
        """Fix what the stream holds until the next call. Before any call, it is every file.

        With `keyed`, later rows replace earlier ones, so a file may be due a second time.
        """

    def receipt(self) -> Mapping[str, bytes | None]:
        """The changes to the ledger, of up to 1 MB each, that record the read just ended."""

    def acknowledge(self, ledger: Mapping[str, bytes]) -> bool:
        """Hear what is committed. Returns whether files were left for another pass."""

    def has_arrivals(self) -> bool:
        """Whether anything has changed since `pick_up`. Asked at every poll, so keep it cheap."""


@runtime_checkable
class BookmarkSource(Protocol):
    """Its last position outlives the run, and the next run reads on from there.

    Rows and keys may come again, so only a keyed mode commits midway. A read that was given a
    position may raise `StartOverError`.
    """

    def describe_bookmark(self, position: Position) -> str | None:
        """What users are shown as the watermark. It must hold no secret."""


@runtime_checkable
class VerbatimSource(Protocol):
    def verbatim(self, stream: Stream, columns: Collection[str] | None) -> Stream:
        """The stream as whole native records, with `columns` beside them, for a sink of its kind.

        Asked for only when no step changes, drops or hides a column. May be given its own result.
        Otherwise, and for staging, `columns` is None: give every column, and `TYPES_COLUMN` with
        what they lose of each record. That holds no value, so it is safe beside a mask.
        """


@dataclass(frozen=True)
class Reference:
    """A foreign key. `child` and `parent` are the qualified names of streams."""

    child: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


@runtime_checkable
class ConstraintDescriber(Protocol):
    def references(self) -> Sequence[Reference]:
        """The foreign keys of every stream."""

    def unique_columns(self) -> Collection[tuple[str, str]]:
        """The stream's qualified name and the column's, for each column in a unique key."""

    def derived_columns(self) -> Sequence[tuple[tuple[str, str], tuple[str, str]]]:
        """Pairs of a generated or inherited column, and one that it comes from."""


@runtime_checkable
class RateLimited(Protocol):
    def rate_limit(self) -> tuple[float, int] | None:
        """Requests per second and burst, which `ReadRequest.throttle` then keeps to."""
