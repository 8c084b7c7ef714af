"""One canonical text for each number, boolean, timestamp and duration, whatever its store.

Text that is not such a value stays as it is, and so equals only itself.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

import setu

_INTEGER = r"(?:0|[1-9]\d*)"
_UNUSUAL_NUMBER = rf"(?i)^[+-]?(({_INTEGER}(\.\d*)?|\.\d+)(e[+-]?\d{{1,4}})?|nan|inf|infinity)$"
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"(?P<sign>[+-]?)(?P<h>\d+):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))?"
_STORED_DURATION = re.compile(r'(?<![^"])P(?:-?\d+M-?\d+D)?T-?\d+\.(?:\d{3}){1,3}S(?![^"])')
_DURATIONS = (
    re.compile(r"P(?:(?P<months>-?\d+)M(?P<days>-?\d+)D)?T(?P<s>-?\d+(?:\.\d+)?)S"),
    re.compile(
        r"(?:(?P<years>[+-]?\d+) years? ?)?(?:(?P<months>[+-]?\d+) mons? ?)?"
        rf"(?:(?P<days>[+-]?\d+) days? ?)?(?:{_CLOCK})?"
    ),
)


def each_value(text: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    """Convert each distinct value in Python."""
    coded = text.dictionary_encode()
    return pa.array(map(convert, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _where(text: pa.Array, chosen: pa.Array, convert: Callable[[str], str]) -> pa.Array:
    if not pc.any(chosen).as_py():
        return text
    chosen = chosen.fill_null(False)
    return pc.replace_with_mask(text, chosen, each_value(text.filter(chosen), convert))


def as_type(array: pa.Array, type: pa.DataType) -> pa.Array:
    """The text of each value as `type` has it, or its own if it does not fit."""
    fitted, misfits = setu.fit(array, type)
    text = setu.to_text(fitted)
    return pc.coalesce(text, setu.to_text(array)) if misfits else text


def plain_number(value: Decimal) -> str:
    if not value.is_finite() or abs(value.adjusted()) > 9999:
        return "NaN" if value.is_nan() else str(value)
    digits = f"{value:f}"
    return "0" if not value else digits.rstrip("0").rstrip(".") if "." in digits else digits


def number(array: pa.Array) -> pa.Array:
    text = setu.to_text(array)
    if pa.types.is_integer(array.type):
        return text
    if pa.types.is_decimal(array.type):
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".") if array.type.scale > 0 else text
    text = pc.replace_substring_regex(text, rf"^(-?{_INTEGER})(?:(\.\d*[1-9])0+|\.0*)$", r"\1\2")
    usual = pc.match_substring_regex(text, r"^(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d+)$")
    if pc.all(usual, min_count=0).as_py():
        return text
    unusual = pc.and_not(pc.match_substring_regex(text, _UNUSUAL_NUMBER), usual)
    return _where(text, unusual, lambda value: plain_number(Decimal(value)))


def float32(array: pa.Array) -> pa.Array:
    """A 32-bit float is widened either bit for bit, or to the double that prints the same."""
    if array.type != pa.float64():
        return number(array)
    narrow = array.cast(pa.float32())
    return pc.if_else(pc.equal(narrow.cast(pa.float64()), array), number(narrow), number(array))


def boolean(array: pa.Array) -> pa.Array:
    if pa.types.is_boolean(array.type):
        return setu.to_text(array)
    words = dict.fromkeys(("1", "t", "true"), "true") | dict.fromkeys(("0", "f", "false"), "false")
    return each_value(number(array), lambda value: words.get(value.lower(), value))


def timestamp(array: pa.Array) -> pa.Array:
    """In UTC, without a zone: a store that has only instants, or none, takes one for the other."""
    text = setu.to_text(array)
    if pa.types.is_date(array.type):
        return text
    if not pa.types.is_timestamp(array.type):
        text = pc.replace_substring_regex(text, rf"^({_DAY})T", r"\1 ")
        text = pc.replace_substring_regex(text, rf"^({_DAY} \d\d:\d\d)(Z|[+-]|$)", r"\1:00\2")
        shifted = rf"^{_DAY} [\d:.]+[+-](0[1-9]|[12]\d|00:?[1-5])[\d:]*$"
        text = _where(text, pc.match_substring_regex(text, shifted), _in_utc)
    end = r"(?:(\.\d*[1-9])0*|\.0+)?(?:Z|[+-]00(?::?00)?)?$"
    text = pc.replace_substring_regex(text, r"( \d\d:\d\d:\d\d)" + end, r"\1\2")
    return pc.replace_substring_regex(text, " 00:00:00$", "")


def _in_utc(text: str) -> str:
    fraction = found[0] if (found := re.search(r"\.\d+", text)) else ""  # may be nanoseconds
    try:
        instant = datetime.fromisoformat(text.replace(fraction, "")).astimezone(UTC)
    except (ValueError, OverflowError):
        return text
    return instant.replace(tzinfo=None).isoformat(" ") + fraction


def duration(array: pa.Array) -> pa.Array:
    """Times of day, durations and intervals, as months and then hours, minutes and seconds."""
    return each_value(setu.to_text(array), clock)


def uuid(array: pa.Array) -> pa.Array:
    """Sixteen bytes are one too."""
    return (
        as_type(array, pa.uuid())
        if setu.is_bytes(array.type)
        else pc.ascii_lower(setu.to_text(array))
    )


def with_clocks(row: Mapping[str, str | None]) -> dict[str, str | None]:
    """A reject's row to show. It has no types, so durations are known by their stored form."""
    return {
        name: text and _STORED_DURATION.sub(lambda found: clock(found[0]), text)
        for name, text in row.items()
    }


def clock(text: str) -> str:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DURATIONS)), None)
    if not (found and text):
        return text
    parts = found.groupdict()
    years, months, days, h, m, s = (
        Decimal(parts.get(name) or 0) for name in ("years", "months", "days", "h", "m", "s")
    )
    seconds = days * 86_400 + (h * 3600 + m * 60 + s) * (-1 if parts.get("sign") == "-" else 1)
    whole, _, fraction = plain_number(abs(seconds)).partition(".")
    minutes, second = divmod(int(whole), 60)
    head = f"{years * 12 + months} mons " if years * 12 + months else ""
    body = f"{'-' * (seconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{second:02}"
    return head + body + (fraction and f".{fraction}")
