"""Keeping a backfill from writing a row that it read earlier over the live run's newer one.

A window replaces rows freely only while it holds the pipeline's lock and no run is under way. A run
waits for that lock once it is in the history, so one of the two always sees the other.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import setu
from setu_pipelines import RunRequest
from setu_pipelines import store as stored
from setu_pipelines.host import Store


@contextmanager
def lock_out_runs(store: Store, name: str) -> Iterator[bool]:
    """Gives whether the pipeline's runs are kept out for as long as this is entered."""
    with store.lock(f"backfill of {name}") as held:
        if (
            held
            and not stored.runs.list_runs(store.database, pipeline=name, status="running").items
        ):
            yield True
            return
    yield False


def wait_for_window(store: Store, name: str, request: RunRequest) -> Callable[[setu.Event], None]:
    """An observer that holds a run at its start while a window holds the lock."""

    def observe(event: setu.Event) -> None:
        looks = 0
        while isinstance(event, setu.Started) and not request.cancel.is_set():
            with store.lock(f"backfill of {name}") as free:
                if free:
                    return
            if (looks := looks + 1) == 2:
                request.observe(setu.Notice(f"waiting for a backfill of {name} to end its window"))
            time.sleep(0.1)

    return observe
