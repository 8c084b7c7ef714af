"""A workbook's cells as CSV fields. Only text is quoted."""

from __future__ import annotations

import datetime as dt
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import WINDOWS_EPOCH, from_excel

_LONGEST_DURATION = 10_000
"""Days. A larger number that is shown as a time of day is a moment after 1927."""
_LEAP_DAY_OF_1900 = 60


@lru_cache(maxsize=1024)
def _shows(number_format: str) -> str:
    if not is_date_format(number_format):
        return "number"
    if is_timedelta_format(number_format):
        return "duration"
    codes = re.sub(r'"[^"]*"|\[[^]]*\]|\\.|am/pm', "", number_format.lower().partition(";")[0])
    clock = "h" in codes or "s" in codes
    return "date" if not clock else "timestamp" if "d" in codes or "y" in codes else "time"


def shown_value(value: Any, number_format: str, epoch: dt.datetime) -> Any:
    """What a stored value stands for. A number that cannot be what its format says stays one."""
    if type(value) not in (int, float):
        midnight = isinstance(value, dt.datetime) and value.time() == dt.time()
        return value.date() if midnight and _shows(number_format) in ("date", "number") else value
    shows = _shows(number_format)
    if shows == "number":
        padded = re.fullmatch("00+", number_format)  # how a sheet shows the code 00501
        return Code(f"{int(value):0{len(padded[0])}}") if padded and _is_whole(value) else value
    try:
        within_day = 0 <= round(value * 86_400_000) < 86_400_000
        if within_day and shows in ("time", "timestamp"):
            return from_excel(value)
        if shows == "duration" or (shows == "time" and value < _LONGEST_DURATION):
            return dt.timedelta(milliseconds=round(value * 86_400_000))
        if value < 1 or (int(value) == _LEAP_DAY_OF_1900 and epoch == WINDOWS_EPOCH):
            return value
        return shown_value(from_excel(value, epoch), number_format, epoch)
    except (OverflowError, ValueError):
        return value


class Code(str):
    """Digits that a number is shown as."""

    __slots__ = ()


def _is_whole(value: float) -> bool:
    return abs(value) < 1e18 and value == int(value)


def unescaped(text: str) -> str:
    return re.sub("_x(00[01][0-9A-F]|005F|FFF[EF])_", lambda code: chr(int(code[1], 16)), text)


def field(value: Any, mark: str) -> str:
    if value is None or isinstance(value, Code):
        return value or ""
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return f"PT{value.total_seconds():f}".rstrip("0").rstrip(".") + "S"
    if _is_whole(value):
        return str(int(value))
    return (
        f"{Decimal(repr(value)):f}".replace(".", mark) if 1e-18 < abs(value) < 1e18 else repr(value)
    )


def as_duration(time: dt.time) -> dt.timedelta:
    return dt.datetime.combine(dt.date.min, time) - dt.datetime.min
