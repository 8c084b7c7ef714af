"""Each transaction's net change to each key, for a key that is unique only when it commits.

After `UPDATE t SET id = id + 1` the log says: 1 became 2, then 2 became 3. Applied in that order,
the second change would remove the row that the first has just made.
"""

from __future__ import annotations

import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from hashlib import blake2b
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

import setu

_MEMORY_BYTES, _NONCE_BYTES = 16 << 20, 12
# Operations are 0 (insert), 1 (update) and 2 (delete). A row's balance is how many more there are
# of it afterwards; with none more, it was there before unless it was inserted first.
_NET = """
CREATE TABLE net AS WITH by_row AS (
    SELECT key, sum(1 - operation) AS balance, min(3 * n + operation) % 3 > 0 AS was_there,
        max(CASE WHEN operation < 2 THEN n END) AS written,
        max(CASE WHEN operation = 2 THEN n END) AS deleted
    FROM changes GROUP BY key, row
), by_key AS (
    SELECT max(CASE WHEN balance > 0 OR balance = 0 AND was_there THEN written END) AS written,
        max(CASE WHEN balance < 0 THEN deleted END) AS deleted,
        max(balance < 0 OR balance = 0 AND was_there) AS was_there
    FROM by_row GROUP BY key
)
SELECT coalesce(written, deleted) AS n, CASE WHEN written IS NULL THEN 2 ELSE was_there END
FROM by_key WHERE coalesce(written, deleted) IS NOT NULL;
CREATE INDEX in_order ON net (n)
"""


class NetChanges:
    """Holds one stream's changes until their transactions are whole, in bounded memory.

    No mask has been applied yet, so what may reach a disk is encrypted, with a key that never does.
    """

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.ciphers import aead  # noqa: PLC0415 (start-up time)

        self._cipher = aead.AESGCM(secrets.token_bytes(32))
        self._digest_key = secrets.token_bytes(32)
        self._held: tuple[sqlite3.Connection, IO[bytes]] | None = None
        self._sizes: list[int] = []
        self._rows = self._transactions = self._time = 0
        self._stream: str | None = None

    def add(self, batch: setu.Batch, keys: Iterable[object], rows: Iterable[object]) -> None:
        """For each change its key, and what tells its row from others that have that key.

        An update that changes either must come as a delete of the old row and an insert.
        """
        assert batch.operations is not None
        assert batch.log_times is not None
        if self._held is None:
            index = sqlite3.connect("", check_same_thread=False)  # a private, temporary file
            index.execute("CREATE TABLE changes (n INTEGER PRIMARY KEY, key, row, operation)")
            self._held = index, SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        index, file = self._held
        commits = map(self._transaction, batch.log_times.cast(pa.int64()).to_pylist())
        changes = zip(
            range(self._rows, self._rows + len(batch)),
            map(self._digest, zip(commits, keys, strict=True)),
            map(self._digest, rows),
            batch.operations.to_pylist(),
            strict=True,
        )
        index.executemany("INSERT INTO changes VALUES (?, ?, ?, ?)", changes)
        whole = batch.data.append_column("", batch.log_positions).append_column("", batch.log_times)
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, whole.schema) as writer:
            writer.write_batch(whole)
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, buffer.getvalue().to_pybytes(), None)
        self._sizes.append(file.write(nonce + sealed))
        self._rows, self._stream = self._rows + len(batch), batch.stream

    def _digest(self, value: object) -> bytes:
        return blake2b(repr(value).encode(), digest_size=16, key=self._digest_key).digest()

    def _transaction(self, time: int) -> int:
        """Two that commit in one microsecond count as one, which is just as whole."""
        self._transactions, self._time = self._transactions + (time != self._time), time
        return self._transactions

    def drain(self) -> Iterator[setu.Batch]:
        """What is left of the changes so far: at most one for each key and transaction."""
        if self._held is None:
            return
        (index, file), sizes, first = self._held, self._sizes, 0
        self._held, self._sizes, self._rows = None, [], 0
        with closing(index), file:
            index.executescript(_NET)
            file.seek(0)
            for size in sizes:
                nonce, sealed = file.read(_NONCE_BYTES), file.read(size - _NONCE_BYTES)
                plain = self._cipher.decrypt(nonce, sealed, None)
                whole = pa.ipc.open_stream(plain).read_next_batch()
                among = "SELECT * FROM net WHERE n >= ? AND n < ? ORDER BY n"
                if kept := index.execute(among, (first, first + len(whole))).fetchall():
                    places, operations = zip(*kept, strict=True)
                    some = whole.take(pc.subtract(pa.array(places), first))
                    yield replace(_unpacked(some, operations), stream=self._stream)
                first += len(whole)

    def close(self) -> None:
        for each in self._held or ():
            each.close()


def _unpacked(whole: pa.RecordBatch, operations: Iterable[int]) -> setu.Batch:
    count = whole.num_columns - 2
    return setu.Batch(
        whole.select(list(range(count))),
        operations=pa.array(operations, pa.int8()),
        log_positions=whole[count],
        log_times=whole[count + 1],
    )
