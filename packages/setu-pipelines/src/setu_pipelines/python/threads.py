"""A run on a thread of its own, while the caller's thread runs the caller's code.

A generator may hold what only its thread can use, such as an SQLite connection or a context
variable. And that thread stays free to hear Ctrl-C, or a notebook's stop button.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import setu

T = TypeVar("T")
_TICK = 0.1


class CallerThread:
    def __init__(self, cancel: threading.Event) -> None:
        self._cancel, self._home = cancel, threading.get_ident()
        self._tasks: queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None]
        self._tasks = queue.SimpleQueue()

    def call(self, task: Callable[[], None]) -> None:
        """Run it on the caller's thread, and wait."""
        if threading.get_ident() == self._home:
            return task()
        done: Future[None] = Future()
        self._tasks.put((task, done))
        return done.result()

    def during(self, work: Callable[[], T]) -> T:
        """Serve `call` until the work ends. A task's error, or an interrupt, is raised then."""
        outcome: Future[T] = Future()
        raised: BaseException | None = None

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
            self._tasks.put(None)

        threading.Thread(target=run, name="setu-copy", daemon=True).start()
        while not outcome.done():
            task: Any = None
            try:
                if task := self._next():
                    if raised:
                        raise setu.FatalError("the call was stopped")
                    task[0]()
                    task[1].set_result(None)
            except BaseException as error:
                if task and not task[1].done():
                    task[1].set_exception(_for_the_run(error))
                if not (task and isinstance(error, Exception)):  # as from a signal's handler
                    if self._cancel.is_set():  # a second interrupt is as safe as any crash
                        raise
                    self._cancel.set()
                if not isinstance(error, setu.SetuError):
                    raised = raised or error
        if raised:
            raise raised
        return outcome.result()

    def _next(self) -> Any:
        try:
            return self._tasks.get(timeout=_TICK)
        except queue.Empty:
            return None


def _for_the_run(error: BaseException) -> setu.SetuError:
    """Only the kind of a caller's error goes into the history: its text may hold anything."""
    if isinstance(error, setu.SetuError):
        return error
    if not isinstance(error, Exception):
        return setu.TransientError("the call was interrupted")
    return setu.FatalError(f"the source's function raised {type(error).__name__}")
