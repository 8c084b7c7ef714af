"""The writer that every file sink shares: rows go into pieces, and a commit makes them last."""

from __future__ import annotations

import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

import pyarrow as pa

import setu
from setu_files.storage import translated
from setu_files.write import witnesses
from setu_files.write.format import Encoder, Format, arranged
from setu_files.write.ledger import Ledger, Piece, Staged, unpack_schema
from setu_files.write.shelf import checksum


@dataclass(frozen=True)
class Cut:
    """When an output file is full."""

    rows: int | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class Draft:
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
class Drafts:
    """What one sink's writers leave to each other."""

    open: dict[str, Draft] = field(default_factory=dict)
    """By scope."""
    own: set[str] = field(default_factory=set)
    """Pieces that no other run can have open, which may therefore be published without a copy."""

    def drop(self, scope: str) -> None:
        if draft := self.open.pop(scope, None):
            draft.abandon()


class PieceWriter:
    def __init__(
        self,
        ledger: Ledger,
        format: Format,
        cut: Cut,
        target: setu.Target,
        staged: Staged,
        drafts: Drafts,
    ) -> None:
        self._ledger, self._format, self._cut, self._target = ledger, format, cut, target
        self._staged, self._drafts = staged, drafts
        self._draft = draft = drafts.open.pop(target.scope, None)
        self._schema = unpack_schema(staged.columns)
        self._pieces, self._witnesses = list(staged.pieces), staged.witnesses
        self._dirty = self._unflushed = False
        last = self._pieces[-1] if self._pieces else None
        if draft and not (
            last
            and (last.name, last.revision, target.token)
            == (draft.name, staged.revision, draft.token)
        ):
            draft.abandon()
            self._draft = None

    def write(self, batch: setu.Batch) -> setu.Written:
        data, refused = arranged(batch.data, self._schema, self._format.typed)
        data, more = self._format.prepare(data)
        if more:
            kept = setu.kept_rows(len(batch), refused).to_pylist()
            refused += [setu.Refusal(kept[each.index], each.reasons) for each in more]
        refused.sort(key=lambda each: each.index)
        if data.num_rows and (recency := self._target.recency) in batch.data.schema.names:
            cursors = batch.data[recency].take(setu.kept_rows(len(batch), refused))
            self._witnesses = witnesses.noted(self._witnesses, self._format, data, cursors)
        rest = data
        with translated(self._ledger.storage.path):
            while rest.num_rows:
                self._dirty = True
                draft, room = self._room(rest)
                self._unflushed = True
                draft.encoder.write(rest[:room])
                self._pieces[-1] = self._pieces[-1].but(rows=self._pieces[-1].rows + room)
                rest = rest[room:]
        return setu.Written(data.num_rows, refused)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        with translated(self._ledger.storage.path):
            self._flush()
        staged = self._staged.but(pieces=tuple(self._pieces), witnesses=self._witnesses)
        token = checkpoint.token if checkpoint else self._target.token
        # From here the manifest may name the new bytes even if storing it fails, so they must stay.
        self._staged = staged
        self._ledger.store(self._target.scope, token, checkpoint, staged=staged)
        self._dirty = False

    def close(self) -> None:
        draft, self._draft = self._draft, None
        if draft and not self._dirty:
            self._drafts.open[self._target.scope] = draft
        elif draft:
            draft.abandon()
        if self._dirty:
            self._dirty = False
            committed = {piece.name: piece for piece in self._staged.pieces}
            for piece in self._pieces:
                if (known := committed.get(piece.name)) is not piece:
                    self._drafts.own.discard(piece.name)
                    self._ledger.shelf.trim(piece.name, known.ends[-1] if known else 0)

    def _room(self, data: pa.RecordBatch) -> tuple[Draft, int]:
        """Where the next rows go, and how many of them."""
        number = self._pieces[-1].file if self._pieces else 0
        rows = size = 0
        for piece in reversed(self._pieces):
            if piece.file != number:
                break
            rows += piece.rows
            is_open = self._draft and self._draft.name == piece.name
            size += self._draft.file.tell() if self._draft and is_open else piece.ends[-1]
        cut, limit = self._cut, self._format.row_limit
        full = (cut.rows and rows >= cut.rows) or (cut.bytes and size >= cut.bytes)
        if full:
            number, rows, size = number + 1, 0, 0
        room = min(data.num_rows, cut.rows - rows) if cut.rows else data.num_rows
        if cut.bytes:
            share = max(cut.bytes - size, cut.bytes // 16) * data.num_rows // max(data.nbytes, 1)
            room = min(room, share + 1)
        if limit and rows + room > limit:
            raise setu.FatalError(
                f"a {self._format.suffix} file holds at most {limit:,} rows; set the destination "
                "option max_rows to cut the output into several files, or use CSV or Parquet"
            )
        if full or not (
            self._draft and self._draft.schema.equals(data.schema, check_metadata=True)
        ):
            self._draft = self._begin(number, data.schema)
        assert self._draft
        return self._draft, room

    def _begin(self, number: int, schema: pa.Schema) -> Draft:
        self._flush()
        if self._draft:
            self._draft.file.close()
        # A name is never used twice, so a writer that has been fenced cannot harm its successor.
        name = f"{self._target.scope}/{secrets.token_hex(8)}"
        self._pieces.append(Piece(name=name, file=number, revision=self._staged.revision))
        file = self._ledger.shelf.local(name).open("xb")
        self._drafts.own.add(name)
        return Draft(name, self._target.token, schema, file, self._format.encoder(file, schema))

    def _flush(self) -> None:
        if self._draft and self._unflushed:
            self._draft.encoder.flush()
            self._draft.file.flush()
            piece, end = self._pieces[-1], self._draft.file.tell()
            shelf, start = self._ledger.shelf, piece.ends[-1] if piece.ends else 0
            shelf.keep_range(piece.name, start, end)
            with shelf.local(piece.name).open("rb") as file:
                crc = checksum(file, end - file.seek(start), piece.checksum or 0)
            self._pieces[-1] = piece.but(ends=(*piece.ends, end), checksum=crc)
            self._unflushed = False
