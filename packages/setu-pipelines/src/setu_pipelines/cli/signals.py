"""What SIGINT and SIGTERM do to a command that is at work."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

PATIENCE_SECONDS = 10.0
"""For a wait that no driver can end."""


@contextmanager
def cancel_on_signal(
    cancel: threading.Event, orderly: Callable[[], bool], tidy: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """A signal sets `cancel`, and raises `KeyboardInterrupt` unless the work is `orderly`.

    A second one, or a long wait after the first, ends the process: as safe as any crash.
    """

    def end() -> None:
        tidy()
        os._exit(130)

    deadline = threading.Timer(PATIENCE_SECONDS, end)
    deadline.daemon = True

    def stop(number: int, frame: object) -> None:
        if deadline.ident is not None:
            end()
        cancel.set()
        deadline.start()
        if not orderly():
            raise KeyboardInterrupt
        os.write(2, b"\nstopping after this batch; interrupt again to stop at once\n")

    earlier: dict[int, Callable[..., Any] | int | None] = {}
    if threading.current_thread() is threading.main_thread():
        earlier = {each: signal.signal(each, stop) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        deadline.cancel()
        for each, handler in earlier.items():
            signal.signal(each, handler)
