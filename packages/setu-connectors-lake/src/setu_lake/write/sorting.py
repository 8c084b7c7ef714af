"""Holding and sorting more rows than fit in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from setu_lake.columns.compare import group_starts, sort_order

RUN_BYTES, BLOCK_BYTES, MOST_RUNS = 24 << 20, 256 << 10, 256
_SPOOL_BYTES = 8 << 20


class _Block(NamedTuple):
    start: int
    size: int


def slices(data: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """Pieces of about `size` bytes."""
    step = max(len(data) * size // max(data.nbytes, 1), 1)
    return (data.slice(start, step) for start in range(0, len(data), step))


class _Spill:
    """Batches in a file that has no name, and so goes with its process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._size = folder, 0
        self._file: IO[bytes] | None = None

    def put(self, data: pa.RecordBatch) -> _Block:
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        out, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        options.use_threads = False
        with pa.ipc.new_stream(out, data.schema, options=options) as stream:
            stream.write_batch(data)
        self._file.seek(self._size)
        block = _Block(self._size, self._file.write(out.getvalue()))
        self._size += block.size
        return block

    def get(self, block: _Block) -> pa.RecordBatch:
        assert self._file
        self._file.seek(block.start)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(self._file.read(block.size), options=options).read_next_batch()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._size = None, 0


class Spool:
    """Batches in their order, which can be read any number of times."""

    def __init__(self, folder: Path) -> None:
        self._spill, self._blocks = _Spill(folder), list[_Block]()
        self._held: list[pa.RecordBatch] = []
        self._bytes = 0

    def add(self, data: pa.RecordBatch) -> None:
        self._held.append(data)
        self._bytes += data.nbytes + 256 * data.num_columns
        if self._bytes > _SPOOL_BYTES:
            self._blocks.append(self._spill.put(pa.concat_batches(self._held)))
            self._held, self._bytes = [], 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from map(self._spill.get, self._blocks)
        if self._held:
            yield pa.concat_batches(self._held)

    def close(self) -> None:
        self._spill.close()
        self._blocks, self._held, self._bytes = [], [], 0


class Sorter:
    """An external merge sort. Rows with equal keys come in any order."""

    def __init__(self, key: Sequence[str], folder: Path) -> None:
        self._key, self._folder, self._spill = key, folder, _Spill(folder)
        self._held: list[pa.RecordBatch] = []
        self._blocks: list[_Block] = []
        self._firsts: list[pa.RecordBatch] = []
        """For each run, the key of each block's first row."""
        self._bytes = 0

    def add(self, data: pa.RecordBatch) -> None:
        self._held.append(data)
        self._bytes += data.nbytes
        if self._bytes >= RUN_BYTES:
            self._end_run()
        if len(self._firsts) > MOST_RUNS:  # a merge holds a block of each
            merged = self._merged(self._spill, self._blocks, self._firsts)
            self._spill, self._blocks, self._firsts = _Spill(self._folder), [], []
            self._store(merged)

    def sorted(self) -> Iterator[pa.RecordBatch]:
        if self._blocks:
            self._end_run()
            yield from self._merged(self._spill, self._blocks, self._firsts)
        elif self._held:
            yield from slices(self._take_held(), RUN_BYTES // 4)

    def close(self) -> None:
        self._spill.close()

    def _order(self, data: pa.RecordBatch) -> pa.Array:
        return sort_order([data[name] for name in self._key])

    def _take_held(self) -> pa.RecordBatch:
        data, self._held, self._bytes = pa.concat_batches(self._held), [], 0
        return data.take(self._order(data))

    def _end_run(self) -> None:
        if self._held:
            self._store([self._take_held()])

    def _store(self, run: Iterable[pa.RecordBatch]) -> None:
        firsts = []
        for block in (block for data in run for block in slices(data, BLOCK_BYTES)):
            self._blocks.append(self._spill.put(block))
            firsts.append(block.select(self._key).take([0]))
        if firsts:
            self._firsts.append(pa.concat_batches(firsts))

    def _merged(
        self, spill: _Spill, blocks: Sequence[_Block], firsts: Sequence[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        """Blocks are read in the order of their first rows, so none unread has a lower row."""
        order, held, size = self._order(pa.concat_batches(firsts)).to_pylist(), [], 0
        try:
            for place, number in enumerate(order, 1):
                held.append(block := spill.get(blocks[number]))
                size += block.nbytes
                if size < RUN_BYTES // 2 and place < len(order):
                    continue
                data, held = pa.concat_batches(held), []
                ranks, end = self._order(data), len(data)
                if place < len(order):
                    end = pc.index(ranks, len(data) - len(block)).as_py() + 1
                held, size = [data.take(ranks[end:])], 0
                yield data.take(ranks[:end])
        finally:
            spill.close()


def whole_groups(batches: Iterable[pa.RecordBatch], key: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Sorted rows, cut so that those of one key are in one batch."""
    rest = None
    for data in filter(len, batches):
        if rest is not None:
            start = pc.indices_nonzero(group_starts(rest, key))[-1].as_py()
            if start:
                yield rest[:start]
            data = pa.concat_batches([rest[start:], data])
        rest = data
    if rest is not None:
        yield rest
