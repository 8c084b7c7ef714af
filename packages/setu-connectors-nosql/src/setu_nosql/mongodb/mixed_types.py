"""Ids of several types in one text column, where no two may read alike.

Each id is spelled as it would be among its own kind. Only a string that could be taken for
another kind is put in quotes, so the spelling can be read back.
"""

from __future__ import annotations

import re
import uuid
from typing import Any

import pyarrow as pa
from bson import Binary, DatetimeMS, ObjectId, json_util

import setu

_OBJECT_ID, _UUID = r"[0-9a-f]{24}$", r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_BYTES, _DATE = r"\\x", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}Z$"
_JSON = r'["{]|(-?\d+(\.\d+)?([eE][+-]?\d+)?|true|false|null|NaN|-?Infinity)$'

LIKE_ANOTHER_KIND = f"^({_OBJECT_ID}|{_UUID}|{_BYTES}|{_DATE}|{_JSON})"


def parse(text: str) -> Any:
    """The id that `text` spells. A number comes back equal, though perhaps in another type."""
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
