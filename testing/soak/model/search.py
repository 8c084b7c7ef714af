"""Playing many sequences, and telling their faults apart."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module

from setu_conformance.model.oracle import ModelError
from setu_conformance.model.sequences import Model, Scenario, Setup
from soak.model.rigs import Stores

_ORDINARY = {"run", "insert", "update", "update_all", "delete"}


@contextmanager
def real_model(echo: bool = False) -> Iterator[Model]:
    with real_stores(echo) as stores:
        yield stores.model()


@contextmanager
def real_stores(echo: bool = False) -> Iterator[Stores]:
    """With servers of its own, started when first needed, unless the test variables name some."""
    with ExitStack() as servers:

        @cache
        def server(kind: str) -> str:
            given = os.environ.get(f"SETU_TEST_{kind.upper()}_URL")
            return given or servers.enter_context(import_module(f"testbed.{kind}").serve()).url

        with Stores(server, echo) as stores:
            yield stores


def _causes(scenario: Scenario) -> frozenset[str]:
    return frozenset(step.partition(":")[0] for step in scenario.steps) - _ORDINARY


@dataclass
class Search:
    """Two faults are one if they break one rule in one mode, and need the same unusual steps."""

    model: Model
    say: Callable[[str], object]
    played: set[Scenario] = field(default_factory=set)
    failed: int = 0
    faults: list[tuple[Scenario, ModelError]] = field(default_factory=list)
    seconds: float = 0

    def run(self, setups: list[Setup], sequences: int, seed: int) -> None:
        began = time.monotonic()
        modes = list(dict.fromkeys(setup.mode for setup in setups))
        for number, mode in enumerate(itertools.cycle(modes)):
            if len(self.played) >= sequences:
                break
            fitting = [setup for setup in setups if setup.mode == mode]
            self._note(*self.model.draw(fitting, f"{seed} {number}"))
        self.seconds += time.monotonic() - began

    def summary(self) -> str:
        statuses = ", ".join(f"{name}: {n:,}" for name, n in sorted(self.model.statuses.items()))
        return (
            f"{len(self.played):,} sequences in {self.seconds:.0f} s, {self.failed:,} failed,"
            f" {len(self.faults)} distinct faults\ncommands by exit status: {statuses}"
        )

    def _note(self, scenario: Scenario, error: ModelError | None) -> None:
        self.played.add(scenario)
        self.failed += bool(error)
        if error and not self._is_known(scenario, error):
            scenario, error = self.model.shrink(scenario, error)
            self.faults.append((scenario, error))
            self.say(f"FAILED '{scenario}'\n       {error}")
        if len(self.played) % 100 == 0:
            self.say(f"{len(self.played):,} sequences so far, {self.failed:,} failed")

    def _is_known(self, scenario: Scenario, error: ModelError) -> bool:
        return any(
            (known.setup.mode, broken.rule) == (scenario.setup.mode, error.rule)
            and _causes(known) <= _causes(scenario)
            for known, broken in self.faults
        )
