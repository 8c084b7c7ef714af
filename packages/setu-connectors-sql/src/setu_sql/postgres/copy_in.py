"""Arrow arrays into a table: binary COPY where every column has a binary form, else CSV."""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterator, Sequence

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from setu_sql.dialect import Session
from setu_sql.postgres import copy_out, native
from setu_sql.postgres.types import TEXTS, as_text, split
from setu_sql.schema import Column, Table, TableName
from setu_sql.values import slices
from setu_sql.writes import DataError

_PIECE_BYTES = 1 << 18
"""Small enough that the server takes in one piece while the next is encoded."""
_CSV = csv.WriteOptions(include_header=False, quoting_style="all_valid")
_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_COPY_COLUMN = re.compile(r'^COPY .*?, line \d+, column (.*?)(?:: "|: null input|$)', re.M)
# Bad values, broken constraints, values too large to index, and a trigger's RAISE.
ROW_FAULTS = ("22", "23", "54000", "P0001")


def load(
    session: Session, table: TableName, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    binary = [_as_binary(column, array) for column, array in zip(columns, arrays, strict=True)]
    as_csv = any(array is None for array in binary)
    sent = list(map(as_text, arrays)) if as_csv else binary
    data = pa.RecordBatch.from_arrays(sent, names=[str(place) for place in range(len(sent))])
    names = session.dialect.names(column.name for column in columns)
    sql = (
        f"COPY {session.table(table)} ({names}) FROM STDIN (FORMAT {'csv' if as_csv else 'binary'})"
    )
    with session.connection.cursor() as cursor, cursor.copy(sql) as copy:
        for piece in _csv(data) if as_csv else _binary(data):
            copy.write(piece)


def _as_binary(column: Column, array: pa.Array) -> pa.Array | None:
    """Binary COPY never casts, so text passes only where it is the type's own binary form."""
    name = split(column.plain_type)[0]
    if array.type != pa.string() or name in (*TEXTS, "json") or column.labels is not None:
        return array
    if array.null_count == len(array):
        return array
    if name == "jsonb":
        return pc.binary_join_element_wise("\x01", array, "")  # the format's version
    if name == "uuid" and pc.all(pc.match_substring_regex(array, _UUID)).as_py():
        digits = pc.replace_substring(array.fill_null("0" * 32), "-", "").buffers()[2]
        packed = pa.py_buffer(binascii.unhexlify(digits[: 32 * len(array)]))
        values = pa.Array.from_buffers(pa.binary(16), len(array), [None, packed])
        return pc.if_else(array.is_valid(), values.cast(pa.binary()), None)
    return None


def _binary(data: pa.RecordBatch) -> Iterator[bytes | memoryview]:
    if (content := native.encode(data)) is not None:
        yield from (copy_out.HEADER, memoryview(content), copy_out.TRAILER)
        return
    from pgpq import ArrowToPostgresBinaryEncoder  # noqa: PLC0415 (start-up time)

    encoder = ArrowToPostgresBinaryEncoder(data.schema)
    yield encoder.write_header()
    yield from map(encoder.write_batch, slices(data, _PIECE_BYTES))
    yield encoder.finish()


def _csv(data: pa.RecordBatch) -> Iterator[bytes]:
    for piece in slices(data, _PIECE_BYTES):
        buffer = pa.BufferOutputStream()
        csv.write_csv(piece, buffer, _CSV)
        yield buffer.getvalue().to_pybytes()


def data_error(error: Exception, table: Table) -> DataError | None:
    if not isinstance(error, psycopg.Error) or not error.sqlstate:
        return None
    state, diag = error.sqlstate, error.diag
    parsing = _COPY_COLUMN.search(diag.context or "")
    # Types such as tsvector and regclass report a bad value as if it were bad SQL.
    if not (state.startswith(ROW_FAULTS) or (parsing and state.startswith(("42", "0A", "54")))):
        return None
    column = diag.column_name or (parsing[1] if parsing else "")
    return describe_error(
        table, state, diag.message_primary or "", column, diag.constraint_name or ""
    )


def describe_error(
    table: Table, state: str, message: str, column: str, constraint: str
) -> DataError:
    columns = [column] if column else table.constraints.get(constraint, ())
    where = f"{', '.join(columns)}: " if columns else ""
    return DataError(f"{where}{message}", duplicate=state == "23505")
