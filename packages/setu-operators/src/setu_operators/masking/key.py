"""The mask key, and the choices that it makes."""

from __future__ import annotations

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import blake2b
from math import isqrt
from pathlib import Path

import setu

_ROUNDS = 8


class Key:
    """Its results are stored in users' databases, so they cannot change."""

    def __init__(self, given: str | None) -> None:
        self._secret = (given or os.environ.get("SETU_MASK_KEY") or _stored_key()).encode()
        # No text starts with this byte, so no hashed value can be one of these.
        self._keyed = blake2b(key=self.digest(b"\xff choices"))
        self.fingerprint = self.digest(b"\xff fingerprint").hex()

    def digest(self, value: bytes) -> bytes:
        return hmac.digest(self._secret, value, "sha256")

    def number(self, subject: str) -> int:
        """512 bits that only the holder of the key can foretell."""
        made = self._keyed.copy()
        made.update(subject.encode())
        return int.from_bytes(made.digest())

    def permute(self, number: int, size: int, context: str, *, back: bool = False) -> int:
        """One to one among the numbers below `size`, in another way for each `context`.

        A Feistel network over a square that holds them, applied until it gives one of them.
        """
        side = isqrt(size - 1) + 1
        while True:
            left, right = divmod(number, side)
            for turn in reversed(range(_ROUNDS)) if back else range(_ROUNDS):
                if back:
                    left, right = (right - self.number(f"{context} {turn} {left}")) % side, left
                else:
                    left, right = right, (left + self.number(f"{context} {turn} {right}")) % side
            if (number := left * side + right) < size:
                return number

    def derange(self, number: int, size: int, context: str) -> int:
        """As `permute`, and never the same number, unless there is no other."""
        place = self.permute(number, size, context)
        return self.permute((place + 1) % size, size, context, back=True)


def _stored_key() -> str:
    import platformdirs  # noqa: PLC0415 (start-up time)

    home = Path(os.environ.get("SETU_HOME") or platformdirs.user_data_dir("setu")).expanduser()
    path = home / "mask.key"
    try:
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=home) as draft:
                print(f"v1-{secrets.token_hex(32)}", file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # another run got there first, and its key stands
                    os.link(draft.name, path)
        key = path.read_text().strip()
    except OSError as error:
        raise setu.FatalError(
            f"cannot keep the mask key in {path}: {error.strerror}; set SETU_MASK_KEY"
        ) from None
    if not key:
        raise setu.FatalError(f"the mask key in {path} is empty; restore it, or set SETU_MASK_KEY")
    return key
