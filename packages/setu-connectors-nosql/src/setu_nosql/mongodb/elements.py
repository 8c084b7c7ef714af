"""Where each top-level value of many BSON documents lies, found a column at a time.

All documents are walked in step, one element each per turn, so Python runs once per field
and numpy once per value. The format is at https://bsonspec.org/spec.html.
"""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import setu

Offsets = NDArray[np.int64]

MAX_FIELDS = 5000
_SHORT_NAME = 32


class Type(IntEnum):
    """BSON's types, under the names that `$type` gives them."""

    double = 0x01
    string = 0x02
    object = 0x03
    array = 0x04
    binData = 0x05
    undefined = 0x06
    objectId = 0x07
    bool = 0x08
    date = 0x09
    null = 0x0A
    regex = 0x0B
    dbPointer = 0x0C
    javascript = 0x0D
    symbol = 0x0E
    javascriptWithScope = 0x0F
    int = 0x10
    timestamp = 0x11
    long = 0x12
    decimal = 0x13
    maxKey = 0x7F
    minKey = 0xFF


# A value's size is a constant, plus the length that it starts with if it has one.
_CONSTANT, _HAS_LENGTH = np.zeros(256, np.int64), np.zeros(256, np.bool_)
_CONSTANT[[Type.double, Type.date, Type.timestamp, Type.long]] = 8
_CONSTANT[[Type.string, Type.javascript, Type.symbol, Type.int]] = 4
_CONSTANT[[Type.decimal, Type.dbPointer]] = 16
_CONSTANT[[Type.bool, Type.binData, Type.objectId]] = 1, 5, 12
_HAS_LENGTH[[Type.string, Type.javascript, Type.symbol, Type.binData, Type.dbPointer]] = True
_HAS_LENGTH[[Type.object, Type.array, Type.javascriptWithScope]] = True


@dataclass(frozen=True)
class Elements:
    """The values of one field that have one type: their documents, places and sizes."""

    rows: Offsets
    at: Offsets
    size: Offsets

    def __getitem__(self, which: Any) -> Elements:
        return Elements(self.rows[which], self.at[which], self.size[which])


Field = dict[Type, Elements]


class Documents:
    """Some of the documents in a buffer, each from its `starts` to its `ends`."""

    def __init__(self, padded: bytes, starts: Offsets, ends: Offsets) -> None:
        self.data, self.starts, self.ends = padded, starts, ends

    @classmethod
    def of(cls, data: bytes) -> Documents:
        """Documents that lie end to end, as the server sends them."""
        length, offsets, at, end = struct.Struct("<i").unpack_from, [0], 0, len(data)
        while at < end:
            at += length(data, at)[0]
            offsets.append(at)
        bounds = np.array(offsets, np.int64)
        return cls(data + bytes(16), bounds[:-1], bounds[1:])  # so that wide reads stay inside

    @classmethod
    def in_reply(cls, cursor: bytes) -> Documents:
        """The documents of a `find` reply's `cursor`, left where they are."""
        outer = cls.of(cursor)
        array = outer.fields()[0]["firstBatch"][Type.array]
        length, ends = struct.Struct("<i").unpack_from, list[int]()
        first, end = int(array.at[0]) + 4, int(array.at[0] + array.size[0]) - 1
        at, gaps = first, list[int]()
        while at < end:  # before each item lie its type, its index in digits, and a zero
            digits = len(str(len(ends)))
            gap = digits + 2
            for _ in range(len(ends), 10**digits):
                at += gap + length(cursor, at + gap)[0]
                ends.append(at)
                if at >= end:
                    break
            gaps += [gap] * (len(ends) - len(gaps))
        bounds = np.array([first, *ends], np.int64)
        return cls(outer.data, bounds[:-1] + np.array(gaps, np.int64), bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Any) -> Documents:
        return Documents(self.data, self.starts[which], self.ends[which])

    def cut(self, rows: int, size: int) -> Iterator[Documents]:
        """Runs of at most `rows` documents and, unless one is larger, `size` bytes."""
        first = 0
        while first < len(self):
            fitting = int(np.searchsorted(self.ends, self.starts[first] + size, "right"))
            last = min(max(fitting, first + 1), first + rows)
            yield self[first:last]
            first = last

    def numbers(self, dtype: str, at: Offsets) -> NDArray[Any]:
        """The numbers of this type that lie at those places, aligned or not."""
        width = np.dtype(dtype).itemsize
        if width == 1:
            return np.frombuffer(self.data, dtype).take(at)
        return self.runs(at, width).view(dtype)

    def runs(self, at: Offsets, width: int) -> NDArray[Any]:
        """The `width` bytes at each place. numpy gathers these faster than unaligned numbers."""
        shape = (len(self.data) - width + 1,)
        every: NDArray[Any] = np.ndarray(shape, f"V{width}", self.data, strides=(1,))
        return every[at]

    def slices(self, at: Offsets, size: Offsets | int) -> pa.Array:
        """Runs of bytes, in rising order, as a binary array."""
        offsets = np.empty(2 * len(at) + 1, np.int32)
        offsets[0], offsets[1::2], offsets[2::2] = 0, at, at + size
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.binary(), 2 * len(at), buffers)
        return with_gaps.take(pa.arange(1, 2 * len(at), 2))

    def whole(self) -> pa.Array:
        return self.slices(self.starts, self.ends - self.starts)

    def fields(self, wanted: Container[str] | None = None) -> tuple[dict[str, Field], set[int]]:
        """Each field in the order first seen, and the documents that have a name twice."""
        pieces: dict[str, dict[Type, list[Elements]]] = {}
        for name, kind, elements in self._walk():
            if wanted is None or name in wanted:
                pieces.setdefault(name, {}).setdefault(kind, []).append(elements)
                if len(pieces) > MAX_FIELDS:
                    raise too_many_fields()
        fields, repeated = {}, set()
        for name, kinds in pieces.items():
            every = [elements.rows for some in kinds.values() for elements in some]
            if len(every) > 1:
                repeated.update(np.flatnonzero(np.bincount(np.concatenate(every)) > 1).tolist())
            fields[name] = {kind: _joined(some) for kind, some in kinds.items()}
        return fields, repeated

    def _walk(self) -> Iterator[tuple[str, Type, Elements]]:
        rows, at = np.arange(len(self)), self.starts + 4
        while True:
            kinds = self.numbers("u1", at)
            if not kinds.all():  # a zero ends a document
                more = kinds != 0
                rows, at, kinds = rows[more], at[more], kinds[more]
            if not len(rows):
                return
            head = self.data[at[0] : self.data.index(0, at[0]) + 1]
            alike = self._all_start_with(at, head)
            values = at + len(head) if alike else self._past_zero(at)
            elements = Elements(rows, values, self._sizes(kinds[0] if alike else kinds, values))
            for each, which in [(head, slice(None))] if alike else self._groups(at, values):
                yield each[1:-1].decode(errors="backslashreplace"), Type(each[0]), elements[which]
            at = values + elements.size

    def _all_start_with(self, at: Offsets, head: bytes) -> bool:
        inside = len(head) <= _SHORT_NAME * 8 and at[-1] + len(head) <= len(self.data)
        return bool(inside) and self.runs(at, len(head)).tobytes() == head * len(at)

    def _past_zero(self, at: Offsets) -> Offsets:
        ends, open_ = at.copy(), np.arange(len(at))
        for _ in range(_SHORT_NAME if len(at) > _SHORT_NAME else 0):
            open_ = open_[self.numbers("u1", ends[open_]) != 0]
            if not len(open_):
                break
            ends[open_] += 1
        ends[open_] = [self.data.index(0, start) for start in ends[open_].tolist()]
        return ends + 1

    def _sizes(self, kinds: Any, at: Offsets) -> Offsets:
        sizes = np.broadcast_to(_CONSTANT[kinds], at.shape)
        if _HAS_LENGTH[kinds].any():
            sizes = sizes + self.numbers("<i4", at) * _HAS_LENGTH[kinds]
        if np.any(kinds == Type.regex):  # a pattern and its flags, each ended by a zero
            regex, sizes = np.broadcast_to(kinds == Type.regex, at.shape), sizes.copy()
            sizes[regex] = self._past_zero(self._past_zero(at[regex])) - at[regex]
        return sizes

    def _groups(self, at: Offsets, values: Offsets) -> Iterator[tuple[bytes, Any]]:
        """Each distinct type and name, with the elements that have it."""
        heads = self.slices(at, values - at).dictionary_encode()
        codes = heads.indices.to_numpy()
        order = np.argsort(codes, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        return zip(heads.dictionary.to_pylist(), groups, strict=True)


def too_many_fields() -> setu.FatalError:
    return setu.FatalError(
        f"the documents have more than {MAX_FIELDS:,} different top-level fields; choose some "
        "with --select, or nest them under one field with a --query"
    )


def _joined(pieces: Sequence[Elements]) -> Elements:
    if len(pieces) == 1:
        return pieces[0]
    rows, at, size = (
        np.concatenate([getattr(elements, part) for elements in pieces])
        for part in ("rows", "at", "size")
    )
    return Elements(rows, at, size)[np.argsort(at)]


def nested_elements(raw: bytes, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """The type and name of every value in an object or array, each before those inside it."""
    at = start + 4
    while kind := raw[at]:
        value = raw.index(0, at) + 1
        yield kind, raw[at + 1 : value - 1]
        if kind in (Type.object, Type.array):
            yield from nested_elements(raw, value)
        if kind == Type.regex:
            at = raw.index(0, raw.index(0, value) + 1) + 1
        else:
            length = int.from_bytes(raw[value : value + 4], "little") if _HAS_LENGTH[kind] else 0
            at = value + int(_CONSTANT[kind]) + length


def document(name: bytes, kind: int, value: bytes) -> bytes:
    """A document of one field."""
    return b"%s%c%s\0%s\0" % (struct.pack("<i", len(name) + len(value) + 7), kind, name, value)
