"""The model test's short form: a source in memory, copied to the sink under test."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa

import setu
from setu_conformance.memory import LogFeed
from setu_conformance.model import documents
from setu_conformance.model.rig import BATCH_ROWS, MODES, Command, Mode, Outcome
from setu_conformance.model.sequences import STARTS, WRITES, Model, Setup
from setu_conformance.sink.checkpoints import keeps_checkpoints
from setu_conformance.sink.harness import SinkHarness
from setu_conformance.suite import each
from setu_conformance.values import Row, Table, fresh_name

# No new columns: a harness may read through a prepared statement, which they would break.
_ALWAYS = {*WRITES, *STARTS, "restart"}
_HOOKS = {
    "empty_target": {"empty"},
    "drop_target": {"drop"},
    "delete_from_target": {"retain", "erase"},
    "back_up_target": {"restore"},
}
_LOOKBACK = 10


def _modes(suite: Any) -> list[str]:
    return [
        name
        for name, mode in MODES.items()
        if mode.writes in suite.spec.modes and (mode.reads != "log" or suite.spec.changes)
    ]


def _nested_modes(suite: Any) -> list[str]:
    """None without the `unnest` step, or for a sink that cannot replace a row's children."""
    steps = {spec.kind for spec in suite.registry.specs("operator")}
    if not ("unnest" in steps and suite.spec.replaces_children and keeps_checkpoints(suite)):
        return []
    repeatable = (n for n, mode in MODES.items() if mode.writes in ("overwrite", "upsert", "merge"))
    taken = set(MODES if suite.spec.commits_together else repeatable)
    return [name for name in _modes(suite) if name in taken and name in suite.model_nested_modes]


class ModelTests(SinkHarness):
    model_seed: ClassVar[int] = 0
    """Decides which sequences the model test draws."""
    model_sequences: ClassVar[int] = 1
    """How many it draws in each mode."""
    model_nested_modes: ClassVar[Collection[str]] = ("merge", "cdc-merge")
    """The modes in which it draws them with child tables too, of those that the sink has."""

    def empty_target(self, name: str) -> None:
        """Optional: delete every row of the stream."""
        raise NotImplementedError

    def drop_target(self, name: str) -> None:
        """Optional: remove the stream altogether."""
        raise NotImplementedError

    def delete_from_target(self, name: str, ids: Collection[int]) -> None:
        """Optional: delete the stream's rows that have these values of `id`."""
        raise NotImplementedError

    def back_up_target(self, name: str) -> Callable[[], None]:
        """Optional: return a function that puts back today's rows, but not today's checkpoints."""
        raise NotImplementedError

    @each(_modes)
    def test_any_sequence_of_events_leaves_the_target_right(self, case: str) -> None:
        self._play(self._model(), case)

    @each(_nested_modes)
    def test_any_sequence_of_events_leaves_child_tables_right(self, case: str) -> None:
        steps = {*_ALWAYS, *("refresh", "kill_refresh") * ("overwrite" in self.spec.modes)}
        model = Model(lambda setup: nullcontext(_NestedRig(self, MODES[case])), lambda _: steps)
        self._play(model, case)

    def _play(self, model: Model, case: str) -> None:
        for number in range(self.model_sequences):
            scenario, error = model.draw([Setup(case)], f"{self.model_seed} {case} {number}")
            if error:
                scenario, error = model.shrink(scenario, error)
                raise AssertionError(f"{error}\nafter the sequence: {scenario}")

    def _model(self) -> Model:
        steps = set(_ALWAYS)
        for hook, more in _HOOKS.items():
            if getattr(type(self), hook) is not getattr(ModelTests, hook):
                steps |= more
        if "overwrite" in self.spec.modes:
            steps |= {"refresh", "kill_refresh"}
        return Model(lambda setup: nullcontext(_Rig(self, MODES[setup.mode])), lambda _: steps)


class _Source(LogFeed):
    """A table with a log. With a key it resumes after the last id, as a database does."""

    schemaless = nested = False

    def __init__(self, name: str) -> None:
        self._changes: list[setu.Batch] = []
        super().__init__(name, [], log=self._changes)
        self._rows: list[Row] = []

    def create(self, columns: Mapping[str, str], keyed: bool) -> None:
        self._columns, self.key = dict(columns), ("id",) * keyed

    def rows(self) -> list[Row]:
        return self._rows

    def insert(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        self._log(rows, [setu.Operation.INSERT] * len(rows))

    def update(self, id: int, values: Row) -> None:
        old = next(row for row in self._rows if row["id"] == id)
        self._rows = [values if row["id"] == id else row for row in self._rows]
        if values["id"] == id:
            self._log([values], [setu.Operation.UPDATE])
        else:
            self._log([old, values], [setu.Operation.DELETE, setu.Operation.INSERT])

    def delete(self, ids: Collection[int]) -> None:
        self._rows = [row for row in self._rows if row["id"] not in ids]
        self._log([{"id": id} for id in ids], [setu.Operation.DELETE] * len(ids))

    def _log(self, rows: Sequence[Row], operations: Sequence[setu.Operation]) -> None:
        codes = pa.array([each.value for each in operations], pa.int8())
        self._changes.append(setu.Batch(self._arrow(rows), operations=codes, stream=self.name))

    def _arrow(self, rows: Iterable[Row]) -> pa.RecordBatch:
        whole = [dict.fromkeys(self._columns) | dict(row) for row in rows]
        data = Table(self.name, self._columns, whole).to_arrow()
        if not self.nested:
            return data
        field = setu.column(documents.COLUMN, pa.string(), logical="json")
        return data.append_column(field, pa.array(map(documents.document, whole), pa.string()))

    def discover(self) -> list[setu.Stream]:
        return [setu.Stream(self.name, self._arrow([]).schema, key=self.key)]

    def plan_parts(self, request: setu.ReadRequest) -> list[setu.Position]:
        return [setu.Position(0)] if self.key else []

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        after = request.position.value if request.position else 0
        rows = sorted((row for row in self._rows if row["id"] > after), key=lambda row: row["id"])
        for at in range(0, len(rows), request.batch_rows):
            some = rows[at : at + request.batch_rows]
            yield setu.Batch(self._arrow(some), setu.Position(some[-1]["id"]) if self.key else None)


class _Target:
    def __init__(self, suite: ModelTests, name: str) -> None:
        self.rows = partial(suite.read, name)
        self.empty = partial(suite.empty_target, name)
        self.drop = partial(suite.drop_target, name)
        self.delete = partial(suite.delete_from_target, name)
        self.back_up = partial(suite.back_up_target, name)


class _Rig:
    columns: ClassVar = {
        "id": "int",
        "seq": "int",
        "version": "int",
        "note": "text",
        "price": "int",
    }

    def __init__(self, suite: ModelTests, mode: Mode) -> None:
        self._suite, self._mode, self.source = suite, mode, _Source(fresh_name())
        self.target = _Target(suite, self.source.name)
        self.exactly_once = keeps_checkpoints(suite)
        self.steps: list[setu.Step] = []

    def run(self, command: Command) -> Outcome:
        suite, mode, interruption = self._suite, self._mode, command.interruption
        options = suite._settings(
            mode=mode.writes, cdc=mode.reads == "log", batch_rows=BATCH_ROWS, commit_seconds=0
        )
        options = replace(options, name=self.source.name)  # or all would share one capture
        options = replace(options, steps=self.steps)
        if mode.reads == "cursor":
            options = replace(options, cursor="seq", lookback=_LOOKBACK)
        flags: dict[str, Any] = {flag[2:].replace("-", "_"): True for flag in command.flags}
        cancel, store = threading.Event(), suite._checkpoints
        host = suite._host(
            observe=lambda event: interruption.observe(event, cancel),
            cancel=cancel,
            checkpoints=interruption.crash.around(store) if interruption.crash else store,
        )
        with suite._make(suite.options(self.source.name)) as sink:
            try:
                stats = setu.copy(
                    self.source.configured(),
                    interruption.around(sink),
                    replace(options, **flags),
                    host,
                )
            except setu.SetuError as error:
                untouched = isinstance(error, setu.ConfigError) and error.stats is None
                return Outcome(2 if untouched else 1, str(error))
        return Outcome({"cancelled": 130, "partial": 3}.get(stats.status, 0))


class _NestedRig(_Rig):
    """Children must fit their parents however a command ends, where the sink ends them together."""

    def __init__(self, suite: ModelTests, mode: Mode) -> None:
        super().__init__(suite, mode)
        self.source.nested, self.steps = True, [suite.registry.step("unnest")]
        self.target.rows = partial(self._parents)

    def _parents(self) -> Iterable[Row]:
        return documents.flat(self._suite.read(self.source.name))

    def run(self, command: Command) -> Outcome:
        outcome, suite = super().run(command), self._suite
        with suite._make(suite.options(self.source.name)) as sink:
            together = sink.capability(setu.RelatedFinalizer) is not None
        if together or outcome.status == 0:
            documents.check_children(suite.read, self.source.name)
        return outcome
