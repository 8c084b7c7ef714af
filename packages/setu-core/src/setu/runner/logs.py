"""The stored form of the change captures from one source to one destination.

Commands that choose different streams are different captures, each with its own reader of the log,
so that none moves past another's changes. They are numbered without gaps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import pyarrow as pa

from setu.record.model import Stream
from setu.runner.checkpoints import WATERMARK, Entries, State, encode
from setu.runner.keys import digest
from setu.runner.options import Options
from setu.runner.session import Session
from setu.spi.changes import ChangeSource, SnapshotMark
from setu.spi.errors import ConfigError
from setu.spi.selection import select

COPY = "copy/"
_PAGE = 16


@dataclass
class Log:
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
class Copy:
    """A stream's latest snapshot."""

    log_position: str = ""
    memo: Any = None
    again: bool = False
    """The target has rows of an earlier one, which it supersedes."""
    may_be_empty: bool = False
    """The capture saw the table until now, so no rows means that they were removed."""
    label: str | None = None
    """The position of its rows in a change log."""

    @property
    def mark(self) -> SnapshotMark:
        return SnapshotMark(self.log_position, self.memo)


@dataclass
class Stored:
    """One numbered place for a capture."""

    scope: str
    default_name: str
    state: State

    def __post_init__(self) -> None:
        self.log = self.state.get(WATERMARK, Log)

    @property
    def name(self) -> str:
        """What the source knows its reader by; another destination is another reader."""
        return self.log.name if self.log else self.default_name

    @property
    def is_free(self) -> bool:
        return not (self.log and (self.log.scopes or self.log.selection))

    def copy(self, scope: str) -> Copy:
        return self.state.get(COPY + scope, Copy) or Copy()

    def apply(self, entries: Entries) -> None:
        self.state.apply(entries)
        self.log = self.state.get(WATERMARK, Log)


def load_all(session: Session) -> list[Stored]:
    """Every capture, and after them the place for a new one."""
    # Where the destination has lost its state, the same command must find the same reader.
    first, spelled = session.log_scope(), session.log_scope(session.directory.spelled)
    found: list[Stored] = []
    for page in count(0, _PAGE):
        scopes = {n: digest([first, n]) if n else first for n in range(page, page + _PAGE)}
        stored = session.load(list(scopes.values()))
        for n, scope in scopes.items():
            name = digest([spelled, session.sink.identity, *([n] if n else [])])
            found.append(Stored(scope, name, State(stored.get(scope, {}))))
            if found[-1].log is None:
                return found
    raise AssertionError


def selection(options: Options) -> str:
    """A copy that has a name is one capture, whichever streams it chooses."""
    if options.name:
        return digest(options.name)
    streams = options.streams
    if isinstance(streams, Mapping):
        return digest(sorted((name, each.to or "") for name, each in streams.items()))
    return digest(sorted((name, options.to or "") for name in streams or ["*"]))


def own(places: Sequence[Stored], options: Options, scopes: set[str]) -> Stored:
    """The capture that has most of these streams, or was begun by this command; else a new one."""

    def fit(place: Stored) -> tuple[int, bool, bool]:
        log = place.log
        same = log is not None and log.selection == selection(options)
        return len(scopes & log.scopes) if log else 0, same, place.is_free

    return places[0] if options.name else max(places, key=fit)


def remove(session: Session, doomed: Sequence[Stored], places: Sequence[Stored]) -> list[str]:
    """Free the source's log, and then forget the captures. Names what went."""
    removed: list[str] = []
    session.claim([place.scope for place in doomed if place.log])
    for place in reversed(doomed):
        with session.reading(None, "finalize"):
            removed += cast(ChangeSource, session.source.plugin).stop_changes(place.name)
        if place.log:
            entries = place.state.without("")
            if any(later.log for later in places[places.index(place) + 1 :]):
                entries[WATERMARK] = encode(Log(place.name, "", []))
            session.save({place.scope: entries})
            place.apply(entries)
    return removed


def chosen(places: Sequence[Stored], options: Options) -> list[Stored]:
    """The captures that have one of the options' streams; with no streams, every one."""
    if options.name or list(options.streams) in ([], ["*"]):
        return list(places)
    named = [place for place in places if place.log and _has_any(place.log, options)]
    return named or [place for place in places if not (place.log and place.log.tables)]


def _has_any(log: Log, options: Options) -> bool:
    streams = [Stream(name, pa.schema([]), namespace) for namespace, name in log.tables]
    for selector in options.streams:
        with suppress(ConfigError):
            return bool(select(streams, [selector]))
    return False
