"""One case: two copies from a source to a sink, each interrupted several times, then compared."""

import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from soak import lakes, modes
from soak.command import Attempt, SoakError
from soak.stores import FILES, SERVED, Store, empty_store
from testbed import s3
from testbed.server import Server

# A copy lasts a little over a second, in many small epochs.
PACE = ["--batch-rows", "50", "--commit-seconds", "0.02", "--max-rows-per-second", "2500"]
LATEST_FAULT_SECONDS = 1.2
SABOTAGE = ["--destination-option", "checkpoints=local"]

Disturbances = dict[str, Callable[[], None]]


@dataclass(frozen=True)
class Case:
    source: str
    sink: str
    mode: str
    seed: int

    def __str__(self) -> str:
        return f"{self.source}:{self.sink}:{self.mode}:{self.seed}"


class Soak(ExitStack):
    """Holds the servers, started when first needed, and counts the faults that hit a live run."""

    def __init__(self, *, sabotage: bool) -> None:
        super().__init__()
        self.faults: Counter[str] = Counter()
        self._flags = PACE + (SABOTAGE if sabotage else [])
        self._servers: dict[str, Server] = {}

    def run(self, case: Case) -> None:
        served = sorted({case.source, case.sink} & SERVED.keys())
        for kind in served:
            if kind not in self._servers:
                self._servers[kind] = self.enter_context(SERVED[kind]())
        if lakes.server_of(case.sink) == "s3" and "s3" not in self._servers:
            self._servers["s3"] = self.enter_context(s3.serve())
        urls = {kind: server.url for kind, server in self._servers.items()}
        with (
            tempfile.TemporaryDirectory(prefix="setu-soak-") as folder,
            empty_store(case.source, urls, Path(folder, "source")) as source,
            (
                lakes.empty_lake(case.sink, urls.get("s3"), Path(folder, "sink"))
                if case.sink in lakes.LAKES
                else empty_store(case.sink, urls, Path(folder, "sink"))
            ) as sink,
        ):
            disturbances: Disturbances = {}
            random = Random(case.seed)
            if served:
                kind = random.choice(served)
                ends: list[tuple[str, Any]] = [(case.source, source), (case.sink, sink)]
                store = random.choice([store for name, store in ends if name == kind])
                disturbances["dropped connections"] = store.drop_connections
                disturbances["server restarts"] = partial(_restart, self._servers[kind])
            self._copy_twice(case, source, sink, Path(folder), random, disturbances)

    def _copy_twice(
        self,
        case: Case,
        source: Store,
        sink: Store | lakes.Lake,
        folder: Path,
        random: Random,
        disturbances: Disturbances,
    ) -> None:
        mode = modes.MODES[case.mode]
        command = [
            "copy",
            source.url,
            sink.url,
            *lakes.flags(sink),
            "--mode",
            mode.name,
            *self._flags,
        ]
        command += [] if case.source in FILES else ["--stream", "items"]
        command += ["--key", "id"] if mode.keyed else []
        command += ["--cursor", random.choice(["version", "changed_at"])] if mode.cursor else []
        command += ["--parallel", random.choice("123")]
        command += ["--source-option", "part_rows=400"] * (case.source in SERVED and case.seed % 2)
        first, second = modes.two_states(random)
        if case.mode == "append":  # a target that has the source's key would refuse a second row
            second = [row._replace(id=-1 - row.id) for row in second]
        before: modes.Content = Counter()
        for run_id, (old, new) in {"first": ([], first), "second": (first, second)}.items():
            source.replace(new)
            after = mode.expected(old, new)
            for _ in range(random.randint(2, 4)):
                with Attempt([*command, "--run-id", run_id], folder) as attempt:
                    if not self._interrupt(attempt, random, disturbances):
                        break
                if mode.name == "overwrite" and modes.content(sink.read()) not in (before, after):
                    raise SoakError(f"a killed overwrite left a mix of rows in the {run_id} copy")
            with Attempt([*command, "--run-id", run_id], folder) as attempt:
                if refused := attempt.report()["rows_quarantined"]:
                    raise SoakError(f"the {run_id} copy had {refused} rows refused, as if repeated")
            _compare(modes.content(sink.read()), after, run_id)
            before = after

    def _interrupt(self, attempt: Attempt, random: Random, disturbances: Disturbances) -> bool:
        """False if the run finished before any fault reached it."""
        delay, later = (random.uniform(0, LATEST_FAULT_SECONDS) for _ in range(2))
        disturbance = random.choice([*disturbances, None, None, None, None])
        if attempt.run_until(attempt.is_recorded) and attempt.run_for(delay) and disturbance:
            disturbances[disturbance]()
            self.faults[disturbance] += 1
            # Time to retry by itself. Giving up is allowed: the same command has to go on.
            attempt.run_for(1 + later)
            self.faults["kills"] += attempt.kill()
            return True
        if attempt.kill():
            self.faults["kills"] += 1
            return True
        attempt.report()
        return False


def _restart(server: Server) -> None:
    server.crash()
    server.start()


def _compare(found: modes.Content, expected: modes.Content, run_id: str) -> None:
    lost, surplus = expected - found, found - expected
    if lost or surplus:
        example = next(iter(lost or surplus))
        raise SoakError(
            f"after the {run_id} copy {lost.total()} rows are lost"
            f" and {surplus.total()} repeated or stale, such as {example[0]}"
        )
