"""Asks the source what its values are like, where a column's declared type does not say."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa

import setu
from setu_migrate.schema.model import Column, ForeignKey, Table, Type
from setu_migrate.schema.report import Report
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.types.sqlite import read_as
from setu_sql.connection import Connection, rows
from setu_sql.sqlite.types import declared_type, fits_sql
from setu_sql.values import Logical

K = TypeVar("K")
_Form = tuple[pa.DataType, Logical]
_DIGITS: _Form = pa.string(), "decimal"
_STORED: list[_Form] = [(t, None) for t in (pa.int64(), pa.float64(), pa.binary(), pa.string())]
_MOMENTS: list[_Form] = [(pa.timestamp("us"), None), (pa.timestamp("us", "UTC"), None)]


@dataclass(frozen=True)
class Probe:
    sql: Sql
    connection: Connection

    def totals(self, table: Table, asked: Mapping[K, str]) -> dict[K, Any]:
        """The value of each aggregate, from one scan for up to 1,000 of them."""
        terms, found = list(asked.values()), []
        for at in range(0, len(terms), 1000):
            listed = ", ".join(terms[at : at + 1000])
            found += rows(self.connection, f"SELECT {listed} FROM {self.sql.quote(table.name)}")[0]
        return dict(zip(asked, found, strict=True))

    def occur(self, table: Table, conditions: Mapping[K, str]) -> set[K]:
        """Those that hold for some row."""
        asked = {key: f"max(CASE WHEN {each} THEN 1 END)" for key, each in conditions.items()}
        return {key for key, found in self.totals(table, asked).items() if found}

    def has_orphans(self, table: Table, key: ForeignKey) -> bool:
        return bool(rows(self.connection, self.sql.orphans(table.name, key)))

    def is_unique(self, table: Table, column: str) -> bool:
        repeats = f"count(*) - count(DISTINCT {self.sql.quote(column)})"
        return not self.totals(table, {column: repeats})[column]


def has_zero_date(column: Column) -> str | None:
    """A condition for MySQL."""
    name = Sql("mysql").quote(column.name)
    is_day = column.type.kind in ("date", "timestamp")
    return f"MONTH({name}) = 0 OR DAYOFMONTH({name}) = 0" if is_day else None


def refuse_zero_keys(table: Table, zero: Collection[str]) -> None:
    for name in table.primary_key.columns if table.primary_key else ():
        if name in zero:
            raise setu.ConfigError(
                f"{table.name}.{name} holds zero dates, which cannot become NULL in a primary key; "
                "give those rows a real date in the source"
            )


def refine_mysql(probe: Probe, table: Table, report: Report) -> tuple[Table, tuple[str, ...]]:
    """The table with the types that its values have, and its columns that hold zero dates."""
    conditions = {}
    for column in table.columns:
        name, kind = probe.sql.quote(column.name), column.type.kind
        if condition := has_zero_date(column):
            conditions[column.name] = condition
        elif _may_be_flag(column):
            conditions[column.name] = f"{name} NOT IN (0, 1)"
        elif kind == "duration":
            conditions[column.name] = f"TIME_TO_SEC({name}) >= 86400 OR {name} < '00:00:00'"
        elif kind == "enum" and "" not in column.type.labels:
            conditions[column.name] = f"{name} = 0"  # what a lax session stores for a bad label
    odd, columns, zero_dates = probe.occur(table, conditions), [], []
    for column in table.columns:
        type, label, found = column.type, f"{table.name}.{column.name}", column.name in odd
        if has_zero_date(column):
            if zero_default := (column.default or "").startswith("'0000-00-00"):
                report.leave(
                    "default", label, "only MySQL has zero dates; it is NULL", column.original
                )
                column = replace(column, default=None)
            in_key = table.primary_key and column.name in table.primary_key.columns
            if (found or zero_default) and not (column.nullable or in_key):
                report.note(label, "may be NULL, for its zero dates")
                column = replace(column, nullable=True)
            zero_dates += [column.name] * found
        elif _may_be_flag(column) and found:
            report.note(label, "stays an integer, since it holds more than 0 and 1")
        elif _may_be_flag(column):
            type = Type("boolean")
        elif type.kind == "duration" and not found:
            type = replace(type, kind="time")
        elif found and type.kind == "enum":
            type = replace(type, labels=("", *type.labels))
        columns.append(replace(column, type=type))
    refuse_zero_keys(table, zero_dates)
    return replace(table, columns=tuple(columns)), tuple(zero_dates)


def _may_be_flag(column: Column) -> bool:
    plain = not column.identity and (column.default or "0").strip("'") in ("0", "1")
    return column.declared == "tinyint(1)" and column.type.kind == "integer" and plain


def refine_postgres(probe: Probe, table: Table) -> Table:
    fixed = (column.name for column in table.columns if column.type.fixed)
    padded = probe.occur(table, {name: f"{probe.sql.quote(name)} LIKE '% '" for name in fixed})
    columns = (replace(c, type=replace(c.type, padded=c.name in padded)) for c in table.columns)
    return replace(table, columns=tuple(columns))


def refine_sqlite(probe: Probe, table: Table, report: Report) -> Table:
    """SQLite lets any column hold anything. Each gets the first type that all its values have."""

    def misfit(column: Column, form: _Form) -> str:
        name = probe.sql.quote(column.name)
        return f"{name} IS NOT NULL AND NOT ({fits_sql(*form, name)})"

    asked = {}
    for column in (each for each in table.columns if not each.identity):
        name = probe.sql.quote(column.name)
        asked[column.name, "type"] = misfit(column, declared_type(column.declared))
        if column.type.kind == "text" and column.type.size:
            asked[column.name, "length"] = f"length({name}) > {column.type.size}"
        if table.primary_key and column.name in table.primary_key.columns:
            asked[column.name, "null"] = f"{name} IS NULL"
    odd = probe.occur(table, asked)
    doubtful = (column for column in table.columns if (column.name, "type") in odd)
    trials = {(c.name, form): misfit(c, form) for c in doubtful for form in _forms(c.type)}
    failed, columns = probe.occur(table, trials), []
    for column in table.columns:
        type, label = column.type, f"{table.name}.{column.name}"
        if (column.name, "type") in odd:
            fitting = (form for form in _forms(type) if (column.name, form) not in failed)
            type = read_as(*next(fitting, (pa.string(), None)))
            if column.type.kind != "unknown":
                kind = f"{type.kind}{' with time zone' * type.zoned}"
                report.note(label, f"is {kind}, since not all its values are {column.declared}")
        elif (column.name, "length") in odd:
            type = replace(type, size=None)
            report.note(label, f"has no limit, since it holds longer text than {column.declared}")
        nullable = column.nullable or (column.name, "null") in odd
        columns.append(replace(column, type=type, nullable=nullable))
    return replace(table, columns=tuple(columns))


def _forms(declared: Type) -> Iterator[_Form]:
    """In the order in which Setu's SQLite source tries them."""
    if declared.kind in ("date", "timestamp"):
        yield from _MOMENTS
    if declared.kind != "decimal" or not declared.size:
        yield from _STORED
    yield _DIGITS
