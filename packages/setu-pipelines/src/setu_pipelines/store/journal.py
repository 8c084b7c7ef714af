"""A run's record, and the file in which it waits for the store.

Importing SQLAlchemy takes longer than a small copy. So a run with local state keeps its record in
one file under `SETU_HOME/journal`, and whoever reads history next moves it into the database.
A verification's result waits in the same way.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import setu

FORMAT = 2
RUNS, VERIFICATIONS = "journal", "verifications"
"""The folders, under the home, where records wait."""
FINISHED = "succeeded", "partial"


class OvertakenError(setu.ConfigError):
    """A later run has done what an unfinished one set out to do."""


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run as of its latest attempt. Lists leave `streams` and `recipe` empty."""

    run_id: str
    number: int = 1
    """Tells apart the runs of different copies that were given one id. The store sets it."""
    kind: str = "run"
    """run for an ordinary one; replay, of rejects; or backfill, for one window of a backfill."""
    pipeline: str | None
    version: int | None
    status: str
    """running, succeeded, partial, failed, cancelled, or interrupted if its process died."""
    source: str
    destination: str
    started_at: str
    updated_at: str
    attempt: str
    """Names the lock that the process holds while it runs."""
    attempts: int = 1
    seconds: float = 0.0
    rows_read: int = 0
    rows_written: int = 0
    """By all attempts together; the other counts are the latest attempt's."""
    rows_quarantined: int = 0
    error: str | None = None
    """Why it failed; or, while it is running, why it is trying again."""
    streams: list[dict[str, Any]] = field(default_factory=list)
    recipe: dict[str, Any] = field(default_factory=dict)
    """What is needed to run it again, without secrets."""

    @property
    def reference(self) -> str:
        """What names this run, and no other with its id."""
        return self.run_id if self.number == 1 else f"{self.run_id}~{self.number}"

    @property
    def state_keys(self) -> set[str]:
        """Of the copies that it made. A run recorded in format 1 has none."""
        return {stream["state_key"] for stream in self.streams if "state_key" in stream}


def write_entry(path: Path, entry: dict[str, Any]) -> None:
    aside = path.with_suffix(".tmp")
    aside.write_text(json.dumps({"format": FORMAT, **entry}), encoding="utf-8")
    aside.replace(path)


def read_entry(path: Path) -> dict[str, Any] | None:
    """None if the file is gone, or was cut short by a power failure."""
    try:
        entry: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    if entry["format"] > FORMAT:
        raise setu.ConfigError(
            f"a newer Setu wrote {path}; upgrade this one, or set SETU_HOME to another folder"
        )
    return entry


def wrote(stream: Mapping[str, Any]) -> bool:
    """Whether a stream of a recorded run may have changed its target."""
    return bool(stream["status"] in FINISHED or stream["rows_written"] or stream["rows_resumed"])
