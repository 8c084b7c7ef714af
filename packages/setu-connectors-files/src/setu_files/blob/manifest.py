"""A staged stream's manifest: what the stream is, and which files hold it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
from pydantic import Field

import setu
from setu_files.storage import File, Storage
from setu_files.write import parquet
from setu_files.write.state import Stored, unpack_schema

NAME = "manifest.json"
VERSION = 1


class Blob(Stored):
    name: str = Field(pattern=r"^[0-9a-f]+\.(arrow|parquet)$")
    rows: int
    size: int
    sha256: str


class StreamManifest(Stored):
    name: str
    namespace: str | None
    system: str | None
    key: tuple[str, ...]
    columns: str
    """The packed schema. A file may lack a column of it, or hold one narrower or as text."""
    files: tuple[Blob, ...]

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def stream(self) -> setu.Stream:
        return setu.Stream(
            self.name,
            unpack_schema(self.columns),
            self.namespace,
            self.key,
            estimated_rows=sum(file.rows for file in self.files),
            fingerprint=self.checksum,
            system=self.system,
        )

    def encode(self) -> bytes:
        whole = {"version": VERSION, "sha256": self.checksum, "stream": self.model_dump()}
        return json.dumps(whole, indent=1).encode()

    @classmethod
    def decode(cls, file: BinaryIO) -> StreamManifest:
        """Raises `ValueError` with the end of a sentence about the file."""
        try:
            whole = json.load(file)
            version = whole["version"]
            found = cls.model_validate(whole["stream"]) if version == VERSION else None
            intact = found is None or found.checksum == whole["sha256"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ValueError("is damaged, or is not a manifest of Setu's") from None
        if found is None:
            raise ValueError(f"has version {version}, which only a newer Setu reads")
        if not intact:
            raise ValueError("is damaged: it does not match its checksum")
        return found


def batches(file: BinaryIO, name: str) -> Iterator[pa.RecordBatch]:
    """The rows of the staged file that has this name."""
    found = parquet.batches(file) if name.endswith(".parquet") else pa.ipc.open_stream(file)
    return (data for data in found if len(data))


def load(storage: Storage, path: str) -> StreamManifest:
    with storage.open_raw(path) as file:
        try:
            return StreamManifest.decode(file)
        except ValueError as error:
            raise setu.FatalError(f"{path} {error}; stage the stream again") from None


def find(storage: Storage) -> Iterator[tuple[File, StreamManifest]]:
    """Each stream in the folder."""
    for file in storage.glob(storage.path, f"*/{NAME}"):
        yield file, load(storage, file.path)
