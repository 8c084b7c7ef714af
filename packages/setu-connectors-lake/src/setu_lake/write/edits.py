"""From a commit's rows to the files that a table gains and loses."""

from __future__ import annotations

import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from setu_lake.columns import forms
from setu_lake.format import FILE_PREFIX, DataFile, Table
from setu_lake.parquet import open_parquet, read_batches
from setu_lake.write.data_files import DataFiles, Piece
from setu_lake.write.events import as_events, event_schema, is_of_events, rows_of
from setu_lake.write.keyed import KeyedMerge
from setu_lake.write.layout import Layout
from setu_lake.write.samples import Receipt, Sampler, has_rows
from setu_lake.write.staged import Staged, StagedFile
from setu_lake.write.store import Edit, LakeStore

_MOST_THREADS = 2
"""Each takes about 100 MB while it writes a file anew."""


def is_own(file: DataFile) -> bool:
    return posixpath.basename(file.path).startswith(FILE_PREFIX)


class Editor:
    """Prepares one commit to one version of a table."""

    def __init__(
        self, store: LakeStore, layout: Layout, size: int, earlier: Receipt | None
    ) -> None:
        assert layout.table
        self._store, self._layout, self._table, self._size = store, layout, layout.table, size
        self._sampler = Sampler(layout, None if layout.target.replace else earlier)
        self._check = store.interruption_check()
        self.files = DataFiles(store.staging, layout, size)
        self._linked: list[Piece] = []

    def of_staged(self, staged: Staged, protected: pa.Table | None) -> Edit:
        layout, target = self._layout, self._layout.target
        if layout.is_keyed and not (
            staged.unique and (target.replace or not has_rows(self._table))
        ):
            events = (each for file in staged.files for each in self._read_staged(staged, file))
            return self._merge(events, protected)
        fitting = [file for file in staged.files if self._fits(staged.schema_of(file))]
        for file in fitting:
            self._link(file)
        others = (file for file in staged.files if file not in fitting)
        return self._append(each for file in others for each in self._read_staged(staged, file))

    def of_events(self, events: Iterable[pa.RecordBatch], schema: pa.Schema) -> Edit:
        """`schema` is the table's, as it was when the events were made."""
        recoded = self._recoded(events, schema)
        return self._merge(recoded, None) if self._layout.is_keyed else self._append(recoded)

    def of_compaction(self, small: Sequence[DataFile], receipt: Receipt | None) -> Edit:
        self.files.write(data for file in small for data in self._rest(file, None))
        return Edit(
            table=self._table,
            schema=self._table.schema,
            added=self.files.pieces,
            removed=small,
            compacts=True,
            receipt=receipt,
            holds_for=lambda later: set(small) <= set(later.files()),
        )

    def _recoded(
        self, events: Iterable[pa.RecordBatch], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        layout = self._layout
        recoder = forms.Recoder(schema, layout.schema, layout.has, layout.place)
        for data in events:
            self._check()
            columns = [*recoder.columns(rows_of(data)), *data.columns[-2:]]
            yield pa.record_batch(columns, schema=event_schema(layout.schema))

    def _path(self, file: StagedFile) -> str:
        return f"{self._store.staging.path}/{file.name}"

    def _read_staged(self, staged: Staged, file: StagedFile) -> Iterator[pa.RecordBatch]:
        schema, batches = (
            staged.schema_of(file),
            read_batches(self._store.storage, self._path(file)),
        )
        if is_of_events(schema):
            return self._recoded(batches, pa.schema(list(schema)[:-2]))
        return self._recoded(map(as_events, batches), schema)

    def _fits(self, staged: pa.Schema) -> bool:
        """Whether a staged file can be a data file as it is."""
        final = {field.name: field for field in self._layout.schema}
        same = (f.name in final and f.equals(final[f.name], check_metadata=True) for f in staged)
        return not self.files.arranges and all(same)

    def _link(self, file: StagedFile) -> None:
        assert file.size
        with open_parquet(self._store.storage, self._path(file)) as found:
            self._linked.append(Piece(file.name, file.size, {}, found.metadata))

    def _sample_linked(self) -> None:
        """From the row group with the highest cursor, or else the last."""
        layout, target = self._layout, self._layout.target
        recency = layout.own([target.recency or target.cursor or ""])

        def highest(piece: Piece, number: int) -> tuple[object, ...]:
            group = piece.metadata.row_group(number)
            chunks = (group.column(place) for place in range(group.num_columns))
            found = (each.statistics for each in chunks if each.path_in_schema in recency)
            return tuple(each.max_raw for each in found if each and each.has_min_max)

        groups = [(p, n) for p in self._linked for n in range(p.metadata.num_row_groups)]
        if groups:
            piece, number = max(reversed(groups), key=lambda group: highest(*group))
            path = f"{self._store.staging.path}/{piece.name}"
            recode = forms.Recoder(layout.schema, layout.schema, layout.has, layout.place)
            for data in read_batches(self._store.storage, path, groups=[number]):
                self._sampler.wrote(recode(data))

    def _append(self, events: Iterable[pa.RecordBatch]) -> Edit:
        def sampled() -> Iterator[pa.RecordBatch]:
            for data in events:
                rows = pa.record_batch(rows_of(data).columns, schema=self._layout.schema)
                self._sampler.wrote(rows)
                yield rows

        if self._layout.is_keyed:  # the table is empty, or is to be
            self._sampler.start_anew()
        self.files.write(sampled())
        self._sample_linked()
        return self._edit((), None)

    def _merge(self, events: Iterable[pa.RecordBatch], protected: pa.Table | None) -> Edit:
        merge = KeyedMerge(self._layout, self.files.scratch, self._sampler, self._check)
        return self._edit(merge.apply(events, protected), merge)

    def _edit(self, added: Iterable[pa.RecordBatch], merge: KeyedMerge | None) -> Edit:
        layout, stored = self._layout, self._table.files()
        dropped = merge.dropped if merge else {}

        def is_emptied() -> bool:
            return merge.empties if merge else layout.target.replace

        def touched() -> list[DataFile]:
            return [] if is_emptied() else [f for f in stored if layout.retypes or f in dropped]

        def stays_whole(file: DataFile) -> bool:
            return is_own(file) and file.size >= self._size // 4

        def remnants() -> Iterator[pa.RecordBatch]:
            """Run only once `added` is used up."""
            for file in (file for file in touched() if not stays_whole(file)):
                yield from self._rest(file, dropped.get(file))

        self.files.write(chain(added, remnants()))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "setu-rewrite") as pool:
            rests = (self._rest(file, dropped.get(file)) for file in touched() if stays_whole(file))
            list(pool.map(partial(self.files.write, as_one=True), rests))
        if (emptied := is_emptied()) or layout.retypes:
            self._sampler.start_anew()

        def holds_for(later: Table) -> bool:
            """Rows that others have added count as added after this commit, if they can."""
            if emptied or not (layout.is_keyed or layout.retypes):
                return True
            now, before = set(later.files()), set(stored)
            clash = (layout.retypes or not merge or merge.may_concern(f) for f in now - before)
            return before <= now and not any(clash)

        return Edit(
            table=self._table,
            schema=layout.schema,
            added=[*self._linked, *self.files.pieces],
            removed=stored if emptied else touched(),
            replaces=emptied or layout.retypes,
            receipt=self._sampler.receipt(),
            holds_for=holds_for,
        )

    def _rest(self, file: DataFile, dropped: Sequence[pa.Array] | None) -> Iterator[pa.RecordBatch]:
        """The file's rows but for those at some places, in the evolved schema."""
        layout, stored, start = self._layout, self._table.schema, 0
        gone = pa.concat_arrays(dropped or [pa.array([], pa.uint32())]).cast(pa.int64()).sort()
        if len(gone) == file.rows:
            return
        recode = forms.Recoder(stored, layout.schema, layout.has, layout.place)
        for data in self._table.read(file, stored.names):
            self._check()
            end = start + len(data)
            some = gone[: bisect_left(gone, end, key=pa.Int64Scalar.as_py)]
            if len(some):
                data = data.filter(pc.invert(pc.is_in(pa.arange(start, end), some)))
            gone, start = gone[len(some) :], end
            self._sampler.kept(data := recode(data))
            yield data
