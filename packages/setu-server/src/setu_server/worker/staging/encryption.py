"""Encrypting what is staged. Rows are staged before any mask, so none is stored in clear."""

from __future__ import annotations

import json
import os
from base64 import b64decode, b64encode
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import setu

SCHEMA = pa.schema([("about", pa.large_binary()), ("rows", pa.large_binary())])
"""A staged row is one of the source's batches: its position and rejects, and its rows."""
_NONCE = 12


class BatchCipher:
    """AES-GCM under a job's key, which is given in hex."""

    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(bytes.fromhex(key))

    def pack(self, batch: setu.Batch) -> setu.Batch:
        out = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(out, batch.data.schema, options=options) as writer:
            writer.write_batch(batch.data)
        position = batch.position and asdict(batch.position)
        about = json.dumps([position, list(map(asdict, batch.rejected))]).encode()
        cells = [[self._encrypt(each)] for each in (about, out.getvalue().to_pybytes())]
        return setu.Batch(pa.record_batch(cells, schema=SCHEMA), self.hide(batch.position))

    def unpack(self, row: dict[str, bytes]) -> setu.Batch:
        position, rejects = json.loads(self._decrypt(row["about"]))
        data = pa.ipc.open_stream(self._decrypt(row["rows"])).read_next_batch()
        return setu.Batch(data, position and setu.Position(**position), load_rejects(rejects))

    def hide(self, position: setu.Position | None) -> setu.Position | None:
        """A position holds key values, and the extract's checkpoint lies beside its files."""
        if position is None:
            return None
        return setu.Position(
            b64encode(self._encrypt(json.dumps(asdict(position)).encode())).decode()
        )

    def reveal(self, position: setu.Position) -> setu.Position:
        return setu.Position(**json.loads(self._decrypt(b64decode(position.value))))

    def _encrypt(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def _decrypt(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
        except InvalidTag:
            raise setu.FatalError(
                "a staged file was not written by this job; `setu jobs resume` extracts again"
            ) from None


def load_rejects(stored: list[Any]) -> tuple[setu.Rejected, ...]:
    return tuple(setu.Rejected(**each | {"reasons": tuple(each["reasons"])}) for each in stored)
