"""Saying what a run is waiting for, and ending that wait when the run is stopped."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.report import Notice
from setu.spi.connector import Interruptible

QUIET_SECONDS = 10.0
GRACE_SECONDS = 2.0
"""How long a stopped run lets a call go on, so that the batch in hand is usually committed."""
_LONGEST_QUIET, _TICK = 300.0, 0.25


@contextmanager
def watch_calls(
    side: str,
    end: ConfiguredSource | ConfiguredSink,
    tell: Callable[[Notice], None],
    stopped: Callable[[], bool],
) -> Iterator[None]:
    """Tell of each long call into `end`, and interrupt it once `stopped`."""
    done = threading.Event()

    def watch() -> None:
        due, running_at = QUIET_SECONDS, time.monotonic()
        while not done.wait(_TICK):
            waited, now = end.calls.longest(), time.monotonic()
            if waited < QUIET_SECONDS:
                due = QUIET_SECONDS
            elif waited >= due:
                due = waited + min(waited, _LONGEST_QUIET)
                with suppress(Exception):  # a failing observer fails the run at its next event
                    tell(Notice(f"waiting for the {side} ({end.identity}) for {waited:.0f} s"))
            if not stopped():
                running_at = now
            elif min(waited, now - running_at) >= GRACE_SECONDS:
                running_at, end.calls.interrupted = now, True
                if plugin := end.capability(Interruptible):
                    with suppress(Exception):
                        plugin.interrupt()

    end.calls.interrupted = False
    threading.Thread(target=watch, name="setu-watch", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        end.calls.interrupted = False
