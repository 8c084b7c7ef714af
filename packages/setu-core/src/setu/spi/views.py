"""What a source can tell about its views."""

from __future__ import annotations

from typing import Protocol, runtime_checkable


@runtime_checkable
class ViewDescriber(Protocol):
    """Without it, a policy cannot see which of a view's columns come from a sensitive one."""

    def view_query(self, namespace: str | None, name: str) -> str | None:
        """The SQL behind a view; None if it is no view, and "" if that cannot be told."""
