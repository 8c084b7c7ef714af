"""Named locks that end with the process that holds them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextmanager
def file_lock(folder: Path, name: str, *, wait: bool = False) -> Iterator[bool]:
    """Gives whether the lock was taken. Its file is there only while it is held."""
    path = folder / digest(name)
    lock = FileLock(path, blocking=wait, thread_local=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            path.unlink(missing_ok=True)  # whoever has it open sees that, and opens it anew
            lock.release()
