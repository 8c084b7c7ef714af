"""What a caller asks of a migration, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from textwrap import indent
from typing import Any, Literal

import setu
from setu_migrate.schema import LeftOut
from setu_pipelines import RunRequest, Verification

Status = Literal["planned", "live", "equal", "different", "partial", "cancelled", "failed"]


@dataclass(frozen=True, kw_only=True)
class MigrateRequest:
    finish: bool = False
    """End a live migration. The application must have stopped writing."""
    run: RunRequest = field(default_factory=RunRequest)
    """Its `dry_run`, `follow`, `restart`, `cancel` and `observe` apply to the whole migration."""
    tell: Callable[[str], None] = lambda line: None
    """Hears what is left out, before anything is changed, and then of each stage."""


@dataclass(kw_only=True)
class Migration:
    """Only `equal` is a proof. A `partial` one stopped after the load, with rows set aside."""

    status: Status = "failed"
    stage: str | None = None
    """How far the destination had come before this invocation, if it had begun."""
    tables: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is carried under another name, in another form or at another time."""
    ddl: str | None = None
    """For a dry run."""
    runs: list[setu.Stats] = field(default_factory=list)
    """The copies that this invocation made."""
    rows_as_stored: int = 0
    """Those that went from one SQLite file to another outside these copies."""
    verification: Verification | None = None
    removed: list[str] = field(default_factory=list)
    """What the capture had kept in the source."""
    problem: str | None = None
    """Why it is `different`, and what to do."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By stage."""

    @property
    def ok(self) -> bool:
        """Whether it did what was asked."""
        return self.status in ("planned", "live", "equal")

    @property
    def rows_written(self) -> int:
        return self.rows_as_stored + sum(each.rows_written for each in self.runs)

    @property
    def rows_set_aside(self) -> int:
        return self.runs[-1].rows_set_aside if self.runs else 0

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "status": self.status,
            "stage": self.stage,
            "tables": self.tables,
            "rows_written": self.rows_written,
            "rows_set_aside": self.rows_set_aside,
            "left_out": list(map(asdict, self.left_out)),
            "notes": self.notes,
            "ddl": self.ddl,
            "verification": self.verification and self.verification.summary(),
            "removed": self.removed,
            "error": self.problem,
            "seconds": {stage: round(each, 3) for stage, each in self.seconds.items()},
        }


def left_out_lines(left_out: Sequence[LeftOut]) -> Iterator[str]:
    for each in left_out:
        original = each.original.strip()
        head = f"left out: {each.kind} {each.name}: {each.reason}"
        yield f"{head}\n{indent(original, '    ')}" if original else head
