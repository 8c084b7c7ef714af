"""pyiceberg's access to files: through Setu's storage, and only inside the lake's folder.

So a table has one login to its store, and what is written to a disk is there after a power cut.
"""

from __future__ import annotations

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

import setu
from setu_files.storage import Storage, sync, translate_errors

_SPELLINGS = (
    (r"^file:(//)?", ""),
    (r"^s3[an]://", "s3://"),
    (r"^gcs://", "gs://"),
    (r"^(?:abfs|wasb)s?://([^@/]+)(@[^/]*)?", r"az://\1"),
)


class Files(FileIO):
    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)
        self.storage: Storage = properties["setu.storage"]

    @classmethod
    def on(cls, storage: Storage) -> Files:
        """Its `properties` make a pyiceberg catalog use this class."""
        return cls({"py-io-impl": f"{__name__}.{cls.__name__}", "setu.storage": storage})

    def is_inside(self, location: str, folder: str) -> bool:
        resolve = posixpath.normpath if self.storage.scheme else os.path.realpath
        path, folder = _respelled(location), _respelled(folder)
        if ("://" in path) != bool(self.storage.scheme):
            return False
        return f"{resolve(path)}/".startswith(resolve(folder).rstrip("/") + "/")

    def path(self, location: str) -> str:
        """A location from a table's metadata, as the storage spells it."""
        if not self.is_inside(location, self.storage.path):
            raise setu.ConfigError(
                f"the catalog has this table's files at {setu.redact(location)}, which is outside"
                f" {self.storage.path}; give a folder that holds them, or another namespace."
                " An Iceberg table cannot be moved or copied as files"
            )
        return _respelled(location)

    def new_input(self, location: str) -> _File:
        return _File(location, self.path(location), self.storage)

    new_output = new_input

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.remove([location if isinstance(location, str) else location.location])

    def remove(self, locations: Iterable[str]) -> None:
        paths = [self.path(each) for each in locations]
        with translate_errors(self.storage.path):
            if self.storage.scheme:
                with suppress(FileNotFoundError):
                    self.storage.fs.remove(paths)
            else:
                for path in paths:
                    Path(path).unlink(missing_ok=True)


def _respelled(location: str) -> str:
    for theirs, ours in _SPELLINGS:
        location = re.sub(theirs, ours, location)
    return location


class _File(InputFile, OutputFile):
    """A metadata file, which is read and written whole."""

    def __init__(self, location: str, path: str, storage: Storage) -> None:
        super().__init__(location)
        self._path, self._storage, self._size = path, storage, -1

    def __len__(self) -> int:
        return self._size if self._size >= 0 else len(self._read())

    def exists(self) -> bool:
        return self._storage.stat(self._path) is not None

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._read())

    def create(self, overwrite: bool = False) -> Any:
        return _Buffer(self._write)  # every name has a UUID in it

    def to_input_file(self) -> InputFile:
        return self

    def _read(self) -> bytes:
        with translate_errors(self._path):
            try:
                if self._storage.scheme:
                    return bytes(self._storage.fs.cat_file(self._path, start=0))
                return Path(self._path).read_bytes()
            except FileNotFoundError:
                raise setu.FatalError(
                    f"{self._path} is gone, though the catalog has its table; put the table's"
                    " files back, or drop it from the catalog"
                ) from None

    def _write(self, content: bytes) -> None:
        with translate_errors(self._path):
            if self._storage.scheme:
                self._storage.fs.pipe_file(self._path, content)
            else:
                _write_durably(Path(self._path), content)
        self._size = len(content)


class _Buffer(io.BytesIO):
    def __init__(self, store: Callable[[bytes], None]) -> None:
        super().__init__()
        self._store = store

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._store(content)

    def __del__(self) -> None:
        """What nobody closed is not whole, and is not stored."""


def _write_durably(path: Path, content: bytes) -> None:
    new = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    for each in (path, path.parent, *(folder.parent for folder in new)):
        sync(each)
