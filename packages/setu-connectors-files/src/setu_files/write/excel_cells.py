"""Rows as a worksheet's XML, one a line. What Excel would change is written as text.

The workbook libraries print floats to 16 digits and cannot add rows to a sheet without reading
every cell back, so the cells are made here, a column at a time.
"""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.utils import get_column_letter

import setu
from setu_files.write.format import refuse_rows

# Another program that saves the workbook drops the comment, which also gives the paths's version.
OWN_SHEET = b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?><!--setu 1-->'
ROW_NUMBER = "\0"
"""Stands for the row's number, which is known only when the sheet is put together."""

_SCALES = range(1, 11)
_DATE, _TIME = "yyyy-mm-dd", "hh:mm:ss"
NUMBER_FORMATS = (
    "General",
    "@",
    _DATE,
    *(f"{day}{_TIME}{fraction}" for day in ("", f"{_DATE} ") for fraction in ("", ".000")),
    *("0." + "0" * scale for scale in _SCALES),
)
"""A cell's style is its format's index here, and the header's style comes next."""

_LONGEST_TEXT, _DIGITS = 32_767, 15
_DAY, _EPOCH = 86_400_000.0, 25_569.0
# Excel's calendar is wrong in 1900, and its clock stops at milliseconds.
_CALENDAR = r"(190[1-9]|19[1-9]\d|[2-9]\d{3})-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d:\d\d(\.\d{1,3}0*)?"
_CONTROL = "\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"
_RESERVED = re.compile(f"[{_CONTROL}]|_(?=x[0-9A-Fa-f]{{4}}[_{_CONTROL}])")
_MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": "&#10;", "\r": "&#13;"}


def header(names: list[str]) -> str:
    style = len(NUMBER_FORMATS)
    cells = (_texts(number, pa.array([name]), style) for number, name in enumerate(names, 1))
    return str(_join(*cells, "\n")[0].as_py())


def rows(data: pa.RecordBatch) -> tuple[pa.RecordBatch, list[setu.Refusal]]:
    """One line of cells for each row that Excel can hold."""
    cells, too_long = [], {}
    for number, (field, array) in enumerate(zip(data.schema, data.columns, strict=True), 1):
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        text = setu.to_text(array)
        if (pc.max(pc.binary_length(text)).as_py() or 0) > _LONGEST_TEXT:
            units = pc.add(
                pc.utf8_length(text), pc.count_substring_regex(text, r"[^\x00-\x{ffff}]")
            )
            reason = f"{field.name}: an Excel cell holds at most {_LONGEST_TEXT:,} characters"
            too_long[reason] = pc.greater(units, _LONGEST_TEXT)
        cell = _texts(number, text, NUMBER_FORMATS.index("@"))
        if (value := _value(field, array, text)) is not None:
            cell = pc.coalesce(_join(_start(number), value, "</v></c>"), cell)
        cells.append(cell.fill_null(""))
    return refuse_rows(pa.record_batch({"cells": _join(*cells, "\n")}), too_long)


def by_column(line: bytes) -> dict[str, str]:
    """The XML of each cell in a row's line, by its column's letters."""
    return dict(re.findall(r'<c r="([A-Z]+)[^"]*"(.*?)</c>', line.decode()))


def _value(field: pa.Field, array: pa.Array, text: pa.Array) -> pa.Array | None:
    """The middle of each cell that need not be text."""
    kind, types = array.type, pa.types
    if types.is_boolean(kind):
        return pc.if_else(array, ' t="b"><v>1', ' t="b"><v>0')
    if types.is_floating(kind):
        size = pc.abs(array.cast(pa.float64()))
        normal = pc.or_(pc.equal(size, 0), pc.greater_equal(size, 2.2250738585072014e-308))
        return _numbers(pc.and_(pc.is_finite(size), normal), text, _style("General"))
    if setu.is_number(kind) or setu.logical_type(field) == "decimal":
        bare = pc.replace_substring_regex(text, r"(\.\d*?)0*$", r"\1")
        digits = pc.utf8_ltrim(pc.replace_substring(bare, ".", ""), "-0")
        plain = pc.match_substring_regex(text, r"^-?(0|[1-9]\d*)(\.\d{1,99})?$")
        fits = pc.and_(plain, pc.less_equal(pc.binary_length(digits), _DIGITS))
        scale = getattr(kind, "scale", 0)
        return _numbers(fits, text, _style("0." + "0" * scale if scale in _SCALES else "General"))
    if types.is_time(kind):
        ticks = array.cast(pa.time32("ms"), safe=False).cast(pa.int32())
        return _moments(text, ticks, _CLOCK, 0.0, _TIME)
    if types.is_date(kind) or (types.is_timestamp(kind) and not kind.tz):
        ticks = array.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        if types.is_date(kind):
            return _moments(text, ticks, _CALENDAR, _EPOCH, _DATE)
        return _moments(text, ticks, f"{_CALENDAR} {_CLOCK}", _EPOCH, f"{_DATE} {_TIME}")
    return None


def _moments(text: pa.Array, ticks: pa.Array, shape: str, first: float, shown: str) -> pa.Array:
    days = pc.add(pc.divide(ticks.cast(pa.float64(), safe=False), _DAY), first)
    fine = _style(shown if shown == _DATE else f"{shown}.000")
    style = pc.if_else(pc.match_substring_regex(text, r"\.0*[1-9]"), fine, _style(shown))
    return _numbers(pc.match_substring_regex(text, f"^{shape}$"), setu.to_text(days), style)


def _numbers(fits: pa.Array, text: pa.Array, style: str | pa.Array) -> pa.Array:
    return pc.if_else(fits, _join(style, "><v>", text), None)


def _texts(number: int, text: pa.Array, style: int) -> pa.Array:
    if pc.any(pc.match_substring_regex(text, r"_x|[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]")).as_py():
        escaped = [
            value and _RESERVED.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
            for value in text.to_pylist()
        ]
        text = pa.array(escaped, pa.string())
    for character, entity in _MARKUP.items():
        text = pc.replace_substring(text, character, entity)
    start = f'{_start(number)} s="{style}" t="inlineStr"><is><t xml:space="preserve">'
    return _join(start, text, "</t></is></c>")


def _start(number: int) -> str:
    return f'<c r="{get_column_letter(number)}{ROW_NUMBER}"'


def _style(number_format: str) -> str:
    return f' s="{NUMBER_FORMATS.index(number_format)}"'


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
