"""How a distribution adds triggers and notifiers, through the entry-point group `setu.server`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import pluggy
from pydantic import BaseModel, ConfigDict

from setu_pipelines import Workspace
from setu_pipelines.hooks import load_hooks

if TYPE_CHECKING:
    from setu_server.store.alerts import Alert

__all__ = ["Hooks", "Notifier", "hookimpl"]

hookimpl = pluggy.HookimplMarker("setu.server")
hookspec = pluggy.HookspecMarker("setu.server")


@dataclass(frozen=True, kw_only=True)
class Look:
    """`due` and `memory` are from the last `Seen`; at first, the time of saving and None."""

    workspace: Workspace
    folder: str
    """Where the pipeline's relative paths start."""
    now: datetime
    due: datetime
    memory: Any


@dataclass(frozen=True)
class Seen:
    next_at: datetime
    """When to look again."""
    tick: datetime | None = None
    """To fire, when the latest cause arose."""
    memory: Any = None
    """JSON. It is stored in the transaction that queues the run, so each cause fires once."""


class Trigger(BaseModel):
    """Its fields are keys of `schedule`, and the one named `key` selects it."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)
    key: ClassVar[str]
    watches: ClassVar[bool] = True
    """Whether `look` does more than read the clock. Such looks never delay those that do not."""

    def first(self, saved_at: datetime) -> datetime:
        return saved_at

    def look(self, look: Look) -> Seen:
        """Must change nothing: two schedulers may both call it, and one answer is dropped."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def paths(self) -> Sequence[str]:
        """The files that it looks at, so that the server's limits can be held to them."""
        return ()

    def problems(self, workspace: Workspace, pipeline: str) -> Sequence[str]:
        """Reasons to refuse the pipeline when it is saved."""
        return ()


@dataclass(frozen=True)
class Notifier:
    """A way to send alerts, for URLs with these schemes.

    `send(url, alert)` raises if the alert was not taken, and gives up within seconds.
    """

    schemes: Sequence[str]
    send: Callable[[str, Alert], object]


class Hooks:
    @hookspec
    def setu_notifiers(self) -> Sequence[Notifier]:
        """Return kinds of notifier."""
        raise NotImplementedError

    @hookspec
    def setu_triggers(self) -> Sequence[type[Trigger]]:
        """Return kinds of trigger. Their fields become keys of a document's `schedule`."""
        raise NotImplementedError


@cache
def server_hooks() -> pluggy.HookRelay:
    """The installed extensions. One that fails to load is logged and left out."""
    manager, failures = load_hooks("setu.server", Hooks)
    for failure in failures:
        logging.getLogger(__name__).warning("%s", failure)
    return manager.hook
