"""The set-based statements that apply incoming rows to a target by key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import setu
from setu_sql.dialect import Dialect
from setu_sql.schema import Column, Table
from setu_sql.sink.samples.sampler import Change
from setu_sql.writes import Join

ROW, OPERATION = "_setu_row", "_setu_operation"
SINCE, UNTIL, FIRST = "_setu_since", "_setu_until", "_setu_first"
CHANGES: tuple[Change, ...] = "none", "insert", "update", "delete"


@dataclass(frozen=True)
class History:
    """The columns of scd2, and the time of the versions being made, as SQL."""

    valid_from: str
    valid_to: str
    now: str

    def close_all(self, table: str) -> list[str]:
        current = f"{self.valid_to} IS NULL"
        return [
            f"DELETE FROM {table} WHERE {current} AND {self.valid_from} >= {self.now}",
            f"UPDATE {table} SET {self.valid_to} = {self.now} WHERE {current}",
        ]


@dataclass(frozen=True, kw_only=True)
class KeyedStatements:
    """`incoming` is a table with `columns`, `ROW` and `OPERATION`."""

    dialect: Dialect
    table: str
    into: str
    """The table as an INSERT names it."""
    incoming: str
    columns: Sequence[Column]
    key: Sequence[Column]
    cursor: Column | None
    repeats: bool
    """An earlier batch of this run or commit may have had the same keys."""
    distinct: bool = False
    """No two incoming rows have the same key."""
    indexed: bool
    """Whether the table has an index on the key."""
    many: bool = True
    """So many rows are incoming that a loop over them for each stored row would never end."""
    target: Table | None = None
    compares: bool = True
    """Whether a row that is as it is stored is left alone."""

    def upsert(self, deletes: bool, merges: bool = True) -> Iterator[str]:
        dialect, join = self.dialect, self.join()
        if deletes:
            yield self.delete()
            join = self._without_deletes(join)
        changing = [c for c in self.columns if self._may_differ(c) and c.updatable]
        values = {name: f"s.{name}" for name in self._names(changing)}
        where = f"{self._wins} AND {self._differs(changing)}"
        if merges and (merge := dialect.merge(replace(join, target=self.target), values, where)):
            yield merge
            return
        if values:
            yield dialect.update(join, values, where)
        yield self._insert(join, "1 = 1", {})

    def delete(self) -> str:
        return self.dialect.delete(self.join(), "1 = 1", f"s.{self.is_delete}")

    def changes(self, after: int, others: Sequence[int], history: History | None) -> str:
        """A query for some rows: `ROW`, and the place in `CHANGES` of what it would do."""
        row = self._quote(ROW)
        chosen = " OR ".join([f"{row} > {after:d}", *(f"{row} = {n:d}" for n in others)])
        join = replace(self, incoming=f"(SELECT * FROM {self.incoming} c WHERE {chosen})").join()
        current = self.current(history)
        absent, differs = f"t.{join.key[0]} IS NULL", self._differs(self.columns)
        return (
            f"SELECT {self._hint}s.{row},"
            f" CASE WHEN s.{self.is_delete} THEN CASE WHEN {absent} THEN 0 ELSE 3"
            f" END WHEN {absent} THEN 1 WHEN {self._wins} AND {differs} THEN 2 ELSE 0 END"
            f" FROM {join.source} s LEFT JOIN {self.table} t ON {join.on} AND {current}"
        )

    def outdated(self, history: History | None, names: Sequence[str]) -> str:
        """A query for these columns of each row that loses to the stored row by its cursor."""
        join, chosen = self.join(), ", ".join(f"s.{self._quote(name)}" for name in names)
        return (
            f"SELECT {chosen} FROM {join.source} s JOIN {self.table} t ON {join.on}"
            f" AND {self.current(history)} WHERE CASE WHEN {self._wins} THEN 0 ELSE 1 END = 1"
        )

    def current(self, history: History | None) -> str:
        """A condition: `t` is no closed version."""
        return self._unestimated(f"t.{history.valid_to} IS NULL") if history else "1 = 1"

    def add_versions(self, history: History, deletes: bool) -> Iterator[str]:
        return self._add_versions(self.join(), history, deletes, self.repeats)

    def add_timeline(self, history: History, deletes: bool) -> Iterator[str]:
        """For incoming rows that are a `timeline`. None starts before the current version does."""
        dialect, start, end = self.dialect, history.valid_from, history.valid_to
        since, until, first = map(self._quote, (SINCE, UNTIL, FIRST))
        every = replace(self.join(), source=self.incoming)
        indexed: Literal["source", "neither"] = "source" if self.indexed else "neither"
        yield dialect.update(
            replace(every, table=self.incoming, source=self.table, indexed=indexed),
            {since: f"s.{start}", first: "1"},
            f"{self._unestimated(f's.{end} IS NULL')} AND t.{since} <= s.{start}",
        )
        yield f"DELETE FROM {self.incoming} WHERE {until} <= {since}"
        heads = replace(every, source=f"(SELECT * FROM {self.incoming} h WHERE {first} = 1)")
        yield from self._add_versions(heads, replace(history, now=f"s.{since}"), deletes, True)
        current = self._unestimated(f"t.{end} IS NULL")
        yield dialect.update(heads, {end: f"s.{until}"}, f"{current} AND s.{until} IS NOT NULL")
        yield dialect.insert(
            self.into,
            ", ".join([*every.columns, start, end]),
            f"SELECT {', '.join([*every.columns, since, until])} FROM {self.incoming}"
            f" WHERE {first} = 0 AND NOT {self.is_delete}",
        )

    def remove_others(
        self, parents: str, parent_key: Sequence[Column], history: History | None
    ) -> Iterator[str]:
        """Delete or close the rows of these parents, but for the incoming keys."""
        dialect, key, since = self.dialect, self._names(self.key), self._quote(SINCE)
        on = Join(table=self.table, source=parents, key=self._names(parent_key), columns=()).on
        keys, stays = ", ".join(key), self._quote("_setu_stays")
        current, time, no_time, latest = "1 = 1", "", "", ""
        if history:
            current = self._unestimated(f"t.{history.valid_to} IS NULL")
            time, no_time, latest = f", s.{since}", ", NULL", f", MAX({since}) AS {since}"
        # By grouping, as a join with the incoming keys would have no index.
        others = (
            f"(SELECT {keys}{latest} FROM (SELECT {', '.join(f't.{name}' for name in key)},"
            f" 0 AS {stays}{time} FROM {parents} s JOIN {self.table} t ON {on} AND {current}"
            f" UNION ALL SELECT {keys}, 1{no_time} FROM {self.incoming}) u"
            f" GROUP BY {keys} HAVING MAX({stays}) = 0)"
        )
        join = replace(self.join(), source=others)
        if history is None:
            yield dialect.delete(join, "1 = 1", "1 = 1")
            return
        start, end = history.valid_from, history.valid_to
        only = self._unestimated(f"{end} IS NULL")
        yield dialect.delete(join, only, f"{current} AND t.{start} >= s.{since}")
        yield dialect.update(join, {end: f"s.{since}"}, current)

    def _may_differ(self, column: Column) -> bool:
        """Between two rows of one key."""
        return column.loose or column not in self.key

    def _unestimated(self, condition: str) -> str:
        return self.dialect.unestimated(condition) if self.many else condition

    def _add_versions(
        self, join: Join, history: History, deletes: bool, again: bool
    ) -> Iterator[str]:
        dialect, start, end, now = self.dialect, history.valid_from, history.valid_to, history.now
        current = self._unestimated(f"t.{end} IS NULL")
        if again:
            # Undo what this run or commit did to a key earlier: only its net change is a version.
            new = self._unestimated(f"t.{end} IS NULL AND t.{start} = {now}") + f" AND {self._wins}"
            yield dialect.delete(join, self._unestimated(f"{end} IS NULL"), new)
            without_current = (
                f"(SELECT {self._hint}s.* FROM {join.source} s"
                f" LEFT JOIN {self.table} t ON {join.on} AND {current}"
                f" WHERE t.{join.key[0]} IS NULL)"
            )
            reopened = replace(join, source=without_current)
            yield dialect.update(reopened, {end: "NULL"}, self._unestimated(f"t.{end} = {now}"))
        changed = self._differs(list(filter(self._may_differ, self.columns)))
        if deletes:
            changed = f"(s.{self.is_delete} OR {changed})"
        yield dialect.update(join, {end: now}, f"{current} AND {self._wins} AND {changed}")
        yield self._insert(self._without_deletes(join) if deletes else join, current, {start: now})

    def join(self) -> Join:
        key = self._names(self.key)
        source = self.incoming
        if not self.distinct:
            order = f"{self._quote(ROW)} DESC"
            if self.cursor:
                name = self._quote(self.cursor.name)
                value = self.dialect.ordered(name, self.cursor)
                order = f"CASE WHEN {name} IS NULL THEN 1 ELSE 0 END, {value} DESC, {order}"
            rank = self._quote("_setu_rank")
            source = (
                f"(SELECT * FROM (SELECT i.*, ROW_NUMBER() OVER (PARTITION BY {', '.join(key)}"
                f" ORDER BY {order}) AS {rank} FROM {source} i) r WHERE {rank} = 1)"
            )
        join = Join(table=self.table, source=source, key=key, columns=self._names(self.columns))
        return join if self.indexed else replace(join, indexed="neither")

    def _without_deletes(self, join: Join) -> Join:
        return replace(join, source=f"(SELECT * FROM {join.source} d WHERE NOT {self.is_delete})")

    def _insert(self, join: Join, counts: str, constants: dict[str, str]) -> str:
        """Insert the keys that have no row that `counts`."""
        values = ", ".join([*(f"s.{name}" for name in join.columns), *constants.values()])
        return self.dialect.insert(
            self.into,
            ", ".join([*join.columns, *constants]),
            f"SELECT {self._hint}{values} FROM {join.source} s LEFT JOIN {join.table} t"
            f" ON {join.on} AND {counts} WHERE t.{join.key[0]} IS NULL",
        )

    @property
    def _hint(self) -> str:
        return self.dialect.index_hint.format("t") if self.indexed else ""

    @property
    def _wins(self) -> str:
        if self.cursor is None:
            return "1 = 1"
        name = self._quote(self.cursor.name)
        old, new = (self.dialect.ordered(f"{side}.{name}", self.cursor) for side in "ts")
        return f"(t.{name} IS NULL OR {new} >= {old})"

    @property
    def is_delete(self) -> str:
        return f"{self._quote(OPERATION)} = {setu.Operation.DELETE.value}"

    def _differs(self, columns: Sequence[Column]) -> str:
        if not columns:
            return "1 = 0"
        return self.dialect.differs(columns) if self.compares else "1 = 1"

    def _names(self, columns: Sequence[Column]) -> tuple[str, ...]:
        return tuple(self._quote(column.name) for column in columns)

    def _quote(self, name: str) -> str:
        return self.dialect.quote(name)


def repeated_keys(dialect: Dialect, table: str, incoming: str, key: Sequence[str]) -> str:
    """A query for the incoming rows whose key is in the table (1), or in an earlier row (0)."""
    quote = dialect.quote
    join = Join(table=table, source=incoming, key=tuple(map(quote, key)), columns=())
    row, first = f"s.{quote(ROW)}", f"t.{join.key[0]}"
    return (
        f"SELECT place, taken FROM (SELECT {row} AS place,"
        f" CASE WHEN {first} IS NULL THEN 0 ELSE 1 END AS taken, ROW_NUMBER() OVER"
        f" (PARTITION BY {', '.join(f's.{name}' for name in join.key)} ORDER BY {row}) AS n"
        f" FROM {incoming} s LEFT JOIN {table} t ON {join.on}"
        f" WHERE {' AND '.join(f's.{name} IS NOT NULL' for name in join.key)}) r"
        " WHERE taken = 1 OR n > 1"
    )
