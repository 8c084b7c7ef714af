"""Checks of a sink in a job of several targets, and with a table that needs only one commit."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from typing import Any

import pytest

import setu
from setu_conformance.crash import Crash
from setu_conformance.memory import Feeds
from setu_conformance.sink.checkpoints import checkpoint_for, keeps_checkpoints, target_for
from setu_conformance.sink.delivery import DeliveryTests
from setu_conformance.sink.harness import feed, joined
from setu_conformance.suite import each, when
from setu_conformance.values import fresh_name, numbered


def _finalizes(suite: Any) -> bool:
    return keeps_checkpoints(suite) and "overwrite" in suite.spec.modes


class JobTests(DeliveryTests):
    def create_linked_targets(self, parent: str, child: str) -> None:
        """Optional: make two empty tables of `id` (the key), `seq` (integers) and `label` (text).

        The child's `seq` is a foreign key to the parent's `id`.
        """
        raise NotImplementedError

    @when(lambda suite: suite.create_linked_targets is not JobTests.create_linked_targets)
    def test_a_parent_table_is_loaded_before_its_child(self) -> None:
        prefix, mode = fresh_name(), self.spec.modes[0]
        child, parent = numbered(range(6), name=f"{prefix}a"), numbered([0, 1], name=f"{prefix}b")
        self.create_linked_targets(parent.name, child.name)
        targets = target_for(parent, mode), target_for(child, mode)
        with self._planned(*targets) as sink:
            above, below = map(sink.plan_target, targets)
        assert above.name in below.depends_on, "depends_on needs the `name` of the parent's plan"
        assert below.name not in above.depends_on, "a parent does not depend on its child"
        with self._make(self.options(child.name)) as sink:
            source = Feeds([feed(child), feed(parent)]).configured()
            setu.copy(source, sink, self._settings(parallel=2), self._host())
        self._expect(parent)
        self._expect(child)

    @each(lambda suite: suite.spec.modes if _finalizes(suite) else ())
    def test_a_crash_in_a_small_table_keeps_the_guarantee(self, case: str) -> None:
        """Its rows are committed only at the end, by a `FinalizingWriter` if there is one."""
        old = numbered(range(2))
        new = numbered(range(2 if case == "append" else 1, 4), "b", old.name)
        kept = {"append": old.rows, "upsert": old.rows[:1]}.get(case, ())
        expected, run_id = joined(replace(old, rows=kept), new), None
        self._copy(old, mode=case)
        for step in "during finalize", "after finalize":
            run_id = self._crash(feed(new), Crash(step), {"mode": case}) or run_id
            self._expect_whole(old, expected, case, f"after a crash {step}")
        self._copy(new, mode=case, run_id=run_id)
        self._expect_delivered(expected, case)

    @when(_finalizes)
    def test_a_stale_writer_cannot_replace_a_small_table(self) -> None:
        old = numbered(range(3))
        self._copy(old, mode="overwrite")
        with self._planned(target := target_for(old, "overwrite")) as stale:
            target = replace(target, token=stale.claim([target.scope])[target.scope])
            stale.create_or_migrate_schema(target)
            with closing(stale.open(setu.WriteRequest(targets=(target,)))) as writer:
                stale.release([target.scope])
                with self._claimed(target):
                    pass
                checkpoint = checkpoint_for(target, step=b"1")
                with pytest.raises(setu.FencedError):  # noqa: PT012
                    writer.write(setu.Batch(numbered([7], "b").to_arrow()))
                    if isinstance(writer, setu.FinalizingWriter):
                        writer.finalize(setu.FinalizeRequest(target=target, checkpoint=checkpoint))
                    else:
                        writer.commit(checkpoint)
        self._expect(old)

    def test_finishing_a_job_again_changes_no_row(self) -> None:
        table = numbered(range(3))
        [plan] = self._copy(table).plans
        target = replace(target_for(table, self.spec.modes[0]), scope=plan.scope)
        with self._writable(target) as (sink, target):
            for _ in range(2 * isinstance(sink, setu.JobFinalizer)):
                sink.finalize_job([target])
        self._expect(table, "finalize_job must be safe to repeat")
