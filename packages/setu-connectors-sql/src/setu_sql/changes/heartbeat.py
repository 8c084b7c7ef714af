"""Empty batches that show that the server is alive while there are no changes."""

from __future__ import annotations

import time
from collections.abc import Iterator

import pyarrow as pa

import setu

ChangeItem = setu.Batch | setu.Boundary | setu.Resnapshot | setu.Cascade
_SECONDS = 3.0


def with_heartbeats(items: Iterator[ChangeItem | None]) -> Iterator[ChangeItem]:
    """A reader yields None whenever it has heard from the server."""
    due = time.monotonic() + _SECONDS
    for item in items:
        if item is not None or time.monotonic() >= due:
            yield setu.Batch(pa.record_batch({})) if item is None else item
            due = time.monotonic() + _SECONDS
