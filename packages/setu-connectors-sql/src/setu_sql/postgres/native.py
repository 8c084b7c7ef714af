"""Binary COPY through `setu-native`, where that is installed and compiled."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from weakref import WeakKeyDictionary

import psycopg
import pyarrow as pa
from psycopg import pq

import setu
from setu_sql.connection import Connection, rows
from setu_sql.postgres import copy_out
from setu_sql.postgres.types import base_type, split
from setu_sql.reads import ColumnRef, Select

try:
    from setu_native import postgres as compiled

    _COMPILED = True
except ImportError:
    _COMPILED = False

_TYPES = psycopg.adapters.types
_NAMES = {each.oid: each.name for each in _TYPES}
CSV_BYTES = range(64 << 10, 8 << 20)
"""Less is not worth converting, and more is one huge value, which should not be held twice."""
_NEARBY = WeakKeyDictionary[Connection, bool]()


def is_available() -> bool:
    """psycopg's Python implementation has no file through which to find its libpq."""
    return _COMPILED and pq.__impl__ != "python" and os.environ.get("SETU_NATIVE") != "0"


def gatherer() -> copy_out.Gather:
    return _gather if is_available() else copy_out.gather


def _gather(pgconn: pq.abc.PGconn, buffer: bytearray, most: int, size: int) -> copy_out.Gathered:
    descriptor = pgconn.socket  # which raises if the connection is closed
    library, address = sys.modules[type(pgconn).__module__].__file__, pgconn.pgconn_ptr
    assert library
    assert address
    count, last, ended = compiled.gather(library, address, descriptor, buffer, most, size)
    if ended < -1:
        raise psycopg.OperationalError(pgconn.error_message.decode(errors="replace").strip())
    return copy_out.Gathered(count, last, bool(ended))


def encode(data: pa.RecordBatch) -> bytearray | None:
    """Its rows for binary COPY, or None if that is left to `pgpq`."""
    return compiled.encode(data) if is_available() else None


def from_csv(
    connection: Connection, content: bytes | bytearray, types: Sequence[str]
) -> memoryview | None:
    """The rows for binary COPY, or None if they are better sent as they are.

    Binary saves the server a fifth of its work, but is often half as large again. So it is kept
    off the network.
    """
    if not (is_available() and len(content) in CSV_BYTES):
        return None
    if connection not in _NEARBY:
        _NEARBY[connection] = _is_on_this_machine(connection)
    names = [_TYPES[split(type)[0]].name for type in types]
    return compiled.from_csv(content, names) if _NEARBY[connection] else None


def _is_on_this_machine(connection: Connection) -> bool:
    """A tunnel has a local address too, but the server then sees a port that is not ours."""
    [(port,)] = rows(connection, "SELECT pg_catalog.inet_client_port()")
    with socket.socket(fileno=socket.dup(connection.fileno())) as ours:
        if ours.family not in (socket.AF_INET, socket.AF_INET6):
            return port is None
        return bool(ours.getsockname()[:2] == (ours.getpeername()[0], port))


def batches(connection: Connection, select: Select) -> Generator[pa.RecordBatch, None, None] | None:
    """None unless each column is of the very type that its field is decoded from.

    Binary values say nothing of their type, so the server is asked. That locks the tables, which
    keeps their types as they are until the transaction ends.
    """
    if not (is_available() and select.with_outputs):
        return None
    sql = select.with_outputs(_output)
    # In binary, since the extended protocol takes only one statement.
    result = connection.execute(f"SELECT * FROM ({sql}) s LIMIT 0", binary=True).pgresult
    names = [_NAMES.get(result.ftype(place), "") for place in range(result.nfields)]
    if not all(map(compiled.decodes, names, select.schema.types)):
        return None
    return _batches(connection, sql, select, compiled.Decoder(names, select.schema))


def _output(column: ColumnRef) -> str:
    """A type with no routine is sent as the text that it prints, which a cast may not give."""
    name = split(base_type(column.field))[0]
    if name == "money":
        return f"{column.sql}::numeric"
    known = None if name.endswith("[]") else _TYPES.get(name)
    if not setu.is_text(column.field.type) or (known and compiled.decodes(known.name, pa.string())):
        return column.sql
    return (
        f"CASE WHEN pg_catalog.num_nulls({column.sql}) = 0 THEN pg_catalog.concat({column.sql}) END"
    )


def _batches(
    connection: Connection, sql: str, select: Select, decoder: compiled.Decoder
) -> Generator[pa.RecordBatch, None, None]:
    limits = select.batch_rows, select.batch_bytes
    with closing(copy_out.binary_rows(connection, sql, _gather, *limits)) as sent:
        for content, *_ in sent:
            at = 0
            while True:
                with memoryview(content)[at:] as rest:
                    data, taken = decoder.decode(rest, select.batch_rows, 2 * select.batch_bytes)
                if (at := at + taken) == len(content):
                    break
                yield data
            content.clear()  # a huge value is then held only once
            yield data
