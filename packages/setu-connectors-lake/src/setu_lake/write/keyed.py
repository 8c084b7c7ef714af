"""Applying events to a table by key: which stored rows go, and which rows come.

Events are sorted together with the stored rows that they may concern, so memory is bounded however
many there are of either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_lake.columns import forms
from setu_lake.format import DataFile
from setu_lake.write import resolve
from setu_lake.write.events import PARENT, PROTECTED, STORED, TRUNCATE, as_events, key_events
from setu_lake.write.key_filter import KeyFilter
from setu_lake.write.layout import INSTANT, VALID_FROM, VALID_TO, Layout
from setu_lake.write.resolve import END, END_TIME, OPERATION, SEQUENCE, TIME
from setu_lake.write.samples import Sampler
from setu_lake.write.sorting import Sorter, whole_groups

_FIRST_STORED, _ROW_BITS = -(1 << 62), 36
_PROTECTED, _WHOLE_READ = -2, -1
"""The numbers of the events that come between the stored rows and the writer's."""


class KeyedMerge:
    def __init__(
        self, layout: Layout, scratch: Path, sampler: Sampler, check: Callable[[], None]
    ) -> None:
        """`check` is called between batches, and raises if the work is to end."""
        assert layout.table
        self._layout, self._table, self._sampler = layout, layout.table, sampler
        self._target, self._scratch, self._check = layout.target, scratch, check
        self._files = list(layout.table.files())
        self._keys = KeyFilter(layout.own(self._target.stream.key))
        self._parents = KeyFilter(layout.own(self._target.parent_key))
        self._truncates: list[tuple[int, int]] = []
        now = datetime.now(UTC) if self._target.changes else self._target.started_at
        self._now = pa.scalar(now, INSTANT).value
        # A log's change nearly always differs, so there the other columns are not worth reading.
        self._compares = layout.is_history or not self._target.changes
        self._cursor = [] if self._target.changes else layout.own([self._target.cursor or ""])
        self.dropped = defaultdict[DataFile, list[pa.Array]](list)
        """For each file, the places of its rows that go."""
        self.empties = self._target.replace
        """Whether every file goes, whatever `dropped` says."""

    def may_concern(self, file: DataFile) -> bool:
        return self._keys.may_be_in(file) or self._parents.may_be_in(file)

    def apply(
        self, events: Iterable[pa.RecordBatch], protected: pa.Table | None
    ) -> Iterator[pa.RecordBatch]:
        """The rows to add. Once they have all been taken, `dropped` and `empties` hold."""
        key, parent = self._places(self._keys.names), self._places(self._parents.names)
        with (
            closing(Sorter([*key, SEQUENCE], self._scratch)) as by_key,
            closing(Sorter([*parent, SEQUENCE], self._scratch)) as by_parent,
        ):
            first = by_parent if parent else by_key
            for rows in self._numbered(events):
                first.add(rows)
            if self._target.delete_missing:
                self._truncates.insert(0, (_WHOLE_READ, self._now))
                for keys in protected.to_batches() if protected else ():
                    spared = key_events(self._layout, keys, PROTECTED, None)
                    by_key.add(self._internal(spared, pa.repeat(_PROTECTED, len(spared))))
            for number, file in enumerate(() if self.empties else self._files):
                for rows in self._stored(file, number):
                    first.add(rows)
            for rows in whole_groups(by_parent.sorted(), parent):
                by_key.add(resolve.clear_children(rows, parent))
            for rows in whole_groups(by_key.sorted(), key):
                self._check()
                if len(rows := resolve.with_clearings(rows, key, self._truncates)):
                    yield self._settle(self._outcome(rows, key))

    def _places(self, names: Sequence[str]) -> list[str]:
        return [str(self._layout.schema.get_field_index(name)) for name in names]

    def _internal(self, events: pa.RecordBatch, numbers: pa.Array) -> pa.RecordBatch:
        *columns, operations, times = events.columns
        nothing = pa.nulls(len(events), pa.int64())
        control = {OPERATION: operations, TIME: times.fill_null(self._now), SEQUENCE: numbers}
        named = {str(place): array for place, array in enumerate(columns)}
        return pa.record_batch(named | control | {END: nothing, END_TIME: nothing})

    def _external(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        schema = self._layout.schema
        return pa.RecordBatch.from_arrays(rows.columns[: len(schema)], schema=schema)

    def _numbered(self, events: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        count = 0
        for data in events:
            rows = self._internal(data, pa.arange(count, count := count + len(data)))
            if (truncates := pc.equal(rows[OPERATION], TRUNCATE)).true_count:
                found = rows.filter(truncates).select([SEQUENCE, TIME]).to_pydict().values()
                self._truncates += zip(*found, strict=True)
                if not self._layout.is_history:
                    self._truncates, self.empties = self._truncates[-1:], True
                rows = rows.filter(pc.invert(truncates))
            keyed = rows
            if self._parents.names:
                is_parent = pc.equal(rows[OPERATION], PARENT)
                self._parents.add(self._external(rows.filter(is_parent)))
                keyed = rows.filter(pc.invert(is_parent))
            self._keys.add(self._external(keyed))
            yield rows

    def _read(self, file: DataFile, names: Sequence[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch with the place of its first row. The columns not named are NULL."""
        layout, stored, start = self._layout, self._table.schema, 0
        recode = forms.Recoder(stored, layout.schema, layout.has, layout.place)
        present = [name for name in stored.names if name in names] or stored.names[:1]
        for data in self._table.read(file, present):
            self._check()
            yield start, recode(data)
            start += len(data)

    def _stored(self, file: DataFile, number: int) -> Iterator[pa.RecordBatch]:
        """The file's current rows that an event may concern."""
        layout = self._layout
        file = replace(file, bounds={}) if layout.retypes else file  # they are of the old values
        filters = [each for each in (self._keys, self._parents) if each.may_be_in(file)]
        if not (filters or self._truncates):
            return
        period = layout.own([VALID_FROM, VALID_TO]) if layout.is_history else []
        needed = [*self._keys.names, *self._parents.names, *period[1:]]

        def concerned(data: pa.RecordBatch) -> pa.Array:
            mask = pa.repeat(bool(self._truncates), len(data))
            for each in () if self._truncates else filters:
                mask = pc.or_(mask, each.matches(file, data))
            return pc.and_(mask, data[period[1]].is_null()) if period else mask

        if self._compares or layout.others:
            if not any(concerned(data).true_count for _, data in self._read(file, needed)):
                return
            needed = layout.schema.names if self._compares else [*needed, *layout.others]
        for start, data in self._read(file, needed):
            if len(places := pc.indices_nonzero(concerned(data)).cast(pa.int64())):
                data = data if len(places) == len(data) else data.take(places)
                since = data[period[0]].cast(pa.int64()).fill_null(0) if period else None
                numbers = pc.add(places, _FIRST_STORED + (number << _ROW_BITS) + start)
                yield self._internal(as_events(data, STORED, since), numbers)

    def _outcome(self, rows: pa.RecordBatch, key: Sequence[str]) -> resolve.Outcome:
        layout = self._layout
        for name in self._cursor:
            field = forms.meaning(layout.schema.field(name), layout.has)
            cursors = _ordered(rows[self._places([name])[0]], field)
            rows = resolve.highest_cursors(rows, key, cursors)
        compared = self._places(layout.own(self._target.stream.schema.names))
        if layout.is_history:
            period = self._places(layout.own([VALID_FROM, VALID_TO]))
            return resolve.versions(rows, key, compared, period)
        others = self._places(layout.others)
        return resolve.last_versions(rows, key, compared if self._compares else None, others)

    def _settle(self, outcome: resolve.Outcome) -> pa.RecordBatch:
        numbers = pc.subtract(outcome.dropped, _FIRST_STORED).sort()
        runs, start = pc.run_end_encode(pc.shift_right(numbers, _ROW_BITS)), 0
        for file, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            places = pc.subtract(numbers[start:end], file << _ROW_BITS)
            self.dropped[self._files[file]].append(places.cast(pa.uint32()))
            start = end
        added = self._external(outcome.added)
        self._sampler.deleted(self._external(outcome.deleted))
        self._sampler.wrote(added)
        self._sampler.kept(self._external(outcome.unchanged))
        return added


def _ordered(stored: pa.Array, meant: pa.Field) -> pa.Array:
    """A number or a duration that is stored as text does not sort as text."""
    if setu.logical_type(meant) == "decimal":
        return setu.fit(stored, pa.decimal256(76, 38))[0]
    return forms.decode(stored, meant.type) if stored.type == pa.string() else stored
