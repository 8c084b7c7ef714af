"""Binary COPY: its messages out of libpq, its rows into Arrow, and Arrow or CSV into its rows.

Importing this fails where the extension could not be compiled.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache

import pyarrow as pa

import setu
from setu_native import _postgres, kinds


def gather(
    library: str, connection: int, socket: int, buffer: bytearray, most: int, size: int
) -> tuple[int, int, int]:
    """Add up to `most` messages to `buffer`, until it has `size` bytes or a moment has passed.

    `connection` is the address of a PGconn, which must stay open meanwhile, and `library` is a file
    that links to the libpq that made it. Returns the count, the length of the last message, and
    -1 at the end, -2 after an error, or else 0.
    """
    return _postgres.gather(_libpq(library), connection, socket, buffer, most, size)


@cache
def _libpq(library: str) -> tuple[int, int, int]:
    loaded = ctypes.CDLL(library)
    get, consume, free = (
        ctypes.cast(loaded[name], ctypes.c_void_p).value or 0
        for name in ("PQgetCopyData", "PQconsumeInput", "PQfreemem")
    )
    return get, consume, free


def decodes(name: str, arrow: pa.DataType) -> bool:
    """Whether the built-in type of this name in `pg_type` can be read as this Arrow type."""
    return kinds.decoding(name, arrow) is not None


class Decoder:
    """For columns of these Postgres types, each of which `decodes` as its field's type."""

    def __init__(self, names: Sequence[str], schema: pa.Schema) -> None:
        self._names, self._schema, self._types = names, schema, schema.types
        found = map(kinds.decoding, names, self._types)
        self._routines = [routine for routine in found if routine]
        assert len(self._routines) == len(schema)

    def decode(self, content: memoryview, most: int, size: int) -> tuple[pa.RecordBatch, int]:
        """The first rows, up to `most` or about `size` bytes in Arrow, and the bytes they took.

        A column that holds a value its Arrow type lacks comes as `setu.text_fallback`.
        """
        rows, taken, columns = _postgres.decode(
            content, self._routines, most, size, pa.allocate_buffer
        )
        arrays = [
            pa.Array.from_buffers(kind, rows, *column)
            for kind, column in zip(self._types, columns, strict=True)
            if column
        ]
        if len(arrays) == len(columns):
            return pa.RecordBatch.from_arrays(arrays, schema=self._schema), taken
        fields = zip(self._schema, columns, strict=True)
        texts = [field if column else setu.text_fallback(field) for field, column in fields]
        again = Decoder(self._names, pa.schema(texts, self._schema.metadata))
        return again.decode(content[:taken], most, size)


def encode(data: pa.RecordBatch) -> bytearray | None:
    """Its rows, or None if a column's type has no routine or a date has no form in Postgres."""
    routines = [routine for routine in map(kinds.encoding, data.schema.types) if routine]
    if len(routines) != data.num_columns:
        return None
    arrays = []
    for array in data.columns:
        valid, *offsets, values = array.buffers()
        arrays.append((array.offset, valid, offsets[0] if offsets else None, values or b""))
    try:
        return _postgres.encode(routines, arrays, data.num_rows)
    except OverflowError:
        return None


def from_csv(content: bytes | bytearray, names: Sequence[str]) -> memoryview | None:
    """The rows of `setu.Wire`'s CSV, for columns of these types in `pg_type`.

    None if a type has no routine, or a value is not spelt in the plainest way.
    """
    routines = [routine for routine in map(kinds.from_csv, names) if routine]
    if len(routines) != len(names):
        return None
    found = _postgres.from_csv(content, routines, pa.allocate_buffer)
    return memoryview(found[0]).cast("B")[: found[1]] if found else None
