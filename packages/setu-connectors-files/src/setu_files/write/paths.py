"""Which files a stream is written to."""

from __future__ import annotations

import glob
import posixpath
import re
from dataclasses import dataclass

import setu
from setu_files.compression import split_name
from setu_files.sinks import is_folder
from setu_files.storage import File, Storage

_STREAM = "{stream}"


def file_name(stream: setu.Stream) -> str:
    """The stream's name, with what would leave its folder or hide the file percent-encoded."""
    unsafe = r"^\.|[/\\\x00-\x1f]"
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", stream.qualified_name) or "%00"


@dataclass(frozen=True)
class OutputPaths:
    """Each stream goes to `pattern` under `root`, or to numbered files of that name if
    `numbered`."""

    root: str
    pattern: str
    numbered: bool

    @classmethod
    def of(cls, path: str, suffix: str, numbered: bool) -> OutputPaths:
        if is_folder(path):
            return cls(path.rstrip("/"), _STREAM + suffix, numbered)
        folder, name = posixpath.split(path)
        if name.count("*") > 1 or "*" in folder:
            raise setu.ConfigError(
                f"{path}: a destination takes one * or {_STREAM} for the stream's name, "
                f"as in out/*{suffix} or out/{_STREAM}/data{suffix}"
            )
        whole = f"{folder.rstrip('/')}/{name.replace('*', _STREAM)}"
        root = whole.partition(_STREAM)[0].rpartition("/")[0]
        return cls(root, whole[len(root) + 1 :], numbered)

    def path(self, stream: setu.Stream) -> str:
        return f"{self.root}/{self.pattern.replace(_STREAM, file_name(stream))}"

    def source_path(self, stream: setu.Stream) -> str:
        """A source's path for the stream's files."""
        if not self.numbered:
            return self.path(stream)
        head, tail = _halves(self.path(stream))
        folder, stem = posixpath.split(head)
        return posixpath.join(folder, f"{glob.escape(stem)}.[0-9]*{tail}")

    def existing(self, storage: Storage, stream: setu.Stream) -> list[File]:
        """The target's files, oldest first."""
        path = self.path(stream)
        files = [file] if (file := storage.stat(path)) else []
        if self.numbered:
            folder, name = posixpath.split(path)
            near = storage.glob(folder, glob.escape(split_name(name)[0]) + ".[0-9]*")
            files += [file for file in near if _number(path, file.path)]
        return sorted(files, key=lambda file: _number(path, file.path))

    def number(self, stream: setu.Stream, path: str) -> int:
        """0 for the file without one."""
        return _number(self.path(stream), path)

    def names(self, stream: setu.Stream, count: int, after: list[File]) -> list[str]:
        """The paths of `count` files that follow the files `after`."""
        path = self.path(stream)
        if not self.numbered:
            return [path]
        head, tail = _halves(path)
        first = 1 + max((_number(path, file.path) for file in after), default=0)
        return [f"{head}.{number:05}{tail}" for number in range(first, first + count)]


def _halves(path: str) -> tuple[str, str]:
    end = path.rindex("/") + 1 + len(split_name(path)[0])
    return path[:end], path[end:]


def _number(path: str, other: str) -> int:
    head, tail = map(re.escape, _halves(path))
    found = re.fullmatch(rf"{head}\.(\d{{5}}|[1-9]\d{{5}}){tail}", other)
    return int(found[1]) if found else 0
