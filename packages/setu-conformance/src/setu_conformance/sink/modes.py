"""Checks of the write modes that a sink declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pytest

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.sink.harness import SinkHarness, feed, joined
from setu_conformance.suite import each, when
from setu_conformance.values import Table, fresh_name, numbered


def declared(*modes: str) -> Callable[[Any], list[str]]:
    return lambda suite: [mode for mode in modes if mode in suite.spec.modes]


def _versions(*rows: tuple[int | None, int | None, str], name: str | None = None) -> Table:
    """Rows of id, seq and label, from a source that promises no key."""
    table = numbered([], name=name)
    return replace(table, rows=[dict(zip(table.columns, r, strict=True)) for r in rows], key=())


class ModeTests(SinkHarness):
    @when(declared("append"))
    def test_append_adds_rows(self) -> None:
        first = replace(numbered([1, 2, 2, 3, 4]), key=())
        second = replace(numbered(range(3, 9), name=first.name), key=())
        self._copy(first, mode="append")
        self._copy(second, mode="append")
        self._expect(joined(first, second))

    @when(declared("overwrite"))
    def test_overwrite_replaces_rows_even_with_none(self) -> None:
        name = fresh_name()
        for version, ids in ("a", range(9)), ("b", range(5, 11)), ("c", ()):
            table = numbered(ids, version, name)
            self._copy(table, mode="overwrite")
            self._expect(table)

    @when(declared("overwrite"))
    def test_a_failed_overwrite_keeps_the_old_rows(self) -> None:
        old = numbered(range(5))
        self._copy(old, mode="overwrite")
        failing = feed(numbered(range(20), "b", old.name), fails_at=16)
        with pytest.raises(setu.FatalError, match="the kit's source"):
            self._copy(failing, mode="overwrite", commit_seconds=0)
        self._expect(old)
        new = numbered(range(3), "c", old.name)
        self._copy(new, mode="overwrite", restart=True)
        self._expect(new, "a restart must drop the staged rows")

    @each(declared(*setu.KEYED_MODES))
    def test_keyed_modes_update_insert_and_delete(self, case: str) -> None:
        old = numbered(range(6))
        new = numbered(range(3, 9), "b", old.name)
        self._copy(old, mode=case)
        self._copy(new, mode=case)
        self._expect(joined(numbered(range(3)), new) if case == "upsert" else new)

    @each(declared(*setu.KEYED_MODES))
    def test_the_last_version_of_a_key_wins(self, case: str) -> None:
        rows = (1, 0, "old"), (2, 0, "old"), (1, 0, "z"), (1, 0, "new"), (2, 0, "new")
        table = _versions(*rows)
        self._copy(table, mode=case, key=["id"])
        self._expect(_versions(*rows[3:], name=table.name))

    @each(declared("upsert"))
    def test_the_highest_cursor_wins(self, case: str) -> None:
        best = (1, 9, "highest"), (2, 9, "highest")
        table = _versions(*best, (1, 3, "lower"), (2, None, "null"), (2, 5, "lower"))
        self._copy(table, mode=case, key=["id"], cursor="seq")
        self._expect(_versions(*best, name=table.name))

    @each(declared(*setu.KEYED_MODES))
    def test_composite_keys_are_whole_and_never_null(self, case: str) -> None:
        name = fresh_name()
        for label in "a", "b":
            good = (1, 1, label), (1, 2, label), (2, 1, label)
            table = _versions(*good, (1, None, label), name=name)
            assert self._copy(table, mode=case, key=["id", "seq"]).rows_quarantined == 1
            self._expect(_versions(*good, name=name))

    @each(declared("upsert"))
    def test_text_keys_differ_by_case_and_accent(self, case: str) -> None:
        table = replace(_versions((1, 0, "e"), (2, 0, "E"), (3, 0, "é")), key=("label",))
        for _ in range(2):
            self._copy(table, mode=case)
        self._expect(table)

    @when(declared("scd2"))
    def test_scd2_keeps_history_and_adds_none_for_unchanged_rows(self) -> None:
        old = numbered([1, 2, 3])
        new = joined(numbered([1]), numbered([2], "b", old.name))
        for table in old, new, new:
            self._copy(table, mode="scd2")
        rows = list(self.read(old.name))
        assert_rows(rows, joined(old, numbered([2], "b")), self.as_text)
        self._expect(new)
        by_label = {row["label"]: row for row in rows}
        assert all(row["valid_from"] for row in rows)
        assert by_label["a 2"]["valid_to"] == by_label["b 2"]["valid_from"]

    @each(declared("append", "upsert"))
    def test_incremental_copies_bring_each_row_once(self, case: str) -> None:
        name = fresh_name()
        for count in 10, 17, 17:  # row 10 ties with the first watermark
            table = numbered(range(count), name=name)
            self._copy(table, mode=case, cursor="seq")
            self._expect(table)

    @each(lambda suite: declared("overwrite")(suite) and declared("append", "upsert")(suite))
    def test_a_checker_tells_lost_rows_from_deleted_old_ones(self, case: Any) -> None:
        name = fresh_name()
        with self._make(self.options(name)) as sink:
            if not isinstance(sink.plugin, setu.TargetChecker):
                return
        for count in 10, 20:
            [plan] = self._copy(numbered(range(count), name=name), mode=case, cursor="seq").plans
        now = datetime.now(UTC)
        target = setu.Target(stream=plan.target, mode=case, scope=plan.scope, started_at=now)
        for left, is_loss in (range(18, 20), False), (range(10), True):
            self._copy(numbered(left, name=name), mode="overwrite", name="another copy")
            with self._make(self.options(name)) as sink:
                assert isinstance(sink.plugin, setu.TargetChecker)
                assert bool(sink.plugin.check_target(target)) == is_loss, f"with the rows {left}"

    @each(lambda suite: suite.spec.modes)
    def test_parts_can_be_written_in_parallel(self, case: str) -> None:
        table = numbered(range(36))
        self._copy(feed(table, parts=3), mode=case, parallel=3, batch_rows=6, commit_seconds=0)
        self._expect(table)
