"""Looking at a run on a timer, since a run that is stuck or waiting sends no events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def periodically(look: Callable[[], object], seconds: float) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            look()

    thread = threading.Thread(target=repeat, name="setu-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
