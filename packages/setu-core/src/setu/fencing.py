"""Fencing and staged commits, for a sink whose system has no transactions.

Each scope has one JSON manifest, which is only ever replaced by compare-and-set. A commit
stores its intent there first, so whoever holds the scope next can complete it.
"""

from __future__ import annotations

import json
import threading
import time
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from setu.spi.errors import AlreadyRunningError, FatalError, FencedError, TransientError
from setu.spi.sink import Checkpoint, Target

_FORMAT, _ATTEMPTS = 2, 20
Json = dict[str, Any]
_Change = Callable[["Manifest"], "Manifest"]


class PublishConflictError(TransientError):
    """An intent can never be published, because its target or its staged data has changed."""


@dataclass(frozen=True)
class Manifest:
    """What is stored under one scope."""

    token: int = 0
    saved: float = 0.0
    entries: Mapping[str, str] = field(default_factory=dict)
    """The checkpoint, in base64."""
    staged: Json | None = None
    """What `stage` last stored, until a `commit` has published it."""
    intent: Json | None = None
    """A commit that is not complete yet. Its checkpoint waits under the key `entries`."""
    published: Json | None = None
    """The last result of `publish` other than None."""


class FencedStore(ABC):
    """A checkpoint store with `stage` and `commit`. A sink subclasses it and adds six methods."""

    def __init__(self, location: str) -> None:
        """`location` says where the manifests are, in messages. It must hold no secret."""
        self.__location = location
        self.__locks: dict[str, ExitStack] = {}
        self.__tokens: dict[str, int] = {}
        self.__mutexes: dict[str, threading.RLock] = {}

    @abstractmethod
    def read_manifest(self, scope: str) -> tuple[bytes, Any] | None:
        """The manifest and its version, such as an ETag; None if there is none."""

    @abstractmethod
    def write_manifest(self, scope: str, content: bytes, version: Any) -> bool:
        """Replace it atomically and durably if it is still at `version` (None: still absent)."""

    @abstractmethod
    def delete_manifest(self, scope: str) -> None: ...

    @abstractmethod
    def list_manifests(self) -> Iterable[str]:
        """The scopes that have one."""

    @abstractmethod
    def publish(self, scope: str, intent: Json) -> Json | None:
        """Make the staged data visible, or raise `PublishConflictError`. It may return a note.

        It must be idempotent: it is called again after a crash, perhaps by two runs at once.
        """

    @abstractmethod
    def discard(self, scope: str) -> None:
        """Delete whatever is staged under the scope. No commit needs it any more."""

    def lock(self, scope: str) -> AbstractContextManager[object]:
        """A lock that ends with its process, and raises `AlreadyRunningError` if it is taken.

        Without one, a second run takes over from a live one, whose next commit then fails.
        """
        return nullcontext()

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        try:
            for scope in set(scopes) - self.__locks.keys():
                self.__locks.setdefault(scope, ExitStack()).enter_context(self.lock(scope))
            for scope in scopes:
                token = self.__tokens[scope] = self.__update(scope, None, _fence).token
                if self.__recover(scope, token).staged is None:
                    self.discard(scope)
        except BaseException:
            self.release(scopes)
            raise
        return {scope: self.__tokens[scope] for scope in scopes}

    def release(self, scopes: Sequence[str]) -> None:
        for scope in scopes:
            self.__tokens.pop(scope, None)
            self.__locks.pop(scope, ExitStack()).close()

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        """For a claimed scope, it first completes a commit that failed halfway."""
        found = {}
        for scope in scopes:
            read = self.__recover if scope in self.__tokens else self.manifest
            if entries := read(scope, self.__tokens.get(scope)).entries:
                found[scope] = {name: b64decode(value) for name, value in entries.items()}
        return found

    def save(self, checkpoints: Sequence[Checkpoint]) -> None:
        for each in checkpoints:
            self.__update(each.scope, each.token, partial(_apply, changes=_encode(each)))

    def purge(self, before: datetime, unless: str) -> int:
        purged = 0
        for scope in set(self.list_manifests()) - self.__locks.keys():
            old = self.manifest(scope)
            if old.saved < before.timestamp() and unless not in old.entries and not old.intent:
                with suppress(AlreadyRunningError, FencedError), self.lock(scope):
                    self.__update(scope, old.token, lambda now: _fence(Manifest(now.token)))
                    self.discard(scope)
                    self.delete_manifest(scope)
                    purged += 1
        return purged

    def close(self) -> None:
        self.release(list(self.__locks))

    def manifest(self, scope: str, token: int | None = None) -> Manifest:
        """The manifest now. Given a token, it raises `FencedError` unless that is the latest."""
        return self.__read(scope, token)[0]

    def stage(self, target: Target, checkpoint: Checkpoint | None, staged: Json) -> None:
        """Store the checkpoint together with `staged`, which lists all the data staged so far."""
        change = partial(_apply, changes=_encode(checkpoint), staged=staged)
        self.__update(target.scope, (checkpoint or target).token, change)

    def commit(self, target: Target, checkpoint: Checkpoint | None, intent: Json) -> None:
        """Publish `intent` and store the checkpoint: both or neither, through any crash."""
        scope, token = target.scope, (checkpoint or target).token
        own = json.loads(json.dumps({**intent, "entries": _encode(checkpoint)}))
        with self.__mutexes.setdefault(scope, threading.RLock()):
            while True:
                now = self.__update(scope, token, lambda m: replace(m, intent=m.intent or own))
                if now.intent == own:
                    return self.__complete(scope, token, now)
                self.__recover(scope, token)  # another writer's commit comes first

    def __recover(self, scope: str, token: int | None) -> Manifest:
        with self.__mutexes.setdefault(scope, threading.RLock()):
            while (manifest := self.manifest(scope, token)).intent:
                with suppress(PublishConflictError):
                    self.__complete(scope, token, manifest)
            return manifest

    def __complete(self, scope: str, token: int | None, pending: Manifest) -> None:
        def close(changes: Mapping[str, str | None], **fields: Any) -> None:
            closed: _Change = partial(_apply, changes=changes, intent=None, **fields)
            self.__update(scope, token, lambda m: closed(m) if m.intent == pending.intent else m)

        intent = dict(pending.intent or {})
        changes = intent.pop("entries")
        try:
            note = self.publish(scope, intent)
        except PublishConflictError:
            close({})
            raise
        close(changes, staged=None, published=pending.published if note is None else note)
        if pending.staged is not None:
            self.discard(scope)

    def __update(self, scope: str, token: int | None, change: _Change) -> Manifest:
        with self.__mutexes.setdefault(scope, threading.RLock()):
            for _ in range(_ATTEMPTS):
                old, version = self.__read(scope, token)
                new = replace(change(old), saved=time.time())
                content = json.dumps({"version": _FORMAT, **vars(new)}, separators=(",", ":"))
                if self.write_manifest(scope, content.encode(), version):
                    return new
        raise TransientError(f"other runs keep changing the manifest {scope} in {self.__location}")

    def __read(self, scope: str, token: int | None) -> tuple[Manifest, Any]:
        name, stored = f"the manifest {scope} in {self.__location}", self.read_manifest(scope)
        try:
            fields: Json = json.loads(stored[0]) if stored else {"version": _FORMAT}
            if (format := fields.pop("version")) > _FORMAT:
                raise FatalError(f"a newer Setu wrote {name}; upgrade this one")
            if format == 1 and (intent := fields["intent"]):  # it had all entries, not changes
                intent["entries"] = dict.fromkeys(fields["entries"]) | intent["entries"]
            manifest = Manifest(**fields)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FatalError(f"{name} is damaged; delete it to start this copy afresh") from None
        if token not in (None, manifest.token):
            raise FencedError
        return manifest, stored[1] if stored else None


def _fence(manifest: Manifest) -> Manifest:
    # The clock keeps tokens rising after a purge has deleted the last one.
    return replace(manifest, token=max(manifest.token + 1, time.time_ns() // 1000))


def _apply(manifest: Manifest, changes: Mapping[str, str | None], **fields: Any) -> Manifest:
    merged = {**manifest.entries, **changes}
    return replace(manifest, entries={k: v for k, v in merged.items() if v is not None}, **fields)


def _encode(checkpoint: Checkpoint | None) -> dict[str, str | None]:
    entries = checkpoint.entries if checkpoint else {}
    return {name: None if v is None else b64encode(v).decode() for name, v in entries.items()}
