"""Gathers what a plan leaves out or changes, as it is made."""

from __future__ import annotations

from dataclasses import dataclass, field

from setu_migrate.schema.plan import LeftOut


@dataclass
class Report:
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave(self, kind: str, name: object, reason: object, original: str) -> None:
        self.left_out.append(LeftOut(kind, str(name), str(reason), original))

    def note(self, name: object, change: str) -> None:
        self.notes.append(f"{name} {change}")
