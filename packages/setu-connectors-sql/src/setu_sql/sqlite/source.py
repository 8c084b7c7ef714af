"""SQLite as a source. A table is one part: one statement sees one state of the file."""

from __future__ import annotations

import sqlite3
from collections.abc import Generator, Sequence
from contextlib import closing
from hashlib import sha256
from itertools import islice
from operator import itemgetter, length_hint
from typing import Any

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.quoting import quote_text
from setu_sql.reads import ColumnRef, Fetched, Select, Snapshot
from setu_sql.source.undecodable import without_undecodable
from setu_sql.sqlite import catalog, constraints, types
from setu_sql.sqlite.connection import SqliteDialect
from setu_sql.sqlite.snapshot import SqliteSnapshot

_PYTHON_VALUES = 200_000


class SqliteSourceDialect(SqliteDialect):
    row_values = opens_snapshots = True
    refine = catalog.refine
    references_sql = constraints.REFERENCES
    unique_columns_sql = constraints.UNIQUE_COLUMNS
    derived_columns_sql = constraints.DERIVED_COLUMNS
    max_expansions = 5_000
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    view_query = staticmethod(catalog.view_query)
    indexed_columns = staticmethod(catalog.indexed_columns)

    def new_connection(self) -> Connection:
        if not self.path.is_file():
            raise setu.ConfigError(
                f"there is no SQLite file {self.path}; check the path "
                "(in a URL, sqlite:///name.db is relative and sqlite:////name.db is absolute)"
            )
        return self.open("rw")  # not ro, which cannot roll back the journal of a killed writer

    def configure(self, connection: Connection) -> None:
        rows(connection, "SELECT count(*) FROM sqlite_master")  # fails unless it is a database
        connection.create_function("setu_real", 1, float.fromhex, deterministic=True)
        connection.create_function("setu_text", 1, bytes.decode, deterministic=True)
        connection.create_function("setu_is_utf8", 1, _is_utf8, deterministic=True)
        connection.create_function("setu_hash", 1, _hash, deterministic=True)

    def row_hash(self, columns: Sequence[ColumnRef]) -> str:
        return f"setu_hash({' || '.join(f'quote({column.sql})' for column in columns)})"

    def open_snapshot(self, streams: Sequence[setu.Stream]) -> Snapshot:
        return SqliteSnapshot(self)

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        schema = select.schema
        key = [schema.get_field_index(name) for name in select.stream.key if select.ordered]
        with closing(connection.execute(select.sql)) as cursor:
            while batch := _take(cursor, select):
                arrays = []
                for place, values in enumerate(zip(*batch, strict=True)):
                    field = schema.field(place)
                    array = types.to_arrow(values, field)
                    if array is None:  # written since the columns were checked
                        array = types.as_text(values)
                        schema = schema.set(place, setu.column(field.name, pa.string()))
                    arrays.append(array)
                last = [_as_json(batch[-1][place]) for place in key]
                data = pa.RecordBatch.from_arrays(arrays, schema=schema)
                yield without_undecodable(Fetched(data, last), ())

    def key_literal(self, field: pa.Field, value: Any) -> str:
        if isinstance(value, dict):  # SQLite's own parser can be one bit out on a real
            real = value.get("real")
            return f"setu_real({quote_text(real)})" if real else "x" + quote_text(value["blob"])
        if isinstance(value, str):
            return f"setu_text(x'{value.encode().hex()}')" if "\0" in value else quote_text(value)
        return str(int(value))

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        kind, c = column.field.type, column.sql
        if kind == pa.int64():
            return f"{c} {op} {int(text)}"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            # Any format that SQLite knows, but only to the millisecond, so ties must pass.
            loose = {"<": "<=", ">": ">=", "<>": None}.get(op, op)
            return loose and f"coalesce(julianday({c}) {loose} julianday({quote_text(text)}), 1)"
        declared = types.declared_type(setu.native_type(column.field) or "")
        # Not for order, which is another in a UTF-16 file.
        if kind == pa.string() and declared[0] == kind and not declared[1] and op in ("=", "<>"):
            return f"{c} {op} {quote_text(text)} COLLATE BINARY OR typeof({c}) <> 'text'"
        return None


def _take(cursor: sqlite3.Cursor, select: Select) -> list[Any]:
    """A batch of rows, in steps that start small, since any row may hold several MB."""
    most = min(select.batch_rows, _PYTHON_VALUES // len(select.schema))
    wide = [i for i, f in enumerate(select.schema) if f.type in (pa.string(), pa.binary())]
    rows: list[Any] = []
    size, step = 0, 1
    while len(rows) < most and size < select.batch_bytes:
        more = _fetch(cursor, min(step, most - len(rows)))
        if not more:
            break
        rows += more
        size += sum(sum(map(length_hint, map(itemgetter(place), more))) for place in wide)
        step = max(1, min(2 * step, 128, (select.batch_bytes - size) * len(rows) // (size + 1)))
    return rows


def _hash(text: str) -> int:
    return int.from_bytes(sha256(text.encode()).digest()[:4])


def _fetch(cursor: sqlite3.Cursor, count: int) -> list[Any]:
    """The driver stays on a row that it cannot decode, which is then read again, more slowly."""
    rows: list[Any] = []
    try:
        rows += islice(cursor, count)
    except sqlite3.OperationalError as error:
        if not str(error).startswith("Could not decode"):
            raise
        cursor.connection.text_factory = _decode
        try:
            rows += islice(cursor, count - len(rows))
        finally:
            cursor.connection.text_factory = str
    return rows


def _decode(text: bytes) -> str | types.Undecodable:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return types.Undecodable(text)


def _is_utf8(blob: bytes) -> bool:
    return isinstance(_decode(blob), str)


def _as_json(value: Any) -> Any:
    """A stored value with its storage class, which decides where it sorts."""
    if isinstance(value, types.Undecodable):
        return None
    if isinstance(value, bytes | float):
        return {"blob" if isinstance(value, bytes) else "real": value.hex()}
    return value
