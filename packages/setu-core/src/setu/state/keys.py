"""The key of a copy's state, found by what its systems are and not by how their URLs are spelled.

A key is a digest of an `Address`. New state takes the address that the systems give themselves.
State under any other address stays there, since staging tables and slots are named after its key,
and an index in the checkpoint store leads to it from both the given and the true address.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from setu.spi.errors import AlreadyRunningError
from setu.spi.sink import Checkpoint, Transactional
from setu.state.records import WATERMARK, State, encode

_TRIES = 100
_JSON = json.JSONEncoder(sort_keys=True, default=str)


def digest(value: Any) -> str:
    return sha256(_JSON.encode(value).encode()).hexdigest()[:24]


class Address(NamedTuple):
    source: str | None
    """None for a copy that has a name."""
    sink: str | None
    """None if the destination itself holds the state."""
    folder: str = ""
    """What its targets' names begin with in the key, in place of `TargetPlan.folder`."""


@dataclass
class _Index:
    """Stored as a watermark, which a purge keeps."""

    items: list[Any]


def read_index(entries: Mapping[str, bytes]) -> list[Any]:
    return (State(dict(entries)).get(WATERMARK, _Index) or _Index([])).items


def add_to_index(
    store: Transactional, scope: str, items: Sequence[Any], anew: bool = False
) -> None:
    """Another run holds an index only for as long as one write takes. `anew` drops its items."""
    for tries_left in reversed(range(_TRIES)):
        try:
            token = store.claim([scope])[scope]
            break
        except AlreadyRunningError:
            if not tries_left:
                raise
            time.sleep(0.1)
    try:
        known = [] if anew else read_index(store.load([scope]).get(scope, {}))
        index = _Index([*known, *(item for item in items if item not in known)])
        store.save([Checkpoint(scope, token, {WATERMARK: encode(index)})])
    finally:
        store.release([scope])


class Directory:
    """The addresses under which a copy's state may be.

    `secret` is one that may hold a part of a password, so it is looked at and never stored.
    """

    def __init__(
        self, store: Transactional, given: Address, true: Address, secret: Address | None = None
    ) -> None:
        self._store, self.given, self.true = store, given, true
        self._secret = [secret] if secret and secret != given else []
        self._scopes = {each: digest(["index", *each[:2]]) for each in (given, true)}
        self._used: dict[Address, None] = {}
        self._known = self._load() if given != true else {given: [given]}

    def _load(self) -> dict[Address, list[Address]]:
        stored, known = self._store.load(list(self._scopes.values())), {}
        for address, scope in self._scopes.items():
            listed = (Address(*each) for each in read_index(stored.get(scope, {})))
            known[address] = [address, address._replace(folder=""), *listed]
        return known

    @property
    def addresses(self) -> list[Address]:
        known = (each for some in self._known.values() for each in some)
        return list(dict.fromkeys([*self._secret, *known]))

    def find(self, keys: Sequence[Callable[[Address], str]]) -> list[Address]:
        """For each formula, the first address that has state; or else the one for new state."""
        addresses, stored = self.addresses, dict[str, Mapping[str, bytes]]()
        if len(addresses) > 1:
            stored |= self._store.load([key(each) for key in keys for each in addresses])
        found = [next((a for a in addresses if key(a) in stored), self.true) for key in keys]
        self._used |= dict.fromkeys(each for each in found if each not in self._secret)
        return found

    def remember(self) -> None:
        """Have both of today's addresses lead to those that `find` gave."""
        for address, scope in self._scopes.items():
            if new := [each for each in self._used if each not in self._known[address]]:
                add_to_index(self._store, scope, list(map(list, new)))
                self._known[address] += new
