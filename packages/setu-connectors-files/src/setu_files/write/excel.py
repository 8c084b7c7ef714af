"""A workbook with a sheet for each stream. Only a workbook that Setu wrote is added to."""

from __future__ import annotations

import hashlib
import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import IO, BinaryIO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils.escape import unescape

import setu
from setu_files.sinks import FileSinkConfig
from setu_files.write import excel_cells as cells
from setu_files.write.format import ExistingFile, Format, Merge, Opener, Record
from setu_files.write.sink import FileSink
from setu_files.write.staging import BLOCK

_ROWS, _NAME_LENGTH = 1_048_575, 31
_HEAD = (
    b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetViews>'
    b'<sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" '
    b'state="frozen"/></sheetView></sheetViews><cols><col min="1" max="%d" width="23" '
    b'customWidth="1"/></cols><sheetData>\n'
)
_TAIL = b"</sheetData></worksheet>"
_FOREIGN = "was last saved by another program, whose formulas and formats would be lost"


def create(config: FileSinkConfig) -> setu.Sink:
    return FileSink(config, Excel(shared=not (config.max_rows or config.max_bytes)))


def sheet_name(stream: setu.Stream) -> str:
    """The stream's name or, where Excel forbids it, a shortened one that no other stream has."""
    name = stream.name
    safe = re.sub(r"[\[\]:*?/\\\x00-\x1f\U00010000-\U0010ffff]|^'|'$", "_", name)
    if safe == name and 0 < len(name) <= _NAME_LENGTH and name.lower() != "history":
        return name
    return f"{safe[: _NAME_LENGTH - 7]}~{hashlib.sha256(name.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class Excel(Format):
    shared: bool
    suffix = ".xlsx"
    compressible = False
    row_limit, column_limit = _ROWS, 16_384

    def label(self, path: str, stream: setu.Stream) -> str:
        return f"{path} (sheet {sheet_name(stream)})" if self.shared else path

    def read_options(self, text_columns: Sequence[str]) -> dict[str, object]:
        return {**super().read_options(text_columns), "header": True, "keep_blank_rows": True}

    def prepare(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
        return cells.rows(data)

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> _Encoder:
        return _Encoder(out)

    def seal(self, file: BinaryIO, ends: Sequence[int], rows: int) -> bool:
        return False

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        with closing(_Workbook(file)) as book:
            name = sheet_name(stream)
            if problem := book.problem(name):
                return ExistingFile(
                    True, problem=problem, blocks_overwrite=len(book.names) > 1 or book.ours
                )
            if name not in book.names:
                return ExistingFile(absent=True)
            first = list(islice(book.rows(name), 2))
        return ExistingFile(
            len(first) > 1, pa.schema((each, pa.string()) for each in _texts(first[0]))
        )

    def records(self, file: BinaryIO) -> Iterator[Record]:
        return map(cells.by_column, file)

    def published_records(self, open: Opener, path: str, stream: setu.Stream) -> Iterator[Record]:
        with open(path) as file, closing(_Workbook(file)) as book:
            if book.ours and (name := sheet_name(stream)) in book.names:
                yield from map(cells.by_column, islice(book.rows(name), 1, None))

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        name, replace = sheet_name(merge.target.stream), merge.target.replace
        with closing(_Workbook(merge.base)) as book:
            problem = merge.base and book.problem(name)
            if problem and (len(book.names) > 1 or book.ours or not replace):
                raise setu.FatalError(f"{merge.path} {problem}; write to another path")
            kept = [] if problem else book.names
            names = kept if name in kept else [*kept, name]
            parts = {_part(number): each for number, each in enumerate(names)}
            large = sum(p.stat().st_size for p in merge.pieces) + book.size > 1 << 30
            with _skeleton(names) as empty, ZipFile(out, "w", ZIP_DEFLATED, compresslevel=3) as new:
                for part in empty.namelist():
                    with (
                        new.open(part, "w", force_zip64=large and part in parts) as member,
                        ExitStack() as stack,
                    ):
                        if parts.get(part) == name:
                            old = book.rows(name) if name in kept and not replace else iter(())
                            _write_sheet(merge, old, stack.enter_context(_buffered(member)))
                        else:
                            given = book.open(parts[part]) if part in parts else empty.open(part)
                            shutil.copyfileobj(stack.enter_context(given), member, BLOCK)


class _Workbook:
    """What is at the path now: nothing, Setu's workbook, another's, or no workbook."""

    def __init__(self, file: BinaryIO | None) -> None:
        self.names: list[str] = []
        self.ours, self.size, self._zip = False, 0, None
        if file is None:
            return
        try:
            self._zip = ZipFile(file)
            self.size = max((each.file_size for each in self._zip.infolist()), default=0)
            book = ElementTree.fromstring(self._zip.open("xl/workbook.xml").read(16 * BLOCK))
            self.names = [sheet.attrib["name"] for sheet in book.iterfind("{*}sheets/{*}sheet")]
            self.ours = all(
                self.open(name).read(len(cells.OWN_SHEET)) == cells.OWN_SHEET for name in self.names
            )
        except (BadZipFile, KeyError, ElementTree.ParseError):
            self.ours = False

    def problem(self, name: str) -> str | None:
        """Why the sheet cannot be added, or added to."""
        if not (self.names and self.ours):
            return _FOREIGN if self.names else "is not an Excel workbook"
        twins = (each for each in self.names if each != name and each.lower() == name.lower())
        return next((f"has a sheet {twin}, which Excel takes for {name}" for twin in twins), None)

    def open(self, name: str) -> IO[bytes]:
        assert self._zip
        return self._zip.open(_part(self.names.index(name)))

    def rows(self, name: str) -> Iterator[bytes]:
        with io.BufferedReader(self.open(name), BLOCK) as sheet:  # type: ignore[type-var]
            yield from (line for line in sheet if line.startswith(b"<row"))

    def close(self) -> None:
        if self._zip:
            self._zip.close()


@dataclass(frozen=True)
class _Encoder:
    out: BinaryIO

    def write(self, data: pa.RecordBatch) -> None:
        self.out.write(setu.text_bytes(data.column(0)))

    def flush(self) -> None:
        pass


def _write_sheet(merge: Merge, old: Iterator[bytes], out: IO[bytes]) -> None:
    names, number = merge.schema.names, 1

    def numbered(line: bytes) -> bytes:
        content = line[:-1].replace(cells.ROW_NUMBER.encode(), b"%d" % number)
        return b'<row r="%d">%b</row>\n' % (number, content)

    known = _texts(next(old, b"<row/>"))
    if known != names[: len(known)]:
        raise setu.FatalError(f"{merge.path} has other columns than it had; add --restart")
    out.write(cells.OWN_SHEET + _HEAD % len(names) + numbered(cells.header(names).encode()))
    for line in old:
        number += 1
        out.write(line)
    for piece in merge.pieces:
        with piece.open("rb") as file:
            for line in file:
                number += 1
                out.write(numbered(line))
    if number - 1 > _ROWS:
        raise setu.FatalError(
            f"{merge.path} would have {number - 1:,} rows, and a sheet holds {_ROWS:,}; set the "
            "destination option max_rows to write numbered files, or use CSV or Parquet"
        )
    out.write(_TAIL)


def _buffered(member: IO[bytes]) -> IO[bytes]:
    return io.BufferedWriter(member, BLOCK)


def _texts(row: bytes) -> list[str]:
    return [unescape(text.text or "") for text in ElementTree.fromstring(row).iter("t")]


def _part(number: int) -> str:
    return f"xl/worksheets/sheet{number + 1}.xml"


def _skeleton(names: list[str]) -> ZipFile:
    """A workbook with these sheets, empty, and with the styles that the cells refer to."""
    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = "Setu"
    sheets = [book.create_sheet(name) for name in names]
    for index, number_format in enumerate((*cells.NUMBER_FORMATS, None)):
        cell = WriteOnlyCell(sheets[0])
        if number_format:
            cell.number_format = number_format
        else:
            cell.number_format, cell.font = "@", Font(name="Calibri", size=11, bold=True)
        if cell.style_id != index:  # asking for the id is what registers the style
            raise setu.FatalError("this openpyxl numbers its styles differently; install 3.1")
    book.save(content := io.BytesIO())
    return ZipFile(content)
