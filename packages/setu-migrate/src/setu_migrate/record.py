"""How far a migration has come. It is kept in the destination, so any machine can go on."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, cast

from pydantic import TypeAdapter, ValidationError

import setu
from setu_migrate.databases import Databases
from setu_migrate.schema import LeftOut, Plan

Stage = Literal["dropping", "creating", "copying", "finishing", "proved", "finished"]

# `setu state purge` spares a scope with an entry of this name.
_ENTRY = "watermark"


@dataclass(frozen=True, kw_only=True)
class Record:
    """Which objects exist is not here: the destination's catalogue tells."""

    streams: tuple[str, ...]
    """As the command chose them."""
    name: str | None
    """Keys the state of its copies, whatever a later command is called."""
    live: bool
    types: dict[str, str]
    schema: str
    """A digest of the source's schema, as it was when `plan` was made."""
    plan: Plan
    run_id: str
    stage: Stage = "creating"
    again: bool = False
    """It takes the place of another, whose copy may have left checkpoints."""
    restored: bool = False
    """Whether the copied values have been given the forms that they have in a SQLite source."""
    found: tuple[str, ...] = ()
    """The steps whose objects were there before, and so are never dropped."""
    refused: tuple[LeftOut, ...] = ()
    """What the destination would not take."""


class Records:
    """The migrations from one source into one destination, of which one may run at a time."""

    def __init__(self, databases: Databases) -> None:
        source, self._sink = databases.source, databases.sink
        system = source.identify()
        self._scope = digest(["migrate", system.name if system else source.key_identity])
        self._store = cast(setu.Transactional, self._sink.plugin)
        self._token: int | None = None
        self.all = self._load()

    def of(self, streams: Sequence[str]) -> Record | None:
        return next((each for each in self.all if each.streams == tuple(streams)), None)

    def claim(self) -> None:
        """Hold them until the sink closes. The first claim creates Setu's checkpoint tables."""
        if self._token is not None:
            return
        try:
            with self._sink.calling():
                self._token = self._store.claim([self._scope])[self._scope]
            if self._load() != self.all:
                raise setu.AlreadyRunningError
        except setu.AlreadyRunningError:
            raise setu.AlreadyRunningError(
                "a migration between these databases is already running; "
                "wait for it to end, or stop it if it has --follow"
            ) from None

    def save(self, record: Record) -> None:
        assert self._token is not None
        records = [each for each in self.all if each.streams != record.streams] + [record]
        entry = zlib.compress(_adapter().dump_json(records))
        with self._sink.calling():
            self._store.save([setu.Checkpoint(self._scope, self._token, {_ENTRY: entry})])
        self.all = records

    def _load(self) -> list[Record]:
        with self._sink.calling():
            entry = self._store.load([self._scope]).get(self._scope, {}).get(_ENTRY)
        try:
            return _adapter().validate_json(zlib.decompress(entry)) if entry else []
        except (ValidationError, zlib.error):
            raise setu.FatalError(
                "another version of Setu began this migration; go on with that one, "
                "or migrate into an empty database"
            ) from None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


@cache
def _adapter() -> TypeAdapter[list[Record]]:
    return TypeAdapter(list[Record])
