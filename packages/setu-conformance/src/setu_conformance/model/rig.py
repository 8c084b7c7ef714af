"""What the model needs of a source, a target and Setu. Both ends are reached natively."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import setu
from setu_conformance.crash import Crash
from setu_conformance.values import Row

BATCH_ROWS = 2
KEPT_BY_FILTER = "version % 3 <> 0"
EDITED = "edited"
COMPUTED = {"doubled": "version * 2"}


@dataclass(frozen=True)
class Mode:
    writes: setu.Mode
    reads: str = "whole"
    """Or "cursor", or "log"."""
    keyed: bool = True
    """Whether the source has a primary key."""

    @property
    def incremental(self) -> bool:
        return self.reads != "whole"

    @property
    def is_plain_append(self) -> bool:
        return (self.writes, self.reads) == ("append", "whole")

    @property
    def is_cursor_append(self) -> bool:
        return (self.writes, self.reads) == ("append", "cursor")

    @property
    def is_change_log(self) -> bool:
        return (self.writes, self.reads) == ("append", "log")


MODES = {
    # A target that had the source's key would refuse the rows of a second run.
    "append": Mode("append", keyed=False),
    "overwrite": Mode("overwrite"),
    "upsert": Mode("upsert"),
    "merge": Mode("merge"),
    "scd2": Mode("scd2"),
    "cursor-append": Mode("append", "cursor"),
    "cursor-keyless": Mode("append", "cursor", keyed=False),
    "cursor-upsert": Mode("upsert", "cursor"),
    "cursor-scd2": Mode("scd2", "cursor"),
    "cdc-merge": Mode("merge", "log"),
    "cdc-scd2": Mode("scd2", "log"),
    "cdc-append": Mode("append", "log"),
}


@dataclass(frozen=True)
class Transforms:
    """The pipeline's steps."""

    filtered: bool = False
    """Keep the rows that pass `KEPT_BY_FILTER`."""
    computed: bool = False
    """Add the columns of `COMPUTED`."""
    mask_key: str | None = None
    """Hash `note` under this key."""


@dataclass
class Interruption:
    """What happens to one run: a crash, or in mid-run a cancel or a write to the source."""

    crash: Crash | None = None
    cancel_at: int = 0
    meanwhile: Callable[[], None] | None = None
    _batches: int = field(default=0, init=False)

    def around(self, sink: setu.ConfiguredSink) -> setu.ConfiguredSink:
        return replace(sink, plugin=self.crash.around(sink.plugin)) if self.crash else sink

    def observe(self, event: setu.Event, cancel: threading.Event) -> None:
        if self.crash:
            self.crash.observe(event)
        elif isinstance(event, setu.Progress) and event.stream.rows_written:
            self._batches += 1
            if self._batches == self.cancel_at:
                cancel.set()
            if self._batches == 1 and self.meanwhile:
                self.meanwhile()


@dataclass(frozen=True)
class Command:
    transforms: Transforms = Transforms()
    flags: frozenset[str] = frozenset()
    """Any of --full-refresh, --restart and --allow-empty."""
    spelling: int = 0
    """Chooses among addresses that all lead to the same two ends."""
    interruption: Interruption = field(default_factory=Interruption)


@dataclass(frozen=True)
class Outcome:
    status: int
    """The exit status, as the command line gives it."""
    message: str = ""
    compared: bool = False
    """Whether a verification came to a verdict, and did not fail."""


class Source(Protocol):
    """One table. A method is needed only if a step that the rig offers uses it."""

    schemaless: bool

    def create(self, columns: Mapping[str, str], keyed: bool) -> None: ...

    def rows(self) -> Iterable[Row]: ...

    def insert(self, rows: Sequence[Row]) -> None: ...

    def update(self, id: int, values: Row) -> None:
        """In a schemaless source, None removes any field but the cursor."""

    def delete(self, ids: Collection[int]) -> None: ...


class Target(Protocol):
    def rows(self) -> Iterable[Row]:
        """No rows if it does not exist."""

    def empty(self) -> None: ...

    def drop(self) -> None: ...

    def delete(self, ids: Collection[int]) -> None: ...

    def back_up(self) -> Callable[[], None]:
        """A function that puts back today's rows, and leaves the checkpoints as they are."""


class Rig(Protocol):
    """A new copy: a source with no table yet, and a target that does not exist."""

    @property
    def source(self) -> Source: ...

    @property
    def target(self) -> Target: ...

    @property
    def columns(self) -> Mapping[str, str]:
        """The kinds of `id`, the cursor `seq`, `version`, `note` and `price`."""

    @property
    def exactly_once(self) -> bool: ...

    def run(self, command: Command) -> Outcome: ...


class FullSource(Source, Protocol):
    def truncate(self) -> None: ...

    def insert_later(self, row: Row) -> Callable[[], None]:
        """Begin to insert the row, and return the function that commits it."""

    def add_column(self, name: str, default: int | None) -> None: ...

    def rename_column(self, old: str, new: str) -> None: ...

    def drop_column(self, name: str) -> None: ...

    def round_column(self, name: str) -> None:
        """Change a decimal column's type to one with a single place."""


class FullTarget(Target, Protocol):
    def edit(self, id: int) -> None:
        """Set the `note` of this id's current rows to `EDITED`."""

    def add_stray(self, like: int, id: int) -> None:
        """Insert a copy of one row under another id."""

    def recreate(self, same_comment: bool) -> None:
        """Drop the table and make it again with no rows: by hand, or as a dump would."""

    def back_up_all(self) -> Callable[[], None]:
        """As `back_up`, for the whole destination with its checkpoints."""

    def refuse(self, negative_versions: bool) -> None:
        """Add or drop a check."""


class FullRig(Rig, Protocol):
    """A rig for every step, with the commands that a host adds to the core."""

    @property
    def source(self) -> FullSource: ...

    @property
    def target(self) -> FullTarget: ...

    def verify(self, command: Command, repair: bool) -> Outcome: ...

    def replay(self, command: Command) -> Outcome: ...
