"""The sheets of a workbook, as rows of values.

openpyxl reads .xlsx, since calamine hides a cell's number format, which tells the code 00501 from a
number and 54 hours from a day in 1900. calamine reads .xls and .ods, which openpyxl cannot.
"""

from __future__ import annotations

import datetime as dt
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import openpyxl
import python_calamine as calamine

from setu_files.read.content import Content
from setu_files.read.excel_cells import shown_value, unescaped
from setu_files.write.excel_cells import OWN_SHEET

_OLE = b"\xd0\xcf\x11\xe0"
_UNCALCULATED = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_CLOCKED = dt.time, dt.timedelta
_ODS_DURATION = re.compile(r"PT(\d{2,7})H(\d\d)M(\d\d(?:\.\d{1,6})?)S")
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, ValueError


@dataclass(frozen=True)
class Sheet:
    rows: Iterable[list[Any]]
    own: bool = False
    """Setu wrote it, so an empty row is a row of NULLs and an empty text is the empty string."""
    lacks_results: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Book:
    names: list[str]
    sheet: Callable[[str], Sheet]


@contextmanager
def open_book(content: Content) -> Iterator[Book]:
    with content.open() as file:
        if not (start := file.read(8)):
            raise content.error("is empty; export it again")
        if not start.startswith((b"PK", _OLE)):
            content.check_format(start)
            raise content.error(
                "is not a workbook; give its format with the option kind, as kind=csv"
            )
        try:
            if start.startswith(_OLE):
                yield from _by_calamine(file)
                return
            with zipfile.ZipFile(file) as archive:
                content.check_size(sum(member.file_size for member in archive.infolist()))
                is_ods = "content.xml" in archive.namelist()
                yield from _by_calamine(file) if is_ods else _by_openpyxl(file, archive)
        except (*_DAMAGE, calamine.CalamineError) as error:
            what = "an old or password-protected workbook that cannot be read"
            what = what if start.startswith(_OLE) else "damaged, cut off or not a workbook"
            raise content.error(
                f"is {what} ({error}); fetch it again, or save it as a plain .xlsx"
            ) from error


def _by_openpyxl(file: BinaryIO, archive: zipfile.ZipFile) -> Iterator[Book]:
    def sheet(name: str) -> Sheet:
        found = book[name]
        found.reset_dimensions()  # some programs record a size that is too small
        with archive.open(found._worksheet_path) as xml:
            own = xml.read(len(OWN_SHEET)) == OWN_SHEET
        rows = ([value(cell, own) for cell in row] for row in found.iter_rows())
        return Sheet(rows, own, lambda: _lacks_results(archive, found._worksheet_path))

    def value(cell: Any, own: bool) -> Any:
        if isinstance(stored := cell.value, str):
            return unescaped(stored) if stored or own else None
        return None if stored is None else shown_value(stored, cell.number_format, book.epoch)

    with warnings.catch_warnings():
        # openpyxl warns of each feature that it would lose if it saved the workbook.
        warnings.filterwarnings("ignore", module="openpyxl")
        book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        # Its own conversion gives #VALUE! for a number that is no date.
        book._date_formats = book._timedelta_formats = set()
        with closing(book):
            yield Book([each.title for each in book.worksheets], sheet)


def _lacks_results(archive: zipfile.ZipFile, member: str) -> bool:
    """openpyxl gives a formula that was never calculated as an empty cell."""
    with archive.open(member) as xml:
        tail = b""
        while data := xml.read(1 << 20):
            if b"<f" in (text := tail + data) and _UNCALCULATED.search(text):
                return True
            tail = data[-10_000:]
    return False


def _by_calamine(file: BinaryIO) -> Iterator[Book]:
    def sheet(name: str) -> Sheet:
        found = book.get_sheet_by_name(name, load_merged_cells=False)
        rows: list[list[Any]] = found.to_python(skip_empty_area=False, preserve_errors=True)
        clocks = {i for row in rows for i, v in enumerate(row) if isinstance(v, _CLOCKED)}
        return Sheet([_calamine_value(v, i in clocks) for i, v in enumerate(row)] for row in rows)

    file.seek(0)
    try:
        with calamine.CalamineWorkbook.from_filelike(file) as book:
            kinds = book.sheets_metadata
            yield Book([s.name for s in kinds if s.typ == calamine.SheetTypeEnum.WorkSheet], sheet)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # a fault in Rust, which is no Exception
            raise
        raise ValueError(str(error)) from error


def _calamine_value(value: Any, among_clocks: bool) -> Any:
    """It gives 54 hours as a moment in 1900 from .xls, and as they are stored from .ods."""
    if isinstance(value, calamine.CellError):
        return value.value
    if isinstance(value, dt.date if among_clocks else dt.datetime) and value.year == 1900:
        # Excel counts a 29 February 1900.
        return value - type(value)(1899, 12, 31) + dt.timedelta(days=value.month > 2)
    if isinstance(value, str) and (span := _ODS_DURATION.fullmatch(value)):
        return dt.timedelta(hours=int(span[1]), minutes=int(span[2]), seconds=float(span[3]))
    return None if value == "" else value
