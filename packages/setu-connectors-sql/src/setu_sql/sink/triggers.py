"""Reading back what was written to a table with triggers, before it is committed.

A trigger's code cannot be judged, so its effect is: one that only keeps an audit log, or stamps a
column that the stream lacks, passes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import setu
from setu_sql.config import TriggerConfig
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, match
from setu_sql.sink.keyed import ROW, UNTIL, History, KeyedStatements
from setu_sql.writes import Join

_INTEGER = re.compile(r"(?i)(tiny|small|medium|big)?int(eger)?\b[^[]*")
_COMPARABLE = re.compile(
    r"(?i)((text|varchar|character|date|datetime|timestamp|uuid)\b|(numeric|decimal)\()[^[]*"
)
_MOST_ANCHORS, _FIRST_ROWS = 16, 100_000
_TRUST = "set the destination's option triggers=trust"


def trigger_check(session: Session, table: Table, written: Sequence[Column]) -> TriggerCheck | None:
    """None if there is nothing to check."""
    config = session.dialect.config
    if not isinstance(config, TriggerConfig) or config.triggers == "trust":
        return None
    known = table.has_triggers or config.triggers == "assume"
    if not known and (table.has_triggers is False or table.name in session.dialect.created):
        return None
    exempt = match(config.trigger_columns, table)[0].values()
    return TriggerCheck(session, table, [c for c in written if c not in exempt], hidden=not known)


class TriggerCheck:
    """Works inside the transaction that wrote, which its error ends.

    Where triggers are `hidden` there is most likely none, so only the first inserts are checked.
    """

    def __init__(
        self, session: Session, table: Table, columns: Sequence[Column], hidden: bool
    ) -> None:
        self._hidden, self._inserted = hidden, 0
        self._session, self._dialect = session, session.dialect
        self._table, self._columns = table, columns
        self._rows = session.rows_of(table)

    def checks_insert(self, rows: int, can_stage: Callable[[], bool]) -> bool:
        """Whether so many further rows are to go through `inserting`."""
        enough, self._inserted = self._inserted >= _FIRST_ROWS, self._inserted + rows
        if self._hidden:
            return not enough and can_stage()
        if can_stage():
            return True
        raise setu.FatalError(
            f"{self._table.name} has a trigger, and checking what it does to the rows needs a "
            f"temporary table; let this user make one, or {_TRUST}"
        )

    def losers(self, keyed: KeyedStatements, history: History | None) -> list[int]:
        """The rows that are older than the stored ones. Ask first: a trigger may set the cursor."""
        if keyed.cursor is None:
            return []
        return [int(row) for (row,) in self._session.run(keyed.outdated(history, [ROW]))]

    def applied(
        self,
        keyed: KeyedStatements,
        history: History | None = None,
        losers: Sequence[int] = (),
        *,
        timed: bool = False,
        deletes: bool = True,
    ) -> None:
        """After `keyed`'s statements have run."""
        quote = self._dialect.quote
        join = keyed.join()
        where = " AND ".join(f"s.{name} IS NOT NULL" for name in join.key)
        if timed:
            where += f" AND s.{quote(UNTIL)} IS NULL"
        if losers:
            where += f" AND s.{quote(ROW)} NOT IN ({', '.join(map(str, losers))})"
        deleted = f"s.{keyed.is_delete}" if deletes else "1 = 0"
        columns = [column for column in self._columns if column.updatable]
        self._compare(join, columns, keyed.current(history), where, deleted)

    @contextmanager
    def inserting(self, source: str) -> Iterator[None]:
        """Around the insert of every row of the table `source`."""
        if self._hidden:
            source = f"({self._dialect.limit(f'SELECT * FROM {source}', _FIRST_ROWS)})"
        required = {column.name for column in self._columns if not column.nullable}
        unique = (index.columns for index in self._table.indexes if index.unique)
        if key := next((each for each in unique if each and required.issuperset(each)), None):
            yield
            self._session.tune_joins(True)
            names = tuple(map(self._dialect.quote, key))
            self._compare(Join(table=self._rows, source=source, key=names, columns=()))
            return
        self._session.tune_joins(None)
        sent, query = self._copies(source)
        before = self._number(query)
        yield
        if (lacking := sent - (self._number(query) - before)) > 0:
            raise self._error(f"dropped or changed {lacking:,} of the rows", columns=True)

    def deleted(self, where: str = "1 = 1") -> None:
        """After the rows that pass `where` were to be deleted."""
        self._kept(self._number(f"SELECT COUNT(*) FROM {self._rows} WHERE {where}"))

    def _compare(
        self,
        join: Join,
        columns: Sequence[Column] | None = None,
        current: str = "1 = 1",
        where: str = "1 = 1",
        deleted: str = "1 = 0",
    ) -> None:
        columns = self._columns if columns is None else columns
        stored = f"t.{join.key[0]} IS NOT NULL"
        faults = [f"{deleted} AND {stored}", f"NOT ({deleted} OR {stored})"]
        faults += (
            f"NOT ({deleted}) AND {stored} AND {self._dialect.differs([c])}" for c in columns
        )
        counts = ", ".join(f"COUNT(CASE WHEN {each} THEN 1 END)" for each in faults)
        kept, dropped, *changed = self._read_back(
            f"SELECT {counts} FROM {join.source} s"
            f" LEFT JOIN {join.table} t ON {join.on} AND {current} WHERE {where}"
        )
        self._kept(kept)
        if dropped:
            raise self._error(f"dropped {dropped:,} of the rows, or changed their keys")
        if names := [column.name for column, rows in zip(columns, changed, strict=True) if rows]:
            raise setu.FatalError(
                f"a trigger or rule on {self._table.name} changed the values written to "
                f"{', '.join(names)}, so that write was not committed; disable it for this user, "
                "or if that is meant, set the destination's option "
                f"trigger_columns={','.join(names)}"
            )

    def _copies(self, source: str) -> tuple[int, str]:
        """The number of rows in `source`, and a query for how many of the table's equal one."""
        sent, near = self._near(source)
        values = "".join(f", {self._exact(c)} AS d{n}" for n, c in enumerate(self._columns))
        groups = ", ".join(f"d{n}" for n in range(len(self._columns)))
        return sent, (
            "SELECT SUM(copies) FROM (SELECT SUM(is_stored) AS copies, MIN(is_stored) AS unsent"
            f" FROM (SELECT 0 AS is_stored{values} FROM {source} s"
            f" UNION ALL SELECT 1{values} FROM {self._rows} WHERE {near}) u"
            f"{f' GROUP BY {groups}' if groups else ''}) g WHERE unsent = 0"
        )

    def _exact(self, column: Column) -> str:
        """What to group by. A digest is slow, but serves for any type."""
        plain = any(each.fullmatch(column.plain_type) for each in (_INTEGER, _COMPARABLE))
        form = self._dialect.ordered if plain else self._dialect.digest
        return form(self._dialect.quote(column.name), column)

    def _near(self, source: str) -> tuple[int, str]:
        """The number of rows in `source`, and a cheap condition that their copies pass."""
        quote = self._dialect.quote
        numbers = [quote(c.name) for c in self._columns if _INTEGER.fullmatch(c.plain_type)]
        others = [quote(c.name) for c in self._columns if _COMPARABLE.fullmatch(c.plain_type)]
        names = [*numbers, *others][:_MOST_ANCHORS]
        facts = "".join(
            f", COUNT({n}), " + (f"MIN({n}), MAX({n})" if n in numbers else "NULL, NULL")
            for n in names
        )
        [(sent, *found)] = self._session.run(f"SELECT COUNT(*){facts} FROM {source} s")
        each = zip(names, found[::3], found[1::3], found[2::3], strict=True)
        whole = {name: (low, high) for name, count, low, high in each if count == sent}
        near = [
            f"{name} BETWEEN {low} AND {high}"
            for name, (low, high) in whole.items()
            if isinstance(low, int) and isinstance(high, int)
        ]
        if whole and self._dialect.reopens_temporary:
            near.append(f"({', '.join(whole)}) IN (SELECT {', '.join(whole)} FROM {source} s)")
        return sent, " AND ".join(near) or "1 = 1"

    def _number(self, query: str) -> int:
        return int(self._read_back(query)[0] or 0)

    def _read_back(self, query: str) -> Sequence[Any]:
        with self._dialect.deferred_triggers_fired(self._session, self._table):
            return tuple(self._session.run(query)[0])

    def _kept(self, rows: int) -> None:
        if rows:
            raise self._error(f"kept {rows:,} of the rows that were to be deleted")

    def _error(self, what: str, *, columns: bool = False) -> setu.SetuError:
        some = " (or trigger_columns=NAME, for a column that it sets)" if columns else ""
        return setu.FatalError(
            f"a trigger or rule on {self._table.name} {what}, so that write was not committed; "
            f"disable it for this user, or if that is meant, {_TRUST}{some}"
        )
