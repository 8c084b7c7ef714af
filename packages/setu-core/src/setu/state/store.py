"""A job's checkpoints: where they are kept, and which of them it has claimed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from setu.options import Claim
from setu.registry.configured import ConfiguredSink
from setu.spi.errors import AlreadyRunningError, SetuError
from setu.spi.sink import Checkpoint, Target, Transactional
from setu.state.records import Entries, State


class StateStore:
    """`backend` is the sink itself if `in_destination`, and otherwise the host's store."""

    def __init__(
        self, sink: ConfiguredSink, fallback: Transactional | None, in_destination: bool
    ) -> None:
        own = sink.capability(Transactional) if in_destination else None
        self.backend = own or fallback or MemoryCheckpointStore()
        self.in_destination, self._sink = in_destination, sink
        self.tokens: dict[str, int] = {}
        self._borrowed: set[str] = set()

    def claim(self, scopes: Sequence[str]) -> None:
        if new := [scope for scope in scopes if scope not in self.tokens]:
            with self._sink.calling("plan"):
                self.tokens.update(self.backend.claim(new))

    def borrow(self, scope: str, token: int) -> None:
        """Write under another's claim, which stays theirs to release."""
        self.tokens[scope] = token
        self._borrowed.add(scope)

    def release(self, scopes: Sequence[str]) -> None:
        with self._sink.calling("plan"):
            self.backend.release(scopes)
        for scope in scopes:
            del self.tokens[scope]

    def is_running(self, scope: str) -> bool:
        """Whether a live run holds another copy's scope."""
        try:
            self.claim([scope])
        except AlreadyRunningError:
            return True
        self.release([scope])
        return False

    def claim_again(self, scope: str) -> None:
        """Take a higher token, which fences everyone who borrowed the old one."""
        with self._sink.calling("write"):
            self.backend.release([scope])
            self.tokens.update(self.backend.claim([scope]))

    def fenced(self, target: Target) -> Target:
        """The target with its token, if the sink is the one to check it."""
        return replace(target, token=self.tokens[target.scope] if self.in_destination else None)

    def load(self, scopes: Sequence[str]) -> dict[str, State]:
        with self._sink.calling("plan"):
            stored = self.backend.load(scopes) if scopes else {}
        return {scope: State(dict(stored.get(scope, {}))) for scope in scopes}

    def checkpoint(self, scope: str, entries: Entries) -> Checkpoint:
        return Checkpoint(scope, self.tokens[scope], entries)

    def save(self, entries: Mapping[str, Entries], stream: str | None = None) -> None:
        """With no entries for a scope, it only fails if a later run has claimed that scope."""
        if entries:
            with self._sink.calling("write", stream):
                self.backend.save([self.checkpoint(*each) for each in entries.items()])

    def close(self) -> None:
        if own := [scope for scope in self.tokens if scope not in self._borrowed]:
            with suppress(SetuError):  # a claim ends with its connection anyway
                self.release(own)


class RepairStore(StateStore):
    """For a run that repairs another copy's target, under that copy's claim.

    The sink sees the owner's scope, so its samples of the rows stay true. The run's own
    checkpoints stay in memory: it writes by key, so doing it twice is harmless.
    """

    def __init__(
        self,
        sink: ConfiguredSink,
        fallback: Transactional | None,
        in_destination: bool,
        claim: Claim,
    ) -> None:
        super().__init__(sink, fallback, in_destination)
        self.borrow(claim.scope, claim.token)
        self._states = defaultdict(State, {claim.scope: State(dict(claim.entries))})

    def load(self, scopes: Sequence[str]) -> dict[str, State]:
        return {scope: State(dict(self._states[scope].entries)) for scope in scopes}

    def checkpoint(self, scope: str, entries: Entries) -> Checkpoint:
        return super().checkpoint(scope, {})

    def save(self, entries: Mapping[str, Entries], stream: str | None = None) -> None:
        super().save(entries, stream)
        for scope, each in entries.items():
            self._states[scope].apply(each)


class MemoryCheckpointStore:
    """The store of a run that has nowhere to keep checkpoints. It lasts as long as the run."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return dict.fromkeys(scopes, 0)

    def release(self, scopes: Sequence[str]) -> None:
        for scope in scopes:
            self._states.pop(scope, None)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {scope: self._states[scope].entries for scope in scopes if scope in self._states}

    def save(self, checkpoints: Sequence[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            self._states.setdefault(checkpoint.scope, State()).apply(checkpoint.entries)

    def purge(self, before: datetime, unless: str) -> int:
        return 0
