"""The sources that an agent keeps open between the calls of one run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import setu

IDLE_SECONDS = 30.0


@dataclass
class Session:
    """A source may remember what it listed or found, as it does in a direct run."""

    source: setu.ConfiguredSource
    streams: dict[tuple[str, str | None], setu.Stream] = field(default_factory=dict)
    """By name and query."""
    horizons: set[str] = field(default_factory=set)
    """The streams whose horizon this source was asked for."""
    calls: int = 0
    used_at: float = 0.0


class Sessions:
    def __init__(self) -> None:
        self._open: dict[object, Session] = {}
        self._lock = threading.Lock()

    @contextmanager
    def using(self, name: object, make: Callable[[], setu.ConfiguredSource]) -> Iterator[Session]:
        """With no name, the source lasts for this call alone."""
        if name is None:
            with make() as source:
                yield Session(source)
            return
        with self._lock:
            if name not in self._open:
                self._open[name] = Session(make())
            session = self._open[name]
            session.calls += 1
        try:
            yield session
        finally:
            with self._lock:
                session.calls, session.used_at = session.calls - 1, time.monotonic()

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        before = time.monotonic() - seconds
        with self._lock:
            idle = [
                n for n, each in self._open.items() if not each.calls and each.used_at <= before
            ]
            closing = [self._open.pop(name) for name in idle]
        for session in closing:
            with suppress(setu.SetuError):
                session.source.close()
