"""One writer's transaction, carried through refused documents and the server's limits.

MongoDB aborts a whole transaction when it refuses one document, so the accepted writes are kept
here and sent again. A transaction must also fit in the server's cache and end within a minute.
Writes that outgrow that are committed in chunks: keyed writes are safe to repeat, and appended
ids are recorded, so that they are taken back if the checkpoint never comes.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, PyMongoError

import setu
from setu_nosql.mongodb.connection import RAW
from setu_nosql.mongodb.write.checkpoints import CheckpointStore
from setu_nosql.mongodb.write.operations import Write, WriteError, write_error
from setu_nosql.mongodb.write.precheck import precheck
from setu_nosql.mongodb.write.samples import Cursors, WriteSamples

CHUNK_BYTES = 32 << 20
CHUNK_SECONDS = 20.0
_WRITE_BYTES = 200
"""What a write costs beyond its document."""
_REPLAYS = 8
"""After this many refusals, writes are committed in chunks, or each refusal would resend all."""
_IDS_PER_RECORD = 2000
_PRECHECK_AFTER = 32
"""After this many refusals in a batch, and each time that they double, the rest is prechecked."""


class Transaction:
    """Without `transactional`, each write lands at once, and only an append can be undone."""

    def __init__(
        self, state: CheckpointStore, targets: Sequence[setu.Target], transactional: bool
    ) -> None:
        self._state, self._database = state, state.database
        self._session = state.new_session() if transactional else None
        self._log: list[tuple[str, str, Sequence[Write]]] = []
        self._undo: list[str] = []
        self._samples: dict[tuple[str, str], WriteSamples] = {}
        self._keyed = {target.scope for target in targets if target.mode in setu.KEYED_MODES}
        self._began, self._bytes, self._refusals = 0.0, 0, 0
        self._writers: dict[tuple[str, int], str] = {}
        for scope, token in dict.fromkeys((target.scope, target.token) for target in targets):
            if self._session and token is not None:
                self._writers[scope, token] = state.register_writer(scope, token, self._session)

    @property
    def session(self) -> ClientSession | None:
        """The open transaction, which has every write since the last commit."""
        session = self._session
        if session and session.in_transaction and self._age() > 2 * CHUNK_SECONDS:
            session.abort_transaction()  # the source was slow, and the server may have ended it
        if session and not session.in_transaction:
            session.start_transaction()
            self._began = time.monotonic()
            try:
                for _, collection, writes in self._log:
                    self._send(collection, writes, session)
            except BulkWriteError as error:
                raise setu.TransientError("the collection changed during the write") from error
        return session

    def _age(self) -> float:
        return time.monotonic() - self._began

    def _send(
        self, collection: str, writes: Sequence[Write], session: ClientSession | None
    ) -> None:
        operations = [write.operation for write in writes]
        self._database.get_collection(collection, RAW).bulk_write(operations, session=session)

    def keep_samples(self, scope: str, collection: str) -> None:
        """Keep samples of what is written there."""
        self._samples[scope, collection] = WriteSamples(self._database, scope, collection)

    def apply(
        self, scope: str, collection: str, writes: Sequence[Write], cursors: Cursors | None = None
    ) -> dict[int, WriteError]:
        """Do the writes in order, but for those of the rows that the server refuses."""
        refused: dict[int, WriteError] = {}
        done, step, threshold, met = 0, len(writes), _PRECHECK_AFTER, 0
        if self._session is None:
            self._record_undo(scope, collection, writes, None)
        while done < len(writes):
            end = _end_of_row(writes, min(done + step, len(writes)) - 1)
            taken = writes[done:end]
            try:
                self._send(collection, taken, self.session)
                step *= 2
            except BulkWriteError as error:
                first = (error.details["writeErrors"] or error.details["writeConcernErrors"])[0]
                why, index = write_error(first), first["index"]
                row, end = taken[index].row, _end_of_row(writes, done + index)
                refused[row], taken = why, [write for write in taken[:index] if write.row != row]
                step, met, self._refusals = max(index, 1), met + 1, self._refusals + 1
                if self._session:
                    self._session.abort_transaction()
            done = end
            self._accept(scope, collection, taken, cursors)
            if met >= threshold:
                threshold *= 2
                refused |= precheck(self._database, scope, collection, writes[done:], self.session)
                writes, done = [write for write in writes[done:] if write.row not in refused], 0
        return refused

    def _accept(
        self, scope: str, collection: str, writes: Sequence[Write], cursors: Cursors | None
    ) -> None:
        if writes and (samples := self._samples.get((scope, collection))):
            samples.note(writes, scope in self._keyed, cursors)
        if self._session and writes:
            self._log.append((scope, collection, writes))
            self._bytes += sum(len(write.new.raw) for write in writes if write.new is not None)
            self._bytes += _WRITE_BYTES * len(writes)
        if self._session and self._log and self._is_due():
            self._commit_chunk()

    def _is_due(self) -> bool:
        if self._session and not self._session.in_transaction:
            return self._refusals > _REPLAYS
        return self._bytes > CHUNK_BYTES or self._age() > CHUNK_SECONDS

    def _commit_chunk(self) -> None:
        session = self.session
        assert session is not None
        for scope, collection, writes in self._log:
            self._record_undo(scope, collection, writes, session)
        for (scope, _), samples in self._samples.items():
            if scope in self._keyed:  # appended documents may yet be taken back
                samples.save(session)
        self._end(session)

    def _record_undo(
        self, scope: str, collection: str, writes: Sequence[Write], session: ClientSession | None
    ) -> None:
        ids = [write.new["_id"] for write in writes if write.undoable and write.new is not None]
        for start in range(0, len(ids), _IDS_PER_RECORD):
            some = ids[start : start + _IDS_PER_RECORD]
            self._undo.append(self._state.record_undo(scope, collection, some, session))

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        session = self.session
        if session and checkpoint is not None:
            if (checkpoint.scope, checkpoint.token) not in self._writers:
                self._state.fence(checkpoint.scope, checkpoint.token, session)
            self._state.store(checkpoint, session)
        for samples in self._samples.values():
            samples.save(session)
        if self._undo:
            self._state.cancel_undo(self._undo, session)
        if session:
            self._end(session)
        self._undo, self._refusals = [], 0

    def _end(self, session: ClientSession) -> None:
        for writer in self._writers.values():
            self._state.fence_writer(writer, session)
        session.commit_transaction()
        self._log, self._bytes = [], 0

    def close(self) -> None:
        if self._session:
            with suppress(PyMongoError):
                self._session.end_session()  # which aborts
            self._state.unregister_writers(list(self._writers.values()))
            self._session = None


def _end_of_row(writes: Sequence[Write], index: int) -> int:
    row = writes[index].row
    while index < len(writes) and writes[index].row == row:
        index += 1
    return index
