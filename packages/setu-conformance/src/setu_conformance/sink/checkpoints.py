"""Checks of a sink that keeps checkpoints: storing them, claims and fencing."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.crash import between_calls
from setu_conformance.sink.harness import SinkHarness
from setu_conformance.suite import when
from setu_conformance.values import Row, Table, numbered


def keeps_checkpoints(suite: Any) -> bool:
    return bool(suite.spec.guarantee != "at-least-once")


def target_for(table: Table, mode: setu.Mode) -> setu.Target:
    return setu.Target(
        stream=setu.Stream(table.name, table.to_arrow().schema, key=table.key),
        mode=mode,
        scope=secrets.token_hex(12),
        started_at=datetime.now(UTC),
        replace=mode == "overwrite",
    )


def checkpoint_for(target: setu.Target, **entries: bytes | None) -> setu.Checkpoint:
    assert target.token is not None
    return setu.Checkpoint(target.scope, target.token, entries)


def _entries(sink: Any, target: setu.Target) -> dict[str, bytes]:
    return dict(sink.load([target.scope]).get(target.scope, {}))


class CheckpointTests(SinkHarness):
    @contextmanager
    def _planned(self, *targets: setu.Target) -> Iterator[Any]:
        with self._make(self.options(targets[0].stream.name)) as sink:
            if isinstance(sink.plugin, setu.TargetPlanner):
                for target in targets:
                    sink.plugin.plan_target(target)
            yield sink.plugin

    @contextmanager
    def _claimed(self, target: setu.Target) -> Iterator[tuple[Any, setu.Target]]:
        with self._planned(target) as sink:
            token = sink.claim([target.scope])[target.scope]
            try:
                yield sink, replace(target, token=token)
            finally:
                sink.release([target.scope])

    @contextmanager
    def _writable(self, target: setu.Target) -> Iterator[tuple[Any, setu.Target]]:
        """As `_claimed`, but with no claim if the sink keeps no checkpoints."""
        if keeps_checkpoints(self):
            with self._claimed(target) as claimed:
                yield claimed
        else:
            with self._planned(target) as sink:
                yield sink, target

    @contextmanager
    def _stalled(self, table: Table, mode: setu.Mode) -> Iterator[tuple[Any, Any, setu.Target]]:
        """A sink and its writer, which committed `table` and then lost their claim."""
        with self._planned(target := target_for(table, mode)) as sink:
            target = replace(target, token=sink.claim([target.scope])[target.scope])
            sink.create_or_migrate_schema(target)
            with closing(sink.open(setu.WriteRequest(targets=(target,)))) as writer:
                assert isinstance(writer, setu.Committer), "its writers need commit(checkpoint)"
                writer.write(setu.Batch(table.to_arrow()))
                writer.commit(checkpoint_for(target, step=b"1"))
                sink.release([target.scope])
                yield sink, writer, target

    @when(keeps_checkpoints)
    def test_checkpoints_come_back_byte_for_byte(self) -> None:
        target = target_for(numbered([]), self.spec.modes[0])
        large = bytes(range(256)) * 3900
        with self._claimed(target) as (sink, claimed):
            assert _entries(sink, target) == {}
            sink.save([checkpoint_for(claimed, kept=b"\0\xff", changed=b"1", gone=b"1")])
            sink.save([checkpoint_for(claimed, changed=large, gone=None, never=None)])
        with self._planned(target) as sink:
            assert _entries(sink, target) == {"kept": b"\0\xff", "changed": large}

    @when(lambda suite: suite.spec.guarantee == "transactional")
    def test_a_checkpoint_never_shows_before_its_rows(self) -> None:
        table = numbered(range(3))
        target = target_for(table, self.spec.modes[0])
        seen: list[list[Row]] = []
        with self._claimed(target) as (sink, claimed), self._planned(target) as onlooker:

            def look() -> None:
                if not seen and _entries(onlooker, target):
                    seen.append(list(self.read(table.name)))

            sink.create_or_migrate_schema(claimed)
            with closing(sink.open(setu.WriteRequest(targets=(claimed,)))) as writer:
                writer.write(setu.Batch(table.to_arrow()))
                with between_calls(writer, look):
                    writer.commit(checkpoint_for(claimed, step=b"1"))
            look()
        assert seen, "commit did not store the checkpoint"
        committed = replace(table, rows=list(self.read(table.name)))  # none, if they are staged
        why = "a crash inside commit would lose rows"
        assert_rows(seen[0], committed, self.as_text, why=why)

    @when(keeps_checkpoints)
    def test_a_second_run_is_told_already_running(self) -> None:
        target = target_for(numbered([]), self.spec.modes[0])
        with self._claimed(target) as (_, first), self._planned(target) as sink:  # noqa: SIM117
            with pytest.raises(setu.AlreadyRunningError):
                sink.claim([target.scope])
        with self._claimed(target) as (_, second):
            assert (second.token or 0) > (first.token or 0), "each claim takes a higher token"

    @when(keeps_checkpoints)
    def test_a_stale_writer_cannot_commit(self) -> None:
        table, mode = numbered(range(3)), self.spec.modes[0]
        with self._stalled(table, mode) as (stale, writer, target):
            with self._claimed(target):
                pass
            with pytest.raises(setu.FencedError):
                stale.save([checkpoint_for(target, step=b"2")])
            with pytest.raises(setu.FencedError):  # noqa: PT012
                writer.write(setu.Batch(numbered(range(3, 6)).to_arrow()))
                writer.commit(checkpoint_for(target, step=b"3"))
        with self._claimed(replace(target, resume=True)) as (sink, later):
            assert _entries(sink, target) == {"step": b"1"}
            sink.create_or_migrate_schema(later)
            if isinstance(sink, setu.StreamFinalizer):
                sink.finalize(setu.FinalizeRequest(target=later, checkpoint=checkpoint_for(later)))
        self._expect(table, "rows and their checkpoint must be stored together or not at all")

    @when(lambda suite: keeps_checkpoints(suite) and "overwrite" in suite.spec.modes)
    def test_a_stale_run_cannot_finalize(self) -> None:
        old = numbered(range(3))
        self._copy(old, mode="overwrite")
        with self._stalled(numbered([7], "b", old.name), "overwrite") as (stale, writer, target):
            writer.close()
            with self._claimed(target), pytest.raises(setu.FencedError):
                stale.finalize(
                    setu.FinalizeRequest(target=target, checkpoint=checkpoint_for(target))
                )
        self._expect(old)

    @when(keeps_checkpoints)
    def test_purging_drops_only_old_idle_scopes(self) -> None:
        target = target_for(numbered([]), self.spec.modes[0])
        now, day = datetime.now(UTC), timedelta(days=1)
        with self._claimed(target) as (sink, first):
            sink.save([checkpoint_for(first, mark=b"1")])
            with self._planned(target) as other:
                other.purge(now + day, "other")
            assert _entries(sink, target), "a live run's scope was purged"
        with self._planned(target) as sink:
            sink.purge(now - day, "other")
            sink.purge(now + day, "mark")
            assert _entries(sink, target), "a recent or spared scope was purged"
            assert sink.purge(now + day, "other") >= 1
            assert not _entries(sink, target)
        with self._claimed(target) as (_, later):
            assert (later.token or 0) > (first.token or 0), "tokens must rise across a purge"
