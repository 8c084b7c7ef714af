"""One exception tree. A message says what happened, where, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Literal, Self

Phase = Literal["plan", "read", "transform", "write", "finalize"]


class SetuError(Exception):
    """The root. The runner fills in `stream`, `phase` and, once a run has begun, its `stats`."""

    stream: str | None = None
    phase: Phase | None = None
    stats: Any = None

    def at(self, phase: Phase | None, stream: str | None) -> Self:
        self.phase, self.stream = phase, stream
        return self

    def __str__(self) -> str:
        where = f"{self.stream} ({self.phase}): " if self.stream else ""
        return where + "\n".join(map(str, self.args))


class ConfigError(SetuError):
    """The command, document or plan is wrong. Each argument is one problem."""


class TransientError(SetuError):
    """Worth another try: the runner backs off and goes on from the last commit."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class FatalError(SetuError):
    """Another try would fail the same way."""


class AlreadyRunningError(FatalError):
    """A live run holds the claim on this stream and target."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "this copy is already running; wait for it to end, or stop it")


class FencedError(FatalError):
    """A later run has claimed this stream and target, so this one may not write again."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message or "a later run has taken over this copy; nothing more was written"
        )


class LostRowsError(FatalError):
    """The target lacks rows that this run has committed to it, so the run cannot be resumed."""


class ConstraintError(FatalError):
    """The last step of a load would break a constraint, and is undone. The next run reads anew."""


class StartOverError(FatalError):
    """From a `BookmarkSource`: its earlier rows are void, and a whole read takes their place."""


class RejectedRowsError(SetuError):
    """What exit status 3 is to the command: the call finished, but rows are set aside."""


@contextmanager
def collecting(problems: list[str], stream: str | None = None) -> Iterator[None]:
    """Add a `ConfigError`'s problems to the list, so that all can be reported together."""
    try:
        yield
    except ConfigError as error:
        problems += (f"{stream}: {each}" if stream else each for each in error.args)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or what there is."""
    names = sorted(set(choices))
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(word.casefold(), folded, n=1):
        return f"did you mean {folded[near[0]]!r}?"
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"choose from {', '.join(names[:20])}{more}" if names else "there are none"
