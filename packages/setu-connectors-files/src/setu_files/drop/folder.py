"""The folder itself: which files are there, which are complete, and moving them away."""

from __future__ import annotations

import errno
import glob
import os
import posixpath
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from threading import Event

import setu
from setu_files.compression import split_name
from setu_files.sources import DropConfig, is_hidden
from setu_files.storage import File, Storage, translate_errors

_UNFINISHED = ".part", ".partial", ".filepart", ".tmp", ".crdownload", ".download"
_CLUTTER = "/thumbs.db", "/desktop.ini"
_REASON = ".reason.txt"


class Folder:
    def __init__(self, config: DropConfig) -> None:
        self._config, self.storage = config, Storage(config)
        self._interrupted = Event()
        self._settled: set[File] = set()

    @cached_property
    def root(self) -> str:
        """The folder in which the search begins."""
        path, storage = self._config.path, self.storage
        if path.endswith("/") or storage.is_folder(path):
            return path.rstrip("/")
        folder = posixpath.dirname(path)
        while glob.has_magic(folder) and not storage.is_folder(folder):
            folder = posixpath.dirname(folder)
        return folder.rstrip("/")

    def name(self, file: File) -> str:
        return file.path.removeprefix(self.root + "/")

    def files(self) -> list[File]:
        """Oldest first."""
        config, storage = self._config, self.storage
        if not (storage.scheme or storage.is_folder(self.root + "/")):
            raise setu.ConfigError(f"the folder {self.root} does not exist; check the path")
        away = tuple(f"{each}/" for each in (config.done_folder, config.failed_folder) if each)
        found = (
            self._versioned(file)
            for file in storage.glob(self.root, config.path[len(self.root) :].strip("/") or "**/*")
            if not file.path.startswith(away)
            and not file.path.lower().endswith(_UNFINISHED + _CLUTTER)
            and not is_hidden(self.name(file))
        )
        return sorted(filter(None, found), key=lambda file: (file.modified, file.path))

    def done_files(self) -> list[File]:
        done = self._config.done_folder
        found = self.storage.glob(done, "**/*") if done else []
        return list(filter(None, map(self._versioned, found)))

    def is_unchanged(self, file: File) -> bool:
        now = self.storage.stat(file.path)
        return now is not None and self._versioned(now) == file

    def _versioned(self, file: File) -> File | None:
        """A program can set a file's size and time as they were, but not its change time."""
        if self.storage.scheme:
            return file
        with suppress(FileNotFoundError):
            if stat.S_ISREG((found := os.stat(file.path)).st_mode):
                version = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"
                return File(file.path, found.st_size, found.st_mtime, version)
        return None

    def closed(self, files: Sequence[File]) -> list[File]:
        """Those that no process is seen to have open for writing."""
        writing = _open_for_writing() if files and not self.storage.scheme else set()
        return [file for file in files if os.path.realpath(file.path) not in writing]

    def settled(self, files: Sequence[File]) -> list[File]:
        """Those that stay as they are for `settle_seconds`, which it waits out if it must."""
        if self.storage.scheme:  # an object appears whole
            return list(files)
        changed = (int(f.version.rpartition("-")[2]) / 1e9 for f in files if f not in self._settled)
        age = max(time.time() - max(changed, default=0), 0)
        self._interrupted.clear()
        if self._interrupted.wait(self._config.settle_seconds - age):
            raise setu.TransientError("the wait for files to settle was ended")
        self._settled = {file for file in files if self.is_unchanged(file)}
        return [file for file in files if file in self._settled]

    def interrupt(self) -> None:
        self._interrupted.set()
        self.storage.interrupt()

    def move(self, file: File, folder: str, reason: str | None = None) -> None:
        """Move a file, unless it has changed, to a name that is free. A `reason` goes beside it."""
        if not self.is_unchanged(file):
            return
        target = self._free(f"{folder}/{self.name(file)}")
        with translate_errors(target):
            if self.storage.scheme:
                if reason:
                    self.storage.fs.pipe_file(target + _REASON, f"{reason}\n".encode())
                self.storage.fs.cp_file(file.path, target)
                self.storage.fs.rm_file(file.path)
                return
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if reason:
                with open(target + _REASON, "w", errors="backslashreplace") as note:
                    note.write(f"{reason}\n")
            _rename(file.path, target)
            moved = self.storage.stat(target)
            # Some file systems keep times only to two seconds.
            if moved and (moved.size != file.size or abs(moved.modified - file.modified) > 2):
                _rename(target, self._free(file.path))  # it was replaced at the last moment

    def _free(self, path: str) -> str:
        folder, name = posixpath.split(path)
        stem = split_name(name)[0]
        names = (f"{stem}-{n}{name[len(stem) :]}" if n > 1 else name for n in count(1))
        return next(p for each in names if not self.storage.stat(p := f"{folder}/{each}"))


def _rename(source: str, target: str) -> None:
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        partial = posixpath.join(posixpath.dirname(target), ".setu-moving")
        shutil.copy2(source, partial)
        with open(partial, "rb") as copy:
            os.fsync(copy.fileno())
        os.rename(partial, target)
        os.unlink(source)


def _open_for_writing() -> set[str]:
    """Linux shows the open files of a user's own processes; root sees those of all."""
    paths = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths
