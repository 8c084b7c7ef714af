"""Finding where nested JSON records end by their brackets, with Arrow's kernels."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc


def _marks(characters: bytes) -> bytes:
    return bytes(byte in characters for byte in range(256))


_QUOTES, _BRACKETS = _marks(b'"'), _marks(b"[]{}")
_ONE = pa.scalar(1, pa.uint8())


def _bytes(data: bytes) -> pa.Array:
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


def _in_strings(data: bytes) -> pa.Array:
    """1 for each byte of a string, else 0."""
    plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    return pc.bit_wise_and(pc.cumulative_sum(_bytes(plain.translate(_QUOTES))), _ONE)


def _levels(data: pa.Array, brackets: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each bracket's edge (before an opening one, after a closing one), and the depth outside."""
    places = pc.indices_nonzero(brackets).cast(pa.int32())
    closes = pc.is_in(data.take(places), _bytes(b"]}")).cast(pa.int32())
    depth = pc.cumulative_sum(pc.subtract(1, pc.multiply(closes, 2)))
    return pc.add(places, closes), pc.add(depth, pc.subtract(closes, 1))


def whole_records(text: str) -> int:
    """How many characters the records take that end within the text."""
    data = text.encode(errors="replace")
    brackets = pc.greater(_bytes(data.translate(_BRACKETS)), _in_strings(data))
    edges, depth = _levels(_bytes(data), brackets)
    beyond = pc.index(depth, -1).as_py()  # the end of the array that holds them
    edges = edges[: None if beyond < 0 else beyond]
    outermost = edges.filter(pc.equal(depth[: len(edges)], 0))
    ended = len(outermost) // 2 * 2
    return len(data[: outermost[ended - 1].as_py()].decode()) if ended else 0
