"""The net changes that would break a foreign key of the destination, found before any is applied.

The database cannot be left to find them: it may cascade instead, or not enforce the key at all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from setu_sql.dialect import Session
from setu_sql.schema import ForeignKey, TableName
from setu_sql.sink.changes.versions import DELETE, Versions, equal
from setu_sql.sink.keyed import OPERATION
from setu_sql.sink.placeholders import PLACE

Faults = dict[int, str]
"""A reason by `PLACE`."""


class KeyCheck:
    """One key. Either end may be a table that has no changes."""

    def __init__(
        self, session: Session, key: ForeignKey, tables: Mapping[TableName, Versions]
    ) -> None:
        self._session, self.key = session, key
        self.child, self.parent = (tables.get(folded(session, n)) for n in (key.child, key.parent))
        self._place, self._operation = map(session.dialect.quote, (PLACE, OPERATION))

    @property
    def is_inside(self) -> bool:
        return self.child is not None and self.parent is not None

    @property
    def is_checkable(self) -> bool:
        ends = (self.child, self.key.columns), (self.parent, self.key.parent_columns)
        fold = self._session.dialect.fold
        return self.key.readable and all(
            end is None or set(map(fold, names)) <= {fold(c.name) for c in end.columns}
            for end, names in ends
        )

    def find(self) -> Iterator[tuple[Versions, Faults]]:
        """Each end is looked at only when the faults of the one before have been dealt with."""
        key, child, parent = self.key, self.child, self.parent
        if child is not None and child.writes:
            reason = f"the foreign key {key.name} finds no such row in {key.parent}"
            if places := self._places(self._without_parent(child)):
                yield child, dict.fromkeys(places, f"{', '.join(key.columns)}: {reason}")
        if parent is not None and (parent.deletes or (parent.writes and not self._is_key(parent))):
            reason = f"rows of {key.child} still refer to it by the foreign key {key.name}"
            if key.changes_children:
                reason = f"it would cascade to rows of {key.child} that the source still has"
            if places := self._places(self._with_children(parent)):
                yield parent, dict.fromkeys(places, reason)

    def is_in_the_way(self) -> bool:
        """Whether a value that it refers to passes from one row to another.

        The database would take the new row's children for those of the old one.
        """
        parent, theirs = self.parent, self.key.parent_columns
        place, operation = self._place, self._operation
        if parent is None or not parent.writes or self._is_key(parent):
            return False
        nets = parent.nets()
        rows = f"{next(nets)} n JOIN {parent.stored} t ON {self._on('t', parent.key, 'n')}"
        rows += f" JOIN {next(nets)} w ON {self._on('w', theirs, 't')}"
        where = f"w.{operation} <> {DELETE} AND w.{place} <> n.{place}"
        if self.key.on_delete == "NO ACTION":  # that is checked when the new row is there
            where += f" AND n.{operation} <> {DELETE}"
        return bool(self._places(f"SELECT n.{place} FROM {rows} WHERE {where}"))

    def _places(self, query: str) -> list[int]:
        self._session.tune_joins(None)
        return [int(place) for (place,) in self._session.run(query)]

    def _is_key(self, parent: Versions) -> bool:
        return set(self.key.parent_columns) == set(parent.key)

    def _without_parent(self, child: Versions) -> str:
        key, parent, place, operation = self.key, self.parent, self._place, self._operation
        quote, mine, theirs = self._session.dialect.quote, key.columns, key.parent_columns
        own = child.nets()
        rows = f"{next(own)} c LEFT JOIN {self._stored(key.parent, parent)} t"
        rows += f" ON {self._on('t', theirs, 'c', mine)}"
        lacks = f"t.{quote(theirs[0])} IS NULL"
        if parent is not None and parent.size:
            nets = own if parent is child else parent.nets()
            rows += f" LEFT JOIN {next(nets)} w ON {self._on('w', theirs, 'c', mine)}"
            if self._is_key(parent):
                lacks = f"(w.{operation} = {DELETE} OR w.{place} IS NULL AND {lacks})"
            else:
                rows += f" AND w.{operation} <> {DELETE}"
                rows += f" LEFT JOIN {next(nets)} x ON {self._on('x', parent.key, 't')}"
                lacks = f"w.{place} IS NULL AND (x.{place} IS NOT NULL OR {lacks})"
        refers = " AND ".join(f"c.{quote(name)} IS NOT NULL" for name in mine)
        where = f"c.{operation} <> {DELETE} AND {refers} AND {lacks}"
        return f"SELECT DISTINCT c.{place} FROM {rows} WHERE {where}"

    def _with_children(self, parent: Versions) -> str:
        """A child that is itself changed is looked at from its own end."""
        key, child, place, operation = self.key, self.child, self._place, self._operation
        own, theirs, stays = parent.nets(), key.parent_columns, "1 = 1"
        rows = f"{next(own)} n JOIN {parent.stored} t ON {self._on('t', parent.key, 'n')}"
        rows += f" JOIN {self._stored(key.child, child)} c"
        rows += f" ON {self._on('c', key.columns, 't', theirs)}"
        if child is not None and child.size:
            nets = own if child is parent else child.nets()
            rows += f" LEFT JOIN {next(nets)} x ON {self._on('x', child.key, 'c')}"
            stays = f"x.{place} IS NULL"
        gone = f"n.{operation} = {DELETE}"
        if not self._is_key(parent):  # `w` has the value afterwards, and may be another row
            rows += f" LEFT JOIN {next(own)} w"
            rows += f" ON {self._on('w', theirs, 't')} AND w.{operation} <> {DELETE}"
            gone = f"w.{place} IS NULL"
        return f"SELECT DISTINCT n.{place} FROM {rows} WHERE {stays} AND {gone}"

    def _stored(self, name: TableName, versions: Versions | None) -> str:
        return self._session.table(name) if versions is None else versions.stored

    def _on(self, left: str, names: Sequence[str], right: str, others: Sequence[str] = ()) -> str:
        return equal(self._session, (left, names), (right, others or names))


def folded(session: Session, name: TableName) -> TableName:
    return name._replace(name=session.dialect.fold(name.name))
