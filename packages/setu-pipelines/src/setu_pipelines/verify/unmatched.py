"""The rows that two streams do not have in common, in bounded memory.

Equal rows cancel as they arrive, so two sides in about the same order never touch the disk.
Past `MEMORY`, the rest is partitioned into files by key, and each file is treated the same way.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from setu_pipelines.compare.columns import key_of

MEMORY = 16 << 20
_BITS, _DEEPEST = 6, 6


def cancelled(table: pa.Table) -> pa.Table:
    sums = table.group_by("row", use_threads=False).aggregate([("n", "sum")])
    net = pa.table({"row": sums["row"], "n": sums["n_sum"]})
    return net.filter(pc.not_equal(net["n"], 0))


class UnmatchedRows(ExitStack):
    """Takes tables of `row` and `n`: 1 for the source and -1 for the target.

    With `keep`, nothing cancels and any other columns stay, for when every row of a key matters.
    """

    def __init__(self, keep: bool, depth: int = 0) -> None:
        super().__init__()
        self._keep, self._depth = keep, depth
        self._held: list[pa.Table] = []
        self._bytes = 0
        self._files: dict[int, tuple[IO[bytes], Any]] = {}

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        self._bytes += table.nbytes
        if self._bytes > MEMORY and self._depth < _DEEPEST:
            left = self._take()
            if left.nbytes > MEMORY / 2:
                self._spill(left)
            else:
                self._held, self._bytes = [left], left.nbytes

    def groups(self) -> Iterator[pa.Table]:
        """All that is left, with the rows of any one key in one table, in order of arrival."""
        if self._held and not self._files:
            yield self._take()
        elif self._held:
            self._spill(self._take())
        for file, writer in self._files.values():
            writer.close()
            file.seek(0)
            with file, UnmatchedRows(self._keep, self._depth + 1) as inner:
                for data in pa.ipc.open_stream(file):
                    inner.add(pa.table(data))
                yield from inner.groups()

    def _take(self) -> pa.Table:
        table = pa.concat_tables(self._held)
        self._held, self._bytes = [], 0
        return table if self._keep else cancelled(table)

    def _spill(self, table: pa.Table) -> None:
        shift, mask = self._depth * _BITS, (1 << _BITS) - 1
        rows = table["row"].to_pylist()
        partitions = pa.array([hash(key_of(row)) >> shift & mask for row in rows], pa.int8())
        order = pc.sort_indices(partitions)
        table, start = table.take(order), 0
        for each in partitions.take(order).value_counts().to_pylist():
            if each["values"] not in self._files:
                file = self.enter_context(tempfile.TemporaryFile(prefix="setu-"))  # noqa: SIM115
                self._files[each["values"]] = file, pa.ipc.new_stream(file, table.schema)
            self._files[each["values"]][1].write_table(table.slice(start, each["counts"]))
            start += each["counts"]
