"""What one commit's staged changes make of a table, as SQL."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from functools import cached_property

from setu_sql.clickhouse.catalog import table_sql
from setu_sql.clickhouse.connection import quote
from setu_sql.schema import Column, Table, TableName, match
from setu_sql.sink.layout import VALID_FROM, VALID_TO, TargetLayout

ORDER = Column("_setu_row", "UInt64", nullable=False)
"""A change's place in the log, from 1. A stored row counts as 0."""
KIND = Column("_setu_kind", "UInt8", nullable=False)
SINCE = Column("_setu_since", "DateTime64(6, 'UTC')", nullable=False)
_ROW, _KIND, _SINCE, _UNTIL = ORDER.name, KIND.name, SINCE.name, "_setu_until"


class Kind(IntEnum):
    ROW = 0
    DELETE = 1
    REFUSED = 2
    PARENT = 3


@dataclass(frozen=True)
class NetChange:
    layout: TargetLayout
    table: Table
    staging: TableName
    emptied: bool = False
    """The stored rows are gone, and staging has only what came after the truncate."""

    @property
    def is_history(self) -> bool:
        return self.layout.target.mode == "scd2"

    @property
    def columns(self) -> list[Column]:
        """Those of staging."""
        return [*self._written, ORDER, KIND, SINCE]

    @property
    def outdated(self) -> str:
        """A condition for the stored rows that `inserts` replace or leave out."""
        return f"{self._is_current} AND ({self._key}) IN (SELECT {self._key} FROM {self._changes})"

    @property
    def meets_stored_rows(self) -> str:
        return f"SELECT 1 FROM {table_sql(self.table.name)} WHERE {self.outdated} LIMIT 1"

    def delete_all(self, row: int, at: datetime) -> str:
        keys = f"SELECT {self._key} FROM {self._stored('1')} UNION DISTINCT"
        return self._delete(f"{keys} SELECT {self._key} FROM {self._changes}", row, at)

    def delete_orphans(self, first: int, row: int, at: datetime) -> str:
        """The rows of the parents staged as `row`, but for the keys staged since `first`."""
        parent, staging = self._names(self.layout.target.parent_key), table_sql(self.staging)
        theirs = f"({parent}) IN (SELECT {parent} FROM {staging} WHERE {_ROW} = {row:d})"
        kept = (
            f"SELECT {self._key} FROM {staging}"
            f" WHERE {_ROW} >= {first:d} AND {_KIND} IN ({Kind.ROW:d}, {Kind.REFUSED:d})"
        )
        return self._delete(
            f"SELECT {self._key} FROM {self._last(self._events(theirs), self._key)}"
            f" WHERE {_KIND} = {Kind.ROW:d} AND {theirs} AND ({self._key}) NOT IN ({kept})",
            row,
            at,
        )

    def inserts(self, into: str) -> Iterator[str]:
        """The columns that the stream lacks keep their values in a stored row."""
        key, given = self._key, [quote(column.name) for column in self._written]
        every = [quote(column.name) for column in self.table.columns if not column.computed]
        stored, on = self._stored(self.outdated), self._on

        def insert(names: Iterable[str], values: Iterable[str], rows: str) -> str:
            return f"INSERT INTO {into} ({', '.join(names)}) SELECT {', '.join(values)} FROM {rows}"

        if self.is_history:
            start, end = self._period
            versions = self._versions(given)
            old = (f"s.{_UNTIL}" if name == end else f"t.{name}" for name in every)
            first = f"(SELECT {key}, {_UNTIL} FROM {versions} WHERE {_ROW} = 0)"
            yield insert(every, old, f"{stored} t JOIN {first} s ON {on}")
            new = f"{versions} WHERE {_ROW} > 0 AND {_KIND} = {Kind.ROW:d}"
            yield insert([*given, start, end], [*given, _SINCE, _UNTIL], new)
            return
        last = f"(SELECT * FROM {self._last(self._changes, key)} WHERE {_KIND} = {Kind.ROW:d})"
        if set(every) == set(given):
            yield insert(given, given, last)
            return
        kept = (f"{'s' if name in given else 't'}.{name}" for name in every)
        yield insert(every, kept, f"{stored} t JOIN {last} s ON {on}")
        yield insert(given, given, f"{last} WHERE ({key}) NOT IN (SELECT {key} FROM {stored})")

    def _versions(self, given: list[str]) -> str:
        """Each state that a key had at the end of a source's commit, with when it ended.

        None starts before the current version does.
        """
        key, names = self._key, ", ".join(given)
        over = f"OVER (PARTITION BY {key} ORDER BY {_ROW} ROWS BETWEEN UNBOUNDED PRECEDING AND"
        # As bytes, NULL equals NULL and NaN equals NaN.
        state = f"if({_KIND} = {Kind.ROW:d}, formatRow('RowBinary', {names}), '')"
        timed = (
            f"(SELECT {names}, {_ROW}, {_KIND}, {state} AS _setu_state,"
            f" max({_SINCE}) {over} CURRENT ROW) AS _setu_at FROM {self._events(self.outdated)})"
        )
        compared = (
            f"(SELECT *, lagInFrame(_setu_state) {over} CURRENT ROW) AS _setu_before"
            f" FROM {self._last(timed, f'{key}, _setu_at')})"
        )
        return (
            f"(SELECT {names}, {_ROW}, {_KIND}, _setu_at AS {_SINCE},"
            f" leadInFrame(toNullable(_setu_at)) {over} UNBOUNDED FOLLOWING) AS {_UNTIL}"
            f" FROM {compared} WHERE _setu_state != _setu_before)"
        )

    def _events(self, where: str) -> str:
        """The staged changes, after the stored rows that pass `where`."""
        names = ", ".join(quote(column.name) for column in self._written)
        since = f"toDateTime64({self._period[0] if self.is_history else 0}, 6, 'UTC')"
        return (
            f"(SELECT {names}, {_ROW}, {_KIND}, {_SINCE} FROM {self._changes} UNION ALL"
            f" SELECT {names}, toUInt64(0), toUInt8({Kind.ROW:d}), assumeNotNull({since})"
            f" FROM {self._stored(where)})"
        )

    def _last(self, events: str, by: str) -> str:
        return f"(SELECT * FROM {events} ORDER BY {_ROW} DESC LIMIT 1 BY {by})"

    def _delete(self, keys: str, row: int, at: datetime) -> str:
        time = f"toDateTime64('{at.astimezone(UTC):%F %T.%f}', 6, 'UTC')"
        return (
            f"INSERT INTO {table_sql(self.staging)} ({self._key}, {_ROW}, {_KIND}, {_SINCE})"
            f" SELECT {self._key}, {row:d}, {Kind.DELETE:d}, {time} FROM ({keys})"
        )

    def _stored(self, where: str) -> str:
        names = ", ".join(quote(c.name) for c in self.table.columns if not c.computed)
        return (
            f"(SELECT {names} FROM {table_sql(self.table.name)}"
            f" WHERE {int(not self.emptied)} AND {self._is_current} AND {where} SETTINGS final = 1)"
        )

    @property
    def _changes(self) -> str:
        return f"(SELECT * FROM {table_sql(self.staging)} WHERE {_KIND} <= {Kind.DELETE:d})"

    @property
    def _is_current(self) -> str:
        return f"{self._period[1]} IS NULL" if self.is_history else "1"

    @cached_property
    def _written(self) -> list[Column]:
        matched = match(self.layout.target.stream.schema.names, self.table)[0]
        return [column for column in matched.values() if not column.computed]

    @cached_property
    def _period(self) -> list[str]:
        return self._quoted([VALID_FROM.name, VALID_TO.name])

    @cached_property
    def _key(self) -> str:
        return self._names(self.layout.target.stream.key)

    @property
    def _on(self) -> str:
        return " AND ".join(f"t.{n} = s.{n}" for n in self._quoted(self.layout.target.stream.key))

    def _names(self, names: Iterable[str]) -> str:
        return ", ".join(self._quoted(names))

    def _quoted(self, names: Iterable[str]) -> list[str]:
        return [quote(column.name) for column in match(list(names), self.table)[0].values()]
