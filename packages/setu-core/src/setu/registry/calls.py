"""The calls into one connector that are under way, so that a long wait can be told and ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

T = TypeVar("T")


class Calls:
    def __init__(self) -> None:
        self._began: dict[int, float | None] = {}
        self.interrupted = False

    @contextmanager
    def timed(self) -> Iterator[None]:
        thread = threading.get_ident()
        outer = self._began.get(thread)
        self._began[thread] = time.monotonic()
        try:
            yield
        finally:
            if outer is None:
                self._began.pop(thread, None)
            else:
                self._began[thread] = time.monotonic()

    def each(
        self, items: Generator[T, None, None], empty: Callable[[T], bool] = lambda item: False
    ) -> Generator[T, None, None]:
        """Time each step of a long read, but not the pauses. An `empty` step ends no wait."""
        thread = threading.get_ident()
        try:
            with closing(items):
                for item in items:
                    began = self._began.get(thread) if empty(item) else None
                    self._began[thread] = began
                    yield item
                    self._began[thread] = began or time.monotonic()
        finally:
            self._began.pop(thread, None)

    def longest(self) -> float:
        """For how many seconds the oldest call has been waiting."""
        now = time.monotonic()
        return max((now - began for began in list(self._began.values()) if began), default=0.0)
