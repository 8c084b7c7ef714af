"""What a caller asks of a copy, and what it lends to one."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, Protocol, runtime_checkable

import pyarrow as pa

from setu.record.model import Rejected
from setu.registry.configured import Step
from setu.report import Event, StreamPlan
from setu.spi.sink import Mode, Transactional

SchemaPolicy = Literal["evolve", "freeze", "quarantine"]


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """How one stream is copied."""

    to: str | None = None
    mode: Mode | None = None
    key: Sequence[str] = ()
    """Target columns that identify a row, in place of the source's primary key."""
    cursor: str | None = None
    """A source column that grows as rows are added or changed."""
    lookback: timedelta | int | None = None
    """How far behind the watermark to look for late rows: five minutes for times, else none."""
    steps: Sequence[Step] = ()
    query: str | None = None
    on_schema_change: SchemaPolicy = "evolve"
    allow_empty: bool = False
    """Let an empty source delete every row in `merge`, or close every row in `scd2`."""
    landing_table: bool = False
    """The target's readers empty it, so appended rows that are gone are no loss. Remembered."""
    repairing: bool = False
    """It only repairs some rows of an earlier copy, so it need not be able to remove any."""
    sensitive: Sequence[str] = ()
    """Source columns to hide in rejects, beside those that a step masks."""
    more_targets: Sequence[StreamOptions] = ()
    """Other targets of the same stream, each with its whole settings, its own read and state."""


@dataclass(frozen=True)
class Claim:
    """A hold on a copy's stream, from `ExpectedRows.claimed`."""

    scope: str
    token: int
    entries: Mapping[str, bytes] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Options(StreamOptions):
    """A whole run.

    `streams` lists names and wildcards (none means all), which share the settings given here; or
    it maps each to its own, whole, settings. A stream with a `query` takes its key as its name.
    """

    streams: Sequence[str] | Mapping[str, StreamOptions] = ()
    prefix: str = ""
    name: str | None = None
    """Keys the state, in place of the source and its filter."""
    run_id: str | None = None
    restart: bool = False
    full_refresh: bool = False
    dry_run: bool = False
    cdc: bool = False
    """Copy each stream once, then apply the source's log of changes."""
    follow: float | None = None
    """Go on without end. A cursor looks for new rows after this many seconds."""
    max_rejects: int | str | None = None
    """For each stream: a count, or a share such as "2%"."""
    parallel: int = 2
    batch_rows: int = 65_536
    commit_seconds: float | None = None
    """The time between commits: two seconds, unless the destination has its own pace."""
    retries: int = 5
    max_rows_per_second: float | None = None
    trace: bool = False
    """Emit a `Traced` event for each batch."""
    claim: Claim | None = None
    """Write by key to the claimed stream's target, and leave its checkpoints as they are."""
    keep_newer: bool = False
    """Another run writes the target too, so a row never replaces one with a higher cursor."""

    @property
    def continuous(self) -> bool:
        """Whether there may always be more to do, so that no run id is ever finished."""
        return self.cdc or self.follow is not None

    def problems(self) -> list[str]:
        least = {"parallel": 1, "batch_rows": 1, "commit_seconds": 0, "retries": 0, "follow": 0}
        found = [
            f"{name} must be at least {bound}"
            for name, bound in least.items()
            if (value := getattr(self, name)) is not None and value < bound
        ]
        if self.max_rows_per_second is not None and self.max_rows_per_second <= 0:
            found.append("max_rows_per_second must be above 0")
        if not re.fullmatch(r"None|\d+|\d+(\.\d+)?%", str(self.max_rejects)):
            found.append("max_rejects is a count such as 100, or a share such as 2%")
        return found


@dataclass(frozen=True, kw_only=True)
class RejectLog:
    """Rejects number `start` and on of one part. `part` is the same when a run is resumed."""

    run_id: str
    stream: str
    part: str
    start: int
    rejects: Sequence[Rejected]


class Quarantine(Protocol):
    def keep(self, log: RejectLog) -> None:
        """Durably replace the part's rejects from `log.start` on. Called from several threads."""


@runtime_checkable
class RejectCounter(Protocol):
    """A quarantine that remembers earlier runs, so that their open rejects keep a copy partial."""

    def open_rejects(self, plan: StreamPlan) -> Mapping[str, int]:
        """How many of this copy's rejects are still open, by stage. Asked as a run ends."""


@runtime_checkable
class RejectCloser(Protocol):
    """A quarantine that closes a reject once a later read brings the same row."""

    def read_again(self, stream: str, rows: pa.RecordBatch) -> None:
        """Hear of source rows, and the keys of deleted ones, before their own rejects are kept."""


@dataclass(frozen=True, kw_only=True)
class PartJob:
    """A part that `copy_part` can do in another process. It holds no secret and no data."""

    run_id: str
    stream: str
    scope: str
    token: int
    index: int
    proof: str = ""
    """A digest of the leader's source, target, steps and keys, which a worker must share."""


@dataclass(frozen=True, kw_only=True)
class Host:
    """What the program around a run provides."""

    observe: Callable[[Event], None] = lambda event: None
    """Called with each event, one at a time. An exception from it fails the run."""
    cancel: threading.Event = field(default_factory=threading.Event)
    quarantine: Quarantine | None = None
    """Without one, the first rejected row stops the run."""
    checkpoints: Transactional | None = None
    """Holds the state for destinations that cannot."""
    delegate: Callable[[PartJob], None] | None = None
    """Has `copy_part` called elsewhere and waits, for up to `parallel` parts at once.

    Raise `TransientError` if that failed or was lost: the run then fences every job it gave out,
    and gives out new ones. A part left unfinished without an error is done here.
    """
