"""What a dialect is asked to join, and how it says that a row was refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from setu_sql.schema import Table


@dataclass(frozen=True)
class DataError:
    """Why the database refused a row."""

    reason: str
    duplicate: bool = False
    rows: tuple[tuple[int, str], ...] = ()
    """The index and the reason of each row that a `load` is known to have failed on."""


@dataclass(frozen=True, kw_only=True)
class Join:
    """A target `t` and its incoming rows `s`, at most one per key. Everything is quoted SQL."""

    table: str
    source: str
    key: tuple[str, ...]
    columns: tuple[str, ...]
    indexed: Literal["table", "source", "neither"] = "table"
    """Which of the two has an index on the key."""
    target: Table | None = None
    """The description of `t`, given to `merge`."""

    @property
    def on(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in self.key)
