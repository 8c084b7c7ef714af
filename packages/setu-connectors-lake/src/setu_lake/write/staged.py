"""A run's rows, as Parquet files that wait in the state folder until the run is finalized.

A file goes on through commits and parts until it has its size, so a load is encoded only once.
"""

from __future__ import annotations

import secrets
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa
from pydantic import BaseModel

from setu_files.write.parquet import Parquet
from setu_files.write.staging import Staging
from setu_lake.write.sorting import slices

_GROUP_BYTES = 16 << 20


class StagedFile(BaseModel):
    name: str
    columns: int
    """Its place in `Staged.schemas`."""
    token: int | None
    """That of the run which wrote it, and which alone may go on with it."""
    ends: list[int] = []
    """Where each commit's bytes end."""
    size: int | None = None
    """Once it is sealed."""


class Staged(BaseModel):
    token: int | None
    """That of the run which began it."""
    resumable: bool = False
    """Whether a checkpoint speaks of it. None does of a repair's, which has its copy's scope."""
    unique: bool = True
    """No key is in it twice, and it has only rows."""
    intact: bool
    """Whether the table had all the copy's earlier writes when the run began."""
    schemas: list[str] = []
    files: list[StagedFile] = []

    def schema_of(self, file: StagedFile) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(b64decode(self.schemas[file.columns])))

    def place_of(self, schema: pa.Schema) -> int:
        text = b64encode(schema.serialize().to_pybytes()).decode()
        if text not in self.schemas:
            self.schemas.append(text)
        return self.schemas.index(text)


def new_name(scope: str) -> str:
    return f"{scope}/{secrets.token_hex(8)}"


class OpenFile:
    """A local Parquet file that is being written, from its start or from the last of `ends`."""

    def __init__(
        self, staging: Staging, name: str, schema: pa.Schema, target: int, start: int = 0
    ) -> None:
        self._format = Parquet("snappy", min(_GROUP_BYTES, target // 4))
        self.out: BinaryIO = open(staging.local(name), "r+b" if start else "w+b")  # noqa: SIM115
        self.out.truncate(self.out.seek(start))
        self._encoder, self._schema = self._format.encoder(self.out, schema), schema
        self.has_new_rows = False

    def write(self, data: pa.RecordBatch, limit: int) -> pa.RecordBatch:
        """Returns the rows that were left over because the file has reached `limit` bytes."""
        done = 0
        for piece in slices(data, self._format.group_bytes):
            if self.out.tell() >= limit:
                break
            self._encoder.write(pa.RecordBatch.from_arrays(piece.columns, schema=self._schema))
            done, self.has_new_rows = done + len(piece), True
        return data[done:]

    def flush(self) -> int:
        """Close a footer, and return where it ends."""
        if self.has_new_rows:
            self._encoder.flush()
            self.out.flush()
        self.has_new_rows = False
        return self.out.tell()

    def close(self) -> None:
        with suppress(OSError):
            self.out.close()


def is_own(staging: Staging, file: StagedFile, token: int | None) -> bool:
    """Whether this run has the file's bytes at hand."""
    path = staging.local(file.name)
    return file.token == token and path.exists() and path.stat().st_size >= file.ends[-1]


def sealed(staging: Staging, file: StagedFile, token: int | None) -> StagedFile:
    """The file with one footer for all its rows. The commits' bytes stay as they are."""
    if file.size is not None:
        return file
    name = file.name if is_own(staging, file, token) else new_name(file.name.partition("/")[0])
    with open(staging.local(name), "r+b" if name == file.name else "w+b") as out:
        if name != file.name:
            staging.fetch(file.name, file.ends, out)
        out.truncate(file.ends[-1])
        Parquet().seal(out, file.ends, 0)
        size = out.seek(0, 2)
    persist(staging, name)
    return file.model_copy(update={"name": name, "size": size, "ends": []})


def persist(staging: Staging, name: str) -> None:
    """Make a whole file durable, and keep no second copy."""
    staging.persist(name)
    if "://" in staging.path:
        staging.local(name).unlink()


class Stager:
    """Adds to a run's staged files. `staged` is right for storing after each `flush`."""

    def __init__(
        self, staging: Staging, staged: Staged, scope: str, token: int | None, size: int
    ) -> None:
        self._staging, self.staged, self._scope = staging, staged, scope
        self._token, self._size = token, size
        self._open: OpenFile | None = None

    def write(self, data: pa.RecordBatch) -> None:
        while len(data):
            self._open = self._open or self._begin(data.schema)
            if len(data := self._open.write(data, self._size)):
                self._seal()

    def _begin(self, schema: pa.Schema) -> OpenFile:
        files, columns = self.staged.files, self.staged.place_of(schema)
        last = files[-1] if files and files[-1].size is None else None
        if not (last and last.columns == columns and is_own(self._staging, last, self._token)):
            last = StagedFile(name=new_name(self._scope), columns=columns, token=self._token)
            files.append(last)
        return OpenFile(self._staging, last.name, schema, self._size, max(last.ends, default=0))

    def _seal(self) -> None:
        assert self._open
        file = self.staged.files[-1]
        if self._open.has_new_rows:
            file.ends.append(self._open.flush())
        self.close()
        self.staged.files[-1] = sealed(self._staging, file, self._token)

    def flush(self) -> None:
        if self._open and self._open.has_new_rows:
            file = self.staged.files[-1]
            start, end = max(file.ends, default=0), self._open.flush()
            self._staging.persist_range(file.name, start, end)
            file.ends.append(end)

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None
