"""The writer of one table."""

from __future__ import annotations

import pyarrow as pa

import setu
from setu_files.storage import translate_errors
from setu_lake.write.events import rows_of, to_events
from setu_lake.write.sorting import Spool
from setu_lake.write.staged import Stager
from setu_lake.write.tables import Tables


class LakeWriter:
    """A copy's rows are staged for its last step. Those of a log reach the table at each commit."""

    def __init__(self, tables: Tables, target: setu.Target) -> None:
        self._tables, self._store, self._target = tables, tables.store, target
        self._layout, self._from_log = tables.writable(target), target.changes
        self._stager: Stager | None = None
        with translate_errors(self._layout.place):
            self._spool = Spool(self._store.staging.local(f"{target.scope}/scratch").parent)

    def write(self, batch: setu.Batch) -> setu.Written:
        events, refused = to_events(self._layout, batch)
        self._from_log |= batch.stream is not None
        with translate_errors(self._layout.place):
            if self._from_log:
                self._spool.add(events)
            elif self._target.parent_key:
                self._staging().write(events)
            else:
                rows = pa.record_batch(rows_of(events).columns, schema=self._layout.schema)
                self._staging().write(rows)
        return setu.Written(len(batch) - len(refused), refused)

    def _staging(self) -> Stager:
        if self._stager is None:
            target, size = self._target, self._tables.config.file_size
            if (staged := self._store.waiting(target.scope, target.token)) is None:
                raise setu.FatalError("the staged rows are gone; add --restart")
            self._stager = Stager(self._store.staging, staged, target.scope, target.token, size)
        return self._stager

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        if self._from_log:
            spool, schema = self._spool, self._layout.schema
            # A repair stores nothing in its copy's scope. A child table's never has anything.
            repairs = checkpoint is not None and not checkpoint.entries
            repairs = repairs and bool(self._store.manifest(self._target.scope).entries)
            self._tables.commit(
                self._target,
                checkpoint,
                lambda editor: editor.of_events(spool, schema),
                not repairs,
            )
            spool.close()
            return
        stager = self._staging()
        try:
            with translate_errors(self._layout.place):
                stager.flush()
        except setu.FatalError:
            self._store.manifest(self._target.scope, self._target.token)  # a later run's doing?
            raise
        staged, target = stager.staged, self._target
        staged.resumable |= bool(checkpoint and checkpoint.entries)
        staged.unique &= target.unique and not target.parent_key
        self._store.stage(target, checkpoint, staged.model_dump())

    def close(self) -> None:
        self._spool.close()
        if self._stager:
            self._stager.close()
