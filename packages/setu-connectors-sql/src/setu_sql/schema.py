"""A destination's tables as its catalog describes them, and how a stream's fields match them."""

from __future__ import annotations

import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

MARK = re.compile(r"Made by Setu \(v1, id (\w+)\)")
"""Finds the comment of a table that Setu made, and its `identity`."""

_KEY_PARTS = b"setu:sql:key"


class TableName(NamedTuple):
    namespace: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Column:
    """`type` is written as in CREATE TABLE. `base` is the type beneath it, if it is an alias."""

    name: str
    type: str
    nullable: bool = True
    base: str | None = None
    has_default: bool = False
    computed: bool = False
    """A generated column, which is never written."""
    updatable: bool = True
    labels: tuple[str, ...] | None = None
    """The values of an enum."""
    inner_labels: frozenset[tuple[str, str]] = frozenset()
    """A pair (enum, value) for each value of each enum inside its type, at any depth."""
    encoding: str = "utf-8"
    """Python's name for the character set that its text is stored in."""
    in_key: bool = False
    """It is in a unique index. Set only where that restricts its values."""
    loose: bool = False
    """It compares some different values as equal, such as `a` and `A`, or 1.0 and 1.00."""
    collation: str | None = None
    """The collation that makes it `loose`, if `type` does not name it."""

    @property
    def plain_type(self) -> str:
        return self.base or self.type


@dataclass(frozen=True)
class Index:
    columns: tuple[str, ...]
    unique: bool = False
    primary: bool = False


@dataclass(frozen=True)
class ForeignKey:
    """Tables are named as a target's are: in MySQL, with no namespace in the URL's database."""

    name: str
    child: TableName
    columns: tuple[str, ...]
    parent: TableName
    parent_columns: tuple[str, ...]
    on_delete: str = "NO ACTION"
    """Or RESTRICT, CASCADE, SET NULL or SET DEFAULT."""
    on_update: str = "NO ACTION"
    deferred: bool = False
    """The database checks it only at the commit."""
    readable: bool = True
    """This user sees every row of both tables."""

    @property
    def changes_children(self) -> bool:
        """Whether deleting a parent deletes or updates the rows that refer to it."""
        return self.on_delete not in ("NO ACTION", "RESTRICT")


@dataclass(frozen=True, kw_only=True)
class Table:
    name: TableName
    columns: tuple[Column, ...]
    identity: str
    """Changes when the table is dropped and made again, but not when Setu swaps it."""
    managed: bool = False
    """Setu created it, and so may widen its columns."""
    keeps_rows: bool | None = None
    """No trigger, rule or policy can divert or hide a row that is written. None if unknown."""
    has_triggers: bool | None = False
    """A trigger or rule may change or drop what is written, so the sink reads that back.

    None if the database hides its triggers from this user.
    """
    is_view: bool = False
    has_children: bool = False
    """Other tables inherit from it, and their rows are not its own."""
    indexes: tuple[Index, ...] = ()
    """Those that cover every row, on plain columns."""
    has_opaque_keys: bool = False
    """It has a unique index on an expression or on some rows, which `indexes` leaves out."""
    first_load: str | None = None
    """The scope of a first load that is under way, and has yet to build the primary key."""
    constraints: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns of each named constraint, to say why a row was rejected."""
    referenced_by: tuple[str, ...] = ()
    """Other tables with an enforced foreign key to this one."""
    references: tuple[TableName, ...] = ()
    """The tables that its foreign keys point at. A namespace of None is this table's own."""
    foreign_keys: tuple[ForeignKey, ...] = ()
    """Its own, and those that point at it, if the dialect `lists_foreign_keys`."""
    denied: tuple[str, ...] = ()
    """The privileges on it that this user lacks, if the catalog tells."""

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


def new_mark(identity: str | None = None) -> str:
    """The comment for a table that Setu makes."""
    return f"Made by Setu (v1, id {identity or secrets.token_hex(8)})"


def as_key(field: pa.Field, parts: int) -> pa.Field:
    """The field, marked as one of a key's columns."""
    return field.with_nullable(False).with_metadata(
        {**(field.metadata or {}), _KEY_PARTS: str(parts)}
    )


def key_parts(field: pa.Field) -> int:
    """How many columns the field's key has, for a database that limits a key's size; else 0."""
    return int((field.metadata or {}).get(_KEY_PARTS, 0))


def keyed_like(field: pa.Field, other: pa.Field) -> pa.Field:
    """`field`, in the key if `other` is."""
    return as_key(field, parts) if (parts := key_parts(other)) else field


def match(names: Sequence[str], table: Table) -> tuple[dict[str, Column], list[str]]:
    """The column for each name, despite letter case; and the names where that is ambiguous."""
    wanted = set(names)
    found = {column.name: column for column in table.columns if column.name in wanted}
    candidates, unmatched = defaultdict(list), defaultdict(list)
    for column in table.columns:
        if column.name not in wanted:
            candidates[column.name.casefold()].append(column)
    for name in names:
        if name not in found:
            unmatched[name.casefold()].append(name)
    ambiguous = []
    for folded, alike in unmatched.items():
        if len(alike) == len(candidates[folded]) == 1:
            found[alike[0]] = candidates[folded][0]
        elif candidates[folded]:
            ambiguous += alike
    return {name: found[name] for name in names if name in found}, ambiguous


def staging_shape(table: Table) -> tuple[list[Column], list[tuple[str, ...]]]:
    """The columns and unique keys of a staging table, where there is no CREATE TABLE LIKE.

    Staging has no defaults, so it allows NULL wherever the table would fill a value in.
    """
    filled = {column.name for column in table.columns if column.has_default}
    plain = {column.name for column in table.columns if not column.computed}
    columns = [Column(c.name, c.type, c.nullable or c.has_default) for c in table.columns]
    keys = (index.columns for index in table.indexes if index.unique)
    whole = (k for k in keys if plain.issuperset(k) and (len(k) == 1 or filled.isdisjoint(k)))
    return columns, list(dict.fromkeys(whole))


def bare(column: Column) -> Column:
    """A column of the same values, with no constraint."""
    return Column(column.name, column.plain_type, collation=column.collation)
