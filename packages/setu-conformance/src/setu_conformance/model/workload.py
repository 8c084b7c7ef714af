"""The steps that happen in the source: writes, and changes of schema."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from setu_conformance.model import oracle
from setu_conformance.model.rig import FullSource, Mode
from setu_conformance.values import Row

_FIRST_ROWS = 6
_FIRST_CURSOR = 10_000_000
# In seconds, it is longer than the look-back, which would otherwise cover every mistake.
_TICK = 1000
_EPOCH = dt.datetime(2020, 1, 1)


class Workload:
    """An application that keeps the promises of a cursor: `seq` marks every row that it writes.

    A step returns true if it did more than write rows. `written` is told of each id and version.
    """

    def __init__(
        self,
        mode: Mode,
        source: FullSource,
        kinds: Mapping[str, str],
        written: Callable[[int, int | None], None],
    ) -> None:
        self._mode, self._source, self._kinds, self._written = mode, source, kinds, written
        self._clock, self._refills = _FIRST_CURSOR, 0
        self._version = self._id = 0
        self._optional = ["price"]
        """The columns that a change of schema may touch."""
        self._fields = dict.fromkeys(kinds)
        self.held: Counter[int] = Counter()
        """The most rows of each version that the source has had."""
        self.rewritten: set[int] = set()
        """The versions whose values a change of schema has altered."""

    def start(self) -> None:
        self._source.create(self._kinds, self._mode.keyed)
        self._insert([self._row(self._new_id()) for _ in range(_FIRST_ROWS)])

    def rows(self) -> list[Row]:
        """Read natively. A field that has left a schemaless source is NULL."""
        rows = oracle.plain(self._source.rows())
        return [self._fields | dict(row) for row in rows] if self._source.schemaless else rows

    # Writes

    def insert(self, n: int) -> None:
        self._insert([self._row(self._new_id()) for _ in range(1 + n % 3)])

    def tie(self, n: int) -> None:
        """Insert a row with the highest cursor so far."""
        self._insert([self._row(self._new_id(), tick=0)])

    def twin(self, n: int) -> None:
        """In a table with no key, insert the newest row again."""
        if newest := self._newest():
            self._insert([{name: self._native(name, value) for name, value in newest.items()}])

    def update(self, n: int) -> None:
        if id := self._pick(n):
            self._update(id)

    def update_all(self, n: int) -> None:
        for id in self._ids():
            self._update(id)

    def rekey(self, n: int) -> None:
        if id := self._pick(n):
            self._update(id, self._row(self._new_id()))

    def back(self, n: int) -> None:
        """Update the newest row, and move its cursor back by one, which is within the look-back."""
        if newest := self._newest():
            row = self._row(newest["id"], tick=0)
            self._update(newest["id"], {**row, "seq": self._cursor(self._clock - 1)})

    def null(self, n: int) -> None:
        """Update a row, and set its cursor to NULL."""
        if id := self._pick(n):
            self._update(id, {**self._row(id, tick=0), "seq": None})

    def unset(self, n: int) -> None:
        """Update a row so that it has no optional value."""
        if id := self._pick(n):
            self._update(id, {**self._row(id), **dict.fromkeys(self._optional)})

    def delete(self, n: int) -> None:
        if len(self._ids()) > 1 and (id := self._pick(n)):
            self._delete([id])

    def clear(self, n: int) -> None:
        self._delete(self._ids())

    def refill(self, n: int) -> bool:
        """Truncate, and begin again with ids and cursors lower than any so far."""
        for id in self._ids():
            self._written(id, None)
        self._source.truncate()
        self._refills += 1
        self._clock = _FIRST_CURSOR - self._refills * 200 * _TICK
        self._insert([self._row(id) for id in (1, 2, 3)])
        return True

    def break_check(self, n: int) -> None:
        """Write a row with a negative version, by an update or among other inserts."""
        id = self._pick(n) if n % 2 else None
        row = self._row(id or self._new_id())
        row = {**row, "version": -row["version"]}
        if id:
            self._update(id, row)
        else:
            self._insert([row])
        if n % 4 < 3:
            self.insert(0)

    @contextmanager
    def committing_late(self) -> Iterator[None]:
        slow = self._row(self._new_id())
        commit = self._source.insert_later(slow)
        try:
            self._insert([self._row(self._new_id(), tick=1)])
            yield
        finally:
            commit()
        self._note([slow])

    # Changes of schema. A schemaless source has them only as writes.

    def add(self, n: int) -> bool:
        name = self._new_column()
        if self._source.schemaless:
            self.update(n)
        else:
            self._source.add_column(name, None)
        return True

    def add_default(self, n: int) -> bool:
        self._source.add_column(self._new_column(), 5)
        return self._rewrite()

    def rename(self, n: int) -> bool:
        if old := self._take_column(n):
            self._source.rename_column(old, self._new_column(old.split("_")[0]))
        return bool(old)

    def remove(self, n: int) -> bool:
        if not (name := self._take_column(n)):
            return False
        if not self._source.schemaless:
            self._source.drop_column(name)
            return True
        for id in self._ids():
            self._update(id, {**self._row(id), name: None})
        return False

    def readd(self, n: int) -> bool:
        """Drop a column, and add another of the same name."""
        if not self._optional:
            return False
        name = self._optional[n % len(self._optional)]
        self._source.drop_column(name)
        self._source.add_column(name, None)
        return self._rewrite()

    def retype(self, n: int) -> bool:
        if "price" not in self._optional:
            return False
        self._source.round_column("price")
        return self._rewrite()

    def _rewrite(self) -> bool:
        self.rewritten |= oracle.versions(self.rows()).keys()
        return True

    def _new_column(self, stem: str = "extra") -> str:
        name = f"{stem}_{len(self._fields)}"
        self._fields[name] = None
        self._optional.append(name)
        return name

    def _take_column(self, n: int) -> str | None:
        return self._optional.pop(n % len(self._optional)) if self._optional else None

    def _row(self, id: int, tick: int = _TICK) -> Row:
        self._version += 1
        self._clock += tick
        row: dict[str, Any] = {"id": id, "seq": self._cursor(self._clock), "version": self._version}
        row["note"] = f"note {self._version}"
        return row | {name: self._value(name) for name in self._optional}

    def _value(self, name: str) -> int | Decimal:
        decimal = name.startswith("price") and self._kinds["price"] == "decimal"
        return self._version + Decimal("0.234") if decimal else 100 + self._version

    def _cursor(self, clock: int) -> int | dt.datetime:
        return _EPOCH + dt.timedelta(seconds=clock) if self._kinds["seq"] == "timestamp" else clock

    def _native(self, name: str, value: Any) -> Any:
        return self._cursor(self._clock) if name == "seq" else value

    def _newest(self) -> Row | None:
        [top] = oracle.plain([{"seq": self._cursor(self._clock)}])
        return next((row for row in self.rows() if row["seq"] == top["seq"]), None)

    def _new_id(self) -> int:
        self._id += 1
        return self._id

    def _ids(self) -> list[int]:
        return sorted(oracle.by_id(self.rows()))

    def _pick(self, n: int) -> int | None:
        """0 is the lowest id, and 1 the highest."""
        ids = self._ids()
        return ids[(-1 - n // 2 if n % 2 else n // 2) % len(ids)] if ids else None

    def _insert(self, rows: list[Row]) -> None:
        self._source.insert(rows)
        self._note(rows)

    def _update(self, id: int, row: Row | None = None) -> None:
        row = row or self._row(id)
        self._source.update(id, row)
        self._written(id, None)
        self._note([row])

    def _delete(self, ids: list[int]) -> None:
        if ids:
            self._source.delete(ids)
        for id in ids:
            self._written(id, None)

    def _note(self, rows: list[Row]) -> None:
        self.held |= oracle.versions(self.rows())
        for row in rows:
            self._written(row["id"], row["version"])
