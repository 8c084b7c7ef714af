"""Staging streams. Each piece is published as it is, and the manifest last."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO

import pyarrow as pa

import setu
from setu_files.blob import manifest
from setu_files.blob.manifest import Blob, StreamManifest
from setu_files.blob.specs import BlobSinkConfig
from setu_files.storage import translate_errors
from setu_files.write.format import Encoder, ExistingFile, Format, Merge, Opener, Record
from setu_files.write.parquet import KEY, Parquet
from setu_files.write.paths import OutputPaths
from setu_files.write.sink import FileSink
from setu_files.write.state import Intent, Staged, pack_schema, unpack_schema


class BlobSink(FileSink):
    def __init__(self, config: BlobSinkConfig) -> None:
        paths = OutputPaths(config.path.rstrip("/"), f"{{stream}}/{manifest.NAME}", numbered=False)
        parquet = Parquet("zstd") if config.file_format == "parquet" else None
        super().__init__(config, _BlobFormat(f".{config.file_format}", parquet), paths)
        self._disposable = config.disposable

    def check_target(self, target: setu.Target) -> str | None:
        """The manifest shows a replacement, but not a loss among the files that it lists."""
        path = self.paths.path(target.stream)
        if (loss := super().check_target(target)) or target.replace or not self.storage.stat(path):
            return loss
        listed, folder = manifest.load(self.storage, path).files, posixpath.dirname(path)
        sizes = {posixpath.basename(f.path): f.size for f in self.storage.glob(folder, "*")}
        # Also the oldest, since a load needs every file.
        intact = all(sizes.get(blob.name) == blob.size for blob in listed)
        return None if intact else "lacks a file that its manifest lists, or part of one"

    def read_options(
        self,
        target: setu.Stream,
        location: str,
        *,
        text: Sequence[str] = (),
        json: Sequence[str] = (),
    ) -> Mapping[str, Any]:
        return {"path": self.root}

    def assemble(self, target: setu.Target, staged: Staged) -> Intent:
        path = self.paths.path(target.stream)
        folder, present = posixpath.dirname(path), self.storage.stat(path)
        files = [*manifest.load(self.storage, path).files] if present and not target.replace else []
        # Not only what the old manifest lists: it may be damaged, which is why it is replaced.
        stale = self._blobs(folder) if target.replace else []
        moves = []
        for piece in staged.pieces:
            local, _ = self.seal(target, piece)
            with self.staging.local(local).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            name = secrets.token_hex(8) + self.format.suffix
            moves.append(move := self.move(local, f"{folder}/{name}", None))
            files.append(Blob(name=name, rows=piece.rows, size=move.size, sha256=digest))
        schema = unpack_schema(staged.columns)
        metadata = dict(schema.metadata or {})
        key = json.loads(metadata.pop(KEY, "[]"))
        written = StreamManifest(
            name=target.stream.name,
            namespace=target.stream.namespace,
            system=target.stream.system,
            key=tuple(key),
            columns=pack_schema(pa.schema(list(schema), metadata or None)),
            files=tuple(files),
        )
        self.staging.local(local := self.scratch(target)).write_bytes(written.encode())
        moves.append(self.move(local, path, present))
        return Intent(moves=tuple(moves), removals=tuple(p[len(self.root) + 1 :] for p in stale))

    def purge(self, before: datetime, unless: str) -> int:
        purged = super().purge(before, unless)
        with translate_errors(self.storage.path):
            if self._disposable and not self.list_manifests():
                for file, _ in list(manifest.find(self.storage)):
                    folder = posixpath.dirname(file.path)
                    for path in (*self._blobs(folder), file.path):
                        self.staging.remove(path)
                    self._remove_empty(folder)
                self.staging.remove(self.staging.path)
                self._remove_empty(self.root)
        return purged

    def _blobs(self, folder: str) -> list[str]:
        found = self.storage.glob(folder, "[0-9a-f]" * 16 + ".*")
        return [file.path for file in found if file.path.endswith((".arrow", ".parquet"))]

    def _remove_empty(self, folder: str) -> None:
        if not self.storage.scheme:
            with suppress(OSError):
                os.rmdir(folder)


@dataclass(frozen=True)
class _BlobFormat(Format):
    suffix: str
    parquet: Parquet | None
    typed = True

    def label(self, path: str, stream: setu.Stream) -> str:
        return posixpath.dirname(path)

    def describe(self, schema: pa.Schema, key: Sequence[str]) -> pa.Schema:
        return schema.with_metadata({**(schema.metadata or {}), KEY: json.dumps(list(key))})

    def prepare(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
        if self.parquet:
            return setu.fit_batch(data, self.parquet.columns(data.schema))
        return data, []

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        try:
            found = StreamManifest.decode(file).stream()
        except ValueError as error:
            return ExistingFile(True, problem=str(error))
        return ExistingFile(bool(found.estimated_rows), found.schema)

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> Encoder:
        return self.parquet.encoder(out, schema) if self.parquet else _Arrow(out, schema)

    def seal(self, file: BinaryIO, ends: Sequence[int], rows: int) -> bool:
        return not self.parquet or self.parquet.seal(file, ends, rows)

    def records(self, file: BinaryIO) -> Iterator[Record]:
        return _records(file, self.suffix)

    def published_records(self, open: Opener, path: str, stream: setu.Stream) -> Iterator[Record]:
        with open(path) as file:
            listed = StreamManifest.decode(file).files
        for blob in listed:
            with open(posixpath.join(posixpath.dirname(path), blob.name)) as file:
                yield from _records(file, blob.name)

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        raise AssertionError("staged pieces are published one by one")


def _records(file: BinaryIO, name: str) -> Iterator[Record]:
    return (row for data in manifest.batches(file, name) for row in setu.text_rows(data))


class _Arrow:
    """Arrow's stream format, which is whole after every batch."""

    def __init__(self, out: BinaryIO, schema: pa.Schema) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        self._writer = pa.ipc.new_stream(out, schema, options=options)

    def write(self, data: pa.RecordBatch) -> None:
        self._writer.write_batch(data)

    def flush(self) -> None:
        pass
