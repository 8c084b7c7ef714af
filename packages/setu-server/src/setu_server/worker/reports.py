"""What a job that is no plain run tells of itself, in its `result`, while it goes on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import setu
from setu_pipelines.store import Database
from setu_server.governance.timer import periodically
from setu_server.store.jobs import Job, is_leased
from setu_server.store.tables import jobs

_SAVE_SECONDS = 0.5


@contextmanager
def reporting(database: Database, job: Job) -> Iterator[dict[str, Any]]:
    """Gives the result, whose values are to be replaced and never changed in place."""
    result: dict[str, Any] = {}
    saved: dict[str, Any] | None = None

    def save() -> None:
        nonlocal saved
        if (now := dict(result)) != saved:
            database.change(jobs.update().where(is_leased(job)).values(result=now))
            saved = now

    def save_if_possible() -> None:
        with suppress(setu.SetuError):
            save()

    try:
        with periodically(save_if_possible, _SAVE_SECONDS):
            yield result
    finally:
        save()
