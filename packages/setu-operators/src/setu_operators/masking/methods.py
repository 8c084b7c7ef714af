"""Each method, for each kind of value that it serves: from a value's text to its stand-in's.

One raises ValueError for a text that is not of its kind.
"""

from __future__ import annotations

import re
import string
import uuid
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from hashlib import shake_256
from ipaddress import IPv6Address
from math import prod

import setu
from setu_operators.masking.key import Key
from setu_operators.masking.names import FIRST, LAST

LONGEST = 64
"""No method needs more characters."""
SHORTEST_EMAIL = 17
_SHORTEST_HASH = 16
"""Below this, two values of a large table might share a hash."""
_TOKEN = 10

# A number stays between two of these, and so within any type that held it.
_DIGITS = 0, *(10**n for n in range(77))
_SIZES = sorted({*_DIGITS, *(2**n for n in (7, 8, 15, 16, 23, 24, 31, 32, 63, 64))})
_NEGATIVE_SIZES = sorted({*_DIGITS, *(2**n + 1 for n in (7, 15, 23, 31, 63))})
# A day stays between two of these: the limits of dates, of nanoseconds and of MySQL's TIMESTAMP.
_ERAS = [
    *(date(*day).toordinal() for day in [(1, 1, 1), (1, 1, 2), (1000, 1, 1), (1677, 9, 23)]),
    *(date(*day).toordinal() for day in [(1970, 1, 2), (2038, 1, 19), (2262, 4, 11)]),
    date.max.toordinal(),
    date.max.toordinal() + 1,
]

BLANKS = {
    "text": setu.MASK,
    "integer": "0",
    "decimal": "0",
    "float": "0",
    "boolean": "false",
    "date": "2000-01-01",
    "time": "00:00:00",
    "uuid": str(uuid.UUID(int=0)),
    "json": "{}",
    "bytes": "\\x",
    "address": "0.0.0.0",
    "list": "[]",
    "range": "empty",
    "multirange": "{}",
    "point": "(0,0)",
    "MAC address": "00:00:00:00:00:00",
    "bit string": "0",
}
"""What `redact` gives."""


@dataclass(frozen=True)
class Rule:
    """What shapes the stand-ins of one column."""

    key: Key
    length: int
    unique: bool
    days: int
    keep_order: bool


def _hash_text(rule: Rule, text: str) -> str:
    if rule.length < _SHORTEST_HASH and text.isascii() and len(text) <= rule.length:
        return _scramble(rule.key, text)
    return rule.key.digest(text.encode()).hex()[: rule.length]


def _scramble(key: Key, text: str) -> str:
    """Other digits for the digits and other letters for the letters, one to one."""
    lower = text.lower()
    sets = {
        n: string.digits if c.isdigit() else string.ascii_lowercase
        for n, c in enumerate(lower)
        if c.isalnum()
    }
    number, made = 0, list(text)
    for place, among in sets.items():
        number = number * len(among) + among.index(lower[place])
    form = "".join(sets[n][0] if n in sets else c for n, c in enumerate(lower))
    number = key.derange(number, prod(map(len, sets.values())), f"text {form}")
    for place, among in reversed(sets.items()):
        number, index = divmod(number, len(among))
        made[place] = among[index].upper() if text[place].isupper() else among[index]
    return "".join(made)


def _hash_number(rule: Rule, text: str) -> str:
    if not (found := re.fullmatch(r"(-?)([0-9]{1,76})(?:\.([0-9]*?)0*)?", text)):
        raise ValueError("is not a plain number")
    sign, whole, fraction = found[1], int(found[2]), found[3]
    low, high = _between(_NEGATIVE_SIZES if sign else _SIZES, whole)
    made = low + rule.key.derange(whole - low, high - low, f"number {sign}{low}")
    if not fraction:
        return f"{sign}{made}"
    # Its last digit is not 0, before or after, so that two fractions never become one.
    head, last = divmod(int(fraction), 10)
    size = 9 * 10 ** (len(fraction) - 1)
    head, last = divmod(rule.key.permute(head * 9 + last - 1, size, f"fraction {whole} {size}"), 9)
    return f"{sign}{made}.{head * 10 + last + 1:0{len(fraction)}}"


def _between(limits: list[int], number: int) -> tuple[int, int]:
    place = bisect_right(limits, number)
    return limits[place - 1], limits[place]


def _hash_uuid(rule: Rule, text: str) -> str:
    return str(uuid.UUID(bytes=rule.key.digest(text.encode())[:16], version=4))


def _hash_bytes(rule: Rule, text: str) -> str:
    if not re.fullmatch(r"\\x([0-9a-f]{2})*", text):
        raise ValueError("is not bytes")
    size = len(text) // 2 - 1
    if 0 < size < _SHORTEST_HASH // 2:
        return "\\x" + rule.key.derange(int(text[2:], 16), 256**size, "bytes").to_bytes(size).hex()
    return "\\x" + shake_256(rule.key.digest(text.encode())).digest(size).hex()


def _hash_address(rule: Rule, text: str) -> str:
    """One in the range for private networks."""
    return str(IPv6Address(b"\xfd" + rule.key.digest(text.encode())[:15]))


def _person(key: Key, text: str) -> tuple[str, str, str]:
    """A first name, a last name, and characters to tell namesakes apart."""
    number, first = divmod(key.number(f"person {text}"), len(FIRST))
    number, last = divmod(number, len(LAST))
    first += FIRST[first].casefold() in text.casefold().split()
    last += LAST[last].casefold() in text.casefold().split()
    marks = string.digits + string.ascii_lowercase
    token = "".join(marks[number // 36**place % 36] for place in range(13))
    return FIRST[first % len(FIRST)], LAST[last % len(LAST)], token


def _email(rule: Rule, text: str) -> str:
    """Mail to these domains reaches nobody."""
    first, last, token = _person(rule.key, text)
    forms = f"{first}.{last}.{token[:_TOKEN]}@example.com".lower(), f"{token}@example.com"
    shortest = f"{token[: rule.length - len('@x.test')]}@x.test"
    return text and next((form for form in forms if len(form) <= rule.length), shortest)


def _name(rule: Rule, text: str) -> str:
    first, last, token = _person(rule.key, text)
    name = f"{first} {last}" if len(text.split()) > 1 else first
    if not (text and rule.unique):
        return text and (name if len(name) <= rule.length else first[: rule.length])
    if rule.length < _SHORTEST_HASH:
        return _hash_text(rule, text)
    return f"{name[: rule.length - _TOKEN - 2].rstrip()} {token[: _TOKEN + 1]}"


def _phone(rule: Rule, text: str) -> str:
    """Its punctuation and its first digit stay, so that a number keeps its form."""
    if not text.isascii() or len(text) > min(rule.length, LONGEST):
        return str(rule.key.number(f"phone {text}"))[1:][: min(len(text), rule.length, 20)]
    head = found.end() if (found := re.match(r"[+( ]*\d(?=.*\d)", text)) else 0
    return text[:head] + _scramble(rule.key, text[head:])


def _shift(rule: Rule, text: str) -> str:
    try:
        day = date.fromisoformat(text[:10] if re.match(r"\d{4}-\d\d-\d\d", text) else "")
    except ValueError:
        raise ValueError("is not a date from 0001-01-01 to 9999-12-31") from None
    return date.fromordinal(_other_day(rule, day.toordinal())).isoformat() + text[10:]


@lru_cache(maxsize=1 << 15)
def _other_day(rule: Rule, day: int) -> int:
    (start, end), number = _between(_ERAS, day), rule.key.number("days")
    if rule.keep_order:
        return day if end - start == 1 else day - 1 - number % rule.days
    low = day - (day + number) % (rule.days + 1)
    low, high = max(low, start), min(low + rule.days + 1, end)
    return low + rule.key.derange(day - low, high - low, f"days {low}")


KEYED: dict[str, dict[str, Callable[[Rule, str], str]]] = {
    "hash": {
        "text": _hash_text,
        "integer": _hash_number,
        "decimal": _hash_number,
        "uuid": _hash_uuid,
        "bytes": _hash_bytes,
        "address": _hash_address,
        "json": lambda rule, text: f'"{_hash_text(rule, text)}"',
    },
    "fake_email": {"text": _email},
    "fake_name": {"text": _name},
    "fake_phone": {"text": _phone, "integer": _hash_number, "decimal": _hash_number},
    "shift": {"date": _shift, "text": _shift},
}
