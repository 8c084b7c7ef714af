"""Checkpoints that take effect with a table's own commit.

A checkpoint is first stored as an intent with a number, its mark, which the table's commit then
carries. So the table alone says whether a checkpoint holds. A run that finds an intent whose mark
the table lacks commits the next mark, after which the earlier run's commit can never land.
"""

from __future__ import annotations

import os
import secrets
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

import setu
from setu_files.storage import Storage, sync, translate_errors
from setu_files.write.store import FileStore
from setu_lake.format import FILE_PREFIX, Change, ConflictError, DataFile, Format, NewFile, Table
from setu_lake.write.data_files import Piece
from setu_lake.write.samples import Receipt, has_rows
from setu_lake.write.staged import Staged

_ATTEMPTS = 50


@dataclass(frozen=True, kw_only=True)
class Edit:
    """What is to be done to one version of a table."""

    table: Table
    schema: pa.Schema
    added: Sequence[Piece] = ()
    removed: Sequence[DataFile] = ()
    replaces: bool = False
    compacts: bool = False
    receipt: Receipt | None
    holds_for: Callable[[Table], bool] = lambda later: True
    """Whether it is still right for a later version with the same schema."""

    @property
    def is_empty(self) -> bool:
        same = self.schema.equals(self.table.schema, check_metadata=True)
        return same and not (self.added or self.removed)


class _Intent(BaseModel):
    name: str
    table: str
    mark: int | None
    """None if only the checkpoint changes."""
    paths: dict[str, str] = {}
    """For each new data file, its name in the state folder."""
    receipt: Receipt | None


class LakeStore(FileStore):
    def __init__(self, storage: Storage, format: Format) -> None:
        super().__init__(storage, storage.path.rstrip("/"))
        self.format = format
        self._edits: dict[str, Edit] = {}
        """By scope: what this process is about to commit."""
        self._interruptions = 0

    def interrupt(self) -> None:
        self._interruptions += 1
        self.storage.interrupt()

    def interruption_check(self) -> Callable[[], None]:
        """For long work: it raises once `interrupt` has been called since now."""
        before = self._interruptions

        def check() -> None:
            if self._interruptions != before:
                raise setu.TransientError("writing the table's files was interrupted")

        return check

    def waiting(self, scope: str, token: int | None = None) -> Staged | None:
        found = self.manifest(scope, token).staged
        return None if found is None else Staged.model_validate(found)

    def last_receipt(self, scope: str) -> Receipt | None:
        """That of a commit that has landed counts, even if a crash left its intent open."""
        manifest = self.manifest(scope)
        if manifest.intent:
            intent = _Intent.model_validate(manifest.intent)
            table = self.format.load(intent.name)
            if intent.receipt and table and intent.mark and table.mark(scope) == intent.mark:
                return intent.receipt
        return None if manifest.published is None else Receipt.model_validate(manifest.published)

    def commit_edit(
        self, target: setu.Target, checkpoint: setu.Checkpoint | None, name: str, edit: Edit
    ) -> None:
        """Raises `setu.PublishConflictError`, with nothing changed, if the edit is out of date."""
        table, scope = edit.table, target.scope
        # Even, so that the odd number after it is free for fencing.
        mark = (
            None
            if edit.is_empty
            else max(time.time_ns() // 1000, table.mark(scope) or 0) // 2 * 2 + 2
        )
        paths = {table.file_path(each.partition, _file_name()): each.name for each in edit.added}
        receipt = edit.receipt
        if receipt and mark:
            receipt = receipt.model_copy(update={"mark": mark, "version": None})
        intent = _Intent(name=name, table=table.id, mark=mark, paths=paths, receipt=receipt)
        self._edits[intent.model_dump_json()] = edit
        try:
            self.commit(target, checkpoint, intent.model_dump())
        finally:
            self._edits.pop(intent.model_dump_json(), None)

    def publish(self, scope: str, intent: dict[str, Any]) -> dict[str, Any] | None:
        todo = _Intent.model_validate(intent)
        edit, receipt = self._edits.pop(todo.model_dump_json(), None), todo.receipt
        if todo.mark is not None:
            with translate_errors(f"{self.root}/{todo.name}"):
                table = self._land(scope, todo, edit) if edit else self._settle(scope, todo)
                # Until the commit, a vacuum had reason to take the new files for orphans.
                live = todo.paths.keys() & {file.path for file in table.files()}
                self._place({p: todo.paths[p] for p in live if self.storage.stat(p) is None})
            if receipt and edit:
                receipt.version, receipt.has_rows = table.version, has_rows(table)
        return receipt.model_dump() if receipt else None

    def _reload(self, intent: _Intent) -> Table:
        table = self.format.load(intent.name)
        if table is None or table.id != intent.table:
            raise setu.PublishConflictError(f"{self.root}/{intent.name} was dropped meanwhile")
        return table

    def _land(self, scope: str, intent: _Intent, edit: Edit) -> Table:
        assert intent.mark
        moves = zip(edit.added, intent.paths, strict=True)
        added = [NewFile(path, each.size, each.partition, each.metadata) for each, path in moves]
        change = Change(
            scope=scope,
            mark=intent.mark,
            schema=edit.schema,
            added=added,
            removed=edit.removed,
            replaces=edit.replaces,
            compacts=edit.compacts,
        )
        self._place(intent.paths)
        for _ in range(_ATTEMPTS):
            table = self._reload(intent)
            if (table.mark(scope) or 0) >= intent.mark or not _is_valid(edit, table):
                break
            with suppress(ConflictError):
                table.commit(replace(change, removed=table.files()) if edit.replaces else change)
        table = self._reload(intent) if (table.mark(scope) or 0) < intent.mark else table
        if table.mark(scope) != intent.mark:
            raise self._abandon(scope, intent, table)
        return table

    def _settle(self, scope: str, intent: _Intent) -> Table:
        """For another run's intent, or one whose outcome an error has hidden."""
        assert intent.mark
        for _ in range(_ATTEMPTS):
            table = self._reload(intent)
            if (mark := table.mark(scope) or 0) == intent.mark:
                return table
            if mark > intent.mark:
                raise self._abandon(scope, intent, table)
            with suppress(ConflictError):
                table.commit(Change(scope=scope, mark=intent.mark + 1, schema=table.schema))
        raise setu.TransientError(f"other writers keep changing {self.root}/{intent.name}")

    def _abandon(self, scope: str, intent: _Intent, table: Table) -> setu.SetuError:
        """After still later commits there is no telling whether the files are in use."""
        assert intent.mark
        if (table.mark(scope) or 0) <= intent.mark + 1:
            for path in intent.paths:
                self.remove_file(path)
        return setu.PublishConflictError(
            f"{self.root}/{intent.name} was changed by another writer meanwhile"
        )

    def remove_file(self, path: str) -> None:
        with translate_errors(path), suppress(FileNotFoundError):
            self.storage.fs.rm_file(path) if self.storage.scheme else os.unlink(path)

    def _place(self, paths: Mapping[str, str]) -> None:
        """The staged file stays, for another try."""
        for path, name in paths.items():
            staged = f"{self.staging.path}/{name}"
            if self.storage.scheme:
                self.storage.fs.copy(staged, path, str(self.staging.local(f"{name}.copy")))
                continue
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.utime(staged)  # a vacuum goes by a file's age
            try:
                os.link(staged, path)
            except OSError:  # not every file system has links
                sync(shutil.copyfile(staged, path))
        folders = {os.path.dirname(path) for path in paths if not self.storage.scheme}
        for folder in folders | {os.path.dirname(each) for each in folders}:
            sync(folder)


def _is_valid(edit: Edit, table: Table) -> bool:
    if table.version == edit.table.version and table.schema.equals(edit.table.schema):
        return True
    same = table.schema.equals(edit.table.schema, check_metadata=True)
    same = same and list(table.partitioning) == list(edit.table.partitioning)
    allowed = not table.problems(bool(edit.removed or edit.replaces) and not edit.compacts)
    return same and allowed and edit.holds_for(table)


def _file_name() -> str:
    """Names sort as the files were written."""
    return f"{FILE_PREFIX}{time.time_ns():016x}-{secrets.token_hex(4)}.parquet"
