"""Rows that nobody decodes: one server's binary COPY, or plain CSV, is the other's input.

Binary COPY never casts, so both sides must have the very same types, and only types whose binary
form is the same on every server qualify.
"""

from __future__ import annotations

import csv
import io
import json
import struct
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.adapt import Transformer

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.postgres import copy_out, native
from setu_sql.postgres.types import ARROW, TEXTS, base_type, column_type, split
from setu_sql.reads import Fetched, Key, Select
from setu_sql.schema import Column, TableName

_TAIL_ROWS, _TAIL_BYTES = 32, 1 << 20

# Not `interval`: a server before 17 would take an infinite one for a very long one.
_PORTABLE = {*ARROW, *TEXTS, "numeric", "uuid", "json", "jsonb", "time with time zone"}
_PORTABLE |= {"inet", "cidr", "macaddr", "bit", "bit varying"}
_ENUM = "an enum"
"""Sent as its label, which the target checks."""

_CSV_TYPES = {pa.string(), pa.bool_(), pa.int64(), pa.date32()}
_CSV_TYPES |= {pa.timestamp("us"), pa.timestamp("us", "UTC")}

# Those whose Python value prints as Postgres reads it.
_KEYS = {"smallint", "integer", "bigint", "numeric", "uuid", "date", *TEXTS}
_KEYS |= {"timestamp without time zone", "timestamp with time zone"}

_TYPES = f"""
SELECT attname, CASE typtype WHEN 'e' THEN '{_ENUM}'
    ELSE pg_catalog.format_type(atttypid, atttypmod) END
FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""


def _format(types: Iterable[tuple[str, str | None]]) -> str:
    return json.dumps(["postgres binary", *types])


def formats(schema: pa.Schema, columns: Sequence[Column]) -> list[str]:
    """CSV is safe where each column is just as Setu would make it, so that nothing is rounded."""
    types = [_ENUM if c.labels is not None and not c.base else c.type for c in columns]
    names = {split(type)[0].removesuffix("[]") for type in types}
    binary = [_format(zip(schema.names, types, strict=True))] * (names <= {*_PORTABLE, _ENUM})
    plain = all(
        not field.metadata and _reads_csv(field.type) and type == column_type(field)
        for field, type in zip(schema, types, strict=True)
    )
    return binary + ["csv"] * plain


def _reads_csv(kind: pa.DataType) -> bool:
    return kind in _CSV_TYPES or pa.types.is_decimal128(kind)


def load(session: Session, table: TableName, columns: Sequence[Column], wire: setu.Wire) -> int:
    names, as_csv = session.dialect.names(c.name for c in columns), wire.format == "csv"
    content, types = memoryview(wire.content), [column.type for column in columns]
    if as_csv and (binary := native.from_csv(session.connection, wire.content, types)):
        content, as_csv = binary, False
    sql = (
        f"COPY {session.table(table)} ({names}) FROM STDIN (FORMAT {'csv' if as_csv else 'binary'})"
    )
    with session.connection.cursor() as cursor:
        with cursor.copy(sql) as copy:
            for piece in [content] if as_csv else [copy_out.HEADER, content, copy_out.TRAILER]:
                copy.write(piece)
        return int(cursor.rowcount)


def last_rows(
    session: Session, columns: Sequence[Column], wire: setu.Wire, names: Sequence[str]
) -> pa.RecordBatch:
    """Integers and text as they are, other values as text, and NULL for what cannot be read."""
    as_csv, loaders = wire.format == "csv", Transformer(session.connection)
    found = _last_lines(wire.content) if as_csv else _last_tuples(wire.content, len(columns))
    arrays = {}
    for place, column in enumerate(columns):
        if column.name not in names:
            continue
        type = split(column.plain_type)[0] if column.labels is None else "text"
        whole, values = type in ("smallint", "integer", "bigint"), list[object]()
        load: Callable[[Any], Any] | None = None
        if type in _KEYS or type in ("boolean", "inet"):
            oid, binary = psycopg.adapters.types[type].oid, psycopg.pq.Format.BINARY
            load = str if as_csv else loaders.get_loader(oid, binary).load
        for value in (row[place] if len(row) == len(columns) else None for row in found):
            try:
                values.append((int if whole else str)(load(value)) if value and load else None)
            except (psycopg.DataError, ValueError):
                values.append(None)
        arrays[column.name] = pa.array(values, pa.int64() if whole else pa.string())
    return pa.RecordBatch.from_pydict(arrays)


def _last_lines(content: bytes | bytearray) -> list[list[Any]]:
    """A line starts where an even number of quotes follows a line end."""
    start, least, lines, quotes = len(content), max(0, len(content) - _TAIL_BYTES), 0, 0
    first = None
    while lines < _TAIL_ROWS and start > least:
        at = content.rfind(b"\n", 0, start - 1) + 1
        quotes, start = quotes + content.count(b'"', at, start), at
        if not quotes % 2:
            first, lines = start, lines + 1
    text = "" if first is None else content[first:].decode(errors="replace")
    try:
        return list(csv.reader(io.StringIO(text, newline="")))
    except csv.Error:  # a value is longer than the module takes
        return []


def _last_tuples(content: bytes | bytearray, width: int) -> list[list[Any]]:
    """A row starts with its number of values, and their lengths lead to the start of the next."""
    mark, end, found = struct.pack("!h", width), len(content), list[list[Any]]()
    start, least = end, max(0, end - _TAIL_BYTES)
    while len(found) < _TAIL_ROWS and (start := content.rfind(mark, least, start + 1)) >= 0:
        at, spans = start + 2, list[slice]()
        while len(spans) < width and at + 4 <= end:
            [size] = struct.unpack_from("!i", content, at)
            if size < -1:
                break
            spans.append(slice(at + 4, at := at + 4 + max(size, 0)))
        if len(spans) == width and at == end:
            found.append([bytes(content[span]) for span in spans])
            end = start
    return found[::-1]


def own_format(connection: Connection, table: str, select: Select) -> str | None:
    """The table's format, if it is asked for. It must be locked, so that its types stay these."""
    if not select.wire_formats or not _KEYS.issuperset(_key_types(select)):
        return None
    types = dict(rows(connection, _TYPES, table))
    own = _format((name, types.get(name)) for name in select.schema.names)
    return own if own in select.wire_formats else None


def batches(connection: Connection, select: Select, own: str) -> Generator[Fetched, None, None]:
    assert select.with_outputs
    sql, limits = select.with_outputs(lambda c: c.sql), (select.batch_rows, select.batch_bytes)
    with closing(copy_out.binary_rows(connection, sql, native.gatherer(), *limits)) as sent:
        for content, count, last_size in sent:
            last = len(content) - last_size
            key = _key(connection, select, content, last) if last_size else None
            wire = setu.Wire(own, content)
            yield Fetched(wire.batch(count).data, key, wire)


def _key_types(select: Select) -> list[str]:
    return [split(base_type(select.schema.field(name)))[0] for name in select.stream.key]


def _key(connection: Connection, select: Select, content: bytearray, row: int) -> Key | None:
    """Of the row that starts there. None where Python lacks the value, as for an infinite date."""
    spans, at = {}, row + 2
    for name in select.schema.names:
        size = max(struct.unpack_from("!i", content, at)[0], 0)
        spans[name] = slice(at + 4, at := at + 4 + size)
    loaders = Transformer(connection)
    oids = [psycopg.adapters.types[name].oid for name in _key_types(select)]
    try:
        return [
            str(loaders.get_loader(oid, psycopg.pq.Format.BINARY).load(bytes(content[spans[name]])))
            for name, oid in zip(select.stream.key, oids, strict=True)
        ]
    except psycopg.DataError:
        return None
