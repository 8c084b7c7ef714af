"""An object store's fsspec file system, with conditional writes, whose calls can be interrupted."""

from __future__ import annotations

import asyncio
import glob
import io
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import fsspec

import setu

_Tasks = WeakSet["asyncio.Task[Any]"]
_CALLERS_TASKS: ContextVar[_Tasks | None] = ContextVar("tasks", default=None)
_VERSION_FIELDS = {"s3": "ETag", "gs": "generation", "az": "etag"}
_MOST_PARTS, _USUAL_PART = 10_000, 50 << 20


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


def _driver(scheme: str, login: Mapping[str, Any]) -> Any:
    if scheme == "az":
        from setu_files.azure import AzureFileSystem  # noqa: PLC0415 (optional driver)

        return AzureFileSystem
    if scheme == "gs" and ("endpoint_url" in login or "STORAGE_EMULATOR_HOST" in os.environ):
        # The usual class asks Google about the bucket, whatever the endpoint is.
        from gcsfs.core import GCSFileSystem  # noqa: PLC0415 (optional driver)

        return GCSFileSystem
    return fsspec.get_filesystem_class(scheme)


class FileSystem:
    def __init__(self, scheme: str, login: Mapping[str, Any]) -> None:
        self._loop, self._tasks, self._cancellations = _loop(os.getpid()), _Tasks(), 0
        self._scheme = scheme
        self._fs = _driver(scheme, login)(
            loop=self._loop, skip_instance_cache=True, use_listings_cache=False, **login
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

    def upload(self, local: str, path: str) -> None:
        part = _part_size(os.path.getsize(local))
        if self._scheme == "az":
            self.call(self._fs.upload, local, path, part)
        else:
            self.put_file(local, path, **({"chunksize": part} if self._scheme == "s3" else {}))

    def copy(self, source: str, path: str, scratch: str) -> None:
        """Readers of `path` see the old object or the whole new one. `scratch` is a local path."""
        if self._scheme == "az":  # its copy may go on after the call, with an empty blob meanwhile
            self.get_file(source, scratch)
            self.upload(scratch, path)
            os.unlink(scratch)
        elif self._scheme == "s3":
            self.cp_file(source, path, block=_part_size(self.info(source)["size"]))
        else:
            self.cp_file(source, path)

    def remove(self, paths: Sequence[str]) -> None:
        """Exactly these objects. `rm` needs fewer requests, but takes each path for a pattern."""
        for path in filter(glob.has_magic, paths):
            self.rm_file(path)
        if plain := [path for path in paths if not glob.has_magic(path)]:
            self.rm(plain)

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


def _part_size(size: int) -> int:
    return max(_USUAL_PART, -(-size // _MOST_PARTS))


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
