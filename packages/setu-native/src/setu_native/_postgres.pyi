from collections.abc import Callable
from typing import Any

def gather(
    functions: tuple[int, int, int],
    connection: int,
    socket: int,
    buffer: bytearray,
    most: int,
    size: int,
    /,
) -> tuple[int, int, int]:
    """Add messages to `buffer`, given the addresses of PQgetCopyData, PQconsumeInput and PQfreemem.

    Returns their count, the length of the last, and -1 at the end, -2 after an error, or else 0.
    """

def decode(
    content: bytes | bytearray | memoryview,
    kinds: list[tuple[int, int, int]],
    most: int,
    budget: int,
    allocate: Callable[[int], Any],
    /,
) -> tuple[int, int, list[tuple[list[Any], int] | None]]:
    """The rows and the bytes taken, then each column's buffers and count of NULLs.

    A column is None if its Arrow type lacks a value. `content` must not change meanwhile.
    """

def encode(
    kinds: list[tuple[int, int, int]], arrays: list[tuple[int, Any, Any, Any]], rows: int, /
) -> bytearray:
    """Each array is its first row, validity, offsets and data."""

def from_csv(
    content: bytes | bytearray,
    kinds: list[tuple[int, int, int]],
    allocate: Callable[[int], Any],
    /,
) -> tuple[Any, int] | None:
    """A buffer, and how much of it the rows fill. `content` must not change meanwhile."""
