"""Workbooks. Each sheet is written out as CSV, to get the same layout and type decisions."""

from __future__ import annotations

import datetime as dt
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from setu_files.read import csv_file
from setu_files.read.content import Content, Table
from setu_files.read.excel_books import Sheet, open_book
from setu_files.read.excel_cells import as_duration, field
from setu_files.read.new_files import file_source
from setu_files.read.source import FileSource
from setu_files.sources import CsvConfig, ExcelConfig, GridConfig
from setu_files.storage import StorageConfig, translate_errors

_MAX_ROWS = 1_048_576


def source(config: ExcelConfig) -> FileSource:
    return file_source(config, scan, sheets)


def sheets(content: Content) -> list[str]:
    with open_book(content) as book:
        return book.names


def scan(contents: Sequence[Content], config: ExcelConfig, scratch: str) -> Table:
    grids, problems, own = [], [], []
    for content in contents:
        with open_book(content) as book:
            sheet = book.sheet(content.sheet or "")
            own.append(sheet.own)
            grid = _as_csv(content, sheet, config.decimal_mark or ".", scratch)
            grids.append(replace(content, open=partial(_open, grid)))
            if config.uncalculated_formulas == "stop" and sheet.lacks_results():
                problems.append(
                    f"{content.label}: some formulas have no saved result; open the workbook in "
                    "a spreadsheet program and save it, or give uncalculated_formulas=null"
                )
    shared = config.model_dump(include=GridConfig.model_fields.keys() - StorageConfig.model_fields)
    if all(own):  # Setu writes a header and then rows, and nothing for show
        known = {"header": True, "skip_rows": 0, "skip_footer": 0, "keep_blank_rows": True}
        shared |= {name: value for name, value in known.items() if shared[name] is None}
    options = CsvConfig(path="-", delimiter="\t", trim=False, **shared)
    table = csv_file.scan(grids, options, scratch, cells=True)
    notes = [note for note in table.notes if not note.startswith("delimiter: ")]
    return replace(table, notes=notes, problems=[*problems, *table.problems])


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


def _as_csv(content: Content, sheet: Sheet, mark: str, scratch: str) -> str:
    """The path of a file with a line for each row, all as wide as the widest.

    In a column that has durations, 12:00 is one too.
    """
    with (
        translate_errors(scratch),
        tempfile.TemporaryFile(dir=scratch) as ragged,
        tempfile.NamedTemporaryFile(dir=scratch, delete=False) as grid,
    ):
        count = height = width = 0
        durations: set[int] = set()
        for row in sheet.rows:
            while row and row[-1] is None:
                row.pop()
            durations.update(i for i, value in enumerate(row) if type(value) is dt.timedelta)
            pickle.dump(row, ragged)
            count, width = count + 1, max(width, len(row))
            height = count if row or sheet.own else height
            if count > _MAX_ROWS:
                raise content.error(f"has more than Excel's limit of {_MAX_ROWS:,} rows")
        content.check_size(width * height)
        ragged.seek(0)
        for _ in range(height):
            row = pickle.load(ragged)
            for index in durations:
                if index < len(row) and isinstance(row[index], dt.time):
                    row[index] = as_duration(row[index])
            line = "\t".join([field(value, mark) for value in row])
            grid.write(line.encode() + b"\t" * (width - max(len(row), 1)) + b"\n")
    return grid.name
