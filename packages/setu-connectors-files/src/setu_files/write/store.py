"""The checkpoint store of every file sink, and the step that moves staged files into place."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, get_args

from pydantic import ValidationError

import setu
from setu_files.storage import Storage, translate_errors
from setu_files.write.staging import BucketStaging, DiskStaging, Staging
from setu_files.write.state import Intent, Move, Receipt, Staged

_Progress = Literal["due", "done", "overtaken", "lost"]


class FileStore(setu.FencedStore):
    """A scope's manifest is `.setu/SCOPE.json`, and its staged files are in `.setu/SCOPE/`."""

    def __init__(self, storage: Storage, root: str) -> None:
        self.storage, self.root = storage, root
        self.staging: Staging = (
            BucketStaging(root, storage) if storage.scheme else DiskStaging(root)
        )
        super().__init__(self.staging.path)

    def read_manifest(self, scope: str) -> tuple[bytes, object] | None:
        with translate_errors(self.storage.path):
            return self.staging.read(f"{scope}.json")

    def write_manifest(self, scope: str, content: bytes, version: object) -> bool:
        with translate_errors(self.storage.path):
            return self.staging.write(f"{scope}.json", content, version)

    def delete_manifest(self, scope: str) -> None:
        with translate_errors(self.storage.path):
            self.staging.remove(f"{self.staging.path}/{scope}.json")

    def list_manifests(self) -> list[str]:
        with translate_errors(self.storage.path):
            return [name[:-5] for name in self.staging.names() if name.endswith(".json")]

    def discard(self, scope: str) -> None:
        with translate_errors(self.storage.path):
            self.staging.remove(f"{self.staging.path}/{scope}")

    @contextmanager
    def lock(self, scope: str) -> Iterator[None]:
        with translate_errors(self.storage.path), self.staging.lock_scope(scope):
            yield

    def staged(self, scope: str, token: int | None = None) -> Staged | None:
        found = self.manifest(scope, token).staged
        return None if found is None else Staged.model_validate(found)

    def receipt(self, name: str) -> tuple[Receipt | None, object]:
        """The receipt and its version. A damaged one is no evidence, like a missing one."""
        content, version = self.staging.read(name) or (b"", None)
        with suppress(ValidationError):
            return Receipt.model_validate_json(content), version
        return None, version

    def publish(self, scope: str, intent: dict[str, Any]) -> dict[str, Any] | None:
        todo = Intent.model_validate(intent)
        with translate_errors(self.storage.path), self.staging.locked():
            moves = self._progress(todo)
            self._check_possible(moves, todo.receipt)
            for move in moves["due"]:
                self.staging.move(move.name, f"{self.root}/{move.path}")
            for path in todo.removals:
                self.staging.remove(f"{self.root}/{path}")
            if todo.receipt:
                self._confirm(todo.receipt)
        return todo.published.model_dump() if todo.published else None

    def _progress(self, intent: Intent) -> Mapping[_Progress, list[Move]]:
        moves: dict[_Progress, list[Move]] = {each: [] for each in get_args(_Progress)}
        for move in intent.moves:
            ready = self.storage.stat(f"{self.staging.path}/{move.name}")
            now = self.storage.stat(f"{self.root}/{move.path}")
            if (now.version if now else None) == move.over:
                # The same bytes again keep an object's version, and are then only written anew.
                moves["due" if ready and ready.size == move.size else "lost"].append(move)
            elif ready is None or (now and self._was_copied(move, now.size, intent.receipt)):
                moves["done"].append(move)
            else:
                moves["overtaken"].append(move)
        return moves

    def _was_copied(self, move: Move, size: int, receipt: Receipt | None) -> bool:
        """An object store copies and then deletes, so after a crash both files may be there."""
        if not self.storage.scheme:
            return False
        if receipt and (latest := self.receipt(receipt.name)[0]) and latest.id != receipt.id:
            return receipt.id in latest.completed
        paths = f"{self.staging.path}/{move.name}", f"{self.root}/{move.path}"
        return size == move.size and len(set(map(self._sha256, paths))) == 1

    def _sha256(self, path: str) -> bytes:
        file: Any
        with self.storage.open_raw(path) as file:
            return hashlib.file_digest(file, "sha256").digest()

    def _check_possible(
        self, moves: Mapping[_Progress, list[Move]], receipt: Receipt | None
    ) -> None:
        """Raise unless the due moves may go ahead. If they may, their receipt is stored first."""
        done, overtaken, lost = moves["done"], moves["overtaken"], moves["lost"]
        if overtaken and done:
            raise setu.FatalError(
                f"{self.root}/{overtaken[0].path} was changed while an interrupted run was "
                f"publishing it; replace it with {self.staging.path}/{overtaken[0].name}, "
                "by moving that file, and give the same command again"
            )
        if lost:
            for move in done:
                if move.over is None:  # its rows will be written again
                    self.staging.remove(f"{self.root}/{move.path}")
            raise setu.PublishConflictError(
                f"the file staged for {self.root}/{lost[0].path} is gone"
            )
        due = moves["due"]
        if overtaken or (due and receipt and not (self._announce(receipt) or done)):
            path = f"{self.root}/{(overtaken or due)[0].path}"
            raise setu.PublishConflictError(f"{path} was changed by another program meanwhile")

    def _announce(self, receipt: Receipt) -> bool:
        """Store the receipt before its files move. False if another publication came first."""
        stored, version = self.receipt(receipt.name)
        if stored and stored.serial >= receipt.serial and stored.id != receipt.id:
            return False
        content = receipt.replace(moving_since=time.time()).model_dump_json().encode()
        return self.staging.write(receipt.name, content, version)

    def _confirm(self, receipt: Receipt) -> None:
        stored, version = self.receipt(receipt.name)
        if stored and stored.id == receipt.id:
            content = receipt.replace(replacing=None).model_dump_json().encode()
            self.staging.write(receipt.name, content, version)
