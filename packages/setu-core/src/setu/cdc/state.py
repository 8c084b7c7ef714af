"""The stored form of the change captures from one source to one destination.

Commands that choose different streams are different captures, each with its own reader of the log,
so that none moves past another's changes. They are numbered without gaps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, cast

import pyarrow as pa

from setu.options import Options
from setu.plan.model import JobPlan, capture_scope
from setu.record.model import Stream
from setu.report import StreamState
from setu.spi.changes import ChangeSource, SnapshotMark
from setu.spi.errors import ConfigError
from setu.spi.selection import select
from setu.state.keys import digest
from setu.state.records import WATERMARK, Entries, State, encode

LOG_CURSOR = "(log)"
SNAPSHOT = "copy/"
_PAGE = 16


@dataclass
class CaptureState:
    """The one checkpoint of a capture's streams, stored as a watermark, which a purge keeps."""

    name: str
    load: str
    position: list[Any]
    """Empty until the source has been started."""
    label: str | None = None
    epochs: int = 0
    settled: bool = True
    """False from a snapshot until the log has caught up, which must be a single commit."""
    copying: list[str] = field(default_factory=list)
    """Scopes whose snapshot began while the log stood at `position`."""
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Scopes whose snapshot is complete.

    Each has its target's `identity`, its `shape`, and how many changes were `rejected`. It is
    `fresh` until the log has caught up with its snapshot. It may be ahead of `position`, up to the
    log position `applied`. It may be `stale`, for a reason, and is then to be copied again.
    Where tables commit apart, `commit` is the last of the `epochs` that wrote to it.
    """
    selection: str | None = None
    """A digest of the streams as the command chose them."""
    tables: list[tuple[str | None, str]] = field(default_factory=list)
    """The namespace and name of each stream."""
    copies: int = 0
    prefix: str = ""
    """Leads the positions in a change log, which so stay in order when the source's go back."""

    def __post_init__(self) -> None:
        self.streams = {s: {"fresh": not self.settled} | each for s, each in self.streams.items()}

    @property
    def scopes(self) -> set[str]:
        return {*self.streams, *self.copying}


@dataclass
class Snapshot:
    """A stream's latest snapshot."""

    log_position: str = ""
    memo: Any = None
    whole: bool = False
    again: bool = False
    """The target has rows of an earlier one, which it supersedes."""
    may_be_empty: bool = False
    """The capture saw the table until now, so no rows means that they were removed."""
    replaces: bool = False
    """It takes the place of a mirror's rows, and is not merged into them."""
    label: str | None = None
    """The position of its rows in a change log."""

    @property
    def mark(self) -> SnapshotMark:
        return SnapshotMark(self.log_position, self.memo, self.whole)


@dataclass
class Slot:
    """One numbered place for a capture."""

    scope: str
    default_name: str
    state: State

    def __post_init__(self) -> None:
        self.log = self.state.get(WATERMARK, CaptureState)

    @property
    def name(self) -> str:
        """What the source knows its reader by; another destination is another reader."""
        return self.log.name if self.log else self.default_name

    @property
    def is_free(self) -> bool:
        return not (self.log and (self.log.scopes or self.log.selection))

    def snapshot(self, scope: str) -> Snapshot:
        return self.state.get(SNAPSHOT + scope, Snapshot) or Snapshot()

    def apply(self, entries: Entries) -> None:
        self.state.apply(entries)
        self.log = self.state.get(WATERMARK, CaptureState)


def load_slots(job: JobPlan) -> list[Slot]:
    """Every capture, and after them the place for a new one."""
    # Where the destination has lost its state, the same command must find the same reader.
    first, given = (capture_scope(each, job.options) for each in (job.address, job.directory.given))
    found: list[Slot] = []
    for page in count(0, _PAGE):
        scopes = {n: digest([first, n]) if n else first for n in range(page, page + _PAGE)}
        stored = job.store.load(list(scopes.values()))
        for n, scope in scopes.items():
            name = digest([given, job.sink.identity, *([n] if n else [])])
            found.append(Slot(scope, name, stored[scope]))
            if found[-1].log is None:
                return found
    raise AssertionError


def selection_digest(options: Options) -> str:
    """A copy that has a name is one capture, whichever streams it chooses."""
    if options.name:
        return digest(options.name)
    streams = options.streams
    if isinstance(streams, Mapping):
        return digest(sorted((name, each.to or "") for name, each in streams.items()))
    return digest(sorted((name, options.to or "") for name in streams or ["*"]))


def own_slot(slots: Sequence[Slot], options: Options, scopes: set[str]) -> Slot:
    """The capture that has most of these streams, or was begun by this command; else a new one."""

    def fit(slot: Slot) -> tuple[int, bool, bool]:
        log = slot.log
        same = log is not None and log.selection == selection_digest(options)
        return len(scopes & log.scopes) if log else 0, same, slot.is_free

    return slots[0] if options.name else max(slots, key=fit)


def with_position(slots: Sequence[Slot], state: StreamState) -> StreamState:
    """A stream's state, with the log position of the capture that it has joined."""
    for log in (slot.log for slot in slots if slot.log):
        if state.scope in log.streams:
            return replace(state, status="finished", cursor=LOG_CURSOR, watermark=log.label)
    return state


def remove_captures(job: JobPlan, ended: Sequence[Slot], slots: Sequence[Slot]) -> list[str]:
    """Free the source's log, and then forget the captures. Names what went."""
    removed: list[str] = []
    job.store.claim([slot.scope for slot in ended if slot.log])
    for slot in reversed(ended):
        with job.source.calling("finalize"):
            removed += cast(ChangeSource, job.source.plugin).stop_changes(slot.name)
        if slot.log:
            entries = slot.state.without("")
            if any(later.log for later in slots[slots.index(slot) + 1 :]):
                entries[WATERMARK] = encode(CaptureState(slot.name, "", []))
            job.store.save({slot.scope: entries})
            slot.apply(entries)
    return removed


def selected_slots(slots: Sequence[Slot], options: Options) -> list[Slot]:
    """The captures that have one of the options' streams; with no streams, every one."""
    if options.name or list(options.streams) in ([], ["*"]):
        return list(slots)
    named = [slot for slot in slots if slot.log and _has_any(slot.log, options)]
    return named or [slot for slot in slots if not (slot.log and slot.log.tables)]


def _has_any(log: CaptureState, options: Options) -> bool:
    streams = [Stream(name, pa.schema([]), namespace) for namespace, name in log.tables]
    for selector in options.streams:
        with suppress(ConfigError):
            return bool(select(streams, [selector]))
    return False
