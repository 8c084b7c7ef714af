"""Opening files for a format: unpacked, within their limit, and copied to disk if it must seek."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import setu
from setu_files.compression import split_name
from setu_files.read.content import Content, LimitedReader
from setu_files.storage import STANDARD, File, Storage, translate_errors


class Opener:
    """A format that `seeks` may jump about in a file; one with `sheets` does so all the time."""

    def __init__(self, storage: Storage, seeks: bool, sheets: bool) -> None:
        self._storage, self._seeks, self._sheets = storage, seeks or sheets, sheets
        self._cleanup = ExitStack()
        self._scratch: str | None = None
        self._spooled: dict[File, str] = {}

    def is_pipe(self, file: File) -> bool:
        local = not self._storage.scheme and os.path.exists(file.path)
        return file.path == STANDARD or (local and not os.path.isfile(file.path))

    def content(self, file: File, free_bytes: int, max_expansion: int) -> Content:
        packed, storage = split_name(file.path)[2] is not None, self._storage

        @contextmanager
        def stream() -> Iterator[BinaryIO]:
            if storage.scheme and self._seeks and not (packed or self._sheets):
                # Reading ahead would fetch megabytes anew at every step between columns.
                with storage.open_raw(file.path, read_ahead=False) as opened:
                    yield opened
                return
            with storage.open(file.path) as opened:
                yield (
                    io.BufferedReader(LimitedReader(opened, content), 1 << 16) if packed else opened
                )

        room = max(free_bytes, file.size * max_expansion)
        content = Content(file.path, stream, room)
        pipe = self.is_pipe(file)
        if not (pipe or (packed and self._seeks) or (storage.scheme and self._sheets)):
            return content
        key = File(file.path) if pipe else file
        if key not in self._spooled:
            with (
                stream() as opened,
                translate_errors(self.folder()),
                tempfile.NamedTemporaryFile(dir=self.folder(), delete=False) as copy,
            ):
                shutil.copyfileobj(opened, copy, 1 << 20)
            self._spooled[key] = copy.name
        spool = self._spooled[key]
        return Content(
            "standard input" if file.path == STANDARD else file.path,
            lambda: open(spool, "rb"),
            max(room, os.path.getsize(spool) * max_expansion),
        )

    def folder(self) -> str:
        """For scratch files, until `close`."""
        if self._scratch is None:
            self._scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="setu-"))
        return self._scratch

    def close(self) -> None:
        self._spooled.clear()
        self._scratch = None
        self._cleanup.close()


def is_files_fault(error: Exception) -> bool:
    """Whether a file is to blame, and not the machine or the store that holds it."""
    cause = error.__cause__ or error
    outside = isinstance(cause, OSError) and cause.errno and not isinstance(cause, PermissionError)
    return not (outside or isinstance(error, setu.TransientError | ImportError | MemoryError))


def refused_file(path: str, reason: str) -> setu.Rejected:
    return setu.Rejected({"file": path}, (reason,), stage="file", raw=True)
