"""A database's schema, in terms that all three engines share. Expressions stay in its own SQL."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from setu_migrate.schema.plan import Counter, Engine, LeftOut, Name, Step, TableCopy

Wanted = Callable[[Name], bool]
Phase = Literal["before", "after", "last"]
Kind = Literal[
    "boolean",
    "integer",
    "decimal",
    "float",
    "text",
    "binary",
    "date",
    "time",
    "duration",
    "timestamp",
    "json",
    "uuid",
    "enum",
    "set",
    "other",
    "unknown",
]
"""`other` travels as its text. `unknown` is an untyped SQLite column, NULL, or a quoted literal."""


@dataclass(frozen=True)
class Type:
    kind: Kind
    size: int | None = None
    """Bits of an integer or float, a length, a decimal's precision, or digits of a second."""
    scale: int | None = None
    limit: int | None = None
    """A length that the destination's type cannot have, and a check keeps instead."""
    unsigned: bool = False
    fixed: bool = False
    padded: bool = False
    """Whether some values end in spaces, which do not count when they are compared."""
    zoned: bool = False
    ignores_case: bool = False
    labels: tuple[str, ...] = ()
    name: str | None = None


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    declared: str
    original: str
    nullable: bool = True
    default: str | None = None
    generated: str | None = None
    stored: bool = True
    identity: Name | None = None
    """What counts for it: a Postgres sequence, or else its table."""
    touched: bool = False
    """Whether it has ON UPDATE CURRENT_TIMESTAMP."""
    collation: str | None = None
    """None where text compares by its bytes, or as the database's default on Postgres."""
    comment: str | None = None


@dataclass(frozen=True)
class Part:
    """Of an index: a column or an expression."""

    column: str | None
    expression: str | None = None
    descending: bool = False
    prefix: int | None = None
    type: Type | None = None
    """An expression's, once it is translated."""


@dataclass(frozen=True)
class Index:
    name: str | None
    kind: Literal["primary key", "unique key", "index"]
    parts: tuple[Part, ...]
    original: str
    where: str | None = None
    method: str | None = None
    """A kind that only its own engine has, such as `gin` or `fulltext`."""
    particulars: tuple[str, ...] = ()
    """What else only its own engine has, such as DEFERRABLE."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Empty unless it covers all rows and has only whole columns."""
        names = tuple(part.column for part in self.parts if part.column and not part.prefix)
        return names if len(names) == len(self.parts) and not (self.where or self.method) else ()


@dataclass(frozen=True)
class Check:
    name: str | None
    expression: str
    original: str
    valid: bool = True


@dataclass(frozen=True)
class ForeignKey:
    name: str | None
    columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]
    original: str
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    deferral: str = ""
    """Empty, DEFERRABLE, or DEFERRABLE INITIALLY DEFERRED."""
    valid: bool = True
    particulars: tuple[str, ...] = ()


@dataclass(frozen=True)
class Partition:
    name: str
    values: tuple[str, ...] = ()
    """A list's values, or a range's upper bound, which the last may lack."""


@dataclass(frozen=True)
class Partitioning:
    original: str
    method: Literal["range", "list", "hash"] | None = None
    """None if it has a form that the other engines lack."""
    column: str = ""
    partitions: tuple[Partition, ...] = ()


@dataclass(frozen=True)
class Table:
    name: Name
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    checks: tuple[Check, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    comment: str | None = None
    partitioning: Partitioning | None = None
    children: tuple[Name, ...] = ()
    """Postgres tables that are its partitions, or inherit from it."""

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def primary_key(self) -> Index | None:
        return next((index for index in self.indexes if index.kind == "primary key"), None)

    def copy_to(self, target: Name) -> TableCopy:
        copied = [column for column in self.columns if not column.generated]
        required = {column.name for column in copied if not column.nullable}
        unique = (i for i in self.indexes if i.kind != "index" and i.columns)
        keys = sorted(unique, key=lambda index: (index.kind != "primary key", len(index.parts)))
        key = next((index.columns for index in keys if required.issuperset(index.columns)), ())
        return TableCopy(self.name, target, tuple(column.name for column in copied), key)


@dataclass(frozen=True)
class View:
    name: Name
    columns: tuple[str, ...]
    query: str
    original: str
    materialized: bool = False
    particulars: tuple[str, ...] = ()


@dataclass(frozen=True)
class Definition:
    """A step that makes one object again in a database of the same engine."""

    phase: Phase
    step: Step


@dataclass(frozen=True)
class Schema:
    engine: Engine
    tables: tuple[Table, ...]
    views: tuple[View, ...]
    """Each after those that it reads."""
    definitions: tuple[Definition, ...]
    counters: tuple[Counter, ...]
    """As a database of the same engine takes them."""
    native: tuple[LeftOut, ...]
    """What only the same engine can take."""
    left_out: tuple[LeftOut, ...]
    """What no destination gets."""


def own_comment(comment: str | None) -> str | None:
    """Setu marks the tables that it makes, and a copy must not pass for the same table."""
    return None if comment and comment.startswith("Made by Setu (") else comment


def native_only(kind: str, name: object, original: str) -> LeftOut:
    return LeftOut(kind, str(name), "it is carried only between databases of one engine", original)


def grant(name: object, original: str) -> LeftOut:
    return LeftOut("grant", str(name), "users and their privileges belong to the server", original)


def unselected(kind: str, name: object, needed: object, original: str) -> LeftOut:
    return LeftOut(kind, str(name), f"it needs {needed}, which is not migrated", original)
