"""What a format is given to scan, and what it gives back."""

from __future__ import annotations

import io
import json
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa

import setu

MAX_ROW_BYTES = 64 << 20
MAX_COLUMNS = 16_384
MAX_DEPTH = 200
UTF8 = "utf-8", "utf-8-sig"
_MARKED = "utf-8-sig", "utf-16", "utf-32"
FREE_BYTES = 64 << 20
"""Any file may unpack to this much, however small it is."""

_SIGNATURES = {
    b"PAR1\x15": "Parquet; name it .parquet",
    b"PK\x03\x04": "a workbook or a zip archive; name it .xlsx or .zip",
    b"\x1f\x8b": "gzip; add .gz to its name, or unpack it",
    b"\x28\xb5\x2f\xfd": "zstd; add .zst to its name, or unpack it",
    b"\xd0\xcf\x11\xe0": "an old or password-protected workbook; save it as a plain .xlsx",
    b"%PDF-": "a PDF; export the data as CSV",
}


@dataclass(frozen=True)
class Content:
    """One file, or one sheet of it. `open` unpacks it; `room` is the most it may unpack to."""

    path: str
    open: Callable[[], AbstractContextManager[BinaryIO]]
    room: int
    sheet: str | None = None
    declared: Callable[[str], str | None] | None = None
    """Gives the type that is asked of a column, in place of the option `types`."""

    @property
    def label(self) -> str:
        return f"{self.path}, sheet {self.sheet}" if self.sheet else self.path

    def error(self, problem: str, line: int | None = None) -> setu.FatalError:
        return setu.FatalError(f"{self.label}{f', line {line}' if line else ''}: {problem}")

    def check_size(self, size: int) -> None:
        if size > self.room:
            raise self.error(
                f"unpacks to more than the limit of {self.room >> 20} MB; "
                "if you trust it, raise the option max_expansion"
            )

    def check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise self.error(
                f"has more than the limit of {MAX_COLUMNS:,} columns; check its layout options"
            )

    def check_format(self, start: bytes) -> None:
        """Refuse a file that begins as another format does."""
        for signature, what in _SIGNATURES.items():
            if start.startswith(signature):
                raise self.error(f"its content is {what}")

    def encoding(self, given: str) -> str:
        """The one that a byte-order mark names, or else the `given` one."""
        with self.open() as file:
            found = json.detect_encoding(file.read(4))
        return found if found in _MARKED else given

    @contextmanager
    def utf8(self, encoding: str, start: int = 0, end: int | None = None) -> Iterator[BinaryIO]:
        """The content as UTF-8, from byte `start` of that to byte `end`. Text that is stored as
        UTF-8 is passed on unchecked."""
        with self.open() as file:
            try:
                if encoding not in UTF8:
                    stored = pa.PythonFile(file, "r")
                    file = io.BufferedReader(pa.transcoding_input_stream(stored, encoding, "utf-8"))
                elif file.seekable():
                    file.seek(start)
                skip = 0 if file.seekable() else start
                while skip and (data := file.read(min(skip, 1 << 20))):
                    skip -= len(data)
                yield file if end is None else io.BufferedReader(Head(file, end - start))
            except UnicodeError as error:
                raise self.undecodable(encoding, error) from None

    @contextmanager
    def text(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        """Decoded, with line ends as they are."""
        with self.open() as stored:
            file = io.BufferedReader(Head(stored, sys.maxsize))
            self.check_format(file.peek(8))
            try:
                yield io.TextIOWrapper(file, encoding, newline="")
            except UnicodeError as error:
                raise self.undecodable(encoding, error) from None

    def undecodable(
        self, encoding: str, error: UnicodeError, line: int | None = None
    ) -> setu.FatalError:
        where = ""
        if isinstance(error, UnicodeDecodeError):
            where = f" (byte 0x{error.object[error.start]:02x})"
        return self.error(
            f"is not {encoding} text{where}; give its encoding with the option encoding, "
            "such as encoding=cp1252 or encoding=utf-16",
            line,
        )


class Head(io.RawIOBase):
    """The first `size` bytes of a file."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._left))
        self._left -= len(data)
        buffer[: len(data)] = data
        return len(data)


class LimitedReader(io.RawIOBase):
    """A decompressor's output, which stops at the content's limit."""

    def __init__(self, file: BinaryIO, content: Content) -> None:
        self._file, self._content, self._size = file, content, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._size += len(data)
        self._content.check_size(self._size)
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class Piece:
    """Some rows of a file. A read from `at` gives them again, with the same rejects."""

    at: int
    data: pa.RecordBatch
    rejected: tuple[setu.Rejected, ...] = ()
    wire: setu.Wire | None = None


@dataclass(frozen=True, kw_only=True)
class Table:
    """What a scan of some files found. `read` takes a file's index, an `at` and a schema: the
    wanted part of this one. A table with no columns is a fault, unless it `may_be_bare`."""

    schema: pa.Schema
    read: Callable[[int, int, pa.Schema], Iterator[Piece]]
    rows: int
    key: tuple[str, ...] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    problems: Sequence[str] = ()
    may_be_bare: bool = False
    inferred: frozenset[str] = frozenset()
    """The columns that `read` gives as they are written, if its schema has them as strings."""
    blank: frozenset[str] = frozenset()
    """The columns that have no value, and so no type of their own."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """The warning on each column that stays text, though it may not be meant to."""
    otherwise: Mapping[str, str] = field(default_factory=dict)
    """For text columns, the word for a type that would hold every value as well."""
    read_wire: Callable[[int, int, pa.Schema, int], Iterator[Piece]] | None = None
    """As `read`, but a piece of up to that many rows may come as `setu.Wire`'s CSV."""
    cuts: Sequence[tuple[int, int]] = ()
    """Where parts after the first begin: a file's index and an `at`."""


def refused_text(content: Content, line: int, text: str, reason: str) -> setu.Rejected:
    where = f"{posixpath.basename(content.label)}, line {line}"
    row = {"file": content.label, "line": str(line), "text": text}
    return setu.Rejected(row, (f"{where}: {reason}",), raw=True)


def match_names(files: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each file's column names, spelt as first seen where only letter case tells them apart."""
    clashes: set[str] = set()
    for names in files:
        seen: set[str] = set()
        for name in map(str.casefold, names):
            (clashes if name in seen else seen).add(name)
    first: dict[str, str] = {}
    return [
        [n if n.casefold() in clashes else first.setdefault(n.casefold(), n) for n in names]
        for names in files
    ]


def assemble(schema: pa.Schema, arrays: dict[str, pa.Array], rows: int) -> pa.RecordBatch:
    """A batch in which the columns that `arrays` lacks are NULL."""
    if not schema.names:
        return pa.record_batch({"": pa.nulls(rows)}).select([])
    columns = [arrays[f.name] if f.name in arrays else pa.nulls(rows, f.type) for f in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
