"""The checks for a sink."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal
from operator import attrgetter
from typing import Any, cast

import pyarrow as pa

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.memory import Collector, CsvFeed, Feed
from setu_conformance.sink.changes import ChangeSinkTests
from setu_conformance.sink.checkpoints import keeps_checkpoints, target_for
from setu_conformance.sink.harness import joined
from setu_conformance.sink.model import ModelTests
from setu_conformance.sink.modes import ModeTests
from setu_conformance.sink.related import RelatedTests
from setu_conformance.suite import each
from setu_conformance.values import (
    KINDS,
    ODD_NAMES,
    SAMPLES,
    SPECIMEN,
    Table,
    fresh_name,
    numbered,
    oddly_named,
    punctuated,
)

# A narrow type and a value of it, then a wider type and a value that only it holds.
_WIDENINGS: dict[str, tuple[pa.DataType, Any, pa.DataType, Any]] = {
    "int": (pa.int8(), 100, pa.int64(), 3_000_000_000),
    "decimal": (pa.decimal128(10, 2), Decimal("1.25"), pa.decimal128(12, 3), Decimal("1.239")),
}


def _widenings(suite: Any) -> list[str]:
    return [kind for kind in _WIDENINGS if kind in suite.kinds]


def _widening(kind: str) -> tuple[Table, list[pa.RecordBatch]]:
    """Three rows, as a narrow piece and a wide one. Only the last row needs the width."""
    narrow, small, wide, large = _WIDENINGS[kind]
    rows = [{"id": n, "value": value} for n, value in enumerate((small, small, large))]
    pieces = [
        pa.RecordBatch.from_pylist(some, pa.schema({"id": pa.int64(), "value": type}))
        for some, type in ((rows[:1], narrow), (rows[1:], wide))
    ]
    return Table(fresh_name(), {"id": "int", "value": kind}, rows), pieces


def _growing(suite: Any) -> list[str]:
    """The first declared mode in which the rows of two runs add up."""
    return [mode for mode in suite.spec.modes if mode in ("append", "upsert")][:1]


class SinkTests(ModeTests, ChangeSinkTests, RelatedTests, ModelTests):
    """Set `kind`, and write `options` and `read`."""

    def test_spec_matches_capabilities(self) -> None:
        with self._make(self.options(fresh_name())) as sink:
            plugin = sink.plugin
        assert isinstance(plugin, setu.Sink), "it needs test, create_or_migrate_schema, open, close"
        assert keeps_checkpoints(self) == isinstance(plugin, setu.Transactional)
        deferred = {"overwrite", "merge", "scd2"} & set(self.spec.modes)
        assert not deferred or isinstance(plugin, setu.StreamFinalizer), "these need finalize"
        assert not isinstance(plugin, setu.JobPlanner) or isinstance(plugin, setu.TargetPlanner)
        assert not self.spec.changes or keeps_checkpoints(self), "changes need Transactional"

    def test_rows_land_with_no_column_added(self) -> None:
        table = numbered(range(10))
        assert self._copy(table).rows_written == 10
        self._expect(table)
        allowed = {*table.columns, *(("valid_from", "valid_to") * ("scd2" in self.spec.modes[:1]))}
        assert {name for row in self.read(table.name) for name in row} == allowed

    def test_rows_offered_as_csv_land_unchanged(self) -> None:
        table = punctuated()
        data = table.to_arrow()
        data = data.cast(data.schema.set(0, data.schema[0].with_nullable(False)))
        assert self._copy(CsvFeed(table.name, [data])).rows_written == len(table.rows)
        self._expect(table)

    def test_read_options_lead_its_source_to_the_rows(self) -> None:
        """As `setu verify` reads a target, where a first read took text for numbers."""
        rows = [{"id": n, "label": label} for n, label in enumerate(["1.50", "2", None])]
        table = Table(fresh_name(), {"id": "int", "label": "text"}, rows)
        options = self.options(table.name)
        with self._make(options) as sink:
            if not (read_back := sink.capability(setu.ReadBackSink)):
                return
            [plan] = self._copy(table).plans
            added = read_back.read_options(plan.target, plan.location, text=["label"])
        spec = self.registry.spec("source", self.kind)
        locators = {"url", "path"}
        shared = {*spec.config.model_fields, *locators}
        shared -= locators if locators & added.keys() else set()
        options = {**{k: v for k, v in options.items() if k in shared}, **added, "kind": self.kind}
        with self.registry.source(options) as source:
            streams = [each.qualified_name for each in source.discover() if each.name == table.name]
            settings = setu.Options(streams=streams, mode="append")
            setu.copy(source, (found := Collector()).configured(), settings, self._host())
        assert_rows(found.rows, table, self.as_text, why=f"its source, given {added}, misreads it")

    def test_an_empty_stream_writes_no_rows(self) -> None:
        table = numbered([])
        assert self._copy(table).status == "succeeded"
        self._expect(table)

    def test_streams_stay_apart(self) -> None:
        prefix = fresh_name().ljust(59, "x")  # staging named by cutting these would collide
        tables = numbered(range(3), "a", f"{prefix}1"), numbered(range(5), "b", f"{prefix}2")
        for table in tables:
            self._copy(table)
        for table in tables:
            self._expect(table)

    def test_planning_touches_nothing_and_sees_the_target(self) -> None:
        table = numbered(range(3))
        target = target_for(table, self.spec.modes[0])
        self._copy(table, dry_run=True)
        assert not list(self.read(table.name))
        with self._planned(target) as sink:
            if not isinstance(sink, setu.TargetPlanner):
                return
            assert not sink.plan_target(target).has_rows
        self._copy(table)
        with self._planned(target) as sink:
            plan = sink.plan_target(target)
        assert plan.has_rows
        assert plan.identity is not None, "an identity of None says that there is no target"
        self._expect_same_plans(target)

    def _expect_same_plans(self, target: setu.Target) -> None:
        """`plan_targets` and `create_or_migrate_schema` must answer as `plan_target` does."""
        absent = target_for(numbered([]), target.mode)
        with self._planned(target) as sink:
            if isinstance(sink, setu.JobPlanner):
                together = list(sink.plan_targets([absent, target]))
                apart = [cast(Any, sink).plan_target(each) for each in (absent, target)]
                assert together == apart, "give what plan_target gives, in the order asked"
        with self._writable(target) as (sink, target):
            if given := sink.create_or_migrate_schema(target):
                facts = attrgetter("identity", "has_rows", "has_staging")
                why = "create_or_migrate_schema describes the target otherwise than plan_target"
                assert facts(given) == facts(sink.plan_target(target)), why

    @each(lambda suite: [case for case in ODD_NAMES if case not in suite.lacks])
    def test_awkward_names_are_kept_or_refused(self, case: str) -> None:
        table = oddly_named(case)
        try:
            self._copy(table)
        except setu.ConfigError:
            table = replace(table, rows=[])
        self._expect(table)

    @each(lambda suite: suite._samples())
    def test_values_are_exact_or_refused(self, case: str) -> None:
        table = SAMPLES[case].table()
        try:
            stats = self._copy(table, batch_rows=3)
        except setu.ConfigError as error:
            if case in KINDS or SPECIMEN not in str(error):  # a stop must name the column
                raise
            return
        assert all(each.reasons for each in self._rejects), "a refused row needs a reason"
        assert case not in KINDS or not list(self._rejects), "ordinary values may not be refused"
        self._expect(table, refused=stats.rows_quarantined)

    @each(_growing)
    def test_columns_are_added_and_never_dropped(self, case: str) -> None:
        first = numbered([1, 2])
        columns = {"extra": "text", "id": "int", "seq": "int"}
        second = Table(first.name, columns, [{"extra": "new", "id": 3, "seq": 1}])
        self._copy(first, mode=case)
        self._copy(second, mode=case)
        self._expect(replace(joined(first, second), columns={**first.columns, **columns}))

    @each(lambda suite: suite.spec.modes)
    def test_a_column_can_appear_in_mid_stream(self, case: str) -> None:
        first = numbered(range(6))
        rows = [{**row, "extra": "new"} for row in numbered(range(6, 9)).rows]
        second = Table(first.name, {**first.columns, "extra": "text"}, rows)
        self._copy(Feed(first.name, [first.to_arrow(), second.to_arrow()]), mode=case)
        self._expect(joined(first, second))

    @each(_widenings)
    def test_types_widen_in_mid_stream(self, case: str) -> None:
        table, pieces = _widening(case)
        self._copy(Feed(table.name, pieces))
        self._expect(table)

    @each(lambda suite: _growing(suite) and _widenings(suite))
    def test_a_narrow_target_never_rounds(self, case: str) -> None:
        (table, (narrow, wide)), [mode] = _widening(case), _growing(self)
        self._copy(Feed(table.name, [narrow]), mode=mode)
        stats = self._copy(Feed(table.name, [wide]), mode=mode, on_schema_change="quarantine")
        assert stats.rows_quarantined <= 1, "a row that fits was refused"
        self._expect(table, refused=stats.rows_quarantined)
