"""Values of several BSON types in one text column.

Each is written as it would be among its own kind. An `_id` string that could be taken for another
kind is put in quotes; any other field with such strings is read as JSON.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from bson import Binary, DatetimeMS, ObjectId, json_util

import setu

_OBJECT_ID, _UUID = r"[0-9a-f]{24}$", r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_BYTES, _DATE = r"\\x", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}Z$"
_JSON = r'["{]|(-?\d+(\.\d+)?([eE][+-]?\d+)?|true|false|null|NaN|-?Infinity)$'

LIKE_ANOTHER_KIND = f"^({_OBJECT_ID}|{_UUID}|{_BYTES}|{_DATE}|{_JSON})"

_NUMBER = r"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|NaN|-?Infinity)$"
_PATTERNS = {
    **dict.fromkeys(("int", "long", "double", "decimal"), _NUMBER),
    "objectId": _OBJECT_ID,
    "uuid": _UUID,
    "binData": _BYTES,
    "date": _DATE,
    "bool": "(true|false)$",
    "array": r"\[.*\]$",
    "symbol": '".*"$',
}


def pattern(kinds: Iterable[str]) -> str | None:
    """Matches the text of any of these kinds other than strings. None if there is no other."""
    others = {_PATTERNS.get(kind, r'\{(".*)?\}$') for kind in set(kinds) - {"string", "null"}}
    return f"^({'|'.join(sorted(others))})" if others else None


def parse(text: str) -> Any:
    """The value that has this text. A number comes back equal, but perhaps in another type."""
    if text.endswith("\n") and text[0] not in '"{':
        return text  # Python's $ would match before it
    if re.match(_OBJECT_ID, text):
        return ObjectId(text)
    if re.match(_UUID, text):
        return Binary.from_uuid(uuid.UUID(text))
    if re.match(_BYTES, text):
        return bytes.fromhex(text[2:])
    if re.match(_DATE, text, re.ASCII):
        return DatetimeMS(setu.fit(pa.array([text]), pa.timestamp("ms", "UTC"))[0][0].value)
    return json_util.loads(text) if re.match(_JSON, text, re.ASCII) else text
