"""The order in which changes reach targets that have foreign keys to each other.

A source keeps only each stream's own order. So these streams' changes are held until the next
boundary, merged by log position, and cut into runs: inserts and updates, which go parents first,
and deletes, which go children first.
"""

from __future__ import annotations

import pickle
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from setu.plan.model import CopyPlan
from setu.record.model import Batch
from setu.spi.changes import Boundary, Resnapshot
from setu.transform.changes import has_values, take_changes

LogItem = Batch | Boundary | Resnapshot
_MEMORY_BYTES = 4 << 20


class _Spool:
    """A queue of batches in bounded memory. It is filled, and then emptied."""

    def __init__(self) -> None:
        self._file, self._count = SpooledTemporaryFile(_MEMORY_BYTES), 0  # noqa: SIM115
        self.close = self._file.close

    def put(self, batch: Batch) -> None:
        pickle.dump(batch, self._file)
        self._count += 1

    def drain(self) -> Iterator[Batch]:
        count, self._count = self._count, 0
        self._file.seek(0)
        for _ in range(count):
            yield pickle.load(self._file)
        self._file.seek(0)
        self._file.truncate()


def in_foreign_key_order(
    items: Iterable[LogItem], plans: Sequence[CopyPlan]
) -> Generator[LogItem, None, None]:
    """`plans` has parents before their children."""
    mirrors = {plan.existing.name: plan for plan in plans if plan.target.mode == "merge"}
    links = {name: mirrors.keys() & plan.existing.depends_on for name, plan in mirrors.items()}
    parents = set().union(*links.values())
    with ExitStack() as stack:
        held = {
            plan.name: stack.enter_context(closing(_Spool()))
            for name, plan in mirrors.items()
            if links[name] or name in parents
        }
        deletes = {mirrors[name].name: stack.enter_context(closing(_Spool())) for name in parents}
        for item in items:
            if not isinstance(item, Batch):
                yield from _reordered(held, deletes)
            elif item.stream in held and len(item):
                held[item.stream].put(replace(item, rejected=()))
                item = take_changes(item, pa.array([], pa.int64()), item.rejected)
                if not item.rejected:
                    continue
            yield item


def _reordered(held: dict[str, _Spool], deletes: dict[str, _Spool]) -> Iterator[Batch]:
    """A parent's deletes wait in `deletes` until the run of deletes has ended."""

    def waiting() -> Iterator[Batch]:
        for name in (name for name in reversed(held) if name in deletes):
            yield from deletes[name].drain()

    deleting = False
    for window in _windows([spool.drain() for spool in held.values()]):
        for run_deletes, batches in _runs(window, deletes.keys(), deleting):
            if deleting and not run_deletes:
                yield from waiting()
            deleting = run_deletes
            for batch in batches:
                if deleting and batch.stream in deletes:
                    deletes[batch.stream].put(batch)
                else:
                    yield batch
    yield from waiting()


def _windows(streams: list[Iterator[Batch]]) -> Iterator[list[Batch]]:
    """A piece of each stream at a time, such that no later piece has an earlier change."""
    heads = [next(each, None) for each in streams]
    while present := [each for each in heads if each is not None]:
        end, window = min(_positions(each)[-1].as_py() for each in present), []
        for index, head in enumerate(heads):
            if head is not None:
                size = pc.less_equal(_positions(head), end).true_count
                window.append(take_changes(head, pa.arange(0, size)))
                rest = take_changes(head, pa.arange(size, len(head)))
                heads[index] = rest if len(rest) else next(streams[index], None)
        yield window


def _runs(
    window: list[Batch], parents: Container[str | None], deleting: bool
) -> Iterator[tuple[bool, list[Batch]]]:
    """Whether each run deletes, and its batches. A childless table's delete joins any run."""
    tables = []
    for index, batch in enumerate(window):
        kind = pa.scalar(True if batch.stream in parents else None, pa.bool_())
        columns = {"position": _positions(batch), "batch": pa.repeat(index, len(batch))}
        columns |= {"deletes": pc.if_else(has_values(batch), False, kind)}
        tables.append(pa.table(columns))
    changes = pa.concat_tables(tables).sort_by("position").combine_chunks()
    kinds = pc.fill_null_forward(changes["deletes"]).fill_null(deleting)
    runs, taken = pc.run_end_encode(kinds.combine_chunks()), [0] * len(window)
    bounds = pairwise([0, *runs.run_ends.to_pylist()])
    for (start, end), deletes in zip(bounds, runs.values.to_pylist(), strict=True):
        batches = []
        for each in sorted(changes["batch"][start:end].value_counts().to_pylist(), key=_index):
            index, first = _index(each), taken[_index(each)]
            taken[index] += each["counts"]
            batches.append(take_changes(window[index], pa.arange(first, taken[index])))
        yield deletes, batches


def _index(counted: dict[str, int]) -> int:
    return counted["values"]


def _positions(batch: Batch) -> pa.Array:
    assert batch.log_positions is not None
    return batch.log_positions
