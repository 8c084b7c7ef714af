"""How far a change capture is behind, by the clock: it rises whenever nothing is confirmed."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from setu.execute.session import Session
from setu.report import Lag

_TICK_SECONDS = 1.0


class LagMeter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._complete_at: float | None = None
        """When the source last held nothing that the destination lacks, as far as is known."""
        self._told_at = time.monotonic()
        self.retained_bytes: int | None = None

    def start(self) -> None:
        self._complete_at = self._complete_at or time.monotonic()

    def reached(self, committed_at: datetime | None) -> None:
        """The destination has what the source committed until then or, with None, until now."""
        ago = (datetime.now(UTC) - committed_at).total_seconds() if committed_at else 0.0
        self._complete_at = time.monotonic() - max(ago, 0.0)

    def tell(self) -> None:
        if self._complete_at is not None:
            self._told_at = now = time.monotonic()
            self._session.emit(Lag(round(max(now - self._complete_at, 0), 3), self.retained_bytes))

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """Tell it every second, whatever the run is waiting for."""
        done, errors = threading.Event(), list[Exception]()

        def tick() -> None:
            try:
                while not done.wait(_TICK_SECONDS / 4):
                    if time.monotonic() - self._told_at >= _TICK_SECONDS:
                        self.tell()
            except Exception as error:  # the observer's
                errors.append(error)
                self._session.failed.set()

        thread = threading.Thread(target=tick, name="setu-lag", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            if errors:
                raise errors[0]
