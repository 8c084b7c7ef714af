"""Reading records that `json_profile` has confirmed, with no Python code run for each value.

msgspec keeps the last of a repeated key and rounds fractions to floats. So it is given only records
that have each key once, and it converts only strings, booleans and integers: the rest is taken as
it is written.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.read.json_profile import Column
from setu_files.read.json_records import dump

_ESCAPE = re.compile(r"(\\(?:u[dD][89abAB]..\\u....|u....|.))")
_UNNAMEABLE = re.compile(r'["\\\x00-\x1f]')
_CONVERTED = {pa.bool_(): bool, pa.int64(): int}
_NULL = msgspec.Raw(b"null")


def can_read(key: str, column: Column, field: pa.Field) -> bool:
    """Not a key that msgspec has no name for, nor strings as text among values of other kinds."""
    is_mixed_text = str in column.kinds and len(column.kinds) > 1 and not _is_json(field)
    return not (is_mixed_text or _UNNAMEABLE.search(key))


class ConfirmedReader:
    """`fields` has a field for each wanted key."""

    def __init__(self, columns: Mapping[str, Column], fields: Mapping[str, pa.Field]) -> None:
        self._fields = {f"f{n}": field for n, field in enumerate(fields.values())}
        self._compacts = any(columns[key].levels or _is_json(f) for key, f in fields.items())
        members: list[tuple[str, Any, Any]] = []
        for name, (key, field) in zip(self._fields, fields.items(), strict=True):
            is_text = columns[key].kinds == {str} and not _is_json(field)
            kind = str if is_text else _CONVERTED.get(field.type)
            members.append((name, kind | None, None) if kind else (name, msgspec.Raw, _NULL))
        keys = dict(zip(self._fields, fields, strict=True))
        record: Any = msgspec.defstruct("Record", members, rename=keys, gc=False)
        self._lines = msgspec.json.Decoder(record).decode_lines
        self._array = msgspec.json.Decoder(list[record]).decode

    def read(self, text: str, in_array: bool) -> list[pa.Array]:
        if self._compacts:
            records = self._array(_compact(text, in_array))
        else:
            records = self._array(f"[{text}]") if in_array else self._lines(text)
        return [
            _column(list(map(attrgetter(name), records)), field.type)
            for name, field in self._fields.items()
        ]


def _is_json(field: pa.Field) -> bool:
    return setu.logical_type(field) == "json"


def _compact(text: str, in_array: bool) -> bytes:
    """The records as an array, spelt as `dump` would."""
    if "\\" in text:
        parts = _ESCAPE.split(text)
        parts[1::2] = map(_respelt, parts[1::2])
        text = "".join(parts)
    data = text.encode()
    try:
        listed = data if in_array else data.replace(b"\n", b",")
        return msgspec.json.format(b"[%b]" % listed, indent=-1)
    except msgspec.DecodeError:  # not a record to a line; a comma within one is never valid
        listed = b",".join(msgspec.json.Decoder(msgspec.Raw).decode_lines(data))
        return msgspec.json.format(b"[%b]" % listed, indent=-1)


@lru_cache(1 << 14)
def _respelt(escape: str) -> str:
    return dump(json.loads(f'"{escape}"'))[1:-1]


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if not isinstance(values[0], msgspec.Raw):
        return pa.array(values, kind)
    ends = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
    buffers = [None, ends.buffers()[1], pa.py_buffer(b"".join(values))]
    texts = pa.Array.from_buffers(pa.string(), len(values), buffers)
    if (nulls := pc.equal(texts, "null")).true_count:
        texts = pc.if_else(nulls, None, texts)
    return texts.cast(kind)
