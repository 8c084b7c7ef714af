"""The writer that every file sink shares: rows go into pieces, and a commit makes them durable."""

from __future__ import annotations

import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

import pyarrow as pa

import setu
from setu_files.storage import translate_errors
from setu_files.write import samples
from setu_files.write.format import Encoder, Format, prepare_batch
from setu_files.write.staging import checksum
from setu_files.write.state import Piece, Staged, unpack_schema
from setu_files.write.store import FileStore


@dataclass(frozen=True)
class FileLimits:
    """When an output file is full."""

    rows: int | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class OpenPiece:
    """A piece that is still open. It outlives a writer, so that a stream's parts make one piece."""

    name: str
    token: int | None
    schema: pa.Schema
    file: BinaryIO
    encoder: Encoder

    def abandon(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails as the write did
            self.file.close()


@dataclass
class OpenPieces:
    """What one sink's writers leave to each other."""

    open: dict[str, OpenPiece] = field(default_factory=dict)
    """By scope."""
    own: set[str] = field(default_factory=set)
    """Pieces that no other run can have open, which may therefore be published without a copy."""

    def drop(self, scope: str) -> None:
        if current := self.open.pop(scope, None):
            current.abandon()


class PieceWriter:
    def __init__(
        self,
        store: FileStore,
        format: Format,
        limits: FileLimits,
        target: setu.Target,
        staged: Staged,
        open_pieces: OpenPieces,
    ) -> None:
        self._store, self._format, self._limits, self._target = store, format, limits, target
        self._staged, self._open_pieces = staged, open_pieces
        self._open = current = open_pieces.open.pop(target.scope, None)
        self._schema = unpack_schema(staged.columns)
        self._pieces, self._samples = list(staged.pieces), staged.samples
        self._dirty = self._unflushed = False
        last = self._pieces[-1] if self._pieces else None
        if current and not (
            last
            and (last.name, last.revision, target.token)
            == (current.name, staged.revision, current.token)
        ):
            current.abandon()
            self._open = None

    def write(self, batch: setu.Batch) -> setu.Written:
        data, refused = prepare_batch(batch.data, self._schema, self._format)
        if data.num_rows and (recency := self._target.recency) in batch.data.schema.names:
            cursors = batch.data[recency].take(setu.kept_rows(len(batch), refused))
            self._samples = samples.update(self._samples, self._format, data, cursors)
        rest = data
        with translate_errors(self._store.storage.path):
            while rest.num_rows:
                self._dirty = True
                current, room = self._next_slot(rest)
                self._unflushed = True
                current.encoder.write(rest[:room])
                self._pieces[-1] = self._pieces[-1].replace(rows=self._pieces[-1].rows + room)
                rest = rest[room:]
        return setu.Written(data.num_rows, refused)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        with translate_errors(self._store.storage.path):
            self._flush()
        staged = self._staged.replace(pieces=tuple(self._pieces), samples=self._samples)
        # From here the manifest may name the new bytes even if storing it fails, so they must stay.
        self._staged = staged
        self._store.stage(self._target, checkpoint, staged.model_dump())
        self._dirty = False

    def close(self) -> None:
        current, self._open = self._open, None
        if current and not self._dirty:
            self._open_pieces.open[self._target.scope] = current
        elif current:
            current.abandon()
        if self._dirty:
            self._dirty = False
            committed = {piece.name: piece for piece in self._staged.pieces}
            for piece in self._pieces:
                if (known := committed.get(piece.name)) is not piece:
                    self._open_pieces.own.discard(piece.name)
                    self._store.staging.trim(piece.name, known.ends[-1] if known else 0)

    def _next_slot(self, data: pa.RecordBatch) -> tuple[OpenPiece, int]:
        """Where the next rows go, and how many of them."""
        number = self._pieces[-1].file if self._pieces else 0
        rows = size = 0
        for piece in reversed(self._pieces):
            if piece.file != number:
                break
            rows += piece.rows
            is_open = self._open and self._open.name == piece.name
            size += self._open.file.tell() if self._open and is_open else piece.ends[-1]
        limits, limit = self._limits, self._format.row_limit
        full = (limits.rows and rows >= limits.rows) or (limits.bytes and size >= limits.bytes)
        if full:
            number, rows, size = number + 1, 0, 0
        room = min(data.num_rows, limits.rows - rows) if limits.rows else data.num_rows
        if limits.bytes:
            share = (
                max(limits.bytes - size, limits.bytes // 16) * data.num_rows // max(data.nbytes, 1)
            )
            room = min(room, share + 1)
        if limit and rows + room > limit:
            raise setu.FatalError(
                f"a {self._format.suffix} file holds at most {limit:,} rows; set the destination "
                "option max_rows to cut the output into several files, or use CSV or Parquet"
            )
        if full or not (self._open and self._open.schema.equals(data.schema, check_metadata=True)):
            self._open = self._begin(number, data.schema)
        assert self._open
        return self._open, room

    def _begin(self, number: int, schema: pa.Schema) -> OpenPiece:
        self._flush()
        if self._open:
            self._open.file.close()
        # A name is never used twice, so a writer that has been fenced cannot harm its successor.
        name = f"{self._target.scope}/{secrets.token_hex(8)}"
        self._pieces.append(Piece(name=name, file=number, revision=self._staged.revision))
        file = self._store.staging.local(name).open("xb")
        self._open_pieces.own.add(name)
        return OpenPiece(name, self._target.token, schema, file, self._format.encoder(file, schema))

    def _flush(self) -> None:
        if self._open and self._unflushed:
            self._open.encoder.flush()
            self._open.file.flush()
            piece, end = self._pieces[-1], self._open.file.tell()
            staging, start = self._store.staging, piece.ends[-1] if piece.ends else 0
            staging.persist_range(piece.name, start, end)
            with staging.local(piece.name).open("rb") as file:
                crc = checksum(file, end - file.seek(start), piece.checksum or 0)
            self._pieces[-1] = piece.replace(ends=(*piece.ends, end), checksum=crc)
            self._unflushed = False
