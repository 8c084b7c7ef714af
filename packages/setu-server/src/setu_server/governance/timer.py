"""A timer beside a run, since a run that is stuck or waiting sends no events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def periodically(action: Callable[[], object], seconds: float) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name="setu-timer", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
