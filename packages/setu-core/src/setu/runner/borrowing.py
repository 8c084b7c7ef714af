"""A copy that mends another's target, under that one's claim."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from setu.runner.checkpoints import Entries, State
from setu.runner.options import Claim
from setu.runner.plan import Plan
from setu.runner.session import Session
from setu.spi.errors import ConfigError
from setu.spi.sink import KEYED_MODES, Checkpoint


class BorrowingSession(Session):
    """The sink sees the owner's scope, so what it notes there of the rows stays true.

    The run's own checkpoints stay in memory. It writes by key, so doing it twice is harmless.
    """

    @cached_property
    def _claim(self) -> Claim:
        assert self.options.claim
        return self.options.claim

    @cached_property
    def _state(self) -> State:
        return State(self._claim.entries)

    def locate(self, plans: Sequence[Plan]) -> list[Plan]:
        if len(plans) != 1 or plans[0].target.mode not in KEYED_MODES or self.options.continuous:
            raise ConfigError("a claim serves one pass over one stream, in a keyed mode")
        return [plan.with_scope(self._claim.scope) for plan in super().locate(plans)]

    def claim(self, scopes: Sequence[str]) -> None:
        self.tokens[self._claim.scope] = self._claim.token

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return {self._claim.scope: dict(self._state.entries)}

    def checkpoint(self, scope: str, entries: Entries) -> Checkpoint:
        return super().checkpoint(scope, {})

    def save(self, entries: Mapping[str, Entries], stream: str | None = None) -> None:
        super().save(entries, stream)
        self._state.apply(entries.get(self._claim.scope, {}))

    def close(self) -> None:
        self.tokens.clear()  # the claim is its holder's to release
        super().close()
