"""Reading staged streams. No row leaves a file before the whole file has matched its checksum."""

from __future__ import annotations

import hashlib
import posixpath
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

import setu
from setu_files.blob import manifest
from setu_files.blob.manifest import Blob, StreamManifest
from setu_files.storage import STANDARD, Storage, StorageConfig
from setu_files.write.staging import BLOCK
from setu_files.write.store import FileStore


class BlobSource:
    """A position is a file's number, a row in it, and the number of the file to stop before."""

    def __init__(self, config: StorageConfig) -> None:
        if config.path == STANDARD:
            raise setu.ConfigError("staging needs a folder; give its path or URL")
        self._storage = Storage(config)

    @cached_property
    def _staged(self) -> dict[str, tuple[str, StreamManifest]]:
        found = {
            each.stream().qualified_name: (posixpath.dirname(file.path), each)
            for file, each in manifest.find(self._storage)
        }
        if not found:
            raise setu.ConfigError(f"nothing is staged in {self._storage.path}; check the path")
        return found

    def test(self) -> None:
        self.discover()

    def discover(self) -> Sequence[setu.Stream]:
        vars(self).pop("_staged", None)
        streams = (each.stream() for _, each in self._staged.values())
        return [
            replace(each, schema=pa.schema(filter(_has_values, each.schema), each.schema.metadata))
            for each in streams
        ]

    def verbatim(self, stream: setu.Stream, columns: Collection[str] | None) -> setu.Stream:
        """With the native types, if the source that was staged gave them."""
        schema = stream.schema
        for field in self._staged[stream.qualified_name][1].stream().schema:
            if not _has_values(field) and field.name not in schema.names:
                schema = schema.append(field)
        return replace(stream, schema=schema)

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        if (not selectors or any("*" in each for each in selectors)) and self._is_incomplete():
            raise setu.ConfigError(
                f"a stream is still being staged in {self._storage.path}; finish that copy, drop "
                "it with `setu state purge`, or name the streams to load with --stream"
            )
        return setu.select(self.discover(), selectors)

    def _is_incomplete(self) -> bool:
        """Whether a stream that has no manifest yet is on its way."""
        store = FileStore(self._storage, self._storage.path.rstrip("/"))
        return any(each and each.fresh for each in map(store.staged, store.list_manifests()))

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        files = self._staged[request.stream.qualified_name][1].files
        return [setu.Position([number, 0, number + 1]) for number in range(len(files))]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        folder, staged = self._staged[request.stream.qualified_name]
        if request.position and request.position.version != 1:
            raise setu.FatalError("the position was saved by a newer Setu; upgrade to use it")
        first, skip, stop = request.position.value if request.position else (0, 0, None)
        schema, wanted = staged.stream().schema, request.columns or request.stream.schema.names
        schema = pa.schema(f for f in schema if f.name in wanted)
        for number, blob in enumerate(staged.files[first:stop], first):
            row = 0
            for data in self._batches(f"{folder}/{blob.name}", blob):
                fitting = request.batch_bytes * len(data) // max(data.nbytes, 1)
                size = min(request.batch_rows, fitting + 1)
                for start in range(max(skip - row, 0), len(data), size):
                    some = data.slice(start, size)
                    position = setu.Position([number, row + start + len(some), stop])
                    yield _fitted(some, schema, position)
                row += len(data)
            skip = 0

    def close(self) -> None:
        pass

    def _batches(self, path: str, blob: Blob) -> Iterator[pa.RecordBatch]:
        with self._checked(path, blob) as file:
            yield from manifest.batches(file, path)

    @contextmanager
    def _checked(self, path: str, blob: Blob) -> Iterator[Any]:
        with ExitStack() as stack:
            file: Any = stack.enter_context(self._storage.open_raw(path))
            if self._storage.scheme:  # so that it is fetched once
                remote, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(remote, file, BLOCK)
                file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != blob.sha256:
                raise setu.FatalError(
                    f"{path} is damaged: it does not match its checksum; stage the stream again"
                )
            file.seek(0)
            yield file


def _has_values(field: pa.Field) -> bool:
    return setu.native_type(field) != setu.TYPES_COLUMN


def _fitted(data: pa.RecordBatch, schema: pa.Schema, position: setu.Position) -> setu.Batch:
    """The rows in the stream's types, which may have widened since they were staged."""
    data = data.select([name for name in data.schema.names if name in schema.names])
    as_text = {field.name: field for field in data.schema if setu.is_text_fallback(field)}
    fitted, refused = setu.fit_batch(data, pa.schema(as_text.get(f.name, f) for f in schema))
    rows = setu.text_rows(data.take([each.index for each in refused])) if refused else []
    rejected = (setu.Rejected(row, each.reasons) for row, each in zip(rows, refused, strict=True))
    return setu.Batch(fitted, position, tuple(rejected))
