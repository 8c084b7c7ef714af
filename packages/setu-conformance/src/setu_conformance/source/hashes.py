"""Checks of a source that hashes key ranges itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import setu
from setu_conformance.source.harness import SourceHarness, ids_of
from setu_conformance.suite import when
from setu_conformance.values import Table, fresh_name, numbered

_ROWS = [(1, 5, "a", "b"), (2, 0, "", "c"), (3, None, "x", "y")]
_OTHERS: dict[str, Sequence[Sequence[Any]]] = {
    "a missing row": _ROWS[1:],
    "a changed sign": [(1, -5, "a", "b"), *_ROWS[1:]],
    "a change in the high bits": [(1, 2**32 + 4, "a", "b"), *_ROWS[1:]],
    "text moved between columns": [(1, 5, "ab", ""), *_ROWS[1:]],
    "a changed letter case": [(1, 5, "A", "b"), *_ROWS[1:]],
    "NULL for empty text": [_ROWS[0], (2, 0, None, "c"), _ROWS[2]],
    "zero for NULL": [*_ROWS[:2], (3, 0, "x", "y")],
    "values swapped between rows": [(1, 0, "a", "b"), (2, 5, "", "c"), _ROWS[2]],
}


class HashTests(SourceHarness):
    def _hash(self, rows: Sequence[Sequence[Any]], names: str = "id n left right") -> Any:
        columns = dict(zip(names.split(), ("int", "int", "text", "text"), strict=True))
        table = Table(fresh_name(), columns, [dict(zip(columns, r, strict=True)) for r in rows])
        with self._open(self._seeded(table).name) as (source, stream):
            [found] = source.hash_ranges(stream, list(columns), [None])
        assert found.rows == len(rows)
        return found.hash

    @when(lambda suite: "hashes" in suite.spec.policies)
    def test_a_hash_follows_the_values_alone(self) -> None:
        first = self._hash(_ROWS)
        assert self._hash(_ROWS[::-1], "id a b c") == first, "names or row order changed the hash"
        missed = [change for change, rows in _OTHERS.items() if self._hash(rows) == first]
        assert not missed, f"the hash stayed the same after {', '.join(missed)}"

    @when(lambda suite: "hashes" in suite.spec.policies)
    def test_ranges_hold_each_row_once(self) -> None:
        table = self._seeded(numbered([-(10**9), *range(-20, 200), 10**12]))
        with self._open(table.name) as (source, stream):
            within, wanted = None, [row["id"] for row in table.rows]
            for _ in range(3 if source.key_order(stream) is not None else 0):
                ranges = source.split_range(stream, within)
                requests = (setu.ReadRequest(stream=stream, position=each) for each in ranges)
                parts = [ids_of(source.read(request)) for request in requests]
                assert [id for part in parts for id in part] == wanted, "not each row once"
                hashes = source.hash_ranges(stream, list(table.columns), ranges)
                assert [each.rows for each in hashes] == list(map(len, parts))
                within, wanted = ranges[len(ranges) // 2], parts[len(ranges) // 2]
