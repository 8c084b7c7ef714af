"""An object store's fsspec file system, whose calls another thread can end."""

from __future__ import annotations

import asyncio
import io
import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import fsspec

import setu

_Tasks = WeakSet["asyncio.Task[Any]"]
_CALLERS_TASKS: ContextVar[_Tasks | None] = ContextVar("tasks", default=None)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Like the one that fsspec would start, but it notes whose call each task serves."""

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if (tasks := _CALLERS_TASKS.get()) is not None:
            tasks.add(task)
        return task

    loop = asyncio.new_event_loop()
    loop.set_task_factory(create_task)
    threading.Thread(target=loop.run_forever, name="setu-store", daemon=True).start()
    return loop


class FileSystem:
    def __init__(self, scheme: str, login: Mapping[str, Any]) -> None:
        self._loop, self._tasks, self._cancellations = _loop(os.getpid()), _Tasks(), 0
        self._fs = fsspec.filesystem(
            scheme, loop=self._loop, skip_instance_cache=True, use_listings_cache=False, **login
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, getattr(self._fs, name))

    def open(self, path: str, mode: str = "rb", **options: Any) -> _File:
        return _File(self, self.call(self._fs.open, path, mode, **options))

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """fsspec answers a cancelled call with None, which must not pass for a result."""
        before, outer = self._cancellations, _CALLERS_TASKS.set(self._tasks)
        try:
            return function(*args, **options)
        finally:
            _CALLERS_TASKS.reset(outer)
            if self._cancellations != before:
                raise setu.TransientError("the call to the object store was interrupted")

    def interrupt(self) -> None:
        def cancel() -> None:
            self._cancellations += 1
            for task in self._tasks:
                self._loop.call_soon(task.cancel)  # once it has begun, or its caller waits for ever

        self._loop.call_soon_threadsafe(cancel)


class _File(io.BufferedIOBase):
    """For reading."""

    def __init__(self, fs: FileSystem, file: Any) -> None:
        self._fs, self._file = fs, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self._fs.call(self._file.read, -1 if size is None else size))

    read1 = read

    def close(self) -> None:
        self._file.close()
        super().close()
