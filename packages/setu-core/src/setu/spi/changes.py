"""What a source implements to give its changes.

The runner calls `check_changes`, `start_changes`, copies each stream with `read`, and then replays
`read_changes` over the copy. The two may overlap, since a change carries its whole row. A source
whose rows can change without a trace in its log is also a `SnapshotMarker`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, runtime_checkable

import pyarrow as pa

from setu.record.model import Batch, Position, Stream


@dataclass(frozen=True)
class SnapshotMark:
    """Where the log stood, and what a stream was like, just before its latest copy."""

    log_position: str = ""
    """Sorts after the `log_positions` that the copy holds for certain, and before all others."""
    memo: Any = None
    """JSON that only the source understands. None if the copy was made without a mark."""
    whole: bool = False
    """Every row of the copy came from the `HeldSnapshot` in which this mark was made."""


@dataclass(frozen=True)
class CascadingKey:
    """A foreign key whose effect on the child the log lacks. Streams go by qualified name."""

    name: str
    child: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    on_delete: Literal["cascade", "set null"] | None
    on_update: Literal["cascade", "set null"] | None


@dataclass(frozen=True)
class Cascade:
    """Values of a key's `parent_columns` that were deleted, or all at once became `new`.

    Only for what the log shows: the sink passes it on from child to child. Deletes may come at any
    point before the next `Boundary` or update. An update comes after all earlier changes of the
    streams that it reaches, and before their later ones.
    """

    key: CascadingKey
    old: pa.RecordBatch
    new: pa.RecordBatch | None
    log_positions: pa.Array


@dataclass(frozen=True, kw_only=True)
class ChangeRequest:
    name: str
    """24 hex digits, the same in every run. Name a slot, publication or reader after it."""
    streams: tuple[Stream, ...]
    """Each `key` is what a delete must carry; it may be empty, or not the source's own key."""
    position: Position | None = None
    """What the destination has committed; None before the first start."""
    batch_rows: int = 65_536
    batch_bytes: int = 4 << 20
    marks: Mapping[str, SnapshotMark] = field(default_factory=dict)
    """For a `SnapshotMarker`, by qualified name. `read_changes` gets one for every stream."""
    histories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The streams whose every change is kept (`scd2`, `append`), with the columns that are used.

    Those must be as the change left them: a value looked up later may be a newer one.
    """
    cascades: tuple[CascadingKey, ...] = ()
    """What a `CascadeSource` gave for these streams."""


@dataclass(frozen=True)
class Boundary:
    """The batches so far are whole transactions, and reading from `position` gives the rest."""

    position: Position
    caught_up: bool
    """All that was committed before `read_changes` was called has been given."""
    committed_at: datetime | None = None
    """When the source committed the last change since the boundary before, if there was one."""
    retained_bytes: int | None = None
    """How much log the source is keeping for this reader."""
    marks: Mapping[str, SnapshotMark] = field(default_factory=dict)
    """New marks, for streams that were altered in a way that needs no new copy."""


@dataclass(frozen=True)
class Resnapshot:
    """Rows of a stream have changed in a way that the log does not show, so it is copied again.

    The runner drops the stream's batches after this, and reads on to the next `Boundary`.
    """

    stream: str
    """Its qualified name."""
    reason: str
    """For the user, and with no value in it, as in "its column price changed type"."""


@runtime_checkable
class ChangeSource(Protocol):
    def check_changes(self, request: ChangeRequest) -> Sequence[str]:
        """Every reason that changes would be lost or the source harmed, each with its remedy.

        Changes nothing. A position that has left the log is one: offer `--full-refresh`.
        """

    def start_changes(self, request: ChangeRequest) -> Position:
        """Have the log cover just these streams, and return where to read it from.

        That is `request.position`; if it is None, start afresh. Called in every run. Once it
        returns, each change that a later `read` does not see must come from `read_changes`.
        """

    def read_changes(
        self, request: ChangeRequest
    ) -> Iterator[Batch | Boundary | Resnapshot | Cascade]:
        """Yield the changes after `request.position`, without end.

        A batch is of one `stream`, has `operations`, `log_positions` and `log_times`, and may span
        transactions or hold a part of one; only each stream's own order matters. Rows are whole,
        with the types and values that `read` gives. A change of key is a delete and an insert.
        Yield a `Boundary` about five times a second, idle or not, except inside a transaction,
        but none while the server is silent: the runner measures lag by them, and after a long
        silence it interrupts an `Interruptible` source and reads again. Inside a long transaction
        that has nothing to give, an empty batch with no `stream` shows that it is not silence.
        """

    def acknowledge(self, name: str, position: Position) -> None:
        """The log up to here may go. Called from another thread while `read_changes` is open.

        It must have taken effect once that iterator has closed.
        """

    def stop_changes(self, name: str) -> Sequence[str]:
        """Remove what `start_changes` made, and name each thing removed."""


@runtime_checkable
class CascadeSource(Protocol):
    """A `ChangeSource` that may yield `Cascade`.

    Replaying one over a newer copy does harm, so it yields `Resnapshot` wherever it is in doubt.
    """

    def cascading_keys(self, streams: Sequence[Stream]) -> Sequence[CascadingKey]:
        """Those of which one of `streams` is the child."""


@runtime_checkable
class SnapshotMarker(Protocol):
    """A `ChangeSource` that may yield `Resnapshot`.

    Its `read_changes` leaves out what happened to a stream before its mark, and so neither brings
    old shapes back nor asks twice for one copy.
    """

    def mark_snapshots(self, request: ChangeRequest) -> Mapping[str, SnapshotMark]:
        """A mark for each of `request.streams`, which are about to be copied.

        Called after `start_changes`. Once it returns, a `read` sees every change before the mark.
        """
