"""The types of the values inside dicts and lists, which their JSON text does not show."""

from __future__ import annotations

import datetime as dt
from functools import reduce
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines.python.values import TypedText

Path = tuple[str | None, ...]

_MOST_PATHS = 10_000
_UNTYPED = pa.string()
_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    dt.date: pa.date32(),
    dt.time: pa.time64("us"),
    dt.datetime: pa.timestamp("us"),
    dt.timedelta: pa.duration("us"),
}
_INSTANT = pa.timestamp("us", "UTC")


class MemberTypes:
    """What has been seen in each place, for the step that takes nested values apart."""

    def __init__(self) -> None:
        self._seen: dict[Path, dict[int, pa.DataType]] = {}

    def note(self, path: Path, value: Any) -> None:
        kind = type(value)
        if kind is dict:
            for key, member in value.items():
                self.note((*path, key), member)
        elif kind is list:
            path = (*path, None)
            for item in value:
                self.note(path, item)
        elif value is not None and (path in self._seen or len(self._seen) < _MOST_PATHS):
            found = value.type if kind is TypedText else _TYPES.get(kind, _UNTYPED)
            if kind in (dt.datetime, dt.time) and value.tzinfo:
                found = _INSTANT if kind is dt.datetime else _UNTYPED
            # By identity where it can be, since hashing an Arrow type is slow.
            key = hash(found) if kind is TypedText else id(found)
            self._seen.setdefault(path, {})[key] = found

    def added_to(self, schema: pa.Schema) -> pa.Schema:
        """What a column has from earlier rows stays, where these have no value."""
        return pa.schema(
            self._added_to(field) if setu.logical_type(field) == "json" else field
            for field in schema
        )

    def _added_to(self, field: pa.Field) -> pa.Field:
        types = setu.member_types(field)
        for (column, *path), seen in self._seen.items():
            if column == field.name and path:
                types[tuple(path)] = _common(set(seen.values()))
        typed = {path: kind for path, kind in types.items() if kind not in (_UNTYPED, pa.int64())}
        return setu.with_member_types(field, typed)


def _common(kinds: set[pa.DataType]) -> pa.DataType:
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return reduce(setu.widen, (pa.field("", kind) for kind in kinds)).type
