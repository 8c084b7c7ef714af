"""Saying what a run is waiting for, and ending that wait when the run is stopped."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.runner.report import Notice
from setu.spi.connector import Interruptible

QUIET_SECONDS = 10.0
GRACE_SECONDS = 2.0
"""How long a stopped run lets a call go on, so that the batch in hand is usually committed."""
_LONGEST_QUIET, _TICK = 300.0, 0.25


@contextmanager
def watchdog(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    tell: Callable[[Notice], None],
    halted: Callable[[], bool],
) -> Iterator[None]:
    done = threading.Event()

    def watch(side: str, end: ConfiguredSource | ConfiguredSink) -> None:
        due, running_at = QUIET_SECONDS, time.monotonic()
        while not done.wait(_TICK):
            waited, now = end.calls.longest(), time.monotonic()
            if waited < QUIET_SECONDS:
                due = QUIET_SECONDS
            elif waited >= due:
                due = waited + min(waited, _LONGEST_QUIET)
                with suppress(Exception):  # a failing observer fails the run at its next event
                    tell(Notice(f"waiting for the {side} ({end.identity}) for {waited:.0f} s"))
            if not halted():
                running_at = now
            elif min(waited, now - running_at) >= GRACE_SECONDS:
                running_at, end.calls.interrupted = now, True
                if isinstance(end.plugin, Interruptible):
                    with suppress(Exception):
                        end.plugin.interrupt()

    for side, end in ("source", source), ("destination", sink):
        end.calls.interrupted = False
        threading.Thread(target=watch, args=(side, end), name="setu-watch", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        source.calls.interrupted = sink.calls.interrupted = False
