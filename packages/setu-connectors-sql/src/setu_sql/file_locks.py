"""Claims on a database file, which has no server to hold them.

Each run lists its scopes in a hidden file beside the database, and holds one lock for the whole
list, so that a thousand tables need one file descriptor. The lock ends with the process.
"""

from __future__ import annotations

import glob
import secrets
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout


class FileLocks:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._list = database.with_name(f".{database.name}-setu-{secrets.token_hex(8)}")
        self._alive = _lock_of(self._list)
        self._held: set[str] = set()

    def take(self, scopes: Sequence[str]) -> list[str]:
        """Claims first and looks afterwards, so two runs that start at once cannot both win."""
        if not self._alive.is_locked:
            self._alive.acquire()
        self._publish(self._held | set(scopes))
        pattern = f".{glob.escape(self._database.name)}-setu-{'?' * 16}"
        others = set(self._database.parent.glob(pattern)) - {self._list}
        busy = {scope for path in others for scope in _held_in(path)}.intersection(scopes)
        self.release(list(busy))
        return [scope for scope in scopes if scope not in busy]

    def release(self, scopes: Sequence[str]) -> None:
        if scopes and self._alive.is_locked:
            self._publish(self._held - set(scopes))

    def are_lost(self) -> bool:
        return False

    def close(self) -> None:
        if self._alive.is_locked:
            _remove(self._list, self._alive)

    def _publish(self, scopes: set[str]) -> None:
        draft = self._list.with_name(f"{self._list.name}.new")
        draft.write_text("\n".join(scopes))
        draft.replace(self._list)
        self._held = scopes


def _lock_of(path: Path) -> FileLock:
    return FileLock(f"{path}.lock", timeout=0, thread_local=False)


def _held_in(path: Path) -> list[str]:
    lock = _lock_of(path)
    try:
        scopes = path.read_text().split()
        lock.acquire()
    except FileNotFoundError:
        return []
    except Timeout:
        return scopes
    _remove(path, lock)  # its run was killed
    return []


def _remove(path: Path, lock: FileLock) -> None:
    path.unlink(missing_ok=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
