"""The hidden folder beside a destination, on a disk or in an object store.

Names are relative to that folder. Callers translate errors.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from filelock import BaseFileLock, FileLock, Timeout

import setu
from setu_files.storage import Storage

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


class Disk:
    """Work is done in place and made durable by fsync. Locks die with their process."""

    def __init__(self, root: str) -> None:
        self.path = f"{root}/{FOLDER}"
        self._threads = threading.Lock()
        self._held: dict[str, BaseFileLock] = {}

    def local(self, name: str) -> Path:
        """Where to work on a file before `keep` or `keep_range`."""
        path = Path(self.path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One holder at a time in the whole folder, for short steps."""
        with self._threads, FileLock(self.local("lock")):
            yield

    def hold(self, scope: str) -> None:
        with self.locked():
            if scope not in self._held:
                lock = FileLock(self.local(f"{scope}.lock"), thread_local=False)
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    raise setu.AlreadyRunningError from None
                self._held[scope] = lock

    def let_go(self, scope: str) -> None:
        if lock := self._held.pop(scope, None):
            with self.locked():
                lock.release()
                Path(lock.lock_file).unlink(missing_ok=True)

    @contextmanager
    def idle(self, scope: str) -> Iterator[None]:
        """Hold a scope for a moment. Raises `AlreadyRunningError` if anyone else does, or we do."""
        if scope in self._held:
            raise setu.AlreadyRunningError
        self.hold(scope)
        try:
            yield
        finally:
            self.let_go(scope)

    def tag(self, name: str) -> str | None:
        """What `write` needs to know that nobody wrote meanwhile. Take it before reading."""
        return None

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.path, name).read_bytes()
        return None

    def write(self, name: str, content: bytes, after: str | None) -> bool:
        """Replace the content atomically; false if another writer came first. Call it `locked`."""
        aside = self.local(f"{name}.new")
        try:
            aside.write_bytes(content)
            _sync(aside)
            aside.replace(aside.with_suffix(""))
        finally:
            aside.unlink(missing_ok=True)
        _sync(aside.parent)
        return True

    def names(self) -> list[str]:
        return os.listdir(self.path) if os.path.isdir(self.path) else []

    def keep(self, name: str) -> None:
        _sync(path := self.local(name))
        _sync(path.parent)

    def keep_range(self, name: str, start: int, end: int) -> None:
        self.keep(name)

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
        _sync(target.parent)

    def remove(self, path: str) -> None:
        """Remove a file or folder, given by its whole path, if it is there."""
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)

    def close(self) -> None:
        for scope in list(self._held):
            self.let_go(scope)


class Bucket:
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

    def hold(self, scope: str) -> None:
        pass

    def let_go(self, scope: str) -> None:
        pass

    @contextmanager
    def idle(self, scope: str) -> Iterator[None]:
        yield

    def tag(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return str(self._storage.fs.info(f"{self.path}/{name}").get("ETag", ""))
        return None

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            # Given a start, s3fs does not ask for the size first.
            return bytes(self._storage.fs.cat_file(f"{self.path}/{name}", start=0))
        return None

    def write(self, name: str, content: bytes, after: str | None) -> bool:
        condition = {"IfMatch": after} if after else {"mode": "create"}
        try:
            self._storage.fs.pipe_file(
                f"{self.path}/{name}",
                content,
                **(condition if self._storage.scheme == "s3" else {}),
            )
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            lost = code in ("PreconditionFailed", "ConditionalRequestConflict")
            if lost or isinstance(error, FileExistsError):
                return False
            raise
        return True

    def names(self) -> list[str]:
        return [file.path.rpartition("/")[2] for file in self._storage.glob(self.path, "*")]

    def keep(self, name: str) -> None:
        self._storage.fs.put_file(str(self.local(name)), f"{self.path}/{name}")

    def keep_range(self, name: str, start: int, end: int) -> None:
        with open(self.local(name), "rb") as file, open(self.local(f"{name}.{end}"), "wb") as out:
            file.seek(start)
            copy_bytes(file, out, end - start)
        self.keep(f"{name}.{end}")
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
        self._storage.fs.cp_file(f"{self.path}/{name}", path)
        self._storage.fs.rm_file(f"{self.path}/{name}")

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if found := self._storage.fs.find(path):
                self._storage.fs.rm(found)
        if "_work" in vars(self) and path.startswith(self.path):
            shutil.rmtree(self._work.name + path[len(self.path) :], ignore_errors=True)

    def close(self) -> None:
        if work := vars(self).pop("_work", None):
            work.cleanup()


Shelf = Disk | Bucket


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
