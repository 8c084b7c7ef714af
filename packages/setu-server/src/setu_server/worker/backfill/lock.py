"""Keeping a backfill from writing a row that it read earlier over the live run's newer one.

A window replaces rows freely only while it holds the pipeline's lock and no run is under way. A run
waits for that lock once it is in the history, so one of the two always sees the other.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import setu
from setu_pipelines import RunRequest, Workspace, store


@contextmanager
def lock_out_runs(workspace: Workspace, name: str) -> Iterator[bool]:
    """Gives whether the pipeline's runs are kept out for as long as this is entered."""
    with workspace.store.lock(f"backfill of {name}") as held:
        if (
            held
            and not store.runs.list_runs(workspace.database, pipeline=name, status="running").items
        ):
            yield True
            return
    yield False


def wait_for_window(
    workspace: Workspace, name: str, request: RunRequest
) -> Callable[[setu.Event], None]:
    """An observer that holds a run at its start while a window is alone."""

    def observe(event: setu.Event) -> None:
        looks = 0
        while isinstance(event, setu.Started) and not request.cancel.is_set():
            with workspace.store.lock(f"backfill of {name}") as free:
                if free:
                    return
            if (looks := looks + 1) == 2:
                request.observe(setu.Notice(f"waiting for a backfill of {name} to end its window"))
            time.sleep(0.1)

    return observe
