"""Workbooks. Each sheet is written out as CSV, to get the same layout and type decisions."""

from __future__ import annotations

import datetime as dt
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO

import openpyxl

from setu_files.read import csv_file
from setu_files.read.content import Content, Table
from setu_files.read.new_files import file_source
from setu_files.read.source import FileSource
from setu_files.sources import CsvConfig, ExcelConfig, GridConfig
from setu_files.storage import StorageConfig, translate_errors
from setu_files.write.excel_cells import OWN_SHEET

_MAX_ROWS = 1_048_576
_UNCALCULATED = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def source(config: ExcelConfig) -> FileSource:
    return file_source(config, scan, sheets)


def sheets(content: Content) -> list[str]:
    with _workbook(content) as (book, _):
        return [sheet.title for sheet in book.worksheets]


def scan(contents: Sequence[Content], config: ExcelConfig, scratch: str) -> Table:
    grids, problems, mark = [], [], config.decimal_mark or "."
    own: list[bool] = []
    for content in contents:
        with _workbook(content) as (book, archive):
            sheet = book[content.sheet]
            sheet.reset_dimensions()  # some programs record a size that is too small
            with archive.open(sheet._worksheet_path) as xml:
                own.append(xml.read(len(OWN_SHEET)) == OWN_SHEET)
            grid = _as_csv(content, sheet, mark, scratch, own[-1])
            grids.append(replace(content, open=partial(_open, grid)))
            if config.uncalculated_formulas == "stop" and _lacks_results(
                archive, sheet._worksheet_path
            ):
                problems.append(
                    f"{content.label}: some formulas have no saved result; open the workbook in "
                    "a spreadsheet program and save it, or give uncalculated_formulas=null"
                )
    shared = config.model_dump(include=GridConfig.model_fields.keys() - StorageConfig.model_fields)
    if all(own):  # Setu writes a header and then rows, and nothing for show
        known = {"header": True, "skip_rows": 0, "keep_blank_rows": True}
        shared |= {name: value for name, value in known.items() if shared[name] is None}
    options = CsvConfig(path="-", delimiter="\t", trim=False, **shared)
    table = csv_file.scan(grids, options, scratch, cells=True)
    notes = [note for note in table.notes if not note.startswith("delimiter: ")]
    return replace(table, notes=notes, problems=problems)


@contextmanager
def _workbook(content: Content) -> Iterator[tuple[Any, zipfile.ZipFile]]:
    with content.open() as file:
        _check_zip(content, file)
        try:
            with zipfile.ZipFile(file) as archive, warnings.catch_warnings():
                # openpyxl warns of each feature that it would lose if it saved the workbook.
                warnings.filterwarnings("ignore", module="openpyxl")
                content.check_size(sum(member.file_size for member in archive.infolist()))
                book = openpyxl.load_workbook(
                    file, read_only=True, data_only=True, keep_links=False
                )
                with closing(book):
                    yield book, archive
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            SyntaxError,
            ValueError,
        ) as e:
            raise content.error(
                f"is damaged, cut off or not a workbook ({e}); fetch it again, or save it as .xlsx"
            ) from e


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


def _check_zip(content: Content, file: BinaryIO) -> None:
    start = file.read(8)
    if not start:
        raise content.error("is empty; export it again")
    if not start.startswith(b"PK"):
        content.check_format(start)
        raise content.error("is not a workbook; give its format with the option kind, as kind=csv")


def _lacks_results(archive: zipfile.ZipFile, member: str) -> bool:
    """openpyxl gives a formula that was never calculated as an empty cell."""
    with archive.open(member) as xml:
        tail = b""
        while data := xml.read(1 << 20):
            if b"<f" in (text := tail + data) and _UNCALCULATED.search(text):
                return True
            tail = data[-10_000:]
    return False


def _as_csv(content: Content, sheet: Any, mark: str, scratch: str, own: bool) -> str:
    """The path of a file with a line for each row, all as wide as the widest.

    In Setu's `own` sheets, an empty row is a row of NULLs and an empty text is the empty string.
    """
    with (
        translate_errors(scratch),
        tempfile.TemporaryFile(dir=scratch) as ragged,
        tempfile.NamedTemporaryFile(dir=scratch, delete=False) as grid,
    ):
        rows: list[tuple[int, int]] = []
        for row in sheet.iter_rows():
            cells = ['""' if own and cell.value == "" else _text(cell, mark) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            rows.append((ragged.write("\t".join(cells).encode()), len(cells)))
            if len(rows) > _MAX_ROWS:
                raise content.error(f"has more than Excel's limit of {_MAX_ROWS:,} rows")
        while rows and not (own or rows[-1][1]):
            rows.pop()
        width = max((count for _, count in rows), default=0)
        content.check_size(width * len(rows))
        ragged.seek(0)
        for size, count in rows:
            grid.write(ragged.read(size) + b"\t" * (width - max(count, 1)) + b"\n")
    return grid.name


def _text(cell: Any, mark: str) -> str:
    """A cell as a CSV field. Only text is quoted."""
    value = cell.value
    if value is None or value == "":
        return ""
    if isinstance(value, str):
        text = re.sub("_x(00[01][0-9A-F]|005F|FFF[EF])_", lambda code: chr(int(code[1], 16)), value)
        return '"' + text.replace('"', '""') + '"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dt.datetime):
        dated = value.time() == dt.time() and "h" not in cell.number_format.lower()
        return value.date().isoformat() if dated else value.isoformat()
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return f"PT{value.total_seconds():f}".rstrip("0").rstrip(".") + "S"
    if abs(value) < 1e18 and value == int(value):
        padded = re.fullmatch("00+", cell.number_format)  # how a sheet shows the code 00501
        return f"{int(value):0{len(padded[0]) if padded else 1}}"
    return (
        f"{Decimal(repr(value)):f}".replace(".", mark) if 1e-18 < abs(value) < 1e18 else repr(value)
    )
