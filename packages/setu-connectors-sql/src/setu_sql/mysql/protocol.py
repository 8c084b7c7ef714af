"""Bulk data over PyMySQL's connection, with no Python object per value.

PyMySQL logs in and frames packets. It decodes rows value by value and loads only named files,
so result rows and LOAD DATA go through its packet methods here.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import COMMAND, CR
from pymysql.protocol import FieldDescriptorPacket, OKPacketWrapper

from setu_sql.connection import Connection

_FULL_PACKET = 0xFFFFFF
_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
_READ_BYTES = _SEND_BYTES = 1 << 18
_header = struct.Struct("<IB").unpack_from  # a packet's length and number, then its first byte


def start_query(connection: Connection, sql: str) -> list[Any]:
    """Send a SELECT and return its columns' descriptions. The rows are left for `columns`."""
    connection._execute_command(COMMAND.COM_QUERY, sql)
    count = connection._read_packet().read_length_encoded_integer()
    described = [connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
    connection._read_packet()
    return described


def columns(
    connection: Connection, count: int, batch_rows: int, batch_bytes: int
) -> Iterator[list[pa.Array]]:
    """The result's values as the bytes that the server sent, some rows at a time."""
    buffer, starts, at, more = bytearray(), array("q"), 0, True
    while more:
        buffer += _receive(connection)
        at, more = _find_rows(buffer, at, starts)
        if starts and (at >= batch_bytes or len(starts) >= batch_rows or not more):
            data, buffer, at = pa.py_buffer(buffer), buffer[at:], 0
            places = pa.Array.from_buffers(pa.int64(), len(starts), [None, pa.py_buffer(starts)])
            starts = array("q")
            for first in range(0, len(places), batch_rows):
                yield list(_values(data, places.slice(first, batch_rows), count))


def _receive(connection: Connection) -> bytes:
    try:
        if received := connection._rfile.read1(_READ_BYTES):
            return bytes(received)
    except OSError:
        pass
    raise pymysql.OperationalError(CR.CR_SERVER_LOST, "Lost connection during a query")


def _find_rows(buffer: bytearray, at: int, starts: array[int]) -> tuple[int, bool]:
    """Note where each whole row starts. Returns where to go on, and whether more will come."""
    size, note = len(buffer), starts.append
    while at + 5 <= size:
        length, first = _header(buffer, at)
        length &= _FULL_PACKET
        end = at + 4 + length
        if end > size:
            break
        if length == _FULL_PACKET:
            if (end := _join_packets(buffer, end)) < 0:
                break
            size = len(buffer)
        elif first == _END:
            return at, False
        elif first == _ERROR:
            pymysql.err.raise_mysql_exception(bytes(buffer[at + 4 : end]))
        note(at + 4)
        at = end
    return at, True


def _join_packets(buffer: bytearray, end: int) -> int:
    """A row of 16 MB goes on in further packets. Cut out their headers, once all have come."""
    headers, length = [], _FULL_PACKET
    while length == _FULL_PACKET:
        headers.append(end)
        length = int.from_bytes(buffer[end : end + 3], "little")
        end += 4 + length
        if end > len(buffer):
            return -1
    for header in reversed(headers):
        del buffer[header : header + 4]
    return end - 4 * len(headers)


def _values(data: pa.Buffer, at: pa.Array, count: int) -> Iterator[pa.Array]:
    """Step through all rows together. Each value is its length, then its bytes."""
    octets = pa.Array.from_buffers(pa.uint8(), len(data), [None, data])
    evens = pa.arange(0, 2 * len(at), 2)
    for _ in range(count):
        lead = octets.take(at)
        start, length, wanted = pc.add(at, 1), lead.cast(pa.int64()), evens
        if pc.max(lead).as_py() >= _NULL:
            start, length = _long_lengths(octets, start, length)
            wanted = pc.if_else(pc.equal(lead, _NULL), None, evens)
        at = pc.add(start, length)
        # As offsets, each start and end in turn make the values every other item of an array.
        offsets = pc.add(start, pc.shift_left(at, 32)).buffers()[1]
        yield pa.Array.from_buffers(pa.binary(), 2 * len(at) - 1, [None, offsets, data]).take(
            wanted
        )


def _long_lengths(octets: pa.Array, start: pa.Array, lead: pa.Array) -> tuple[pa.Array, pa.Array]:
    """After a lead of 252, 253 or 254, the length is in the next 2, 3 or 8 bytes."""
    length = pc.if_else(pc.less(lead, _NULL), lead, 0)
    if pc.max(lead).as_py() == _NULL:
        return start, length
    width = pa.array([0] * 252 + [2, 3, 8]).take(lead)
    for place in range(4):  # no value reaches 4 GB
        octet = octets.take(pc.if_else(pc.greater(width, place), pc.add(start, place), None))
        length = pc.add(length, pc.shift_left(octet.cast(pa.int64()).fill_null(0), 8 * place))
    return pc.add(start, width), length


def load_data(connection: Connection, sql: str, pieces: Iterator[pa.Buffer]) -> tuple[int, int]:
    """Run LOAD DATA LOCAL with `pieces` as its file. Returns the counts of rows and of warnings."""
    connection._execute_command(COMMAND.COM_QUERY, sql)
    if not connection._read_packet().is_load_local_packet():
        raise pymysql.OperationalError(CR.CR_COMMANDS_OUT_OF_SYNC, "no request for the data came")
    for piece in pieces:
        for start in range(0, len(piece), _SEND_BYTES):
            connection.write_packet(piece[start : start + _SEND_BYTES].to_pybytes())
    connection.write_packet(b"")
    done: Any = OKPacketWrapper(connection._read_packet())
    return done.affected_rows, done.warning_count
