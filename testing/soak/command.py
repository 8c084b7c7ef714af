"""One start of the `setu` command, to be watched and killed."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HANG_SECONDS = 300


class SoakError(Exception):
    """Setu broke a promise."""


class Attempt:
    def __init__(self, arguments: list[str], folder: Path) -> None:
        self._folder = folder
        self._home = folder / "home"
        self._home.mkdir(exist_ok=True)
        self._history = self._last_write()
        self._deadline = time.monotonic() + HANG_SECONDS
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SETU_")}
        with (folder / "stdout").open("w") as output, (folder / "stderr").open("w") as errors:
            self._process = subprocess.Popen(
                [Path(sys.executable).with_name("setu"), *arguments, "--json"],
                env=environment
                | {"SETU_HOME": str(self._home), "AWS_EC2_METADATA_DISABLED": "true"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def run_until(self, condition: Callable[[], bool], poll_seconds: float = 0.01) -> bool:
        """Whether the command is still running when the condition holds."""
        while self._process.poll() is None and not condition():
            if time.monotonic() > self._deadline:
                raise SoakError(f"no end after {HANG_SECONDS} s:\n{self._errors()}")
            time.sleep(poll_seconds)
        return self._process.poll() is None

    def run_for(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        return self.run_until(lambda: time.monotonic() >= end, 0.002)

    def is_recorded(self) -> bool:
        """Whether start-up is over: the run has written to its history."""
        return self._last_write() != self._history

    def kill(self) -> bool:
        """Whether SIGKILL is what ended it."""
        self._process.kill()
        return self._process.wait() == -signal.SIGKILL

    def report(self, statuses: tuple[int, ...] = (0,)) -> dict[str, Any]:
        """Wait for the end, which must be a success."""
        self.run_until(lambda: False)
        if self._process.returncode not in statuses:
            raise SoakError(f"exit status {self._process.returncode}:\n{self._errors()}")
        return dict(json.loads((self._folder / "stdout").read_text()))

    def _errors(self) -> str:
        return (self._folder / "stderr").read_text()[-2000:]

    def _last_write(self) -> int:
        return max((_modified(path) for path in self._home.iterdir()), default=0)


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:  # a journal, deleted since the listing
        return 0
