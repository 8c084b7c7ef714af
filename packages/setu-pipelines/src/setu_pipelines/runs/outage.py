"""Telling from a run's events whether it has lost its source or destination, and is retrying."""

from __future__ import annotations

import time

import setu


class Outage:
    def __init__(self, reads_a_log: bool) -> None:
        self.cause: str | None = None
        """The error of the last try, until the run gets on again."""
        self._reads_a_log, self._failed_at = reads_a_log, 0.0
        self._read: dict[str, int] = {}

    def observe(self, event: setu.Event) -> bool:
        """Whether `cause` has changed."""
        before = self.cause
        if isinstance(event, setu.Notice) and event.retrying:
            self.cause, self._failed_at = event.retrying, time.monotonic()
        elif self._gets_on(event):
            self.cause = None
        return self.cause != before

    def _gets_on(self, event: setu.Event) -> bool:
        if isinstance(event, setu.Progress):
            name, read = event.stream.stream, event.stream.rows_read
            before, self._read[name] = self._read.get(name, 0), read
            return read > before
        if isinstance(event, setu.Lag):  # a log's lag is told every second, and rises in an outage
            return not self._reads_a_log or time.monotonic() - event.seconds > self._failed_at
        return isinstance(event, setu.Committed)
