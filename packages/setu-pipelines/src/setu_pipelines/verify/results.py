"""What a caller asks of a verification, and what it gets back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import setu

COUNTS = (
    *("rows_source", "rows_target", "missing", "extra", "different"),
    *("set_aside", "quarantined", "changing"),
)

Values = Mapping[str, str | None]


class Cancelled(Exception):
    """`VerifyRequest.cancel` was set."""


@dataclass(frozen=True, kw_only=True)
class VerifyRequest:
    streams: Sequence[str] = ()
    """Only these of the pipeline's streams."""
    ignore: Sequence[str] = ()
    """Target columns to leave out, such as one computed from the clock."""
    sliced: bool = False
    """The pipeline's filters and limit choose the rows to compare, in the target too."""
    repair: bool = False
    agreed: Mapping[str, int] | None = None
    """By stream, the most rows that a repair may overwrite or delete."""
    id: str | None = None
    """Names the result in the history; by default, a new name."""
    settle_seconds: float = 3.0
    """How long the copy gets to catch up before a difference is checked again."""
    samples: int = 10
    """The most samples of each kind of difference, for each stream."""
    observe: Callable[[StreamResult], None] = lambda result: None
    """Called as each stream is finished."""
    progress: Callable[[VerifyProgress], None] = lambda progress: None
    """Called for each batch that is compared."""
    listed: Callable[[str, Iterator[Sample]], None] | None = None
    """Called with each stream's name and its differences, whole, as far as they were kept."""
    notify: Callable[[setu.Notice], None] = lambda notice: None
    """Hears of each long wait for a server."""
    cancel: threading.Event = field(default_factory=threading.Event)

    def pause(self, seconds: float = 0) -> None:
        if self.cancel.wait(seconds):
            raise Cancelled


@dataclass(frozen=True)
class VerifyProgress:
    stream: str
    phase: Literal["comparing", "checking again", "repairing"]
    rows: int = 0
    rows_expected: int | None = None
    number: int = 1
    """Which of the `streams` this is."""
    streams: int = 1


@dataclass(frozen=True)
class Sample:
    """One row that differs. Without a key, `key` is the whole row. Sensitive values are masked."""

    kind: Literal["missing", "extra", "different"]
    key: Values
    source: Values = field(default_factory=dict)
    target: Values = field(default_factory=dict)
    """With `source`, the columns that differ."""
    reasons: Sequence[str] = ()
    """Why the row could not be read, converted or written, if that is known."""


@dataclass(kw_only=True)
class StreamResult:
    """The counts are of what was found, before any repair."""

    stream: str
    target: str
    key: Sequence[str] = ()
    method: Literal["hashed", "streamed"] = "streamed"
    rows_source: int = 0
    rows_target: int = 0
    missing: int = 0
    extra: int = 0
    different: int = 0
    set_aside: int = 0
    """Of the missing and different rows, those unreadable, unconvertible or refused."""
    quarantined: int = 0
    """Source rows that a `validate` or `lookup` step rejects. Not differences."""
    changing: int = 0
    """Keys that differed at each look while the target kept being written: not proved."""
    remaining: int = 0
    """The differences that are still there."""
    columns: dict[str, int] = field(default_factory=dict)
    """In how many of the different rows each column differs."""
    samples: list[Sample] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.different

    @property
    def repaired(self) -> int:
        return max(self.differences - self.remaining, 0)


@dataclass(kw_only=True)
class Verification:
    id: str
    pipeline: str | None
    source: str
    destination: str
    started_at: str
    status: Literal["equal", "different", "repaired", "changing", "failed", "cancelled"] = "failed"
    params: Mapping[str, str] = field(default_factory=dict)
    """Those that were given, or taken from the last run. Secrets are masked."""
    seconds: float = 0.0
    error: str | None = None
    streams: list[StreamResult] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the destination now matches the source."""
        return self.status in ("equal", "repaired")

    def total(self, count: str) -> int:
        return sum(getattr(stream, count) for stream in self.streams)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints, and what the history keeps."""
        head = {key: value for key, value in vars(self).items() if key != "streams"}
        totals = {count: self.total(count) for count in (*COUNTS, "repaired", "remaining")}
        streams = [asdict(each) | {"repaired": each.repaired} for each in self.streams]
        return head | totals | {"streams": streams}
