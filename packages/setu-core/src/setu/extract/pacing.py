"""Reading ahead, keeping to a rate, and waiting before another try."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Generator
from typing import TypeVar

from setu.spi.errors import TransientError

T = TypeVar("T")
_TICK = 0.05
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 30.0, 300.0


def pause(seconds: float, stopped: Callable[[], bool]) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and not stopped():
        time.sleep(min(left, _TICK))


def backoff(error: TransientError, failures: int, retries: float) -> float:
    """Seconds to wait after this many failures in a row; raises `error` if that is too many."""
    if failures > retries or error.retry_after > _LONGEST_RETRY_AFTER:
        raise error
    return max(error.retry_after, min(0.25 * 2.0 ** min(failures, 10), _LONGEST_BACKOFF))


def throttle(rate: float, burst: float, stopped: Callable[[], bool]) -> Callable[..., None]:
    """A function that blocks so that, over all threads, its amounts keep to `rate` a second."""
    lock, free_at = threading.Lock(), 0.0

    def take(amount: float = 1) -> None:
        nonlocal free_at
        with lock:
            now = time.monotonic()
            free_at = max(free_at, now) + amount / rate
            wait = free_at - now - burst / rate
        pause(wait, stopped)

    return take


def read_ahead(items: Generator[T, None, None], depth: int = 2) -> Generator[T | None, None, None]:
    """Drive `items` on another thread, `depth` ahead at most. Yields None while it is waiting."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        try:
            try:
                for item in items:
                    ready.put((item,))
                    if stop.is_set():
                        return
            finally:
                items.close()
        except BaseException as error:
            ready.put(error)
        else:
            ready.put(None)

    thread = threading.Thread(target=produce, name="setu-read", daemon=True)
    thread.start()
    try:
        while True:
            try:
                got = ready.get(timeout=_TICK)
            except queue.Empty:
                yield None
                continue
            if got is None:
                return
            if isinstance(got, BaseException):
                raise got
            yield got[0]
    finally:
        stop.set()
        while not ready.empty():
            ready.get_nowait()
        thread.join(5)  # a source stuck in a long call ends when it is closed
