"""Tables as a database's catalogue describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class TableName(NamedTuple):
    namespace: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Column:
    """`type` is spelled as in CREATE TABLE. `base` is the type beneath it, if it is an alias."""

    name: str
    type: str
    nullable: bool = True
    base: str | None = None
    has_default: bool = False
    computed: bool = False
    """The database works the value out, so it is never written."""
    updatable: bool = True
    labels: tuple[str, ...] | None = None
    """The values of an enum."""
    inner_labels: frozenset[tuple[str, str]] = frozenset()
    """The name and a value of each enum that its type is made of, at any depth."""
    encoding: str = "utf-8"
    """Python's name for the character set that its text is stored in."""
    in_key: bool = False
    """Whether an index tells rows apart by it. Given only where that restricts its values."""
    loose: bool = False
    """It takes some different values for equal, as `a` and `A`, or 1.0 and 1.00."""
    collation: str | None = None
    """What makes it so, as SQL, if `type` does not say."""

    @property
    def plain_type(self) -> str:
        return self.base or self.type


@dataclass(frozen=True)
class Index:
    columns: tuple[str, ...]
    unique: bool = False
    primary: bool = False


@dataclass(frozen=True, kw_only=True)
class Table:
    name: TableName
    columns: tuple[Column, ...]
    identity: str
    """Changes when the table is dropped and made again, but not when Setu swaps it."""
    ours: bool = False
    """Setu created it, and so may widen its columns."""
    keeps_rows: bool | None = None
    """No trigger, rule or policy can divert or hide a row that is written. None if unknown."""
    is_view: bool = False
    has_heirs: bool = False
    """Other tables inherit from it, and their rows are not its own."""
    indexes: tuple[Index, ...] = ()
    """Those that cover every row, on plain columns."""
    first_load: str | None = None
    """The scope whose first load is under way, with the primary key still to be built."""
    constraints: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns of each named constraint, for the reasons of refused rows."""
    referenced_by: tuple[str, ...] = ()
    """Other tables with an enforced foreign key to this one."""

    @property
    def primary_key(self) -> tuple[str, ...]:
        return next((index.columns for index in self.indexes if index.primary), ())

    def is_indexed(self, key: Sequence[str]) -> bool:
        """Whether an index finds the rows of one key."""
        return any(
            set(index.columns[: len(key)]) == set(key)
            or (set(index.columns) <= set(key) and (index.unique or not index.columns))
            for index in self.indexes
        )
