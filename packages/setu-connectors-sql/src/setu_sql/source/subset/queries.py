"""The one SELECT that gives a table's rows in a subset. It needs no right but to read.

Going down, a WITH query for each table has the rows that belong to those chosen. Going up, one
recursive query collects the keys that these rows refer to, and that those do, in any table.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect
from setu_sql.source.subset.graph import Graph

_NEEDED = "_setu_needed"
_FEW = 3

_Key = tuple[str, tuple[str, ...]]
"""A table, and those of its columns that a foreign key points at."""


@dataclass(frozen=True)
class Start:
    """The rows that the user chose. `condition` may qualify a column with the table's name."""

    table: str
    condition: str
    descends: bool


@dataclass(frozen=True, eq=False)
class _Taken:
    """A table's rows that meet `condition`, or else belong to a row of one of `owners`."""

    name: str
    table: str
    condition: str | None
    owners: Mapping[setu.Reference, _Taken]
    expansions: int


class Queries:
    def __init__(
        self,
        dialect: Dialect,
        tables: Mapping[str, setu.Stream],
        graph: Graph,
        starts: Sequence[Start],
    ) -> None:
        self._dialect, self._tables, self._graph = dialect, tables, graph
        self._taken: list[_Taken] = []
        for start in starts:
            own: dict[str, _Taken] = {}
            descent = graph.descent(start.table) if start.descends else {start.table: []}
            for table, keys in descent.items():
                owners = {key: own[key.parent] for key in keys}
                name = f"_setu_taken_{len(self._taken)}"
                expansions = 1 + sum(owner.expansions for owner in owners.values())
                own[table] = _Taken(
                    name, table, None if keys else start.condition, owners, expansions
                )
                self._taken.append(own[table])

    @property
    def filled(self) -> set[str]:
        """The tables that can have rows in the subset."""
        return self._graph.reach((each.table for each in self._taken), up=True)

    def rows_of(self, table: str) -> str:
        own = [each for each in self._taken if each.table == table]
        below = self._graph.reach([table], down=True)
        leads = [(each, key) for each in self._taken for key in self._leads(each, below)]
        used = [*own, *(each for each, _ in leads)]
        self._check_size(table, sum(each.expansions for each in used))
        conditions = [condition for each in own for condition in self._conditions(each)]
        parts = list(self._definitions(used))
        if leads:
            needed = _Needed(self._dialect, self._tables, self._graph, below, leads)
            parts.append(needed.definition())
            conditions += needed.conditions(table)
        head = f"WITH RECURSIVE {', '.join(parts)} " if parts else ""
        return f"{head}SELECT {self._rows(table, self._tables[table].schema.names, conditions)}"

    def _leads(self, taken: _Taken, below: set[str]) -> list[setu.Reference]:
        """The keys by which these rows may refer to rows of `below` that are not yet taken."""
        keys = self._graph.of[taken.table]
        keys = [key for key in keys if key.parent in below and list(taken.owners) != [key]]
        table = self._tables[taken.table]
        costly = self._dialect.max_expansions and len(keys) > 1 and taken.expansions > _FEW
        if costly and table.key and all(map(_never_null, map(table.schema.field, table.key))):
            # Named once, the rows enter the recursive query themselves, which follows each key.
            return [setu.Reference(taken.table, table.key, taken.table, table.key)]
        return keys

    def _check_size(self, table: str, expansions: int) -> None:
        if (most := self._dialect.max_expansions) and expansions > most:
            raise setu.ConfigError(
                f"foreign keys lead from the subset to {table} in more than {most:,} ways, which "
                "is too many for one query; start the subset at a table with fewer below it"
            )

    def _definitions(self, used: Sequence[_Taken]) -> Iterator[str]:
        wanted = set(used)
        for each in reversed(self._taken):
            wanted.update(each.owners.values() if each in wanted else ())
        for each in (each for each in self._taken if each in wanted):
            columns = [name for key in self._graph.of[each.table] for name in key.columns]
            columns += (name for key in self._graph.to[each.table] for name in key.parent_columns)
            columns += self._tables[each.table].key if self._dialect.max_expansions else ()
            if columns:
                # Where it is parsed anew, DISTINCT keeps it from being run anew too.
                verb = "SELECT DISTINCT" if self._dialect.max_expansions else "SELECT"
                rows = self._rows(each.table, dict.fromkeys(columns), self._conditions(each))
                yield f"{each.name} AS ({verb} {rows})"

    def _conditions(self, taken: _Taken) -> list[str]:
        names = self._dialect.names
        return [f"(\n{taken.condition}\n)"] * bool(taken.condition) + [
            f"({names(key.columns)}) IN (SELECT {names(key.parent_columns)} FROM {owner.name})"
            for key, owner in taken.owners.items()
        ]

    def _rows(self, table: str, columns: Iterable[str], conditions: Sequence[str]) -> str:
        """What follows SELECT, for the rows that meet any of the conditions."""
        source, where = self._dialect.from_table(self._tables[table]), " OR ".join(conditions)
        if len(conditions) > 1 and (address := ", ".join(self._dialect.row_address)):
            each = (f"SELECT {address} FROM {source} WHERE {one}" for one in conditions)
            where = f"({address}) IN ({' UNION ALL '.join(each)})"
        return f"{self._dialect.names(columns)} FROM {source} WHERE {where or '1 = 0'}"


class _Needed:
    """The recursive query. A row has the number of a key, and values in that key's columns."""

    def __init__(
        self,
        dialect: Dialect,
        tables: Mapping[str, setu.Stream],
        graph: Graph,
        within: set[str],
        leads: Sequence[tuple[_Taken, setu.Reference]],
    ) -> None:
        self._dialect, self._tables, self._leads = dialect, tables, leads
        reached = graph.reach((key.parent for _, key in leads), up=True) & within
        self._steps = [
            k for table in sorted(reached) for k in graph.of[table] if k.parent in within
        ]
        keys = dict.fromkeys(map(_target, [*(key for _, key in leads), *self._steps]))
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._keys_of: defaultdict[str, list[_Key]] = defaultdict(list)
        for key in keys:
            self._keys_of[key[0]].append(key)

    def conditions(self, table: str) -> Iterator[str]:
        for key in self._keys_of[table]:
            found = f"SELECT {', '.join(self._slots(key))} FROM {_NEEDED}"
            yield f"({self._dialect.names(key[1])}) IN ({found} WHERE k = {self._numbers[key]})"

    def definition(self) -> str:
        slots = [slot for key in self._numbers for slot in self._slots(key)]
        quote = self._dialect.quote
        typed = (
            f"(SELECT {quote(name)} FROM {self._from(table)} WHERE 1 = 0)"
            for table, names in self._numbers
            for name in names
        )
        # Neither gives a row. The first types each column, and the second drops its length.
        types = [
            f"SELECT -1, {', '.join(each)} WHERE 1 = 0" for each in (typed, ["NULL"] * len(slots))
        ]
        parts = [*types, *(self._lead(*each) for each in self._leads)]
        steps = [
            self._step(known, key) for key in self._steps for known in self._keys_of[key.child]
        ]
        if steps and self._dialect.recurses_once:
            lateral = " UNION ALL ".join([*types, *steps])
            steps = [f"SELECT n.* FROM {_NEEDED} w, LATERAL ({lateral}) n"]
        return f"{_NEEDED} (k, {', '.join(slots)}) AS ({' UNION '.join([*parts, *steps])})"

    def _lead(self, taken: _Taken, key: setu.Reference) -> str:
        theirs = ", ".join(self._columns("p", key.parent_columns))
        return (
            f"SELECT {self._row(_target(key))} FROM {self._from(key.parent)} p"
            f" WHERE ({theirs}) IN (SELECT {self._dialect.names(key.columns)} FROM {taken.name})"
        )

    def _step(self, known: _Key, key: setu.Reference) -> str:
        """From a needed row `c`, found by `known`, to the row `p` that it refers to."""
        left = [*self._columns("c", known[1]), *self._columns("p", key.parent_columns)]
        right = [*(f"w.{slot}" for slot in self._slots(known)), *self._columns("c", key.columns)]
        joins = " AND ".join(f"{one} = {other}" for one, other in zip(left, right, strict=True))
        tables = [f"{_NEEDED} w"] * (not self._dialect.recurses_once)
        tables += f"{self._from(key.child)} c", f"{self._from(key.parent)} p"
        return (
            f"SELECT {self._row(_target(key))} FROM {' CROSS JOIN '.join(tables)}"
            f" WHERE w.k = {self._numbers[known]} AND {joins}"
        )

    def _row(self, own: _Key) -> str:
        values = (
            value if key == own else "NULL"
            for key in self._numbers
            for value in self._columns("p", key[1])
        )
        return ", ".join([str(self._numbers[own]), *values])

    def _slots(self, key: _Key) -> list[str]:
        return [f"k{self._numbers[key]}_{place}" for place in range(len(key[1]))]

    def _columns(self, alias: str, names: Iterable[str]) -> list[str]:
        return [f"{alias}.{self._dialect.quote(name)}" for name in names]

    def _from(self, table: str) -> str:
        return self._dialect.from_table(self._tables[table])


def _never_null(field: pa.Field) -> bool:
    return not field.nullable or (setu.native_type(field, "sqlite") or "").upper() == "INTEGER"


def _target(key: setu.Reference) -> _Key:
    return key.parent, key.parent_columns
