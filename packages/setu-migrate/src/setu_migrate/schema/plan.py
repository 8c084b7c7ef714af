"""What a migration does to the destination's schema, and what it leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Engine = Literal["postgres", "mysql", "sqlite"]


class Name(NamedTuple):
    """Only Postgres has a namespace: on MySQL and SQLite the URL names the database."""

    namespace: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class LeftOut:
    kind: str
    name: str
    reason: str
    original: str
    """Its definition, in the source's SQL."""


@dataclass(frozen=True)
class Step:
    """One object of the destination. `apply_step` makes it whole or not at all."""

    name: str
    """Unique in the plan, and the same whenever the same schema is planned."""
    kind: str
    """Such as `table`, `primary key`, `unique key`, `index`, `foreign key`, `view`, `trigger`."""
    sql: tuple[str, ...]
    exists: str | None = None
    """A query that gives a row once the step is done. Without one, the step can be repeated."""
    table: Name | None = None
    needs: tuple[str, ...] = ()
    """Earlier steps of the plan that must be over first."""
    locks: tuple[Name, ...] = ()
    """Two steps that lock the same table should not run at once."""
    if_refused: LeftOut | None = None
    """What to report if the destination refuses it. Without this, a refusal is an error."""
    drop: tuple[str, ...] = ()
    """What removes the object, once the steps that need it are undone."""
    orphans: str | None = None
    """For a foreign key that the server adds unchecked: a query for a row that breaks it."""


@dataclass(frozen=True)
class TableCopy:
    source: Name
    target: Name
    columns: tuple[str, ...]
    """Those to copy: all but the ones that the destination computes."""
    key: tuple[str, ...] = ()
    """The primary key, or else a unique key whose columns are NOT NULL."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The destination's name for each column whose own is too long for it, or clashes."""
    zero_dates: tuple[str, ...] = ()
    """Columns that hold MySQL's zero dates, to be read as NULL."""
    as_stored: bool = False
    """Between SQLite files: its rows go from file to file, and through no ordinary copy."""


@dataclass(frozen=True)
class Counter:
    """A sequence or an auto-increment column, for `set_counters`."""

    source: Name
    """The Postgres sequence, or else the table."""
    target: Name
    """The table if there is a `column`, or else the Postgres sequence."""
    column: str | None = None


@dataclass(frozen=True)
class Plan:
    """Each list of steps is in an order in which they can run one by one."""

    source: Engine
    target: Engine
    before: tuple[Step, ...]
    """Before the load: schemas, types, sequences, routines and tables."""
    after: tuple[Step, ...]
    """After the load: keys, indexes, checks, foreign keys and views."""
    last: tuple[Step, ...]
    """Once no more rows will be copied: triggers, and all else that would act on copied rows."""
    tables: tuple[TableCopy, ...]
    counters: tuple[Counter, ...]
    left_out: tuple[LeftOut, ...]
    notes: tuple[str, ...] = ()
    """What is carried under another name or in another form."""
