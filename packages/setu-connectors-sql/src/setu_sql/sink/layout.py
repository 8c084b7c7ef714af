"""What a target asks of the database: its columns, its staging, and its match with a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect
from setu_sql.schema import Column, Table, TableName, as_key, match

VALID_FROM = pa.field("valid_from", pa.timestamp("us", "UTC"), nullable=False)
VALID_TO = pa.field("valid_to", pa.timestamp("us", "UTC"))

T = TypeVar("T")

_CASE_FOLDING = re.compile(r"(?i)citext|COLLATE \w+_ci(_\w+)?\b|COLLATE (?!\w+0900)\w+_bin\b")


def staging_name(scope: str) -> str:
    return f"_setu_{scope}"


def chunks(items: Sequence[T], size: int = 200) -> Iterator[Sequence[T]]:
    """As many at a time as any database takes in one statement."""
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass(frozen=True)
class TargetLayout:
    target: setu.Target
    name: TableName
    staging: TableName
    """Holds the new rows if it `stages_rows`, or else the keys seen: see `stages_keys`."""

    @property
    def fields(self) -> list[pa.Field]:
        """Every column that the target needs."""
        stream = self.target.stream
        fields = [as_key(f, len(stream.key)) if f.name in stream.key else f for f in stream.schema]
        return [*fields, VALID_FROM, VALID_TO] if self.target.mode == "scd2" else fields

    @property
    def is_keyed(self) -> bool:
        return self.target.mode in setu.KEYED_MODES

    @property
    def stages_rows(self) -> bool:
        return self.target.replace or self.target.staged

    @property
    def tracks_keys(self) -> bool:
        return self.is_keyed and self.target.delete_missing and not self.stages_rows

    def has_other_keys(self, table: Table) -> bool:
        """Whether two rows with different keys can be in each other's way."""
        key = {column.name for column in match(self.target.stream.key, table)[0].values()}
        return any(index.unique and not set(index.columns) >= key for index in table.indexes)

    def may_collide(self, table: Table) -> bool:
        """Whether the table may take two of the stream's keys for one."""
        stream = self.target.stream
        key = match(stream.key, table)[0] if self.is_keyed else {}
        return any(
            column.loose
            and _is_string(field := stream.schema.field(name))
            and not ((own := _case_folding(field)) and own in column.plain_type)
            for name, column in key.items()
        )

    def trusts_stored_keys(self) -> bool:
        """Whether a stored key may still be in the source, when another spelling of it comes."""
        target, schema = self.target, self.target.stream.schema
        partial = target.changes or target.recency is not None
        blind = any(_case_folding(field) for field in schema if field.name in target.stream.key)
        return self.stages_rows or (partial and not blind)

    def stages_keys(self, table: Table) -> bool:
        """Whether staging holds the keys that the run has written."""
        own_run = not (self.target.changes or self.trusts_stored_keys())
        return self.tracks_keys or (own_run and self.may_collide(table))

    def needs_staging(self, table: Table | None = None) -> bool:
        """Without the table, whether it does so whatever the table is like."""
        return self.stages_rows or self.tracks_keys or bool(table and self.stages_keys(table))

    @property
    def never_repeats(self) -> bool:
        """Without checkpoints here, a crash can bring even unique rows twice."""
        return self.target.unique and self.target.token is not None and not self.target.changes

    def loads_directly(self, table: Table) -> bool:
        """Whether rows can go straight in, with no need to look for their keys."""
        starts_empty = self.stages_rows or table.first_load == self.target.scope
        plain = self.never_repeats and starts_empty and self.target.mode != "scd2"
        return plain or not self.is_keyed


def _is_string(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return (setu.is_text(kind) or setu.is_bytes(kind)) and setu.logical_type(field) is None


def ignores_case(field: pa.Field) -> bool:
    """Whether the source compares its values without regard to letter case."""
    return "_ci" in (_case_folding(field) or "")


def _case_folding(field: pa.Field) -> str | None:
    """The part of its native type by which the source itself ignores letter case or padding."""
    found = _CASE_FOLDING.search(setu.native_type(field) or "")
    return found[0] if found else None


@dataclass(frozen=True)
class Difference:
    """How a table falls short of some fields."""

    matched: dict[str, Column]
    missing: list[pa.Field]
    altered: list[Column]
    """Columns as they should become: wider, or nullable."""
    new_labels: dict[str, Sequence[str]]


def difference(dialect: Dialect, fields: Sequence[pa.Field], table: Table) -> Difference:
    matched, _ = match([field.name for field in fields], table)
    missing = [field for field in fields if field.name not in matched]
    if not table.managed:
        return Difference(matched, missing, [], {})
    given = {matched[field.name].name: field for field in fields if field.name in matched}
    altered, labels = [], {}
    for column in table.columns:
        field = given.get(column.name)
        if column.computed or (field is None and column.has_default):
            continue
        optional = (field is None or field.nullable) and column.name not in table.primary_key
        wanted = replace(column, nullable=column.nullable or optional)
        if field is not None:
            if wider := dialect.wider_type(column, field):
                wanted = replace(wanted, type=wider, base=None)
            elif new := dialect.new_labels(column, field):
                labels[column.name] = new
        if wanted != column:
            altered.append(wanted)
    return Difference(matched, missing, altered, labels)
