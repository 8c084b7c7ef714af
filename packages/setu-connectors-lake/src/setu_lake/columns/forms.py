"""The lossless form of a type that a format lacks, and the note from which it is read back."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

import setu
from setu_lake.columns.convert import convert
from setu_lake.format import ORIGINAL

HasType = Callable[[pa.DataType], bool]
_WIDER = {
    pa.int8(): pa.int16(),
    pa.int16(): pa.int32(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}
_MOST_DIGITS = 38


def _mapped(kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same shape with other leaves, in which all but a map's keys may be NULL."""
    if pa.types.is_dictionary(kind):
        return _mapped(kind.value_type, leaf)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return _mapped(kind.storage_type, leaf)
    if pa.types.is_map(kind):
        return pa.map_(_mapped(kind.key_type, leaf), _mapped(kind.item_type, leaf))
    if setu.is_list(kind):
        return pa.list_(_mapped(kind.value_type, leaf))
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct([(field.name, _mapped(field.type, leaf)) for field in kind])
    return leaf(kind)


def leaves(kind: pa.DataType) -> list[pa.DataType]:
    found = []

    def note(leaf: pa.DataType) -> pa.DataType:
        found.append(leaf)
        return leaf

    _mapped(kind, note)
    return found


def plain(field: pa.Field) -> pa.Field:
    """The field without what only describes its layout in memory, or in another file."""

    def leaf(kind: pa.DataType) -> pa.DataType:
        if setu.is_text(kind):
            return pa.string()
        return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind

    own = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b"setu:")}
    if field.type == pa.json_():
        own |= setu.column("", pa.string(), logical="json").metadata
    own.pop(ORIGINAL, None)
    return pa.field(field.name, _mapped(field.type, leaf), True, own or None)


def has_form(kind: pa.DataType) -> bool:
    return not any(leaf.num_fields for leaf in leaves(kind))


def twins(kind: pa.DataType) -> Iterator[tuple[str, str]]:
    """Fields of one struct, at any depth, whose names differ only in case, which engines ignore."""
    first: dict[str, str] = {}
    for field in map(kind.field, range(kind.num_fields)):
        if first.setdefault(field.name.lower(), field.name) != field.name:
            yield first[field.name.lower()], field.name
        yield from twins(field.type)


def stored_type(kind: pa.DataType, has: HasType, nanoseconds_as_text: bool) -> pa.DataType:
    types = pa.types

    def leaf(kind: pa.DataType) -> pa.DataType:
        if kind == pa.uuid() or (nanoseconds_as_text and getattr(kind, "unit", "") == "ns"):
            return pa.string()
        if types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        if types.is_decimal(kind):
            scale = max(kind.scale, 0)
            digits = max(kind.precision - kind.scale, 0) + scale
            return pa.decimal128(digits, scale) if digits <= _MOST_DIGITS else pa.string()
        if setu.is_bytes(kind):
            return pa.binary()
        if types.is_time(kind):
            kind = pa.time64("us")
        if has(kind):
            return kind
        return leaf(_WIDER[kind]) if kind in _WIDER else pa.string()

    return _mapped(kind, leaf)


def noted(stored: pa.Field, original: pa.Field) -> pa.Field:
    note = b64encode(pa.schema([original.with_name("")]).serialize().to_pybytes())
    return stored.with_metadata({**(stored.metadata or {}), ORIGINAL: note})


@lru_cache(maxsize=4096)
def _read_note(note: bytes) -> pa.Field | None:
    with suppress(pa.ArrowException, ValueError, IndexError, OSError):
        return pa.ipc.read_schema(pa.py_buffer(b64decode(note))).field(0)
    return None


def original(stored: pa.Field, has: HasType) -> pa.Field | None:
    """What Setu made the column for. None if it is another's, or has had its type changed."""
    note = (stored.metadata or {}).get(ORIGINAL)
    if not note or (field := _read_note(note)) is None:
        return None
    forms = (stored_type(field.type, has, as_text) for as_text in (False, True))
    return field.with_name(stored.name) if stored.type in forms else None


def meaning(stored: pa.Field, has: HasType) -> pa.Field:
    """The column as a source gives it."""
    return (original(stored, has) or plain(stored)).with_nullable(stored.nullable)


def encode(array: pa.Array, meant: pa.DataType, stored: pa.DataType) -> tuple[pa.Array, list[int]]:
    """By way of the column's own type, so that equal values have equal text."""
    array, misfits = convert(array, meant)
    array, more = convert(array, stored)
    return array, misfits + more


def decode(array: pa.Array, meant: pa.DataType) -> pa.Array:
    """The values as they were given; or as they are stored, if another writer added wider ones."""
    decoded, misfits = convert(array, meant)
    return array if misfits else decoded


class Recoder:
    """Takes stored rows from one schema to a later one. A column that they lack is NULL."""

    def __init__(self, old: pa.Schema, new: pa.Schema, has: HasType, table: str) -> None:
        self._new, self._table = new, table
        self._meant = {
            field.name: (meaning(old.field(field.name), has).type, meaning(field, has).type)
            for field in new
            if field.name in old.names
        }

    def columns(self, data: pa.RecordBatch) -> list[pa.Array]:
        given = dict(zip(data.schema.names, data.columns, strict=True))
        arrays = [self._column(given.pop(f.name, None), f, len(data)) for f in self._new]
        for name, array in given.items():
            if array.null_count < len(array):
                raise setu.FatalError(
                    f"{self._table} lost its column {name} during the load; add --restart"
                )
        return arrays

    def __call__(self, data: pa.RecordBatch) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(self.columns(data), schema=self._new)

    def _column(self, array: pa.Array | None, field: pa.Field, rows: int) -> pa.Array:
        if array is None:
            return pa.nulls(rows, field.type)
        before, after = self._meant[field.name]
        if array.type == field.type and before == after:
            return array
        array, misfits = encode(decode(array, before), after, field.type)
        if misfits:
            raise setu.FatalError(
                f"{self._table}: a value of {field.name} does not fit its new type, "
                f"{setu.type_name(after)}; add a cast step, or replace the rows with --full-refresh"
            )
        return array
