"""What a run tells its caller: the plan, events on the way, and stats at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from setu.record.model import Rejected, Stream
from setu.spi.sink import ChildTable, Guarantee, Mode

Status = Literal["planned", "running", "succeeded", "partial", "skipped", "cancelled", "failed"]
"""A partial run has finished, but rows are in quarantine that nobody asked to put there."""


@dataclass(frozen=True)
class ColumnLineage:
    """The source columns that a target column comes from, and the stages that shaped it."""

    sources: tuple[str, ...]
    stages: tuple[str, ...] = ()
    unchanged: bool = True
    references: tuple[str, ...] = ()
    """The columns of other tables that it comes from too, each as `table.column`."""


@dataclass(frozen=True, kw_only=True)
class StreamPlan:
    source: Stream
    target: Stream
    location: str
    """Where the rows will be, as the sink names it."""
    scope: str
    """The key of this stream's state among its destination's: the same in every run."""
    state_key: str
    """The key of this copy among all destinations, however their URLs are spelled."""
    target_key: str
    """Shared by every copy into this target: the destination's key, a slash, and its own."""
    target_rows: Literal["absent", "none", "some"]
    """What the target held as the plan was made."""
    mirrors: bool
    """Whether a run leaves no row in the target that its source lacks."""
    shape: str
    """A digest of the steps, their keys and the query: equal plans make equal rows."""
    validations: frozenset[str]
    """The stages that were asked to reject rows, whose rejects do not make a run partial."""
    masks: frozenset[str]
    """The stages that mask a column."""
    filters: tuple[Mapping[str, Any], ...]
    """The options of each step that leaves source rows out, as a filter or a limit does."""
    mode: Mode
    guarantee: Guarantee
    cursor: str | None
    lineage: Mapping[str, ColumnLineage]
    sensitive: frozenset[str]
    """Source columns whose values must not be shown."""
    notices: tuple[str, ...]
    new_files: bool = False
    """Whether a run reads only the files that no earlier one has delivered."""
    incremental: bool = False
    """Whether a run reads only what is new: by a cursor, by files or by the source's bookmark."""
    last_finished: tuple[str, str] | None = None
    """The id of the run that last finished this stream and when, if the checkpoint still tells."""
    children: tuple[ChildTable, ...] = ()
    """The tables for the target's lists, as far as those are known."""


@dataclass
class StageStats:
    stage: str
    rows_in: int = 0
    rows_out: int = 0
    rows_rejected: int = 0


@dataclass
class StreamStats:
    """Counts for this invocation. A skipped stream was finished by an earlier one."""

    stream: str
    target: str
    mode: Mode
    guarantee: Guarantee
    status: Status = "planned"
    rows_read: int = 0
    rows_written: int = 0
    rows_quarantined: int = 0
    rows_filtered: int = 0
    bytes_read: int = 0
    rows_expected: int | None = None
    rows_resumed: int = 0
    """Rows that earlier invocations of this run had committed."""
    watermark: str | None = None
    seconds: float = 0.0
    stages: list[StageStats] = field(default_factory=list)
    rows_set_aside: int = 0
    """The quarantined rows that make the stream partial, from earlier invocations too."""
    child_rows: dict[str, int] = field(default_factory=dict)
    """The rows written to each child table."""


@dataclass
class Stats:
    run_id: str
    status: Status
    streams: list[StreamStats]
    plans: list[StreamPlan] = field(repr=False)
    resumed: bool = False
    seconds: float = 0.0
    rejects: Sequence[Rejected] = field(default=(), repr=False)
    """From the one-line form of `copy`: the first thousand."""

    @property
    def rows_read(self) -> int:
        return sum(stream.rows_read for stream in self.streams)

    @property
    def rows_written(self) -> int:
        return sum(stream.rows_written for stream in self.streams)

    @property
    def rows_quarantined(self) -> int:
        return sum(stream.rows_quarantined for stream in self.streams)

    @property
    def rows_set_aside(self) -> int:
        return sum(stream.rows_set_aside for stream in self.streams)


@dataclass(frozen=True)
class Started:
    """The plan holds and the run is claimed. `stats` is live: it changes as the run goes on."""

    stats: Stats


@dataclass(frozen=True)
class Progress:
    """A batch was written, or the stream's status changed."""

    stream: StreamStats


@dataclass(frozen=True)
class StreamState:
    """Where a stream stands in the destination, without the source's positions."""

    scope: str
    stream: str
    target: str
    run_id: str | None
    status: Literal["new", "unfinished", "finished"]
    parts: int
    parts_done: int
    rows_written: int
    rows_quarantined: int
    cursor: str | None
    watermark: str | None
    masks_changed: bool = False
    """From `read_state`: today's masks or mask key are not those of the target's rows."""
    state_key: str = ""
    window_start: str | None = None
    """Where a cursor's next read begins: the watermark, less the look-back."""


@dataclass(frozen=True)
class Committed:
    """The destination has committed; a host may mirror `state`."""

    state: StreamState


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, such as a retry or a weaker guarantee."""

    message: str
    stream: str | None = None
    retrying: str | None = None
    """The error after which the run is about to try again, if that is what this tells."""
    replaces: bool = False
    """Whether the stream starts over, and what it now reads takes the place of all before."""


@dataclass(frozen=True)
class Traced:
    """Row for row, the source rows (sensitive columns masked) behind rows that were written."""

    stream: str
    source: pa.RecordBatch
    target: pa.RecordBatch


@dataclass(frozen=True)
class Lag:
    """How far the destination was behind at its last commit, and the log kept for it."""

    seconds: float
    retained_bytes: int | None = None


Event = Started | Progress | Committed | Notice | Traced | Lag
