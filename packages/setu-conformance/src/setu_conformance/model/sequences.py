"""Drawing sequences of steps, playing them, and shrinking one that fails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from setu_conformance.model.checker import Checker
from setu_conformance.model.oracle import ModelError
from setu_conformance.model.rig import MODES, Rig
from setu_conformance.model.steps import StepDriver

# Each step is a method of `StepDriver` or `Workload`. A name is repeated to draw it more often.
WRITES = (
    *("insert", "update", "insert", "update", "delete", "delete", "update_all"),
    *("tie", "twin", "rekey", "back", "null", "unset", "clear"),
)
SOURCE_ACCIDENTS = ("add", "add_default", "rename", "remove", "readd", "retype", "refill")
TARGET_ACCIDENTS = (
    *("empty", "drop", "recreate", "recreate", "restore", "reload", "rewind"),
    *("retain", "erase", "edit", "stray", "refuse", "refuse"),
)
OPTIONS = ("respell", "respell", "filter", "compute", "mask", "mask")
STARTS = ("run", "run", "run", "run", "run", "kill", "kill", "cancel")
COMMANDS = (*STARTS, "refresh", "restart", "kill_refresh", "late", "busy", "repair", "replay")
STEPS = frozenset((*WRITES, *SOURCE_ACCIDENTS, *TARGET_ACCIDENTS, *OPTIONS, *COMMANDS))
# What comes between two commands. It is little, since one accident can hide another.
_CHANGES = (
    (WRITES, WRITES),
    (WRITES, WRITES, WRITES),
    (WRITES, SOURCE_ACCIDENTS),
    (SOURCE_ACCIDENTS, WRITES),
    (TARGET_ACCIDENTS,),
    (WRITES, TARGET_ACCIDENTS),
    (TARGET_ACCIDENTS, WRITES),
    (WRITES, ("run",), ("restore", "restore", "reload", "rewind")),
    (OPTIONS, WRITES),
    (SOURCE_ACCIDENTS, TARGET_ACCIDENTS, OPTIONS, WRITES),
)
_ROUNDS = 3
_FORMS = 8


@dataclass(frozen=True)
class Setup:
    """What stays the same through a sequence."""

    mode: str
    traits: tuple[str, ...] = ()
    """Words that mean something to the rig, such as the kinds of its two ends."""


@dataclass(frozen=True)
class Scenario:
    setup: Setup
    steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([",".join([self.setup.mode, *self.setup.traits]), *self.steps])

    @classmethod
    def parse(cls, text: str) -> Scenario:
        head, *steps = text.split()
        mode, *traits = head.split(",")
        if mode not in MODES or not {step.partition(":")[0] for step in steps} <= STEPS:
            raise ValueError(text)
        return cls(Setup(mode, tuple(traits)), tuple(steps))


@dataclass(frozen=True)
class Model:
    """The model test for one kind of rig."""

    rig: Callable[[Setup], AbstractContextManager[Rig]]
    offers: Callable[[Setup], Collection[str]]
    """The steps that the rig can make happen."""
    statuses: Counter[str] = field(default_factory=Counter)
    """How the commands have ended so far."""

    def draw(self, setups: Sequence[Setup], seed: str) -> tuple[Scenario, ModelError | None]:
        """Draw one sequence and play it, up to its first broken promise.

        Hypothesis starts anew for each. Within one test it goes on to small variations of what it
        has drawn, and shrinks by hundreds of tries, which suits cheaper examples than these.
        """
        settings = hypothesis.settings(
            max_examples=2,  # its first is always the simplest, which `_Machine` passes over
            stateful_step_count=1 + _ROUNDS,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            database=None,
            deadline=None,
        )
        played: list[tuple[Scenario, ModelError | None]] = []
        machine: Any = hypothesis.seed(seed)(lambda: _Machine(self, setups, played))
        run_state_machine_as_test(machine, settings=settings)
        return played[0] if played else self.draw(setups, f"{seed} again")

    def play(self, scenario: Scenario) -> ModelError | None:
        with ExitStack() as stack:
            driver = self.start(scenario.setup, stack)
            try:
                for step in scenario.steps:
                    driver.do(step)
                driver.finish()
            except ModelError as error:
                return error
        return None

    def shrink(self, scenario: Scenario, error: ModelError) -> tuple[Scenario, ModelError]:
        """Leave out each step, or make it a plain run, while the same rule is still broken."""
        apart = replace(self, statuses=Counter())
        for at in reversed(range(len(scenario.steps))):
            steps = scenario.steps
            plainer = [("run",)] if steps[at].partition(":")[0] in set(COMMANDS) - {"run"} else []
            for instead in [(), *plainer]:
                smaller = replace(scenario, steps=(*steps[:at], *instead, *steps[at + 1 :]))
                if (again := apart.play(smaller)) and again.rule == error.rule:
                    scenario, error = smaller, again
                    break
        return scenario, error

    def start(self, setup: Setup, stack: ExitStack) -> StepDriver:
        rig, backs_up = stack.enter_context(self.rig(setup)), "restore" in self.offers(setup)
        return StepDriver(
            Checker(MODES[setup.mode], rig, backs_up=backs_up, statuses=self.statuses)
        )

    def steps(self, setup: Setup, group: Sequence[str]) -> st.SearchStrategy[str]:
        """One step of the group, or a write if the setup has none of them."""
        offered = set(self.offers(setup)) - _inapplicable(setup)
        names = [name for name in group if name in offered] or ["update"]
        return st.builds(_with_form, st.sampled_from(names), st.sampled_from(range(_FORMS)))


def _with_form(name: str, form: int) -> str:
    return f"{name}:{form}" if form and name != "run" else name


def _inapplicable(setup: Setup) -> set[str]:
    mode = MODES[setup.mode]
    steps = {"twin"} if mode.keyed else set()
    if mode.reads != "cursor":
        steps |= {"tie", "back", "null", "late"}
    if (mode.writes, mode.reads) == (
        "merge",
        "whole",
    ):  # refused, as it could not tell what to delete
        steps |= {"filter"}
    if mode.is_change_log:  # it can be neither verified nor replayed, and has no rows to mend
        steps |= {"repair", "replay", "edit", "stray"}
    return steps


class _Machine(RuleBasedStateMachine):
    """What is drawn depends on the setup alone, so a seed gives one sequence on any product."""

    def __init__(
        self,
        model: Model,
        setups: Sequence[Setup],
        played: list[tuple[Scenario, ModelError | None]],
    ) -> None:
        super().__init__()
        self._model, self._setups, self._played = model, setups, played
        self._stack = ExitStack()
        self._driver: StepDriver | None = None
        self._steps: list[str] = []
        self._error: ModelError | None = None

    @initialize(data=st.data())
    def first_copy(self, data: st.DataObject) -> None:
        self._setup = setup = data.draw(st.sampled_from(self._setups))
        first = data.draw(self._model.steps(setup, STARTS))
        if data.draw(st.sampled_from(range(100))) and not self._played:
            self._driver = self._model.start(setup, self._stack)
        self._do(first)

    @rule(data=st.data())
    def changes_then_a_command(self, data: st.DataObject) -> None:
        groups = data.draw(st.sampled_from(_CHANGES))
        for group in (*groups, COMMANDS):
            self._do(data.draw(self._model.steps(self._setup, group)))

    def teardown(self) -> None:
        with self._stack:
            if self._driver:
                self._attempt(self._driver.finish)
                self._played.append((Scenario(self._setup, tuple(self._steps)), self._error))

    def _do(self, step: str) -> None:
        if self._driver and not self._error:
            self._steps.append(step)
            self._attempt(partial(self._driver.do, step))

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            if not self._error:
                action()
        except ModelError as error:
            self._error = error
