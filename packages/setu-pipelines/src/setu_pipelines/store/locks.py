"""Named locks that end with the process that holds them.

Every run takes one, and importing filelock would slow the start of each.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextmanager
def file_lock(folder: Path, name: str, *, wait: bool = False) -> Iterator[bool]:
    """Gives whether the lock was taken. Its file is there only while it is held."""
    path = folder / digest(name)
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                break
            if os.fstat(file.fileno()).st_nlink:  # else its last holder has just removed it
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    yield False
