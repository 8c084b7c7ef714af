"""Committing to the lake's tables, among other writers, and keeping them fit to query."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

import setu
from setu_files.storage import translate_errors
from setu_lake.config import LakeSinkConfig
from setu_lake.format import ConflictError, Table
from setu_lake.names import folder_name
from setu_lake.write.compaction import small_files
from setu_lake.write.edits import Editor
from setu_lake.write.layout import Layout
from setu_lake.write.samples import find_loss
from setu_lake.write.store import Edit, LakeStore

_ATTEMPTS, _EXPIRY_SECONDS = 20, 600.0


class Tables:
    def __init__(self, store: LakeStore, config: LakeSinkConfig) -> None:
        self.store, self.config = store, config
        self._expired_at: dict[str, float] = {}
        self._losses: set[tuple[str, int | None]] = set()

    def name(self, target: setu.Target) -> str:
        return folder_name(target.stream.qualified_name)

    def place(self, target: setu.Target) -> str:
        return f"{self.store.root}/{self.name(target)}"

    def load(self, target: setu.Target) -> Table | None:
        return self.store.format.load(self.name(target))

    def layout(self, target: setu.Target, table: Table | None) -> Layout:
        return Layout(target, table, self.store.format, self.config, self.place(target))

    def writable(self, target: setu.Target) -> Layout:
        """Of the table as it is now, which another engine may have altered since the plan."""
        if (table := self.load(target)) is None:
            raise setu.TransientError(
                f"{self.place(target)} was dropped while it was being written"
            )
        layout = self.layout(target, table)
        if problems := list(layout.problems()):
            raise setu.FatalError(*problems)
        return layout

    def loss(self, target: setu.Target, table: Table | None) -> str | None:
        """A compaction and a vacuum may take a file away while it is being looked at."""
        receipt = self.store.last_receipt(target.scope)
        for _ in range(_ATTEMPTS):
            try:
                return find_loss(receipt, table, target.scope)
            except setu.FatalError:
                if not (table and self._has_moved(target, table)):
                    raise
                table = self.load(target)
        raise setu.TransientError(f"other writers keep changing {self.place(target)}")

    def commit(
        self,
        target: setu.Target,
        checkpoint: setu.Checkpoint | None,
        prepare: Callable[[Editor], Edit],
        trusts: bool,
    ) -> None:
        """`trusts` is whether the rows rely on the table's having all that it was given before."""
        for attempt in range(_ATTEMPTS):
            layout = self.writable(target)
            assert layout.table
            loss, earlier = self.loss(target, layout.table), self.store.last_receipt(target.scope)
            if loss and target.changes and checkpoint and checkpoint.entries:
                self._report(target, layout.table, loss)
            editor = Editor(self.store, layout, self.config.file_size, None if loss else earlier)
            if self._try(
                target, checkpoint, layout.table, editor, prepare, loss if trusts else None
            ):
                return self._tend(target)
            time.sleep(random.uniform(0, min(0.05 * 2**attempt, 2)))
        raise setu.TransientError(f"other writers keep changing {self.place(target)}")

    def _report(self, target: setu.Target, table: Table, loss: str) -> None:
        """Have the runner look at the target now. It may know that the loss is meant."""
        receipt = self.store.last_receipt(target.scope)
        if not (receipt and receipt.loss) and (table.id, table.version) not in self._losses:
            self._losses.add((table.id, table.version))
            raise setu.TransientError(f"{self.place(target)} {loss}")

    def _try(
        self,
        target: setu.Target,
        checkpoint: setu.Checkpoint | None,
        table: Table,
        editor: Editor,
        prepare: Callable[[Editor], Edit],
        loss: str | None,
    ) -> bool:
        """False if another writer came first."""
        try:
            with translate_errors(self.place(target)):
                edit = prepare(editor)
            if receipt := edit.receipt:
                receipt.loss = loss
                if edit.is_empty:
                    receipt.mark, receipt.version = table.mark(target.scope) or 0, table.version
                    receipt.has_rows = bool(receipt.written)
            self.store.commit_edit(target, checkpoint, self.name(target), edit)
        except setu.FencedError:
            raise
        except setu.PublishConflictError:
            self._remove_pieces(editor)
            return False
        except setu.FatalError as error:
            self.store.manifest(target.scope, target.token)  # a later run may have taken its files
            missing = isinstance(error.__cause__, FileNotFoundError)
            if not (missing and self._has_moved(target, table)):
                raise
            return False
        self._remove_pieces(editor)
        return True

    def _remove_pieces(self, editor: Editor) -> None:
        for piece in editor.files.pieces:
            self.store.remove_file(f"{self.store.staging.path}/{piece.name}")

    def _has_moved(self, target: setu.Target, table: Table) -> bool:
        now = self.load(target)
        return now is None or (now.id, now.version) != (table.id, table.version)

    def _tend(self, target: setu.Target) -> None:
        """Compact and expire. Both can wait for the next commit if another writer is at work."""
        if (table := self.load(target)) is None:
            return
        receipt = self.store.last_receipt(target.scope)
        ours = receipt and (receipt.table, receipt.version) == (table.id, table.version)
        if small := small_files(table.files(), self.config.file_size):
            bare = replace(target.stream, schema=pa.schema([]), key=())
            layout = self.layout(replace(target, stream=bare, mode="append", evolve=False), table)
            editor = Editor(self.store, layout, self.config.file_size, None)
            loss = receipt.loss if ours and receipt else self.loss(target, table)
            self._try(target, None, table, editor, lambda e: e.of_compaction(small, receipt), loss)
        last, retained = self._expired_at.get(target.scope), self.config.retained
        if retained is None:
            return
        if last is None or time.monotonic() - last >= min(
            _EXPIRY_SECONDS, retained.total_seconds()
        ):
            with suppress(ConflictError):
                (self.load(target) or table).expire(datetime.now(UTC) - retained)
                self._expired_at[target.scope] = time.monotonic()
