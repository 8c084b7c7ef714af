"""The rows of a query: COPY, drained from libpq a buffer at a time, and its CSV as Arrow."""

from __future__ import annotations

import binascii
import re
import selectors
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import errors, pq
from pyarrow import csv

import setu
from setu_sql.connection import Connection
from setu_sql.reads import Select

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
"""Around the rows of a binary COPY."""
# Every buffer starts with a line to skip, or Arrow would strip a U+FEFF from the first value.
_FIRST_LINE = b"-\n"
_PARSE = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
LAX_ENCODINGS = {"SQL_ASCII": "utf-8"} | {
    f"WIN{n}": f"cp{n}" for n in (1250, 1251, 1252, 1254, 1257, 1258)
}
"""Those that store bytes which are no character, with Python's names. Setu converts these itself,
since the server would end the whole statement at the first."""
_QUIET_SECONDS = 1.0
GATHER_SECONDS = 0.001


class CopyData(NamedTuple):
    """What the server sent, a message for each row."""

    content: bytearray
    rows: int = 0
    last_size: int = 0


class Gathered(NamedTuple):
    messages: int
    last_size: int
    ended: bool


Gather = Callable[[pq.abc.PGconn, bytearray, int, int], Gathered]
"""`gather`, or its compiled twin."""


def batches(
    connection: Connection, select: Select, gather: Gather
) -> Generator[pa.RecordBatch, None, None]:
    """Binary columns must be selected as hex."""
    codec, schema = _codec(connection), select.schema
    batch_rows, batch_bytes = select.batch_rows, select.batch_bytes
    sent = messages(connection, select.sql, "csv", gather, sys.maxsize, batch_bytes, _FIRST_LINE)
    with closing(sent):
        for buffer, *_ in sent:
            if codec != "utf-8":
                text = buffer.decode(codec, "surrogateescape")
                buffer = bytearray(text, "utf-8", "surrogateescape")
            data = parse(buffer, schema)
            step = max(1, min(batch_rows, data.num_rows * 2 * batch_bytes // len(buffer)))
            with suppress(BufferError):  # a huge value is then held only once
                buffer.clear()
            for start in range(0, data.num_rows or 1, step):
                yield data.slice(start, step)


def binary_rows(
    connection: Connection, sql: str, gather: Gather, most: int, size: int
) -> Generator[CopyData, None, None]:
    """As `messages`, without the format's header and trailer. The trailer's size is given as 0."""
    header = len(HEADER)
    with closing(messages(connection, sql, "binary", gather, most, size)) as sent:
        for content, count, last_size in sent:
            if count:  # the header comes in one message with the first row
                del content[:header]
                header, last_size = 0, min(last_size, len(content))
            if count and last_size == len(TRAILER) and content.endswith(TRAILER):
                del content[-len(TRAILER) :]
                count, last_size = count - 1, 0
            yield CopyData(content, count, last_size if count else 0)


def messages(
    connection: Connection,
    sql: str,
    form: str,
    gather: Gather,
    most: int,
    size: int,
    start: bytes = b"",
) -> Generator[CopyData, None, None]:
    """Up to `most` messages or about `size` bytes at a time, each time after `start`.

    While the server is silent this yields each second, even nothing, so a run can be stopped.
    """
    pgconn = connection.pgconn
    # The extended protocol takes only one statement, whatever a user's query holds.
    pgconn.send_query_params(
        f"COPY ({sql}) TO STDOUT (FORMAT {form})".encode(_codec(connection)), None
    )
    try:
        with closing(selectors.DefaultSelector()) as socket:
            socket.register(pgconn.socket, selectors.EVENT_READ)
            yield from _drain(pgconn, socket, gather, most, size + len(start), start)
    finally:
        if pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=2)


def _codec(connection: Connection) -> str:
    return LAX_ENCODINGS.get(connection.info.parameter_status("client_encoding"), "utf-8")


def _drain(
    pgconn: pq.abc.PGconn,
    socket: selectors.BaseSelector,
    gather: Gather,
    most: int,
    size: int,
    start: bytes,
) -> Iterator[CopyData]:
    """Nothing here blocks inside libpq, which would keep the GIL."""
    while pgconn.flush():
        time.sleep(GATHER_SECONDS)
    while pgconn.is_busy():
        if not socket.select(_QUIET_SECONDS):
            yield CopyData(bytearray(start))
        pgconn.consume_input()
    expect(pgconn.get_result(), pq.ExecStatus.COPY_OUT)

    buffer, count, last = bytearray(start), 0, 0
    while True:
        got = gather(pgconn, buffer, most - count, size)
        count, last = count + got.messages, got.last_size or last
        if got.ended:
            break
        full = count == most or len(buffer) >= size
        if full or not (got.messages or socket.select(_QUIET_SECONDS)):
            yield CopyData(buffer, count, last)
            buffer, count = bytearray(start), 0

    while pgconn.is_busy():
        socket.select()
        pgconn.consume_input()
    expect(pgconn.get_result(), pq.ExecStatus.COMMAND_OK)
    pgconn.get_result()
    if count:
        yield CopyData(buffer, count, last)


def gather(pgconn: pq.abc.PGconn, buffer: bytearray, most: int, size: int) -> Gathered:
    """Add the messages that have arrived, up to `most` of them or about `size` bytes in all."""
    next_row, count, last, dry = pgconn.get_copy_data, 0, 0, 0
    while True:
        before = count
        for count in range(before, most):  # noqa: B007
            length, row = next_row(1)
            if length <= 0:
                break
            buffer += row
            last = length
        else:
            return Gathered(most, last, False)
        dry = dry + 1 if count == before else 0
        if length < 0 or len(buffer) >= size or dry > 2:
            return Gathered(count, last, length < 0)
        if dry == 1 and count and len(buffer) > 1 << 16:
            # The server sends 8 kB at a time. Waking for each costs both sides more than the rows.
            time.sleep(GATHER_SECONDS)
        pgconn.consume_input()


def expect(result: pq.abc.PGresult | None, status: pq.ExecStatus) -> None:
    if result is None:
        raise psycopg.OperationalError("the connection was lost")
    if result.status != status:
        error = errors.error_from_result(result)
        raise error if error.sqlstate else psycopg.OperationalError(str(error))


def parse(buffer: bytearray, schema: pa.Schema) -> pa.RecordBatch:
    """A column that holds a value its Arrow type lacks comes as `setu.text_fallback`."""
    if len(buffer) == len(_FIRST_LINE):
        return pa.RecordBatch.from_pylist([], schema)
    read = csv.ReadOptions(
        column_names=schema.names, skip_rows=1, use_threads=False, block_size=len(buffer) + 1
    )
    while True:
        convert = csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
            check_utf8=False,  # the server has, or the caller will
        )
        try:
            table = csv.read_csv(pa.BufferReader(buffer), read, _PARSE, convert)
            break
        except pa.ArrowInvalid as error:
            place = re.match(r"In CSV column #(\d+)", str(error))
            if place is None:
                raise
            schema = schema.set(int(place[1]), _text_fallback(schema.field(int(place[1]))))
    arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    arrays = [unhex(array) if array.type == pa.binary() else array for array in arrays]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _text_fallback(field: pa.Field) -> pa.Field:
    if pa.types.is_decimal(field.type) or pa.types.is_temporal(field.type):
        return setu.text_fallback(field)
    raise setu.FatalError(
        f"{field.name}: the column's type changed during the run; give the same command again"
    ) from None


def unhex(array: pa.Array) -> pa.Array:
    valid, offsets, digits = array.buffers()
    ends = pa.Array.from_buffers(pa.int32(), len(array) + 1, [None, offsets])
    data = binascii.unhexlify(digits[: ends[-1].as_py()]) if digits else b""
    halved = pc.shift_right(ends, pa.scalar(1, pa.int32())).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), len(array), [valid, halved, pa.py_buffer(data)])
