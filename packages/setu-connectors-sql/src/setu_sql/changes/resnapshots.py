"""The streams that need a new snapshot, as they changed in a way that the log does not show."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import setu

REFRESH = "add --full-refresh to copy the tables again"
_REST, _LONGEST_REST = 20, 10


class Resnapshots:
    """Log positions are numbers here. Only a stream with a snapshot mark can be copied again."""

    def __init__(self, request: setu.ChangeRequest) -> None:
        self.marks, self._histories = dict(request.marks), request.histories
        self.reasons: dict[str, str] = {}
        self._until: dict[str, int] = {}
        """For each pending snapshot, the log position up to which changes are still delivered."""
        self._revised: dict[str, setu.SnapshotMark] = {}

    def memo(self, name: str) -> Any:
        return self.marks[name].memo if name in self.marks else None

    def revise(self, name: str, memo: Any, **more: Any) -> None:
        self.marks[name] = self._revised[name] = replace(self.marks[name], memo=memo, **more)

    def revised(self) -> dict[str, setu.SnapshotMark]:
        revised, self._revised = self._revised, {}
        return revised

    def request_now(self, name: str, reason: str) -> None:
        if name not in self.marks:
            raise setu.FatalError(f"{name}: {reason}; {REFRESH}")
        if self.follows(name):
            self.reasons.setdefault(name, reason)
            self._until[name] = 0

    def request(self, name: str, reason: str, log_end: Callable[[], int]) -> None:
        """A mirror needs no more changes. A history first takes those that the log still has."""
        self.reasons[name], self._until[name] = reason, log_end() if name in self._histories else 0

    def follows(self, name: str) -> bool:
        return name not in self.reasons or self._until.get(name, 0) > 0

    @property
    def waiting(self) -> bool:
        return bool(self._until)

    def due(self, place: int) -> Iterator[setu.Resnapshot]:
        for name in [name for name, until in self._until.items() if until <= place]:
            del self._until[name]
            yield setu.Resnapshot(name, self.reasons[name])


def next_poll(began: float, seconds: float) -> float:
    """When to poll the catalog again: later if it is slow, so that many tables cost little."""
    now = time.monotonic()
    return now + seconds * max(1, min(_REST * (now - began), _LONGEST_REST))
