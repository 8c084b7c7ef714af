"""The memory cap and the budget, which stop a run as cancelling does: after a commit."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
from pydantic import ByteSize

import setu
from setu_server.governance.settings import Policy
from setu_server.governance.timer import periodically

_FIRST_BATCH_SECONDS = 10.0
"""How long a run that is over a limit may wait for its first batch, so that it gets further."""


class CapError(setu.FatalError):
    """A run was stopped by its policy. What it had committed stays."""


@contextmanager
def capped(policy: Policy, cancel: threading.Event) -> Iterator[Callable[[setu.Event], None]]:
    """Gives the run's observer. A run that was at its end anyway is left to succeed."""
    began, process = time.monotonic(), psutil.Process()
    stats = setu.Stats("", "planned", [], [])
    breaches: list[str] = []
    breached_at, advanced = 0.0, False

    def breach() -> str | None:
        if policy.max_memory and (held := process.memory_info().rss) > policy.max_memory:
            return (
                f"it held {ByteSize(held).human_readable()}, over its max_memory of "
                f"{policy.max_memory.human_readable()}; lower batch_rows or parallel, or raise it"
            )
        if budget := policy.budget:
            size = sum(stream.bytes_read for stream in stats.streams)
            cost = budget.cost(stats.rows_read, size, time.monotonic() - began)
            if cost > budget.limit:
                return f"it cost {cost:.6g}, over its budget of {budget.limit:g}"
        return None

    def check() -> None:
        nonlocal breached_at
        if cancel.is_set() or not (found := breach()):
            return
        breached_at = breached_at or time.monotonic()
        if stats.rows_read or time.monotonic() - breached_at > _FIRST_BATCH_SECONDS:
            breaches.append(found)
            cancel.set()

    def observe(event: setu.Event) -> None:
        nonlocal stats, advanced
        if isinstance(event, setu.Started):
            stats = event.stats
        elif isinstance(event, setu.Committed):
            advanced = True
        elif isinstance(event, setu.Progress):
            check()

    with periodically(check, 0.05):
        yield observe
    if breaches and stats.status == "cancelled":
        advice = "Run it again to go on from its last commit"
        if not advanced:
            names = " and ".join(s.stream for s in stats.streams if s.status == "cancelled")
            advice = (
                "It committed nothing, and nor would another run: raise the limit to cover the "
                f"first commit of {names or 'a stream'}, which for a stream that cannot resume, "
                "such as a table without a key, is all of it"
            )
        error = CapError(f"stopped by its policy: {breaches[0]}. {advice}")
        stats.status, error.stats = "failed", stats
        raise error
