"""Every version of a target's rows since the last commit, and the net change that they make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import pyarrow as pa

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, as_key
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import OPERATION, ROW
from setu_sql.sink.layout import chunks
from setu_sql.sink.placeholders import PLACE

POSITION, STEP, NEXT = "_setu_at", "_setu_step", "_setu_next"
UPDATE, DELETE = setu.Operation.UPDATE.value, setu.Operation.DELETE.value
FIRST_POSITION = "0"
DERIVED = -1
"""In place of `ROW`, where a version stems from no row that the writer was given."""


def number_column(session: Session, name: str) -> Column:
    return Column(name, session.dialect.column_type(pa.field(name, pa.int64())))


def position_column(session: Session) -> Column:
    return Column(POSITION, session.dialect.column_type(as_key(pa.field(POSITION, pa.string()), 4)))


def equal(session: Session, *sides: tuple[str, Sequence[str]]) -> str:
    """A condition: the columns of one alias equal those of another."""
    quote = session.dialect.quote
    left, right = ([f"{alias}.{quote(name)}" for name in names] for alias, names in sides)
    return " AND ".join(f"{a} = {b}" for a, b in zip(left, right, strict=True))


class Versions:
    """A key's versions go by `POSITION`, `STEP` and `ROW`. Step 0 is the row as it is stored.

    No statement names a temporary table twice, which MySQL forbids.
    """

    def __init__(
        self, session: Session, table: Table, columns: Sequence[Column], key: Sequence[Column]
    ) -> None:
        self._session, self._quote = session, session.dialect.quote
        self.table, self.columns, self.key = table, columns, [column.name for column in key]
        self.stored = session.rows_of(table)
        numbers = [number_column(session, name) for name in (ROW, OPERATION, STEP, PLACE)]
        self._shape = [*columns, *numbers, position_column(session)]
        self._names = [column.name for column in self._shape if column.name != PLACE]
        self._all, self.scratch, *self._nets = (BatchTable(session, self._shape) for _ in range(5))
        self.tables = self._all, self.scratch, *self._nets
        self._step, self._copies, self._scratch_is_empty = 0, 0, False
        self.size = 0
        """The highest `PLACE` in the net change."""
        self.deletes = self.writes = False
        """Whether the net change may have any."""

    def __bool__(self) -> bool:
        return self._step > 0

    def next_step(self) -> int:
        """Call it outside any savepoint before adding versions."""
        if not self._step:
            self._all.clear()
        self._step += 1
        return self._step

    def add(self, rows: str, values: Mapping[str, str]) -> None:
        """From `rows`, a FROM clause with the alias `v`, whose columns `values` override."""
        self._insert(self._all, rows, values)

    def fetch(self, join: str = "") -> None:
        """Add the stored rows `v` that pass a join, as their keys' first versions."""
        self.next_step()
        first = {ROW: str(DERIVED), OPERATION: str(UPDATE), STEP: "0"}
        first[POSITION] = self._session.dialect.literal(FIRST_POSITION)
        self.add(f"{self.stored} v {join}", first)

    def derive(self, join: str, *kinds: Mapping[str, str]) -> int:
        """For each version `v` that passes a join, add one of each kind. They stay in `scratch`."""
        if not self._scratch_is_empty:  # most find nothing, and emptying a table is slow
            self.scratch.clear()
        added = sum(
            self._insert(self.scratch, f"{self.timeline} v {join}", values | step)
            for values, step in [(dict(kind), {STEP: str(self.next_step())}) for kind in kinds]
        )
        self._scratch_is_empty = not added
        if added:
            self.add(f"{self.scratch.quoted} v", {})
        return added

    @property
    def timeline(self) -> str:
        """A subquery of the versions, each with the position of the `NEXT`."""
        dialect = self._session.dialect
        return (
            f"(SELECT {dialect.names(self._names)}, LEAD({self._quote(POSITION)}) OVER"
            f" (PARTITION BY {dialect.names(self.key)} ORDER BY {self._order})"
            f" AS {self._quote(NEXT)} FROM {self._all.quoted} a)"
        )

    @property
    def is_current(self) -> str:
        """A condition on a version `v` of the `timeline`."""
        return f"v.{self._quote(NEXT)} IS NULL AND v.{self._quote(OPERATION)} <> {DELETE}"

    def take_net(self) -> None:
        """Number each key's last version, in the order of the log."""
        session, quote, net = self._session, self._quote, self._nets[0]
        net.clear()
        last = f"{self.timeline} v WHERE v.{quote(NEXT)} IS NULL AND v.{quote(STEP)} > 0"
        self.size = self._number(net, last)
        operation = quote(OPERATION)
        [(low, high)] = session.run(f"SELECT MIN({operation}), MAX({operation}) FROM {net.quoted}")
        self.writes, self.deletes, self._copies = low not in (None, DELETE), high == DELETE, 1

    def take_history(self) -> int:
        """Number in `scratch` all written versions of the rows that the net change writes."""
        self.scratch.clear()
        operation, session = self._quote(OPERATION), self._session
        keys = f"SELECT {session.dialect.names(self.key)} FROM {self.net} w"
        rows = (
            f"{self._all.quoted} v JOIN ({keys} WHERE {operation} <> {DELETE}) n"
            f" ON {equal(session, ('n', self.key), ('v', self.key))}"
            f" WHERE v.{operation} <> {DELETE} AND v.{self._quote(STEP)} > 0"
        )
        return self._number(self.scratch, rows)

    @property
    def net(self) -> str:
        return self._nets[0].quoted

    def nets(self) -> Iterator[str]:
        """A name of the net change for each use in one statement. Call it outside any savepoint."""
        for use in count():
            place = 0 if self._session.dialect.reopens_temporary else use
            if place == self._copies:
                names = self._session.dialect.names(column.name for column in self._shape)
                self._nets[place].clear()
                self._session.run(
                    f"INSERT INTO {self._nets[place].quoted} ({names})"
                    f" SELECT {names} FROM {self.net}"
                )
                self._copies += 1
            yield self._nets[place].quoted

    def remove(self, places: Sequence[int]) -> dict[int, int]:
        """Take changes out of the net change. Returns the `ROW` of each, by its `PLACE`."""
        rows, place, self._copies = dict[int, int](), self._quote(PLACE), 1
        for some in chunks(places, 1000):
            chosen = f"FROM {self.net} WHERE {place} IN ({', '.join(map(str, some))})"
            found = self._session.run(f"SELECT {place}, {self._quote(ROW)} {chosen}")
            rows |= {int(at): int(row) for at, row in found}
            self._session.run(f"DELETE {chosen}")
        return rows

    def forget(self) -> None:
        self._step = self.size = 0
        self.deletes = self.writes = self._scratch_is_empty = False

    @property
    def _order(self) -> str:
        return self._session.dialect.names((POSITION, STEP, ROW))

    def _number(self, into: BatchTable, rows: str) -> int:
        return self._insert(into, rows, {PLACE: f"ROW_NUMBER() OVER (ORDER BY {self._order})"})

    def _insert(self, into: BatchTable, rows: str, values: Mapping[str, str]) -> int:
        every = {name: f"v.{self._quote(name)}" for name in self._names} | dict(values)
        return self._session.change(
            f"INSERT INTO {into.quoted} ({self._session.dialect.names(every)})"
            f" SELECT {', '.join(every.values())} FROM {rows}"
        )
