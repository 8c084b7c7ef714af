"""Each scope's manifest: its token, checkpoint, staged pieces and the intent to publish them."""

from __future__ import annotations

import hashlib
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, Self, get_args

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, ValidationError

import setu
from setu_files.storage import Storage, translated
from setu_files.write.shelf import Bucket, Disk, Shelf

_VERSION = 2
_Progress = Literal["due", "done", "overtaken", "lost"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def pack_schema(schema: pa.Schema) -> str:
    return b64encode(schema.serialize()).decode()


def unpack_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))


class Piece(Stored):
    """Encoded rows for output file number `file`. Each commit adds its size to `ends`."""

    name: str
    file: int
    revision: int
    rows: int = 0
    ends: tuple[int, ...] = ()
    checksum: int | None = None


class Witnesses(Stored):
    """Digests of rows, which can be found again after another program has rewritten the file."""

    last: str
    newest: str
    """The row with the highest cursor, which is `cursor`, packed."""
    cursor: str
    first: str | None = None
    """The first row of the published file."""


class Staged(Stored):
    columns: str
    """The packed schema that the target shall have; `revision` counts its changes."""
    revision: int = 0
    fresh: bool
    """Whether the target did not exist when staging began."""
    pieces: tuple[Piece, ...] = ()
    witnesses: Witnesses | None = None


class Move(Stored):
    """Staged `name` becomes `path`, relative to the root, if that is still at version `over`."""

    name: str
    path: str
    size: int
    over: str | None


class Output(Stored):
    """A target's newest file. Its `number` is 0 unless the output is cut into several."""

    number: int
    unbroken_from: int
    """Every number from this one up had a file."""
    size: int
    digest: str
    witnesses: Witnesses | None = None
    earlier: tuple[str, ...] = ()
    """The digests of its last few versions."""


class Receipt(Stored):
    """What was last published at a path, by any copy."""

    name: str
    """Of the receipt's own file."""
    id: str
    serial: int
    output: Output
    generations: dict[str, str]
    """For each target in the file, such as a sheet: a mark that lasts while it only gains rows."""
    replacing: Output | None = None
    """What may still be there, while the files are being moved."""
    moving_since: float | None = None


def load_receipt(shelf: Shelf, name: str) -> Receipt | None:
    with suppress(ValidationError):  # then there is no evidence, as before the first publication
        return Receipt.model_validate_json(shelf.read(name) or b"")
    return None


class Intent(Stored):
    moves: tuple[Move, ...] = ()
    removals: tuple[str, ...] = ()
    entries: dict[str, str] = {}
    receipt: Receipt | None = None
    generation: str | None = None
    witnesses: Witnesses | None = None


class Manifest(Stored):
    version: Literal[1, 2] = 2
    token: int = 0
    saved: float = 0.0
    entries: dict[str, str] = {}
    staged: Staged | None = None
    intent: Intent | None = None
    generation: str | None = None
    """The target's, when this copy last published to it."""
    witnesses: Witnesses | None = None
    """Of the rows that it published then."""

    def entries_after(self, checkpoint: setu.Checkpoint | None) -> dict[str, str]:
        entries = dict(self.entries)
        for name, value in checkpoint.entries.items() if checkpoint else ():
            if value is None:
                entries.pop(name, None)
            else:
                entries[name] = b64encode(value).decode()
        return entries


class Ledger:
    """The `setu.Transactional` half of a file sink."""

    def __init__(self, storage: Storage, root: str) -> None:
        self.storage, self.root = storage, root
        self.shelf: Shelf = Bucket(root, storage) if storage.scheme else Disk(root)

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        def raised(old: Manifest) -> Manifest:
            # The clock keeps tokens rising after a purge has removed the last one.
            return old.but(token=max(old.token + 1, time.time_ns() // 1000))

        tokens = {}
        with translated(self.storage.path):
            try:
                for scope in scopes:
                    self.shelf.hold(scope)
                for scope in scopes:
                    claimed = self.update(scope, None, raised)
                    tokens[scope] = claimed.token
                    if claimed.intent:
                        self.complete(scope, claimed.token)
            except BaseException:
                self.release(scopes)
                raise
        return tokens

    def release(self, scopes: Sequence[str]) -> None:
        with translated(self.storage.path):
            for scope in scopes:
                self.shelf.let_go(scope)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {
            scope: {name: b64decode(value) for name, value in entries.items()}
            for scope in scopes
            if (entries := self.manifest(scope).entries)
        }

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        for checkpoint in checkpoints:
            self.store(checkpoint.scope, checkpoint.token, checkpoint)

    def purge(self, before: datetime, unless: str) -> int:
        purged = 0
        with translated(self.storage.path):
            for scope in [name[:-5] for name in self.shelf.names() if name.endswith(".json")]:
                found = self.manifest(scope)
                if found.saved >= before.timestamp() or unless in found.entries or found.intent:
                    continue
                with suppress(setu.AlreadyRunningError), self.shelf.idle(scope):
                    self.clear(scope)
                    self.shelf.remove(f"{self.shelf.path}/{scope}.json")
                    purged += 1
        return purged

    def manifest(self, scope: str, token: int | None = None) -> Manifest:
        with translated(self.storage.path):
            content = self.shelf.read(f"{scope}.json")
        try:
            found = Manifest() if content is None else Manifest.model_validate_json(content)
        except ValidationError as error:
            path = f"{self.shelf.path}/{scope}.json"
            if any(each["loc"] == ("version",) for each in error.errors()):
                raise setu.FatalError(f"a newer Setu wrote {path}; upgrade this one") from None
            raise setu.FatalError(
                f"{path} is damaged; delete it to start this copy afresh"
            ) from None
        if token is not None and token != found.token:
            raise setu.FencedError
        return found

    def store(
        self, scope: str, token: int | None, checkpoint: setu.Checkpoint | None, **changes: object
    ) -> None:
        self.update(
            scope, token, lambda old: old.but(entries=old.entries_after(checkpoint), **changes)
        )

    def update(
        self, scope: str, token: int | None, change: Callable[[Manifest], Manifest]
    ) -> Manifest:
        """Replace the manifest atomically, unless `token` is given and is not the latest."""
        with translated(self.storage.path), self.shelf.locked():
            for _ in range(10):
                tag = self.shelf.tag(f"{scope}.json")
                new = change(self.manifest(scope, token)).but(version=_VERSION, saved=time.time())
                if self.shelf.write(f"{scope}.json", new.model_dump_json().encode(), tag):
                    return new
        raise setu.TransientError(f"{self.shelf.path}: other runs keep changing the manifest")

    def clear(self, scope: str) -> None:
        """Remove staged files that the manifest no longer needs."""
        self.shelf.remove(f"{self.shelf.path}/{scope}")

    def complete(self, scope: str, token: int | None, resumed: bool = True) -> bool:
        """Carry out the intent, if any. If the target has changed since, drop it and say false."""
        intent = self.manifest(scope, token).intent
        if intent is None:
            return True
        with self.shelf.locked():
            moves = self._survey(intent, resumed and bool(self.storage.scheme))
            due, overtaken = moves["due"], moves["overtaken"]
            if overtaken and moves["done"]:
                raise setu.FatalError(
                    f"{self.root}/{overtaken[0].path} was changed while an interrupted run was "
                    f"publishing it; replace it with {self.shelf.path}/{overtaken[0].name}, "
                    "by moving that file, and give the same command again"
                )
            for move in moves["done"] if moves["lost"] else ():
                if move.over is None:  # its rows will be written again
                    self.shelf.remove(f"{self.root}/{move.path}")
            possible = not (overtaken or moves["lost"])
            if possible and due and intent.receipt:
                possible = self._announce(intent.receipt) or bool(moves["done"])
            if possible:
                for move in due:
                    self.shelf.move(move.name, f"{self.root}/{move.path}")
                for path in intent.removals:
                    self.shelf.remove(f"{self.root}/{path}")
                if intent.receipt:
                    self._confirm(intent.receipt)
        if not possible:
            self.store(scope, token, None, intent=None, **{"staged": None} if moves["lost"] else {})
            return False

        def published(old: Manifest) -> Manifest:
            own = intent.witnesses or (old.witnesses if not intent.generation else None)
            return Manifest(
                token=old.token,
                entries=intent.entries,
                generation=intent.generation or old.generation,
                witnesses=own,
            )

        self.update(scope, token, published)
        self.clear(scope)
        return True

    def _survey(self, intent: Intent, may_be_copied: bool) -> Mapping[_Progress, list[Move]]:
        moves: dict[_Progress, list[Move]] = {each: [] for each in get_args(_Progress)}
        for move in intent.moves:
            ready = self.storage.stat(f"{self.shelf.path}/{move.name}")
            now = self.storage.stat(f"{self.root}/{move.path}")
            if (now.version if now else None) == move.over:
                # The same bytes again keep an object's version, and are then only written anew.
                moves["due" if ready and ready.size == move.size else "lost"].append(move)
            elif ready is None or (
                may_be_copied and now and now.size == move.size and self._was_copied(move)
            ):
                moves["done"].append(move)
            else:
                moves["overtaken"].append(move)
        return moves

    def _announce(self, receipt: Receipt) -> bool:
        """Store the receipt before its files move. False if another publication came first."""
        tag, stored = self.shelf.tag(receipt.name), load_receipt(self.shelf, receipt.name)
        if stored and stored.serial >= receipt.serial and stored.id != receipt.id:
            return False
        content = receipt.but(moving_since=time.time()).model_dump_json().encode()
        return self.shelf.write(receipt.name, content, tag)

    def _confirm(self, receipt: Receipt) -> None:
        tag, stored = self.shelf.tag(receipt.name), load_receipt(self.shelf, receipt.name)
        if stored and stored.id == receipt.id:
            content = receipt.but(replacing=None).model_dump_json().encode()
            self.shelf.write(receipt.name, content, tag)

    def _was_copied(self, move: Move) -> bool:
        """An object store copies and then deletes, so after a crash both files may be there."""
        digests = set()
        for path in f"{self.shelf.path}/{move.name}", f"{self.root}/{move.path}":
            file: Any
            with self.storage.open_raw(path) as file:
                digests.add(hashlib.file_digest(file, "sha256").digest())
        return len(digests) == 1
