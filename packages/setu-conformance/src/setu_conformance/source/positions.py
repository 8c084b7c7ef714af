"""Checks of a source's parts, positions and cursors."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import pyarrow as pa

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.memory import Collector
from setu_conformance.source.harness import SourceHarness, ids_of, parts_of, stored
from setu_conformance.suite import when
from setu_conformance.values import Table, fresh_name, numbered

_SMALL: dict[str, Any] = {"batch_rows": 40, "batch_bytes": 2048}


def _with_null_cursor(table: Table) -> Table:
    return replace(table, rows=[*table.rows, {"id": 1000, "seq": None, "label": "no cursor"}])


class PositionTests(SourceHarness):
    @when(lambda suite: "parts" in suite.spec.policies)
    def test_parts_together_give_each_row_once(self) -> None:
        # Uneven keys, so that cutting by their range and cutting by their count differ.
        table = self._seeded(numbered([-(10**9), *range(-20, 200), 10**12]))
        with self._open(table.name) as (source, stream):
            parts = parts_of(source, setu.ReadRequest(stream=stream, **_SMALL))
        batches = [
            b for p in parts for b in self._read(table.name, position=p and stored(p), **_SMALL)
        ]
        assert ids_of(batches) == [row["id"] for row in table.rows]

    def test_positions_are_given_only_if_declared(self) -> None:
        name = self._seeded(numbered(range(200))).name
        with self._open(name) as (source, stream):
            parts = parts_of(source, setu.ReadRequest(stream=stream, **_SMALL))
        batches = [batch for part in parts for batch in self._read(name, position=part, **_SMALL)]
        gives_positions = any(batch.position is not None for batch in batches)
        assert gives_positions == bool({"resume", "bookmarks"} & {*self.spec.policies})

    @when(lambda suite: "resume" in suite.spec.policies)
    def test_resuming_from_every_position_gives_the_rows_that_follow(self) -> None:
        name = self._seeded(numbered(range(200))).name
        with self._open(name) as (source, stream):
            parts = parts_of(source, setu.ReadRequest(stream=stream, **_SMALL))
        for part in parts:
            batches = self._read(name, position=part, **_SMALL)
            for done, batch in enumerate(batches, 1):
                if batch.position is not None:
                    # Other batch sizes, as when a run is resumed with other settings.
                    rest = self._read(name, position=stored(batch.position), batch_rows=70)
                    assert ids_of(rest) == ids_of(batches[done:]), f"from {batch.position}"

    @when(lambda suite: "bookmarks" in suite.spec.policies)
    def test_a_read_from_the_last_position_gives_the_new_rows(self) -> None:
        name = self._seeded(numbered(range(200))).name
        bookmark = [batch.position for batch in self._read(name) if batch.position][-1]
        self.seed(numbered(range(230), name=name))
        found = ids_of(self._read(name, position=stored(bookmark)))
        assert not set(range(200, 230)) - set(found), "rows after the bookmark are missing"
        assert len(found) < 230, "the bookmark was ignored"

    @when(lambda suite: "cursor" in suite.spec.policies)
    def test_window_is_pushed_down_and_keeps_its_edges_and_nulls(self) -> None:
        table = self._seeded(_with_null_cursor(numbered(range(30))))
        with self._open(table.name) as (source, stream):
            low, high = pa.array([3, 6]).cast(stream.schema.field("seq").type)
            request = setu.ReadRequest(stream=stream, window=setu.Window("seq", low, high))
            parts = parts_of(source, request)
            found = ids_of(b for p in parts for b in source.read(replace(request, position=p)))
        assert not {*range(9, 21), 1000} - set(found), "rows inside the window are missing"
        assert len(found) < len(table.rows), "the window was not pushed down"

    @when(lambda suite: "cursor" in suite.spec.policies)
    def test_horizon_and_cursor_candidates_match_the_stream(self) -> None:
        table = self._seeded(numbered(range(30)))
        with self._open(table.name) as (source, stream):
            assert {name for name, _ in source.cursor_candidates(stream)} <= {*stream.schema.names}
            low = pa.scalar(3).cast(stream.schema.field("seq").type)
            horizon = source.horizon(stream, setu.Window("seq", low), None)
        assert horizon.high is None or horizon.high.as_py() == 9
        assert horizon.remaining in (None, 21)
        assert json.loads(json.dumps(horizon.memo)) == horizon.memo

    @when(lambda suite: "new files" not in suite.spec.policies)  # those take no cursor
    def test_incremental_copies_bring_each_row_once(self) -> None:
        name, sink = fresh_name(), Collector()
        for count in 10, 17, 17:  # row 10 ties with the first watermark
            table = self._seeded(_with_null_cursor(numbered(range(count), name=name)))
            [stats] = self._copy(name, sink, cursor="seq").streams
            assert_rows(sink.rows, table, self.as_text)
            if count == 10:  # else so few rows would all be read again, whatever the window
                with self._make(self.options(name)) as source:
                    options = setu.Options(streams=[name], mode="append", cursor="seq")
                    ends = source, sink.configured()
                    setu.set_watermark(*ends, options, self._host(), stats.watermark)
