"""The checks for a source."""

from __future__ import annotations

import operator
import random
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import pyarrow as pa
import pytest

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.connector import provides
from setu_conformance.memory import Collector
from setu_conformance.source.changes import ChangeSourceTests
from setu_conformance.source.harness import ids_of, rows_of
from setu_conformance.source.hashes import HashTests
from setu_conformance.source.positions import PositionTests
from setu_conformance.source.wire import WireTests
from setu_conformance.suite import each, when
from setu_conformance.values import (
    KINDS,
    SAMPLES,
    SPECIMEN,
    Table,
    fresh_name,
    numbered,
    oddly_named,
)

_OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WIDE_ROWS, _WIDE_BYTES = 4000, 4000


class SourceTests(PositionTests, ChangeSourceTests, HashTests, WireTests):
    """Set `kind`, and write `options` and `seed`."""

    def test_spec_matches_capabilities(self) -> None:
        with self._make(self.options(self._arrange())) as source:
            plugin = source.plugin
        assert isinstance(plugin, setu.Source), "it needs test, discover, read and close"
        assert ("parts" in self.spec.policies) == isinstance(plugin, setu.ResumePlanner)
        assert ("cursor" in self.spec.policies) == isinstance(plugin, setu.IncrementalSource)
        assert ("changes" in self.spec.policies) == isinstance(plugin, setu.ChangeSource)
        assert ("hashes" in self.spec.policies) == isinstance(plugin, setu.RangeHasher)
        assert ("bookmarks" in self.spec.policies) == isinstance(plugin, setu.BookmarkSource)
        assert self.spec.datasets == isinstance(plugin, setu.Definer)

    def test_discovery_gives_the_stream_and_its_columns(self) -> None:
        table = self._seeded(numbered(range(5)))
        with self._make(self.options(table.name)) as source:
            found = [stream for stream in source.discover() if stream.name == table.name]
        assert len(found) == 1
        declared = found[0].schema.names or list(table.columns)  # none: they come with the rows
        assert {*table.columns, *found[0].key} <= set(declared)

    def test_selection_reads_only_the_named_stream(self) -> None:
        first = self._seeded(numbered(range(3), "first"))
        second = self._seeded(numbered(range(5), "second", f"{first.name}_2"))
        for table in first, second:
            assert_rows(rows_of(self._read(table.name)), table, self.as_text)

    def test_selecting_an_unknown_stream_is_a_config_error(self) -> None:
        options = self.options(self._arrange())
        with self._make(options) as source, pytest.raises(setu.ConfigError, match="no_such_stream"):
            source.streams(["no_such_stream"])

    def test_an_empty_stream_gives_no_rows(self) -> None:
        assert rows_of(self._read(self._seeded(numbered([])).name)) == []

    def test_every_row_is_read_whatever_the_batch_size(self) -> None:
        table = self._seeded(numbered(range(50)))
        for size in 7, 25, 1000:
            found = rows_of(self._read(table.name, batch_rows=size))
            assert_rows(found, table, self.as_text, why=f"with batch_rows={size}")

    def test_equal_rows_all_arrive_and_a_key_is_unique(self) -> None:
        table = self._seeded(replace(numbered([1, 1, 2, 2, 2]), key=()))
        with self._open(table.name) as (source, stream):
            found = rows_of(source.read(setu.ReadRequest(stream=stream, batch_rows=2)))
        assert_rows(found, table, self.as_text)
        keys = {tuple(str(row[name]) for name in stream.key) for row in found}
        assert not stream.key or len(keys) == len(found), "Stream.key promises that rows differ"

    @each(lambda suite: [c for c in ("stream", "columns", "punctuation") if c not in suite.lacks])
    def test_awkward_names_are_kept(self, case: str) -> None:
        table = self._seeded(oddly_named(case))
        assert_rows(rows_of(self._read(table.name)), table, self.as_text)

    @each(lambda suite: suite._samples())
    def test_values_are_exact_or_refused(self, case: str) -> None:
        table = self._seeded(SAMPLES[case].table())
        try:
            batches = self._read(table.name)
        except setu.SetuError as error:
            if case in KINDS or SPECIMEN not in str(error):  # a stop must name the column
                raise
            return
        rejected = [each for batch in batches for each in batch.rejected]
        assert all(each.reasons for each in rejected), "a rejected row needs a reason"
        assert not (rejected and case in KINDS), "ordinary values may not be refused"
        fell_back = any(
            setu.is_text_fallback(field) for batch in batches for field in batch.data.schema
        )
        as_text = KINDS if fell_back else self.as_text
        assert_rows(rows_of(batches), table, as_text, refused=len(rejected))

    def test_hints_never_lose_rows(self) -> None:
        # A database's own collation would order, or equate, these otherwise than their bytes.
        labels = ["apple", "Banana", "banana", "cherry", "Éclair", "Zebra", None]
        rows = [{"id": n, "label": label} for n, label in enumerate(labels)]
        table = self._seeded(Table(fresh_name(), {"id": "int", "label": "text"}, rows))
        with self._open(table.name) as (source, stream):
            request = setu.ReadRequest(stream=stream)
            found = rows_of(source.read(replace(request, columns=("label",))))
            assert_rows(found, replace(table, columns={"label": "text"}), ())
            assert len(rows_of(source.read(replace(request, limit=3)))) >= 3
            for column, value in ("id", 3), ("label", "banana"):
                scalar = pa.scalar(value).cast(stream.schema.field(column).type)
                for op, holds in _OPERATORS.items():
                    where = setu.Comparison(column, op, scalar)  # type: ignore[arg-type]
                    kept = set(ids_of(source.read(replace(request, where=(where,)))))
                    due = [r for r in table.rows if r[column] is not None]
                    lost = [r for r in due if holds(r[column], value) and r["id"] not in kept]
                    assert not lost, f"where {column} {op} {value!r}"

    def test_batches_are_bounded_in_rows(self) -> None:
        batches = self._read(self._seeded(numbered(range(300))).name, batch_rows=20)
        assert max(map(len, batches)) <= 100, "keep batches near request.batch_rows"

    def test_reading_is_lazy_and_bounded_in_bytes(self) -> None:
        noise = random.Random(0).randbytes
        rows = [
            {"id": n, "label": "x" + noise(_WIDE_BYTES // 2 - 1).hex()} for n in range(_WIDE_ROWS)
        ]
        table = self._seeded(Table(fresh_name(), {"id": "int", "label": "text"}, rows))
        with self._open(table.name) as (source, stream):
            before = pa.total_allocated_bytes()
            tracemalloc.start()
            try:
                batches = source.read(setu.ReadRequest(stream=stream, batch_bytes=1 << 17))
                assert isinstance(batches, Iterator), "read must yield its batches"
                sizes = [next(batches).data.nbytes]
                held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
            finally:
                tracemalloc.stop()
            sizes += [batch.data.nbytes for batch in batches]
        assert median(sizes) <= 1 << 20, "keep batches near request.batch_bytes"
        assert held < _WIDE_ROWS * _WIDE_BYTES * 0.75, "the first batch loaded most of the stream"

    def test_a_read_can_be_abandoned(self) -> None:
        table = self._seeded(numbered(range(300)))
        with self._open(table.name) as (source, stream):
            request = setu.ReadRequest(stream=stream, batch_rows=20)
            batches = iter(source.read(request))
            next(batches)
            getattr(batches, "close", lambda: None)()
            assert_rows(rows_of(source.read(request)), table, self.as_text)

    def test_two_reads_do_not_disturb_each_other(self) -> None:
        table = self._seeded(numbered(range(100)))
        with self._open(table.name) as (source, stream):
            request = setu.ReadRequest(stream=stream, batch_rows=20)
            outer = iter(source.read(request))
            first = next(outer)
            assert_rows(rows_of(source.read(request)), table, self.as_text)
            assert_rows(rows_of([first, *outer]), table, self.as_text)

    def test_a_rate_limited_source_throttles(self) -> None:
        calls: list[None] = []
        with self._open(self._arrange()) as (source, stream):
            limit = source.rate_limit() if isinstance(source, setu.RateLimited) else None
            list(source.read(setu.ReadRequest(stream=stream, throttle=lambda: calls.append(None))))
        assert limit is None or calls, "call request.throttle() before each request"

    def test_a_verbatim_stream_has_the_columns_asked_for(self) -> None:
        table = self._seeded(numbered(range(5)))
        with self._open(table.name) as (source, stream):
            wanted = {"id", "seq", *stream.key}
            if isinstance(source, setu.VerbatimSource):
                stream = source.verbatim(stream, wanted)
                assert source.verbatim(stream, wanted) == stream, "it may be given its own result"
            found = rows_of(source.read(setu.ReadRequest(stream=stream)))
        assert wanted <= set(stream.schema.names)
        assert_rows(found, replace(table, columns={"id": "int", "seq": "int"}), self.as_text)

    @when(lambda suite: suite.spec.datasets)
    def test_a_definition_becomes_a_stream(self) -> None:
        table = self._seeded(numbered(range(5)))
        with self._make(self.options(table.name)) as source:
            [stream] = source.streams(query=self.query(table.name))
        with self._make(self.options(table.name)) as source:
            found = rows_of(source.plugin.read(setu.ReadRequest(stream=stream)))
        assert stream.definition
        assert set(table.columns) <= set(stream.schema.names)
        assert_rows(found, table, self.as_text)

    @when(lambda suite: provides(suite, "disconnect"))
    def test_a_dropped_connection_is_transient(self) -> None:
        table = self._seeded(numbered(range(100)))
        sink = Collector()

        def observe(event: setu.Event) -> None:
            if isinstance(event, setu.Started):
                self.disconnect()

        self._copy(table.name, sink, self._host(observe=observe))
        assert_rows(sink.rows, table, self.as_text)
