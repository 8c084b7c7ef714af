"""Showing that the server is still sending, while there is nothing to give."""

from __future__ import annotations

import time
from collections.abc import Iterator

import pyarrow as pa

import setu

Item = setu.Batch | setu.Boundary | setu.Resnapshot
_SECONDS = 3.0


def with_heartbeats(items: Iterator[Item | None]) -> Iterator[Item]:
    """A reader yields None whenever it has heard from the server."""
    due = time.monotonic() + _SECONDS
    for item in items:
        if item is not None or time.monotonic() >= due:
            yield setu.Batch(pa.record_batch({})) if item is None else item
            due = time.monotonic() + _SECONDS
