"""The hidden `.setu` folder beside a destination, on a disk or in an object store.

Names are relative to that folder. Callers translate errors.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

import setu
from setu_files.storage import Storage, sync

FOLDER = ".setu"
BLOCK = 1 << 20


def copy_bytes(source: BinaryIO, out: BinaryIO, size: int) -> None:
    while size > 0:
        if not (block := source.read(min(size, BLOCK))):
            raise setu.FatalError("a staged file is shorter than it was; start over with --restart")
        out.write(block)
        size -= len(block)


def checksum(file: BinaryIO, size: int, value: int = 0) -> int:
    """The CRC-32 of the next `size` bytes, or of as many as there are, going on from `value`."""
    while size > 0 and (block := file.read(min(size, BLOCK))):
        value, size = zlib.crc32(block, value), size - len(block)
    return value


class DiskStaging:
    """Work is done in place and made durable by fsync. Locks die with their process."""

    def __init__(self, root: str) -> None:
        self.path = f"{root}/{FOLDER}"
        self._threads = threading.RLock()
        self._lock = FileLock(f"{self.path}/lock", thread_local=False)

    def local(self, name: str) -> Path:
        """Where to work on a file before `persist` or `persist_range`."""
        path = Path(self.path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One holder at a time in the whole folder, for short steps. It is reentrant."""
        os.makedirs(self.path, exist_ok=True)
        with self._threads, self._lock:
            yield

    @contextmanager
    def lock_scope(self, scope: str) -> Iterator[None]:
        lock = FileLock(self.local(f"{scope}.lock"), thread_local=False)
        try:
            with self.locked():
                lock.acquire(blocking=False)
        except Timeout:
            raise setu.AlreadyRunningError from None
        try:
            yield
        finally:
            with self.locked():
                lock.release()
                Path(lock.lock_file).unlink(missing_ok=True)

    def read(self, name: str) -> tuple[bytes, object] | None:
        """A small file's content, and the version that `write` asks for."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return (content := Path(self.path, name).read_bytes()), content
        return None

    def write(self, name: str, content: bytes, version: object) -> bool:
        """Replace it atomically if it is still at `version`, which is None for a new file."""
        with self.locked():
            if (self.read(name) or (None, None))[1] != version:
                return False
            aside = self.local(f"{name}.new")
            try:
                aside.write_bytes(content)
                sync(aside)
                aside.replace(aside.with_suffix(""))
            finally:
                aside.unlink(missing_ok=True)
            sync(aside.parent)
        return True

    def names(self) -> list[str]:
        return os.listdir(self.path) if os.path.isdir(self.path) else []

    def persist(self, name: str) -> None:
        sync(path := self.local(name))
        sync(path.parent)

    def persist_range(self, name: str, start: int, end: int) -> None:
        self.persist(name)

    def trim(self, name: str, size: int) -> None:
        """Give back the space of what was never committed."""
        with suppress(OSError):
            os.truncate(Path(self.path, name), size) if size else Path(self.path, name).unlink()

    def has_ranges(self, name: str, ends: Sequence[int]) -> bool:
        path = Path(self.path, name)
        return path.exists() and path.stat().st_size >= ends[-1]

    def checksum(self, name: str, ends: Sequence[int]) -> int:
        with open(Path(self.path, name), "rb") as file:
            return checksum(file, ends[-1])

    def fetch(self, name: str, ends: Sequence[int], out: BinaryIO) -> None:
        with open(Path(self.path, name), "rb") as file:
            copy_bytes(file, out, ends[-1])

    def move(self, name: str, path: str) -> None:
        source, target = Path(self.path, name), Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.copymode(target, source)
        source.replace(target)
        sync(target.parent)

    def remove(self, path: str) -> None:
        """Remove a file or folder, given by its whole path, if it is there."""
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)

    def close(self) -> None:
        pass


class BucketStaging:
    """The same for an object store. Work is done in a temporary folder and uploaded.

    A store has no lock that dies with a process, so the later of two runs fences the earlier.
    """

    def __init__(self, root: str, storage: Storage) -> None:
        self.path = f"{root}/{FOLDER}"
        self._storage = storage
        self._threads = threading.RLock()

    @cached_property
    def _work(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="setu-", ignore_cleanup_errors=True)

    def local(self, name: str) -> Path:
        with self._threads:
            path = Path(self._work.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def locked(self) -> threading.RLock:
        return self._threads

    def lock_scope(self, scope: str) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, name: str) -> tuple[bytes, object] | None:
        with suppress(FileNotFoundError):
            found: tuple[bytes, object] = self._storage.fs.read_version(f"{self.path}/{name}")
            return found
        return None

    def write(self, name: str, content: bytes, version: object) -> bool:
        return bool(self._storage.fs.write_if(f"{self.path}/{name}", content, version))

    def names(self) -> list[str]:
        return [file.path.rpartition("/")[2] for file in self._storage.glob(self.path, "*")]

    def persist(self, name: str) -> None:
        self._storage.fs.upload(str(self.local(name)), f"{self.path}/{name}")

    def persist_range(self, name: str, start: int, end: int) -> None:
        with open(self.local(name), "rb") as file, open(self.local(f"{name}.{end}"), "wb") as out:
            file.seek(start)
            copy_bytes(file, out, end - start)
        self.persist(f"{name}.{end}")
        os.unlink(out.name)

    def trim(self, name: str, size: int) -> None:
        self.local(name).unlink(missing_ok=True)

    def has_ranges(self, name: str, ends: Sequence[int]) -> bool:
        return self._storage.stat(f"{self.path}/{name}.{ends[-1]}") is not None

    def checksum(self, name: str, ends: Sequence[int]) -> int:
        value = 0
        for start, end in zip((0, *ends), ends, strict=False):
            with self._storage.fs.open(f"{self.path}/{name}.{end}") as file:
                value = checksum(file, end - start, value)
        return value

    def fetch(self, name: str, ends: Sequence[int], out: BinaryIO) -> None:
        for start, end in zip((0, *ends), ends, strict=False):
            with self._storage.open_raw(f"{self.path}/{name}.{end}") as file:
                copy_bytes(file, out, end - start)

    def move(self, name: str, path: str) -> None:
        fs, staged = self._storage.fs, f"{self.path}/{name}"
        fs.copy(staged, path, str(self.local(f"{name}.copy")))
        fs.rm_file(staged)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            # Older gcsfs takes the path for a prefix, and so would find SCOPE.json for SCOPE.
            inside = path.partition("://")[2] + "/"
            fs = self._storage.fs
            fs.remove([found for found in fs.find(path) if f"{found}/".startswith(inside)])
        if "_work" in vars(self) and path.startswith(self.path):
            shutil.rmtree(self._work.name + path[len(self.path) :], ignore_errors=True)

    def close(self) -> None:
        if work := vars(self).pop("_work", None):
            work.cleanup()


Staging = DiskStaging | BucketStaging
