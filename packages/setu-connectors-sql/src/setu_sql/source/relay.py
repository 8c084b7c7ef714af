"""Rows in key order from several connections: while one range is taken, the next are read.

One server process sends rows more slowly than a file or a lake takes them.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from setu_sql.reads import Fetched, Key

_RANGE_BYTES, _AHEAD_BYTES = 12 << 20, 16 << 20
_FIRST_RANGE_ROWS = 32_768

Rows = Generator[Fetched, None, None]


def read(
    fetch: Callable[[Key | None, Key | None], Rows],
    key_beyond: Callable[[Key | None, int], Key | None],
    after: Key | None,
    readers: int,
    most_rows: int,
) -> Rows:
    """`fetch` gives the rows above one key and up to another, where None is open.

    `key_beyond` gives the key so many rows above another, or None if there are fewer.
    """
    ranges, rows, more = deque[_Range](), min(_FIRST_RANGE_ROWS, most_rows), True
    with ThreadPoolExecutor(readers, "setu-read") as pool:
        try:
            while more or ranges:
                while more and len(ranges) < readers:
                    upto = key_beyond(after, rows)
                    ranges.append(_Range(fetch(after, upto), pool))
                    after, more = upto, upto is not None
                count = size = 0
                for fetched in ranges[0].take():
                    count, size = count + fetched.data.num_rows, size + _size(fetched)
                    yield fetched
                ranges.popleft()
                rows = max(1, min(most_rows, _RANGE_BYTES * count // size)) if size else rows
        finally:
            for each in ranges:
                each.close()


class _Range:
    """Read on another thread until it is wanted, or holds too much; from there, by its taker."""

    def __init__(self, rows: Rows, pool: ThreadPoolExecutor) -> None:
        self._rows, self._held, self._wanted = rows, deque[Fetched](), threading.Event()
        self._reading = pool.submit(self._read_ahead)

    def _read_ahead(self) -> None:
        size = 0
        for fetched in self._rows:
            self._held.append(fetched)
            if (size := size + _size(fetched)) >= _AHEAD_BYTES or self._wanted.is_set():
                return

    def take(self) -> Rows:
        while self._held:
            yield self._held.popleft()
        self._wanted.set()
        self._reading.result()
        while self._held:
            yield self._held.popleft()
        yield from self._rows

    def close(self) -> None:
        self._wanted.set()
        with closing(self._rows):
            self._reading.exception()


def _size(fetched: Fetched) -> int:
    return len(fetched.wire.content) if fetched.wire else int(fetched.data.nbytes)
