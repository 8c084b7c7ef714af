"""A huge value is compared by its start and its digest, so that it is not copied over and over."""

from __future__ import annotations

import binascii
import hashlib
from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

import setu

LONGEST = 4 << 20
"""In bytes of canonical text. What stands for a longer one is longer too, so equals no other."""


def texts(array: pa.Array, normalize: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """As `normalize`, with each text past `LONGEST` abridged."""
    as_hex = normalize is setu.to_text and array.type == pa.binary()
    values = array if as_hex else normalize(array)
    most = (LONGEST - len("\\x")) // 2 if as_hex else LONGEST
    if values.nbytes <= most or not (long := pc.greater(pc.binary_length(values), most)).true_count:
        return normalize(array) if as_hex else values
    long = long.fill_null(False)
    others = setu.to_text(values.take(pc.if_else(long, None, pa.arange(0, len(values)))))
    abridged = [_abridged(_pieces(values, n, as_hex)) for n in pc.indices_nonzero(long).to_pylist()]
    return pc.replace_with_mask(others, long, pa.array(abridged, pa.string()))


def _pieces(values: pa.Array, index: int, as_hex: bool) -> Iterator[bytes]:
    """Read from the array's buffers, since taking a value out would copy it."""
    data = memoryview(setu.text_bytes(values.slice(index, 1)))
    pieces = (data[at : at + (1 << 20)] for at in range(0, len(data), 1 << 20))
    return chain([b"\\x"], map(binascii.hexlify, pieces)) if as_hex else map(bytes, pieces)


def _abridged(pieces: Iterator[bytes]) -> str:
    start, digest = bytearray(), hashlib.sha256()
    for piece in pieces:
        start += piece[: LONGEST - len(start)]
        digest.update(piece)
    return f"{start.decode(errors='ignore')}... (SHA-256 of the whole: {digest.hexdigest()})"
