"""The writer of captured changes, which opens the file only to commit them.

That leaves the file to its readers for most of the time. It also makes one batch of a table's many
small ones, each of which would scan the table's keys.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa

import setu
from setu_sql.duckdb.database import Database
from setu_sql.sink.changes.writer import ChangeWriter

_MOST_BYTES = 8 << 20

_Held = list[tuple[int, setu.Batch]]
"""Batches that can be written as one, each with its place among those since the last `settle`."""
_Starts = list[tuple[int, int]]
"""Of the batches in one: each one's first row, and its place."""


class BufferingWriter:
    """`last_saved` asks the file when a checkpoint was last stored in it."""

    def __init__(
        self,
        writer: ChangeWriter,
        streams: Collection[str],
        database: Database,
        last_saved: Callable[[], int],
    ) -> None:
        self._writer, self._streams, self._database = writer, streams, database
        self._last_saved, self._saved = last_saved, last_saved()
        self._held: defaultdict[str | None, list[_Held]] = defaultdict(list)
        self._count = self._bytes = 0
        self._began = False
        self._unsettled: list[_Starts] = []
        self._refused: defaultdict[int, list[setu.Refusal]] = defaultdict(list)

    def held_streams(self) -> Collection[str]:
        return self._streams

    def write(self, batch: setu.Batch) -> setu.Written:
        runs = self._held[batch.stream]
        if not (runs and _are_alike(runs[-1][-1][1], batch)):
            runs.append([])
        runs[-1].append((self._count, batch))
        self._count, self._bytes = self._count + 1, self._bytes + batch.data.nbytes
        if self._bytes >= _MOST_BYTES:
            self._flush()
        return setu.Written(len(batch))

    def cascade(self, cascade: setu.Cascade) -> None:
        self._begin()
        self._flush()
        self._writer.cascade(cascade)

    def settle(self, discard: Collection[str]) -> Mapping[int, Sequence[setu.Refusal]]:
        self._flush()
        for place, refusals in self._writer.settle(discard).items():
            self._refuse(self._unsettled[place], refusals)
        refused, self._refused = self._refused, defaultdict(list)
        self._unsettled, self._count = [], 0
        return refused

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        for refusals in self.settle(()).values():  # nothing, unless the runner has not settled
            raise setu.FatalError(f"a change was refused: {refusals[0].reasons[0]}")
        self._begin()
        self._writer.commit(checkpoint)
        self._saved, self._began = self._last_saved(), False
        self._database.release()

    def close(self) -> None:
        self._held.clear()
        self._writer.close()

    def _begin(self) -> None:
        """No connection breaks when the file is replaced between two commits."""
        if not self._began and self._last_saved() < self._saved:
            raise setu.TransientError(f"{self._database.path} was replaced by an older copy")
        self._began = True

    def _flush(self) -> None:
        for starts, batch in self._joined():
            self._begin()
            self._refuse(starts, self._writer.write(batch).refused)
            if batch.stream in self._writer.held_streams():
                self._unsettled.append(starts)

    def _joined(self) -> Iterator[tuple[_Starts, setu.Batch]]:
        held, self._held, self._bytes = self._held, defaultdict(list), 0
        for run in (run for runs in held.values() for run in runs):
            places, batches = zip(*run, strict=True)
            starts = accumulate(map(len, batches[:-1]), initial=0)
            yield list(zip(starts, places, strict=True)), _join(batches)

    def _refuse(self, starts: _Starts, refusals: Sequence[setu.Refusal]) -> None:
        for refusal in refusals:
            start, place = starts[bisect_right(starts, refusal.index, key=lambda s: s[0]) - 1]
            self._refused[place].append(replace(refusal, index=refusal.index - start))


def _marks(batch: setu.Batch) -> tuple[pa.Array | None, ...]:
    return batch.operations, batch.log_positions, batch.log_times


def _are_alike(first: setu.Batch, second: setu.Batch) -> bool:
    if first.parents is not None or second.parents is not None:
        return False
    marks = zip(_marks(first), _marks(second), strict=True)
    return first.data.schema == second.data.schema and all(
        (a is None) == (b is None) for a, b in marks
    )


def _join(batches: Sequence[setu.Batch]) -> setu.Batch:
    if len(batches) == 1:
        return batches[0]
    operations, positions, times = (
        None if arrays[0] is None else pa.concat_arrays(arrays)
        for arrays in zip(*map(_marks, batches), strict=True)
    )
    data = pa.concat_batches([batch.data for batch in batches])
    return replace(
        batches[0], data=data, operations=operations, log_positions=positions, log_times=times
    )
