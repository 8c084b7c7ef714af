"""Keeping a backfill from writing a row that it read earlier over the live run's newer one.

A window replaces rows freely only while it holds the pipeline's lock and no run is under way. A run
waits for that lock once it is in the history, so one of the two always sees the other.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import setu
from setu_pipelines.store.locks import file_lock

if TYPE_CHECKING:
    from setu_pipelines.running import Observer, RunRequest
    from setu_pipelines.workspace import Workspace


def _lock(workspace: Workspace, name: str) -> AbstractContextManager[bool]:
    if workspace.state_url:
        return workspace.database.lock(f"backfill of {name}")
    return file_lock(workspace.folder("locks"), f"backfill of {name}")


@contextmanager
def alone(workspace: Workspace, name: str) -> Iterator[bool]:
    """Gives whether the pipeline's runs are kept out for as long as this is entered."""
    from setu_pipelines.store.runs import list_runs

    with _lock(workspace, name) as held:
        if held and not list_runs(workspace.database, pipeline=name, status="running").items:
            yield True
            return
    yield False


def after_window(workspace: Workspace, name: str, request: RunRequest) -> Observer:
    """An observer that holds a run at its start while a window is alone."""

    def observe(event: setu.Event) -> None:
        looks = 0
        while isinstance(event, setu.Started) and not request.cancel.is_set():
            with _lock(workspace, name) as free:
                if free:
                    return
            if (looks := looks + 1) == 2:
                request.observe(setu.Notice(f"waiting for a backfill of {name} to end its window"))
            time.sleep(0.1)

    return observe
