"""What a file sink stores in `.setu/`: staged pieces, the intent to publish them, and receipts."""

from __future__ import annotations

from base64 import b64decode, b64encode
from typing import Self

import pyarrow as pa
from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def pack_schema(schema: pa.Schema) -> str:
    return b64encode(schema.serialize()).decode()


def unpack_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))


class Piece(Stored):
    """A staged file of encoded rows, for output file number `file`. `ends` has its size at each
    commit."""

    name: str
    file: int
    revision: int
    rows: int = 0
    ends: tuple[int, ...] = ()
    checksum: int | None = None


class RowSamples(Stored):
    """Digests of rows, which can be found again after another program has rewritten the file."""

    last: str
    newest: str
    """The row with the highest cursor, which is `cursor`, packed."""
    cursor: str
    first: str | None = None
    """The first row of the published file."""


class Staged(Stored):
    """The committed rows that are not published yet."""

    columns: str
    """The packed schema that the target shall have; `revision` counts its changes."""
    revision: int = 0
    fresh: bool
    """Whether the target did not exist when staging began."""
    pieces: tuple[Piece, ...] = ()
    samples: RowSamples | None = None


class Move(Stored):
    """Staged `name` becomes `path`, relative to the root, if that is still at version `over`."""

    name: str
    path: str
    size: int
    over: str | None


class Output(Stored):
    """A target's newest file. Its `number` is 0 unless the output is cut into several."""

    number: int
    unbroken_from: int
    """Every number from this one up had a file."""
    size: int
    digest: str
    samples: RowSamples | None = None
    earlier: tuple[str, ...] = ()
    """The digests of its last few versions."""


class Receipt(Stored):
    """What was last published at a path, by any copy."""

    name: str
    """Of the receipt's own file."""
    id: str
    serial: int
    output: Output
    generations: dict[str, str]
    """For each target in the file, such as a sheet: an id that changes when it loses rows."""
    replacing: Output | None = None
    """The previous output, which may still be there while the files are being moved."""
    moving_since: float | None = None
    completed: tuple[str, ...] = ()
    """The ids of the last few earlier receipts whose files were found in place."""


class Published(Stored):
    """What one copy last published."""

    generation: str
    """The target's at that time."""
    samples: RowSamples | None = None


class Intent(Stored):
    """How to publish: store the receipt, move the staged files into place, and remove old ones."""

    moves: tuple[Move, ...] = ()
    removals: tuple[str, ...] = ()
    receipt: Receipt | None = None
    published: Published | None = None
