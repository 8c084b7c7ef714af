"""Failing a run at one step of the commit protocol."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType, SimpleNamespace
from typing import Any

import setu

_ALLOWED_AFTERWARDS = {"close", "release"}  # what the death of a process does for it


class CrashError(setu.FatalError):
    """The failure that the kit injects."""


class _Unreadable(Mapping[str, bytes | None]):
    """A checkpoint's entries, which crash the sink when it comes to store them."""

    def __init__(self, fire: Callable[[], Any]) -> None:
        self._fire = fire

    def __getitem__(self, key: str) -> Any:
        return self._fire()

    def __iter__(self) -> Iterator[str]:
        return iter(list[str](self._fire()))

    def __len__(self) -> int:
        return int(self._fire())


@contextmanager
def between_calls(plugin: object, look: Callable[[], None]) -> Iterator[None]:
    """Call `look` whenever a call made by the plugin's own package returns, on this thread.

    These are the moments inside one method at which a process could die.
    """
    package = type(plugin).__module__.partition(".")[0]

    def profile(frame: FrameType, event: str, _: object) -> None:
        caller = {"return": frame.f_back, "c_return": frame}.get(event)
        if caller and caller.f_globals.get("__name__", "").partition(".")[0] == package:
            look()

    earlier = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(earlier)


def _closes(checkpoints: Iterable[setu.Checkpoint]) -> bool:
    runs = (each.entries.get("run") for each in checkpoints)
    return any(run and json.loads(run)["status"] == "closed" for run in runs)


class Crash:
    """Fails the `nth` time that a run reaches `step`, such as "after commit", and stays dead."""

    def __init__(self, step: str, nth: int = 1) -> None:
        self.step, self.fired = step, False
        self._left = nth

    def around(self, plugin: Any) -> Any:
        """A stand-in for a sink, a writer or a store, with the same capabilities."""
        names = (name for name in dir(plugin) if not name.startswith("_"))
        methods = [name for name in names if callable(getattr(type(plugin), name, None))]
        return SimpleNamespace(
            **{name: self._guard(name, getattr(plugin, name)) for name in methods}
        )

    def observe(self, event: setu.Event) -> None:
        if isinstance(event, setu.Committed) and not self.fired:
            self._reach("at mirror")

    def _guard(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if self.fired and name not in _ALLOWED_AFTERWARDS:
                self._fire()
            step = "closing save" if name == "save" and _closes(args[0]) else name
            self._reach(f"before {step}")
            if args and args[0] is not None and self._due(f"during {step}"):
                args = (self._crashing(args[0]),)
            result = method(*args, **kwargs)
            self._reach(f"after {step}")
            return self.around(result) if name == "open" else result

        return call

    def _crashing(self, given: Any) -> Any:
        if isinstance(given, setu.FinalizeRequest):
            return replace(given, checkpoint=self._crashing(given.checkpoint))
        return given and replace(given, entries=_Unreadable(self._fire))

    def _due(self, step: str) -> bool:
        self._left -= step == self.step
        return step == self.step and self._left == 0

    def _reach(self, step: str) -> None:
        if self._due(step):
            self._fire()

    def _fire(self) -> None:
        self.fired = True
        raise CrashError(f"the kit crashed the run {self.step}")
