"""The shape of a value: every way in which its text can be read without loss.

A column's type follows from the set of shapes in it. A shape's pattern matches only values that
would add nothing to that set, so one regular expression can confirm a whole block of a file.
Patterns are in the syntax that RE2 and `re` share.
"""

from __future__ import annotations

import datetime as dt
import re
from dataclasses import dataclass, replace
from functools import cache

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST, TIME = "day first", "month first", "time"
GROUP_MARKS = ",. '\u2019\u00a0\u202f"
FORMATTING = (
    ("^([-+(]?) ?[$€£¥₹] ?", r"\1"),
    ("[ \u00a0]?[$€£¥₹](\\)?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    ("^(.*[0-9])-$", r"-\1"),
)
"""Replacements that take off a currency sign, and an accountant's brackets or trailing minus."""
TRUE_WORDS = {"true": "false", "yes": "no", "t": "f", "y": "n"}


@dataclass(frozen=True)
class Shape:
    """`readings` pairs each way to read it with the digits of its fraction.

    Flags: "plain" if Arrow's own parser reads it rightly; the others are named where they are set.
    """

    pattern: str
    readings: tuple[tuple[str, int], ...] = ()
    flags: frozenset[str] = frozenset()
    whole: int = 0
    date_format: str | None = None
    fraction: int = 0
    """How many digits a number has after its mark."""


def _shape(pattern: str, readings: dict[str, int], **flags: object) -> Shape:
    return Shape(pattern, tuple(readings.items()), frozenset(k for k, on in flags.items() if on))


TEXT = Shape("(?s:.*)")
EMPTY = _shape("", {}, void=True)
SPACES = _shape(" +", {}, void=True)

_NUMBER = re.compile(
    rf"([-+\u2212]?)(0|[1-9]\d*|[1-9]\d{{0,2}}([{GROUP_MARKS}])(?:\d{{2,3}}\3)*\d{{3}}|)"
    r"(?:(?!\3)([.,])(\d+))?",
    re.ASCII,
)
_SIGNS = {"": "-?", "-": "-?", "+": r"\+", "\u2212": "\u2212"}
# 12E4 is left out: it is as likely a code.
_EXPONENT = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+[eE][-+]?|[eE][-+])[0-9]{1,3}"
_NOT_FINITE = "NaN|-?(?:Infinity|[iI]nf)"
_INT64 = str(2**63 - 1)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_YEAR = "[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9]"
_FOURTH = "0[48]|[2468][048]|[13579][26]"
_NANOSECOND_YEARS = range(1700, 2200)
_ISO = "%Y-%m-%d"
CERTAIN = (
    *(_ISO, "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d. %b %Y"),
    *("%b %d, %Y", "%b %d %Y", "%d %b, %Y", "%d%b%Y"),
)
_CLOCK = (
    r"(?P<H>[01]?\d|2[0-3]):(?P<M>[0-5]\d)(?::(?P<S>[0-5]\d)(?:\.(?P<f>\d{1,9}))?)?"
    r"(?P<half> ?[AaPp][Mm])?"
)
_ZONE = r"Z| ?(?:UTC|GMT)| ?[-+](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?"
_TIME = re.compile(_CLOCK, re.ASCII)


def shape_of(value: str, date_format: str | None = None, uneven: bool = False) -> Shape:
    """The shape whose pattern matches `value`; `TEXT` if it is nothing else.

    `uneven`: the column's fractions differ in length already, so a shorter one tells nothing new.
    """
    core = value.strip(" ")
    if not core:
        return SPACES if value else EMPTY
    if len(core) > 1000:
        return TEXT
    number, moment = _number(core, uneven), _moment(core, date_format)
    if number and moment:  # 20240131, where the user has said that dates look so
        moment = replace(moment, readings=moment.readings + number.readings, whole=number.whole)
    shape = moment or number or _word(core)
    if shape is None or core == value:
        return shape or TEXT
    return replace(shape, pattern=f" *(?:{shape.pattern}) *", flags=shape.flags - {"plain"})


def without_formatting(value: str) -> str:
    for old, new in FORMATTING:
        value = re.sub(old, new, value.strip(" "))
    return value


def literal(text: str) -> str:
    return re.sub(r"[][\\.^$|?*+(){}]", r"\\\g<0>", text)


def _word(value: str) -> Shape | None:
    word = value.lower()
    for true, false in TRUE_WORDS.items():
        if word in (true, false):
            plain = true == "true" and value in (word, word.upper(), word.title())
            return _shape(literal(value), {true: 0}, plain=plain, **{word: True})
    return None


def _number(value: str, uneven: bool) -> Shape | None:
    if re.fullmatch(_EXPONENT, value):
        return _shape(_EXPONENT, {POINT: 0}, unbounded=True)
    if re.fullmatch(_NOT_FINITE, value):
        return _shape(_NOT_FINITE, {POINT: 0}, unbounded=True, word=True)
    match = _NUMBER.fullmatch(value)
    if match is None or not (match[2] or match[5]):
        return None
    sign, whole, group, mark, fraction = match.groups("")
    if group and not mark and group in ".," and whole.count(group) == 1:
        whole, mark, fraction = whole.partition(group)
        group = ""
    digits = len(whole.replace(group, ""))
    own, other = (COMMA, POINT) if mark == "," or group == "." else (POINT, COMMA)
    size, big = max(digits, 18), False
    if group:
        if not re.fullmatch(r"\d+(\D\d{3})+|\d\d?(,\d\d)+,\d{3}", whole):
            return None
        if group == " " and sign == "+":  # a telephone number
            return None
        lead = whole.index(group)
        body = f"[1-9][0-9]{{0,{2 if digits < 19 else lead - 1}}}"
        body += re.sub(r"\d", "[0-9]", literal(whole[lead:]))
        big = digits > 18
    elif digits == 19 and not mark and whole <= _INT64:
        steps = enumerate(_INT64)
        below = (
            f"{_INT64[:i]}[{int(not i)}-{int(d) - 1}][0-9]{{{18 - i}}}"
            for i, d in steps
            if d != "0"
        )
        body = "|".join([*below, _INT64])
    elif value == str(-(2**63)):
        return replace(_shape(value, {POINT: 0, COMMA: 0}, plain=True), whole=19)
    else:
        body = f"0|[1-9][0-9]{{0,{size - 1}}}" if whole else ""
        big = digits > 18
    readings, tail = {own: len(fraction)}, ""
    # Where the last zero of 1.10 could be dropped, the column may hold 1.1 as well.
    padded, count = fraction.endswith("0") and fraction.strip("0"), len(fraction)
    either = count == 3 and not group and 0 < digits <= 3 and whole != "0"  # 1.234
    if mark:
        least = 1 if uneven and not either else count
        unpadded = f"(?:[0-9]{{{least - 1},{count - 1}}}[1-9]|0{{{least},{count}}})"
        tail = literal(mark) + (f"[0-9]{{{least},{count}}}" if padded else unpadded)
    if either:
        readings[other] = 0
        body = "[1-9][0-9]{0,2}"
    elif not mark and group not in (".", ","):
        readings[other] = 0
    plain = whole and not group and mark != "," and sign in ("", "-")
    pattern = f"{_SIGNS[sign]}(?:{body}){tail}"
    signed = sign == "+" and not mark
    flags = {"big": big, "plus": signed, "marked": mark or group, "padded": padded}
    return replace(_shape(pattern, readings, plain=plain, **flags), whole=size, fraction=count)


def _moment(value: str, given: str | None) -> Shape | None:
    if match := _TIME.fullmatch(value):
        clock = _clock(match)
        return _shape(clock[0], {TIME: clock[1]}) if clock else None
    certain = [given, *CERTAIN] if given else CERTAIN
    options: list[tuple[str, tuple[str, ...]]] = [
        (each, (DAY_FIRST, MONTH_FIRST)) for each in certain
    ]
    for mark in "" if given else "/.-":
        options += [(f"%d{mark}%m{mark}%Y", (DAY_FIRST,)), (f"%m{mark}%d{mark}%Y", (MONTH_FIRST,))]
    options = [each for each in options if _has_marks(each[0], value)]
    found = [(f, orders, m) for f, orders in options if (m := _dated(f, value))]
    if not found:
        return None
    date_format, orders, match = found[0]
    either = len(orders) == 1 and len(found) == 2
    plain = date_format == _ISO and len(match["m"]) == len(match["d"]) == 2
    near = "%y" in date_format or int(match["y"]) in _NANOSECOND_YEARS
    pattern, digits = _calendar(date_format, either, plain, near), 0
    if match["H"]:
        if (clock := _clock(match)) is None:
            return None
        pattern, digits = pattern + match["gap"] + clock[0], clock[1]
        plain = plain and clock[2] and match["gap"] in ("T", " ")
    if zone := match["zone"]:
        exact = bool(re.fullmatch(r"Z|[-+].*", zone))
        pattern += r"(?:Z|[-+](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?)" if exact else f"(?:{_ZONE})"
        plain = plain and exact
    readings = dict.fromkeys((DAY_FIRST, MONTH_FIRST) if either else orders, digits)
    flags = {"clock": match["H"], "zoned": zone, "naive": not zone, "far": not near}
    shape = _shape(pattern, readings, plain=plain, either=either, **flags)
    return replace(shape, date_format=date_format)


def _has_marks(date_format: str, value: str) -> bool:
    """Rules most formats out, which saves compiling their patterns at every start."""
    marks, lower = re.sub("%.", "", date_format), value.lower()
    named = "%b" not in date_format or any(month[:3] in lower for month in _MONTHS)
    return named and all(value.count(mark) >= marks.count(mark) for mark in marks)


def _clock(match: re.Match[str]) -> tuple[str, int, bool] | None:
    """The pattern of a time of day, the digits of its fraction, and whether it is ISO 8601."""
    digits, two = len(match["f"] or ""), len(match["H"]) == 2
    if match["half"] and not 1 <= int(match["H"]) <= 12:
        return None
    hour = "0?[1-9]|1[0-2]" if match["half"] else "[01][0-9]|2[0-3]" if two else "[0-9]"
    pattern = f"(?:{hour}):[0-5][0-9]" + (":[0-5][0-9]" if match["S"] else "")
    pattern += rf"\.[0-9]{{1,{6 if digits <= 6 else 9}}}" if digits else ""
    pattern += " ?[AaPp][Mm]" if match["half"] else ""
    return pattern, 9 if digits > 6 else 0, two and not match["half"]


def _fill(date_format: str, day: str, month: str, year: str) -> str:
    parts = {"d": day, "m": month, "b": month, "Y": year, "y": year}
    return re.sub("%(.)", lambda code: f"(?:{parts[code[1]]})", literal(date_format))


def _month_names(numbers: range | tuple[int, ...]) -> str:
    names = (_MONTHS[number - 1] for number in numbers)
    return f"(?i:{'|'.join(f'{name}|{name[:3]}' for name in names)})"


@cache
def _calendar(date_format: str, either: bool, padded: bool, near: bool) -> str:
    """Matches only days that exist; with `either`, only those whose day could be the month."""
    zero = "0" if padded or re.search("%[dmYy]%[dmYy]", date_format) else "0?"
    if "%y" in date_format:
        year, leap = "[0-9]{2}", f"00|{_FOURTH}"
    elif near:
        year, leap = "(?:1[7-9]|2[01])[0-9]{2}", f"(?:1[7-9]|2[01])(?:{_FOURTH})|2000"
    else:
        year, leap = _YEAR, f"[0-9]{{2}}(?:{_FOURTH})|(?:{_FOURTH})00"

    def months(*numbers: int) -> str:
        if "%b" in date_format:
            return _month_names(numbers)
        return "|".join(f"{zero if number < 10 else ''}{number}" for number in numbers)

    every = months(*range(1, 13))
    cases = [
        (f"{zero}[1-9]|1[0-9]|2[0-8]", every, year),
        ("29|30", months(1, *range(3, 13)), year),
        ("31", months(1, 3, 5, 7, 8, 10, 12), year),
        ("29", months(2), leap),
    ]
    cases = [(every, every, year)] if either else cases
    return f"(?:{'|'.join(_fill(date_format, *case) for case in cases)})"


@cache
def _reader(date_format: str) -> re.Pattern[str]:
    """Picks a date apart, with the time and zone that may follow it."""
    count = "{2}" if re.search("%[dmYy]%[dmYy]", date_format) else "{1,2}"
    month = _month_names(range(1, 13)) if "%b" in date_format else rf"\d{count}"
    year = r"\d\d" if "%y" in date_format else r"\d{4}"
    date = _fill(date_format, rf"(?P<d>\d{count})", f"(?P<m>{month})", f"(?P<y>{year})")
    return re.compile(f"{date}(?:(?P<gap>T|,? ){_CLOCK}(?P<zone>{_ZONE})?)?", re.ASCII)


@cache
def _marks(date_format: str) -> str:
    return re.sub("%.", "", date_format)


def _dated(date_format: str, value: str) -> re.Match[str] | None:
    if not set(_marks(date_format)).issubset(value):  # spares compiling the pattern
        return None
    match = _reader(date_format).fullmatch(value)
    return match if match and _day(match["y"], match["m"], match["d"]) else None


def _day(year: str, month: str, day: str) -> str | None:
    century = 0 if len(year) == 4 else 1900 if year >= "69" else 2000  # as strptime has it
    number = (
        int(month) if month.isdigit() else [m[:3] for m in _MONTHS].index(month[:3].lower()) + 1
    )
    try:
        return dt.date(century + int(year), number, int(day)).isoformat()
    except ValueError:
        return None


def iso_moment(value: str, date_formats: tuple[str, ...]) -> str:
    """A date, time or both as ISO 8601, or `value` itself if it is none of them."""
    for date_format in date_formats:
        match = _reader(date_format).fullmatch(value)
        if match and (day := _day(match["y"], match["m"], match["d"])):
            if not match["H"]:
                return day
            zone = (match["zone"] or "").strip()
            return f"{day} {_iso_clock(match)}{'Z' if zone.isalpha() else zone}"
    return _iso_clock(match) if (match := _TIME.fullmatch(value)) else value


def _iso_clock(match: re.Match[str]) -> str:
    hour = int(match["H"])
    if match["half"]:
        hour = hour % 12 + 12 * ("p" in match["half"].lower())
    return f"{hour:02}:{match['M']}:{match['S'] or '00'}{'.' + match['f'] if match['f'] else ''}"
