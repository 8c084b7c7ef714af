"""An object store's fsspec file system, with conditional writes, whose calls can be interrupted."""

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
_VERSION_FIELDS = {"s3": "ETag", "gs": "generation", "az": "etag"}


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
        self._scheme = scheme
        self._fs = fsspec.filesystem(
            scheme, loop=self._loop, skip_instance_cache=True, use_listings_cache=False, **login
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, getattr(self._fs, name))

    def open(self, path: str, mode: str = "rb", **options: Any) -> _File:
        return _File(self, self.call(self._fs.open, path, mode, **options))

    def read_version(self, path: str) -> tuple[bytes, str]:
        """An object's content, and a version that is never newer than that content."""
        version = self.info(path)[_VERSION_FIELDS[self._scheme]]
        return bytes(self.cat_file(path, start=0)), version  # with a start, s3fs asks for no size

    def write_if(self, path: str, content: bytes, version: str | None) -> bool:
        """Write the object only if it is still at `version` or, given None, does not exist."""
        try:
            if version is None:
                self.pipe_file(path, content, mode="create")
            elif self._scheme == "s3":
                self.pipe_file(path, content, IfMatch=version)
            elif self._scheme == "az":
                from azure.core import MatchConditions  # noqa: PLC0415 (optional driver)

                unchanged = MatchConditions.IfNotModified
                self.pipe_file(path, content, etag=version, match_condition=unchanged)
            else:
                # Not by pipe_file: gcsfs 2026.8 and earlier drop its condition without a word.
                bucket, name, _ = self._fs.split_path(path)
                url = f"{self._fs.base.removesuffix('storage/v1/')}upload/storage/v1/b/{bucket}/o"
                query = {"uploadType": "media", "name": name, "ifGenerationMatch": version}
                self.call(self._fs.call, "POST", url, data=content, **query)
        except Exception as error:
            if _is_conflict(error):
                return False
            raise
        return True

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


def _is_conflict(error: Exception) -> bool:
    """Whether a conditional write found the object changed, created or deleted."""
    response = getattr(error.__cause__, "response", None)
    s3_code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return (
        isinstance(error, FileExistsError)
        or s3_code in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
        or 412 in (getattr(error, "status_code", None), getattr(error, "code", None))
    )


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
