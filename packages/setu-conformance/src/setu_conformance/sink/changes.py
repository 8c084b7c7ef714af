"""Checks of a sink that takes changes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

import setu
from setu import Operation
from setu_conformance.compare import assert_rows
from setu_conformance.crash import Crash
from setu_conformance.memory import LogFeed
from setu_conformance.sink.checkpoints import checkpoint_for, keeps_checkpoints, target_for
from setu_conformance.sink.delivery import DeliveryTests
from setu_conformance.sink.harness import joined
from setu_conformance.sink.modes import declared
from setu_conformance.suite import each
from setu_conformance.values import Table, numbered

INSERT, UPDATE, DELETE, TRUNCATE = Operation


def _modes(suite: Any) -> list[str]:
    return declared("merge", "scd2")(suite) if suite.spec.changes else []


def _batch(table: Table, version: str, *changes: tuple[Operation, int | None]) -> setu.Batch:
    """As a log gives them: a delete has only its key, and a truncate no values."""
    blank = dict.fromkeys(table.columns)
    rows = [
        numbered([n or 0], version).rows[0] if code in (INSERT, UPDATE) else {**blank, "id": n}
        for code, n in changes
    ]
    operations = pa.array([code.value for code, _ in changes], pa.int8())
    return setu.Batch(
        replace(table, rows=rows).to_arrow(), operations=operations, stream=table.name
    )


class ChangeSinkTests(DeliveryTests):
    @contextmanager
    def _applying(self, mode: Any, *tables: Table) -> Iterator[tuple[Any, setu.Checkpoint]]:
        """Copy the tables, then give one writer of changes for them all, and a checkpoint."""
        for table in tables:
            self._copy(table, mode=mode)
        targets = [replace(target_for(table, mode), changes=True) for table in tables]
        with self._planned(*targets) as sink:
            tokens = sink.claim([target.scope for target in targets])
            try:
                targets = [replace(target, token=tokens[target.scope]) for target in targets]
                for target in targets:
                    sink.create_or_migrate_schema(target)
                with closing(sink.open(setu.WriteRequest(targets=tuple(targets)))) as writer:
                    yield writer, checkpoint_for(targets[0], position=b"1")
            finally:
                sink.release(list(tokens))

    @each(lambda suite: declared("upsert", "scd2")(suite) if suite.spec.replaces_children else [])
    def test_a_parent_keeps_only_the_rows_that_it_brings(self, case: Any) -> None:
        def children(*pairs: tuple[int, int]) -> Table:
            rows = [{"id": parent, "seq": place, "label": "a"} for parent, place in pairs]
            return replace(blank, rows=rows, key=("id", "seq"))

        blank = numbered([])
        old = children((1, 0), (1, 1), (1, 2), (2, 0), (3, 0), (3, 1), (4, 0))
        # A parent may come twice in a run, and may have no rows.
        batches = ([1, 2], children((1, 0), (1, 1))), ([1], children((1, 0))), ([4], children())
        self._copy(old, mode=case)
        target = replace(target_for(old, case), parent_key=("id",))
        with self._writable(target) as (sink, target):
            sink.create_or_migrate_schema(target)
            with closing(sink.open(setu.WriteRequest(targets=(target,)))) as writer:
                for parents, new in batches:
                    data = new.to_arrow()
                    whole = pa.record_batch([pa.array(parents, data["id"].type)], ["id"])
                    assert writer.write(setu.Batch(data, parents=whole)).rows == len(new.rows)
                if keeps_checkpoints(self):
                    writer.commit(checkpoint_for(target))
            if isinstance(sink, setu.StreamFinalizer):
                sink.finalize(setu.FinalizeRequest(target=target))
        found = sorted((int(row["id"]), int(row["seq"])) for row in self._current(old.name))
        assert found == [(1, 0), (3, 0), (3, 1)]
        assert case != "scd2" or len(list(self.read(old.name))) == len(old.rows)

    @each(_modes)
    def test_changes_are_applied_in_order(self, case: str) -> None:
        table = numbered([2, 3, 4, 5])
        first = (INSERT, 1), (UPDATE, 1), (DELETE, 1), (DELETE, 2), (INSERT, 2), (UPDATE, 3)
        # A log overlaps the snapshot: it may insert a row that is there, or miss one that is not.
        second = (DELETE, 3), (INSERT, 4), (UPDATE, 6), (DELETE, 7)
        with self._applying(case, table) as (writer, checkpoint):
            for changes in first, second:
                assert writer.write(_batch(table, "b", *changes)).rows == len(changes)
            writer.commit(checkpoint)
            self._expect(joined(numbered([2, 4, 6], "b"), numbered([5], name=table.name)))
        if case == "scd2":
            assert {"a 2", "a 3", "a 4"} <= {row["label"] for row in self.read(table.name)}

    @each(_modes)
    def test_a_truncate_removes_only_what_came_before_it(self, case: str) -> None:
        table = numbered([1, 2])
        with self._applying(case, table) as (writer, checkpoint):
            writer.write(_batch(table, "b", (INSERT, 3)))
            writer.write(_batch(table, "b", (INSERT, 4), (TRUNCATE, None), (INSERT, 2)))
            writer.commit(checkpoint)
        self._expect(numbered([2], "b", table.name))

    @each(lambda suite: _modes(suite) if suite.spec.commits_apart else [])
    def test_a_crash_before_the_position_is_saved_repeats_no_change(self, case: str) -> None:
        table = numbered([0])
        source = LogFeed(table.name, [table.to_arrow()])
        options: dict[str, Any] = {"mode": case, "cdc": True, "commit_seconds": 3600}
        self._copy(source, **options)
        source.log = [_batch(table, version, (UPDATE, 0)) for version in "bc"]
        self._crash(source, Crash("after commit"), options)
        assert self._copy(source, **options).rows_written == 0, "the table forgot its checkpoint"
        self._expect(numbered([0], "c", table.name))

    @each(lambda suite: [] if suite.spec.commits_apart else _modes(suite))
    def test_changes_to_several_targets_commit_together(self, case: str) -> None:
        tables = numbered([1, 2]), numbered([1, 3])
        with self._applying(case, *tables) as (writer, checkpoint):
            for table in tables:
                writer.write(_batch(table, "b", (DELETE, 1), (UPDATE, table.rows[1]["id"])))
            writer.commit(checkpoint)
            for table in tables:
                writer.write(_batch(table, "c", (TRUNCATE, None), (INSERT, 9)))
        for table in tables:
            committed = numbered([table.rows[1]["id"]], "b", table.name)
            self._expect(committed, "the first epoch was committed, and the second was not")

    @each(_modes)
    def test_a_crash_in_a_capture_shows_only_whole_transactions(self, case: str) -> None:
        table = numbered([0])
        source = LogFeed(table.name, [table.to_arrow()])
        options: dict[str, Any] = {"mode": case, "cdc": True, "commit_seconds": 0}
        self._copy(source, **options)
        source.log = [_batch(table, "a", (DELETE, n), (INSERT, n + 1)) for n in range(3)]
        for step, committed in ("during commit", 0), ("after commit", 1), ("after write", 1):
            self._crash(source, Crash(step), options)
            self._expect(numbered([committed], name=table.name), f"after a crash {step}")
        assert self._copy(source, **options).rows_read == 4, "the position was not committed"
        self._expect(numbered([3], name=table.name))
        if case == "scd2":
            assert_rows(self.read(table.name), numbered(range(4)), self.as_text)
