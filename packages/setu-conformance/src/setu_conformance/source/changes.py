"""Checks of a source that gives its changes."""

from __future__ import annotations

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

import setu
from setu import Operation
from setu_conformance.compare import assert_rows
from setu_conformance.source.change_log import Change, LogHarness, batches_of, inserts, replayed
from setu_conformance.source.harness import ids_of, rows_of
from setu_conformance.suite import each, when
from setu_conformance.values import KINDS, SAMPLES, Table, fresh_name, numbered


def _has_changes(suite: Any) -> bool:
    return "changes" in suite.spec.policies


def _every_value(cases: list[str]) -> Table:
    """A column for each kind and a row for each value, so that a refusal costs only that value."""
    columns = {"id": "int", **{f"a_{SAMPLES[case].kind}": SAMPLES[case].kind for case in cases}}
    cells = [(f"a_{SAMPLES[case].kind}", value) for case in cases for value in SAMPLES[case].values]
    rows = [{**dict.fromkeys(columns), "id": n, name: v} for n, (name, v) in enumerate(cells)]
    return Table(fresh_name(), columns, rows)


class ChangeSourceTests(LogHarness):
    @when(_has_changes)
    def test_changes_of_the_captured_streams_arrive_in_order(self) -> None:
        table, other = numbered([2, 3, 4]), self._seeded(numbered([1]))
        one, two = numbered([1, 2], "b").rows
        with self._captured(table) as log:
            self.change([*inserts(table, [one]), *inserts(other, [two])])
            self.change([Change(table, Operation.UPDATE, 1, {"label": "c"})])
            self.change(
                [
                    Change(table, Operation.DELETE, 1),
                    Change(table, Operation.DELETE, 2),
                    *inserts(table, [two]),
                    Change(table, Operation.UPDATE, 3, {"label": "b 3"}),
                ]
            )
            items, _ = log.read(batch_rows=2)
        batches = batches_of(items)
        assert {batch.stream for batch in batches} == {log.request.streams[0].qualified_name}
        assert [int(row["id"]) for row in rows_of(batches)] == [1, 1, 1, 2, 2, 3]
        final = replace(table, rows=[*numbered([2, 3], "b").rows, table.rows[2]])
        assert_rows(replayed(table, items), final, self.as_text)
        places = []
        for batch in batches:
            for name in "log_positions", "log_times":
                column = getattr(batch, name)
                assert len(column or ()) == len(batch), f"give `{name}` for each row"
            places += batch.log_positions.to_pylist()  # type: ignore[union-attr]
        assert places == sorted(places), "`log_positions` must sort in the order of the log"

    @when(_has_changes)
    def test_changed_rows_are_whole_and_a_new_key_deletes_the_old(self) -> None:
        # Too large and too random for a database to keep in the row, or to log when unchanged.
        row = {"id": 1, "seq": 0, "label": "x" + random.Random(0).randbytes(50_000).hex()}
        table = replace(numbered([]), rows=[row])
        with self._captured(table) as log:
            for values in {"seq": 1}, {"id": 2}:
                self.change([Change(table, Operation.UPDATE, 1, values)])
                row = row | values
                found = replayed(replace(table, rows=[{"id": 1}]), log.read()[0])
                assert_rows(found, replace(table, rows=[row]), self.as_text)

    @when(lambda suite: _has_changes(suite) and "truncate" not in suite.lacks)
    def test_a_truncate_arrives_in_its_place(self) -> None:
        table, later = numbered([1, 2]), numbered([3])
        with self._captured(table) as log:
            self.change([Change(table, Operation.TRUNCATE)])
            self.change(inserts(table, later.rows))
            assert_rows(replayed(table, log.read()[0]), later, self.as_text)

    @each(lambda suite: ["ordinary", "awkward"] * _has_changes(suite))
    def test_the_log_gives_the_values_that_a_read_gives(self, case: str) -> None:
        table = _every_value([n for n in self._samples() if n in KINDS or case == "awkward"])
        twins = [{**row, "id": row["id"] + 1000} for row in table.rows]
        with self._captured(table) as log:
            read = self._read(table.name)
            self.change(inserts(table, twins))
            logged = batches_of(log.read()[0])
        kept = {n + 1000 for n in ids_of(read)}
        fields = [field for batch in logged for field in batch.data.schema]
        as_text = KINDS if any(map(setu.is_text_fallback, fields)) else self.as_text
        assert_rows(
            rows_of(logged), replace(table, rows=[r for r in twins if r["id"] in kept]), as_text
        )
        assert len(rows_of(logged)) + sum(len(b.rejected) for b in logged) == len(twins)
        declared = {field.name: field.type for field in log.request.streams[0].schema}
        other = [f for f in fields if declared.get(f.name, f.type) != f.type]
        assert all(map(setu.is_text_fallback, other)), (
            f"the log has other types than a read: {other}"
        )

    @when(_has_changes)
    def test_a_boundary_never_splits_a_transaction(self) -> None:
        tables, rows = (numbered([0]), numbered([0])), numbered(range(1, 61)).rows
        with self._captured(*tables) as log:
            self.change([one for row in rows for each in tables for one in inserts(each, [row])])
            items, _ = log.read(batch_rows=5)
        sizes = [len(item) if isinstance(item, setu.Batch) else 0 for item in items]
        given = zip(items, accumulate(sizes), strict=True)
        cuts = {count for item, count in given if isinstance(item, setu.Boundary)}
        assert cuts - {0} == {120}, "a boundary lies inside the transaction"
        assert max(sizes) <= 25, "keep batches near request.batch_rows"
        for table in tables:
            assert ids_of(batches_of(items, table)) == list(range(1, 61))

    @when(_has_changes)
    def test_changes_resume_from_a_boundary(self) -> None:
        table, position = numbered([0]), None
        with self._captured(table) as log:
            for ids in [], [1, 2], [3], []:
                if ids:
                    self.change(inserts(table, numbered(ids).rows))
                items, position = log.read(position)
                assert ids_of(batches_of(items)) == ids, "a boundary gives exactly what follows it"

    @when(_has_changes)
    def test_a_mark_lies_between_the_copy_and_later_changes(self) -> None:
        table = numbered([0])
        with self._captured(table) as log:
            self.change(inserts(table, numbered([1]).rows))
            with log.open() as made:
                source = made.plugin
                marking = isinstance(source, setu.SnapshotMarker)
                marks = cast(Any, source).mark_snapshots(log.request) if marking else {}
            kept = {n: replace(m, memo=json.loads(json.dumps(m.memo))) for n, m in marks.items()}
            self.change(inserts(table, numbered([2]).rows))
            items, _ = log.read(marks=kept)
        batches = batches_of(items)
        assert ids_of(batches) == ([2] if marking else [1, 2]), "give just what follows the mark"
        assert not [each for each in items if isinstance(each, setu.Resnapshot)], (
            "nothing was altered"
        )
        for mark in marks.values():
            first = cast(Any, batches[0].log_positions)[0].as_py()
            assert mark.log_position < first, "`log_position` must sort before later changes"

    @when(_has_changes)
    def test_changes_are_kept_until_they_are_acknowledged(self) -> None:
        table, why = numbered([0]), "changes that the destination had not committed are gone"
        with self._captured(table) as log, ThreadPoolExecutor(1) as elsewhere:

            def acknowledge(source: setu.ChangeSource) -> None:
                elsewhere.submit(source.acknowledge, log.request.name, committed).result()

            self.change(inserts(table, numbered([1]).rows))
            _, committed = log.read()
            self.change(inserts(table, numbered([2]).rows))
            assert ids_of(batches_of(log.read(acknowledge=acknowledge)[0])) == [1, 2], why
            assert ids_of(batches_of(log.read(committed)[0])) == [2], why

    @when(_has_changes)
    def test_a_lost_position_is_an_error_and_never_a_jump(self) -> None:
        table = numbered([0])
        with self._captured(table) as log:
            self.change(inserts(table, numbered([1]).rows))
            with log.open() as made:
                source: Any = made.plugin
                source.stop_changes(log.request.name)
                problems = source.check_changes(log.request)
            if problems:
                assert "--full-refresh" in " ".join(problems), "offer the remedy"
            else:  # the log is the server's own, and outlives its readers
                assert ids_of(batches_of(log.read()[0])) == [1], "it jumped ahead"
