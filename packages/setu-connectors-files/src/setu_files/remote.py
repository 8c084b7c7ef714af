"""An object store's fsspec file system, whose calls another thread can end."""

from __future__ import annotations

import asyncio
import io
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import fsspec

import setu


def file_system(scheme: str, login: Mapping[str, Any]) -> _FileSystem:
    """It has an event loop of its own, so that cancelling every task there ends only its calls."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=_serve, args=(loop,), name="setu-store", daemon=True).start()
    try:
        fs = fsspec.filesystem(
            scheme, loop=loop, skip_instance_cache=True, use_listings_cache=False, **login
        )
    except BaseException:
        loop.call_soon_threadsafe(loop.stop)
        raise
    # Finalizers run latest first, so the driver still has the loop to close its sessions on.
    weakref.finalize(fs, loop.call_soon_threadsafe, loop.stop)
    return _FileSystem(fs, loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


class _FileSystem:
    def __init__(self, fs: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._fs, self._loop, self._cancellations = fs, loop, 0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, getattr(self._fs, name))

    def open(self, path: str, mode: str = "rb", **options: Any) -> _File:
        return _File(self, self.call(self._fs.open, path, mode, **options))

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """fsspec answers a cancelled call with None, which must not pass for a result."""
        before = self._cancellations
        try:
            return function(*args, **options)
        finally:
            if self._cancellations != before:
                raise setu.TransientError("the call to the object store was interrupted")

    def interrupt(self) -> None:
        def cancel() -> None:
            self._cancellations += 1
            for task in asyncio.all_tasks():
                self._loop.call_soon(task.cancel)  # once it has begun, or its caller waits for ever

        self._loop.call_soon_threadsafe(cancel)


class _File(io.BufferedIOBase):
    """For reading."""

    def __init__(self, fs: _FileSystem, file: Any) -> None:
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
