"""Damaged input is refused or decoded, and never read or written out of bounds.

`nox -s fuzz` runs many more rounds, on a build that checks each access to memory.
"""

import os
import random
import struct
from array import array
from contextlib import suppress

import pyarrow as pa
import pytest

from setu_native import _postgres, postgres
from setu_native.kinds import Kind

ROUNDS = int(os.environ.get("SETU_TEST_FUZZ_ROUNDS", 3000))
LENGTHS = {Kind.BOOL: 1, Kind.BITS16: 2, Kind.UUID_TEXT: 16}
LENGTHS |= dict.fromkeys([Kind.BITS32, Kind.OID, Kind.DATE, Kind.DATE_TEXT], 4)
EDGES = [0, 1, 3, 9, 9999, 0x4000, 0x7FFF, 0x8000, 0xC000, 0xD000, 0xF000, 0xFFFF]


def exactly(size):
    """Unlike a bytearray, it has no spare byte to hide an overrun in."""
    return array("B", [0xAA]) * size


def copied(content):
    buffer = exactly(len(content))
    memoryview(buffer)[:] = content
    return buffer


def value(rng, kind):
    if kind in (Kind.DECIMAL, Kind.NUMERIC_TEXT):
        digits = [rng.choice([0, 1, 1000, 9999]) for _ in range(rng.randrange(13))]
        weight = rng.choice([*EDGES, *range(12), *range(0xFFF0, 0xFFFF)])
        header = len(digits), weight, rng.choice([0, 0, 0x4000, 0xC000]), rng.choice(EDGES[:5])
        return struct.pack(f"!{4 + len(digits)}H", *header, *digits)
    if kind in (Kind.BYTES, Kind.JSONB):
        return b"\1" + rng.randbytes(rng.randrange(20))
    size = LENGTHS.get(kind, 8)
    edge = rng.choice([b"\x80\0", b"\x7f\xff", b"\0\0", b"\xff\xff"])
    return rng.choice([rng.randbytes(size), edge[:1] + edge[1:] * (size - 1)])


def row(rng, kinds):
    values = [None if rng.random() < 0.2 else value(rng, kind) for kind, _, _ in kinds]
    fields = (struct.pack("!i", len(v)) + v if v else b"\xff" * 4 for v in values)
    return struct.pack("!h", len(kinds)) + b"".join(fields)


def damaged(rng, content):
    at = rng.randrange(len(content) + 1)
    put = rng.choice([b"", rng.randbytes(1), struct.pack("!H", rng.choice(EDGES))])
    return content[:at] + put + content[rng.choice([at, at + len(put), at + 1, len(content)]) :]


def some_kinds(rng):
    sizes = [rng.randint(1, 38) for _ in range(rng.randint(1, 4))]
    return [(rng.choice(list(Kind)), size, rng.randint(0, size)) for size in sizes]


def check(routine, rows, buffers, nulls):
    kind, precision, scale = routine
    arrow = pa.decimal128(precision, scale) if kind == Kind.DECIMAL else pa.binary()
    if kind >= Kind.DECIMAL:
        given = [each if each is None else pa.py_buffer(each) for each in buffers]
        pa.Array.from_buffers(arrow, rows, given, nulls).validate(full=True)


def test_damaged_rows_are_refused_or_give_valid_arrays():
    rng, refused, decoded = random.Random(0), 0, 0
    for _ in range(ROUNDS):
        kinds = some_kinds(rng)
        content = sound = b"".join(row(rng, kinds) for _ in range(rng.randrange(10)))
        for _ in range(rng.randrange(3)):
            content = damaged(rng, content)
        limits = rng.choice([1, 7, 99]), rng.choice([0, 100, 1 << 20])
        try:
            rows, taken, columns = _postgres.decode(copied(content), kinds, *limits, exactly)
        except ValueError:
            assert content != sound
            refused += 1
            continue
        decoded += 1
        assert rows <= limits[0]
        assert bool(content) <= taken <= len(content)
        for routine, column in zip(kinds, columns, strict=True):
            if column:
                check(routine, rows, *column)
    assert min(refused, decoded) > ROUNDS // 5


def test_any_buffers_are_refused_or_encoded_as_rows_that_decode():
    rng, encoded = random.Random(0), 0
    for _ in range(ROUNDS):
        kinds, rows, first = some_kinds(rng)[:1], rng.randrange(10), rng.randrange(10)
        ends = sorted(rng.randrange(99) for _ in range(first + rows + 1))
        offsets = struct.pack(f"{len(ends)}i", *ends)
        offsets = damaged(rng, offsets) if rng.random() < 0.3 else offsets
        valid = rng.choice([None, copied(rng.randbytes(rng.randrange(4)))])
        data = copied(rng.randbytes(rng.choice([16 * (first + rows), rng.randrange(300)])))
        content = None
        with suppress(ValueError, OverflowError):
            content = _postgres.encode(kinds, [(first, valid, copied(offsets), data)], rows)
        if content is not None:
            encoded += 1
            assert _postgres.decode(content, kinds, 99, 1 << 20, exactly)[:2] == (
                rows,
                len(content),
            )
    assert encoded > ROUNDS // 5


SPELLINGS = {
    Kind.BOOL: [b"true", b"FALSE"],
    Kind.BITS64: [b"1", b"-9223372036854775808"],
    Kind.DECIMAL: [b"1", b"1.1", b"-12345.12345", b"9" * 38 + b"." + b"9" * 38],
    Kind.DATE: [b"2024-02-29", b"0001-12-31"],
    Kind.TIMESTAMP_TEXT: [b"2024-02-29", b"9999-12-31T23:59:59.999999", b"2000-01-01 00:00"],
    Kind.TIMESTAMPTZ_TEXT: [b"0001-01-01 00:00+23:59", b"2024-01-01T00:00:00.1Z"],
    Kind.BYTES: [b"a", b'""', b'"a,""b"""'],
}


def test_damaged_csv_is_declined_or_gives_a_row_for_each_line():
    rng, converted = random.Random(0), 0
    for _ in range(ROUNDS):
        kinds = [(kind, 0, 0) for kind in rng.choices(list(SPELLINGS), k=rng.randint(1, 4))]
        lines = (
            b",".join(rng.choice([b"", *SPELLINGS[kind]]) for kind, _, _ in kinds)
            for _ in range(rng.randrange(4))
        )
        content = sound = b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in lines)
        for _ in range(rng.randrange(3)):
            at, put = rng.randrange(len(content) + 1), rng.choice(b'\n\r",-+:.09TZ \0\xff')
            content = content[:at] + bytes([put]) + content[rng.choice([at, at + 1, -1]) :]
        if (found := _postgres.from_csv(copied(content), kinds, exactly)) is None:
            assert content != sound
            continue
        converted += 1
        (buffer, size), any_values = found, [(Kind.BYTES, 0, 0)] * len(kinds)
        assert size <= len(buffer)
        decoded = _postgres.decode(buffer[:size], any_values, 99, 1 << 20, exactly)
        assert decoded[:2] == (content.count(b"\n"), size)
    assert ROUNDS // 5 < converted < ROUNDS * 4 // 5


@pytest.mark.parametrize("content", [b"\0\1\0\0\0\2ab", b"\0\2", b"\0\1\0\0\0\4ab", b"\0"])
def test_rows_of_another_shape_are_refused(content):
    decoder = postgres.Decoder(["int4"], pa.schema({"a": pa.int32()}))
    with pytest.raises(ValueError, match="not of their columns' types"):
        decoder.decode(memoryview(content), 9, 99)
