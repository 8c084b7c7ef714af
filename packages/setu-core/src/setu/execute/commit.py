"""The commit loop. Copies, captured changes and repairs all reach a sink through it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from setu.execute.session import Stopped
from setu.plan.model import JobPlan
from setu.record.model import Batch, Refusal
from setu.spi.errors import FatalError
from setu.spi.sink import Committer, Target, WriteRequest
from setu.state.records import Entries

T = TypeVar("T")


class Load:
    """An open writer. Leaving the `with` discards what it can of the rows not committed."""

    def __init__(
        self, job: JobPlan, targets: Sequence[Target], stream: str | None = None, **more: Any
    ) -> None:
        """`more` are fields of the `WriteRequest`."""
        self._sink, self._store, self._stream = job.sink, job.store, stream
        with job.sink.calling("write", stream):
            self.writer = job.sink.plugin.open(WriteRequest(targets=tuple(targets), **more))
        self.can_discard = isinstance(self.writer, Committer)
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._open:
            with suppress(Exception):
                self.writer.close()

    def write(self, batch: Batch, stream: str) -> Sequence[Refusal]:
        if not len(batch) and batch.parents is None:
            return ()
        with self._sink.calling("write", stream):
            written = self.writer.write(batch)
            if written.rows + len(written.refused) != len(batch):
                raise FatalError(f"the writer accounted for {written.rows} of {len(batch)} rows")
        return written.refused

    def commit(self, scope: str | None = None, entries: Entries | None = None) -> None:
        """Store the rows and the scope's entries: together, if the destination holds the state."""
        store, together = self._store, False
        with self._sink.calling("write", self._stream):
            if not isinstance(self.writer, Committer):
                self._open = False
                self.writer.close()
            elif scope and (together := store.in_destination):
                self.writer.commit(store.checkpoint(scope, entries or {}))
            else:
                self.writer.commit(None)
        if scope and entries and not together:
            store.save({scope: entries}, self._stream)


def commit_loop(
    items: Iterable[T],
    write: Callable[[T], float | None],
    commit: Callable[[], bool],
    stopped: Callable[[], bool],
) -> bool:
    """Write each item, and commit when that is due. False if the items end before the work does.

    `write` returns the seconds that commits should be apart, or None while the source cannot be
    resumed from here. `commit` returns whether the work is done. A stopped run commits if it can.
    """
    last = time.monotonic()
    for item in items:
        interval, stop = write(item), stopped()
        if interval is not None and (stop or time.monotonic() - last >= interval):
            if commit():
                return True
            last = time.monotonic()
        if stop:
            raise Stopped
    return False
