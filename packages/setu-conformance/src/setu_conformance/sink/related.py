"""Checks of targets that have foreign keys, to each other or to themselves."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pytest

import setu
from setu_conformance.crash import Crash, CrashError
from setu_conformance.memory import Feeds
from setu_conformance.sink.harness import feed
from setu_conformance.sink.jobs import JobTests
from setu_conformance.suite import each
from setu_conformance.values import Table, fresh_name, numbered


def _modes(suite: Any, *wanted: str) -> list[str]:
    offered = suite.create_tree_target is not RelatedTests.create_tree_target
    return [mode for mode in suite.spec.modes if offered and mode in wanted]


class RelatedTests(JobTests):
    def create_tree_target(self, name: str) -> None:
        """Optional: as `create_linked_targets`, one table whose `seq` refers to its own `id`."""
        raise NotImplementedError

    @each(lambda suite: _modes(suite, "overwrite", "merge"))
    def test_related_tables_lose_their_old_rows_together(self, case: str) -> None:
        parent, child = fresh_name(), fresh_name()
        self.create_linked_targets(parent, child)
        old = numbered([0, 1], name=parent), numbered(range(6), name=child)
        new = numbered([1, 2], "b", parent), numbered(range(3, 9), "b", child)
        self._copy_together(old, case)
        with pytest.raises(CrashError):
            self._copy_together(new, case, Crash("before finalize_related"))
        for table in old if case == "overwrite" else ():
            self._expect(table, "a table was replaced before the others were loaded")
        self._copy_together(new, case)
        for table in new:
            self._expect(table, "related tables must end as a mirror")

    @each(lambda suite: _modes(suite, "append", "upsert", "merge"))
    def test_a_row_may_come_before_its_parent_and_an_orphan_is_refused(self, case: str) -> None:
        table = numbered(range(10))
        self.create_tree_target(table.name)
        ring = [{**row, "seq": (row["id"] + 5) % 9} for row in table.rows[:9]]
        orphan = {**table.rows[9], "seq": 99}
        stats = self._copy(replace(table, rows=[orphan, *ring]), mode=case, commit_seconds=0)
        assert (stats.rows_written, stats.rows_quarantined) == (9, 1)
        self._expect(replace(table, rows=ring))

    def _copy_together(
        self, tables: tuple[Table, ...], mode: str, crash: Crash | None = None
    ) -> None:
        source = Feeds([feed(table) for table in reversed(tables)]).configured()
        with self._make(self.options(tables[0].name)) as made:
            sink = replace(made, plugin=crash.around(made.plugin)) if crash else made
            setu.copy(source, sink, self._settings(mode=mode, parallel=2), self._host())
