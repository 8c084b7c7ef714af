"""Capabilities that a source and a sink may both have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class SystemId:
    """What a connector is connected to, however its URL is spelled. It holds no secret."""

    name: str
    """Stays the same across restarts: a server's own id with the database, or a real path."""
    instance: str = ""
    """Tells apart servers that were cloned from one data folder. It may change at a restart."""
    search_path: str = ""
    """Where a query's bare names are looked up, if that depends on the login."""


@runtime_checkable
class Identifiable(Protocol):
    def identify(self) -> SystemId | None:
        """Ask the system, with no special privilege. With None, its location stands for it."""


@runtime_checkable
class Interruptible(Protocol):
    def interrupt(self) -> None:
        """Make every call under way raise soon, even if the server is silent, and end its work.

        Called from another thread when a run is stopped while it waits. It must not block for more
        than a few seconds, and later calls connect again.
        """
