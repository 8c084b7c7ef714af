"""Checks of a sink's declared guarantee, through crashes, cancelling and lost connections."""

from __future__ import annotations

import random
import threading
from typing import Any, ClassVar

import setu
from setu_conformance.compare import assert_rows, difference
from setu_conformance.connector import provides
from setu_conformance.crash import Crash
from setu_conformance.memory import Feed
from setu_conformance.sink.checkpoints import CheckpointTests, keeps_checkpoints
from setu_conformance.sink.harness import feed, joined
from setu_conformance.sink.modes import declared
from setu_conformance.suite import each, when
from setu_conformance.values import Table, numbered

# A cursor adds only its own state, which the commits store and the finalizer publishes.
_CURSOR_STEPS = (
    "after write",
    "during commit",
    "after commit",
    "during finalize",
    "after closing save",
)


def _scenarios(suite: Any) -> list[str]:
    with_cursor = declared("append", *setu.KEYED_MODES)(suite)
    return [*suite.spec.modes, *(f"{mode}-cursor" for mode in with_cursor if mode != "merge")]


def _steps(sink: object) -> list[str]:
    """In the order of a run, so that each crashed run is the resumption of the one before."""
    durable = isinstance(sink, setu.Transactional)
    moments = ("before", "during", "after") if durable else ("before", "after")
    return [
        "after create_or_migrate_schema",
        "before write",
        "after write",
        *(f"{moment} commit" for moment in moments if durable),
        "at mirror",
        *(f"{moment} finalize" for moment in moments if isinstance(sink, setu.StreamFinalizer)),
        "before closing save",
        "after closing save",
    ]


class DeliveryTests(CheckpointTests):
    crash_seed: ClassVar[int] = 0
    """Decides at which of a run's writes and commits each crash comes."""

    @each(_scenarios)
    def test_a_crash_at_any_step_keeps_the_guarantee(self, case: str) -> None:
        mode, _, cursor = case.partition("-")
        options: dict[str, Any] = {"mode": mode, "commit_seconds": 0}
        options |= {"cursor": "seq"} if cursor else {}
        old = numbered(range(-4, 4))
        self._copy(old, **options)
        if cursor:  # the old rows are still there, and row 4 ties with the watermark
            source = expected = numbered(range(-4, 28), name=old.name)
        else:
            source = numbered(range(4 if mode == "append" else 0, 44), "b", old.name)
            kept = {"append": old.rows, "upsert": old.rows[:4]}.get(mode, ())
            expected = Table(old.name, old.columns, [*kept, *source.rows])
        with self._make(self.options(old.name)) as sink:
            steps = [step for step in _steps(sink.plugin) if not cursor or step in _CURSOR_STEPS]
        chance = random.Random(f"{self.crash_seed} {case}")
        run_id = None
        for step in steps:
            nth = chance.randint(1, 2) if step.endswith(("write", "commit", "mirror")) else 1
            run_id = self._crash(feed(source), Crash(step, nth), options) or run_id
            self._expect_whole(old, expected, mode, f"after a crash {step}")
        # That run is closed, and only its id tells a retry from a new run.
        assert self._copy(source, run_id=run_id, **options).status == "skipped"
        self._expect_delivered(expected, mode)
        if mode == "scd2":
            history = expected if cursor else joined(old, source)
            assert_rows(self.read(old.name), history, self.as_text, why="the history differs")

    def test_a_cancelled_run_stops_and_resumes(self) -> None:
        table, cancel = numbered(range(60)), threading.Event()

        def observe(event: setu.Event) -> None:
            if isinstance(event, setu.Progress) and event.stream.rows_written:
                cancel.set()

        stats = self._copy(table, self._host(observe=observe, cancel=cancel))
        assert stats.status == "cancelled"
        self._copy(table, batch_rows=30)
        self._expect_delivered(table, self.spec.modes[0])

    @when(lambda suite: provides(suite, "disconnect"))
    def test_a_dropped_connection_is_transient(self) -> None:
        table, pending = numbered(range(12)), [self.disconnect]

        def observe(event: setu.Event) -> None:
            if isinstance(event, setu.Progress) and event.stream.rows_written > 4 and pending:
                pending.pop()()

        try:
            self._copy(table, self._host(observe=observe), retries=3, commit_seconds=0)
        except setu.FatalError as error:  # the runner does not retry what it cannot take back
            if keeps_checkpoints(self) or not isinstance(error.__cause__, setu.TransientError):
                raise
            self._copy(table)
        self._expect_delivered(table, self.spec.modes[0])

    def _crash(self, source: Feed, crash: Crash, options: dict[str, Any]) -> str | None:
        """Run until the crash, with a new instance of the sink, and return the run's id."""
        host = self._host(observe=crash.observe, checkpoints=crash.around(self._checkpoints))
        with self._make(self.options(source.name)) as sink:
            crashing = setu.ConfiguredSink(sink.spec, sink.config, crash.around(sink.plugin))
            try:
                setu.copy(source.configured(), crashing, self._settings(**options), host)
            except setu.SetuError as error:
                if not crash.fired:
                    raise
                return error.stats and str(error.stats.run_id)
        raise AssertionError(f"the run ended well, though it was to crash {crash.step}")

    def _expect_whole(self, old: Table, new: Table, mode: str, why: str) -> None:
        """What readers may see while the run is unfinished."""
        found = self._current(old.name)
        if mode == "overwrite" and any(difference(found, old, self.as_text)):
            self._expect_delivered(
                new, mode, f"{why}, readers see neither the old rows nor the new"
            )
        elif mode == "merge":  # the next run would notice, and hide the fault by copying again
            assert found, f"{why}, every row is missing"
        elif mode == "append" and keeps_checkpoints(self):
            assert not difference(found, new, self.as_text)[1], f"{why}, rows are repeated"

    def _expect_delivered(self, table: Table, mode: str, why: str = "") -> None:
        found = self._current(table.name)
        if not keeps_checkpoints(self) and mode not in setu.KEYED_MODES:
            found = list({repr(sorted(row.items())): row for row in found}.values())
        assert_rows(found, table, self.as_text, why=why or f"not {self.spec.guarantee}")
