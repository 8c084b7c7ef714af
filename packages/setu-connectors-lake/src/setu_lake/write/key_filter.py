"""Which files and rows may have the keys that some changes name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu_lake.columns.compare import bare, every
from setu_lake.format import DataFile

MOST_BYTES = 16 << 20


class KeyFilter:
    """It may pass more than it must. Add every key before asking."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.is_empty = names, True
        self._values: dict[str, list[pa.Array]] = {name: [] for name in names}
        self._extremes: dict[str, list[Any]] = {}
        self._bytes = 0

    def add(self, data: pa.RecordBatch) -> None:
        if not (len(data) and self.names):
            return
        self.is_empty = False
        for name in self.names:
            array = bare(data[name])
            if pa.types.is_integer(array.type) or array.type == pa.string():
                ends = [end for end in pc.min_max(array).as_py().values() if end is not None]
                if ends := ends + self._extremes.get(name, []):
                    self._extremes[name] = [min(ends), max(ends)]
            if self._values and not pa.types.is_floating(array.type):  # -0.0 is the key 0.0
                self._values[name].append(unique := pc.unique(array))
                self._bytes += unique.nbytes + 8 * len(unique)
        if self._bytes > MOST_BYTES:
            self._values = {}

    @cached_property
    def _sets(self) -> dict[str, pa.Array]:
        return {n: pc.unique(pa.concat_arrays(some)) for n, some in self._values.items() if some}

    def _within(self, file: DataFile, name: str) -> pa.Array:
        values, bounds = self._sets[name], self._bounds(file, name)
        if bounds is None:
            return values
        low, high = pc.greater_equal(values, bounds[0]), pc.less_equal(values, bounds[1])
        return values.filter(pc.and_(low, high))

    def _bounds(self, file: DataFile, name: str) -> tuple[Any, Any] | None:
        return file.bounds.get(name) if name in self._extremes else None

    def may_be_in(self, file: DataFile) -> bool:
        for name, (low, high) in self._extremes.items():
            bounds = self._bounds(file, name)
            if bounds and (bounds[1] < low or high < bounds[0]):
                return False
        return not self.is_empty and all(len(self._within(file, name)) for name in self._sets)

    def matches(self, file: DataFile, data: pa.RecordBatch) -> pa.Array:
        masks = (pc.is_in(bare(data[name]), self._within(file, name)) for name in self._sets)
        return every(masks, len(data))
