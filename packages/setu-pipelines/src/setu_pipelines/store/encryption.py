"""Encrypting what the state store must keep and nobody may read there."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

import setu


def seal(home: Path, value: Any) -> str:
    return _cipher(home).encrypt(json.dumps(value).encode()).decode()


def unseal(home: Path, sealed: str) -> Any:
    try:
        return json.loads(_cipher(home).decrypt(sealed))
    except InvalidToken:
        raise setu.ConfigError(
            "the saved secrets were sealed with another key; give this machine the "
            "server's SETU_SECRET_KEY or its secret.key, or type them again"
        ) from None


def _cipher(home: Path) -> Fernet:
    key = os.environ.get("SETU_SECRET_KEY") or _stored_key(home / "secret.key")
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.strip().encode()).digest()))


def _stored_key(file: Path) -> str:
    try:
        if not file.exists():
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # another process was first, and its key stands
                    os.link(draft.name, file)
        return file.read_text()
    except OSError as error:
        raise setu.ConfigError(
            f"cannot keep the key for secrets in {file}: {error.strerror}; set SETU_SECRET_KEY"
        ) from None
