"""Writing rows as a table's data files: by partition, in order, and near the target size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from setu_files.write.staging import Staging
from setu_lake.columns.compare import group_starts
from setu_lake.write.layout import Layout
from setu_lake.write.sorting import Sorter
from setu_lake.write.staged import OpenFile, new_name, persist

Partition = Mapping[str, pa.Scalar]


@dataclass(frozen=True)
class Piece:
    """A whole data file that is still in the state folder."""

    name: str
    size: int
    partition: Partition
    metadata: pq.FileMetaData


class DataFiles:
    def __init__(self, staging: Staging, layout: Layout, size: int) -> None:
        assert layout.table
        self._staging, self._layout, self._table, self._size = staging, layout, layout.table, size
        self.scratch = staging.local(f"{layout.target.scope}/scratch").parent
        self.pieces: list[Piece] = []

    @property
    def arranges(self) -> bool:
        """Whether rows cannot be stored just as they come."""
        return bool(self._table.partitioning or self._layout.sort_by)

    def write(self, batches: Iterable[pa.RecordBatch], as_one: bool = False) -> None:
        """`as_one` is for what is left of a file of Setu's, which is in order and stays whole."""
        keyed = self._with_partitions(filter(len, batches))
        ordered = self._sorted(keyed) if self.arranges and not as_one else keyed
        for _, runs in groupby(self._runs(ordered), key=lambda run: run[0]):
            self._write_partition(runs, self._size * (2 if as_one else 1))

    def _with_partitions(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The columns by their places, and then each partition field under its name and a colon."""
        for data in batches:
            values = self._table.partition_values(data)
            columns = {str(place): array for place, array in enumerate(data.columns)}
            yield pa.record_batch(columns | {f"{name}:": array for name, array in values.items()})

    def _sorted(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if (first := next(batches, None)) is None:
            return
        schema = self._layout.schema
        order = [str(schema.get_field_index(name)) for name in self._layout.sort_by]
        key = list(dict.fromkeys([*first.schema.names[len(schema) :], *order]))
        if not key:  # every partition field is void
            yield first
            yield from batches
            return
        with closing(Sorter(key, self.scratch)) as sorter:
            sorter.add(first)
            for data in batches:
                sorter.add(data)
            yield from sorter.sorted()

    def _runs(
        self, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Partition, pa.RecordBatch]]:
        """Rows of one partition, with a number that changes when the partition does."""
        width, number, last = len(self._layout.schema), 0, None
        for data in filter(len, batches):
            fields = data.schema.names[width:]
            starts = pc.indices_nonzero(group_starts(data, fields)).to_pylist()
            for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
                head = data.select(fields).take([start]) if fields else None
                if fields and last is not None:
                    number += group_starts(pa.concat_batches([last, head]), fields)[1].as_py()
                last = head
                partition = {name[:-1]: head[name][0] for name in fields} if head else {}
                yield number, partition, data.select(range(width))[start:end]

    def _write_partition(
        self, runs: Iterable[tuple[int, Partition, pa.RecordBatch]], limit: int
    ) -> None:
        name, file, partition = "", None, dict[str, pa.Scalar]()
        try:
            for _, values, data in runs:
                partition = dict(values)
                while len(data):
                    if file is None:
                        name = new_name(self._layout.target.scope)
                        file = OpenFile(self._staging, name, self._layout.schema, self._size)
                    if len(data := file.write(data, limit)):
                        self._end(name, file, partition)
                        file = None
            if file:
                self._end(name, file, partition)
        finally:
            if file:
                file.close()

    def _end(self, name: str, file: OpenFile, partition: Partition) -> None:
        size = file.flush()
        file.close()
        self.pieces.append(
            Piece(name, size, partition, pq.read_metadata(self._staging.local(name)))
        )
        persist(self._staging, name)
