"""Deletes that a cascading foreign key would pass on to rows that the source still has.

Changes delete children before their parents, so a child that is left was not deleted in the source.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, TableName
from setu_sql.sink.keyed import ROW
from setu_sql.writes import Join


class Cascades:
    """The cascading foreign keys to `table` from `targets`, which may include it.

    With None, those from any table, and also the other keys that would not stop a delete.
    """

    def __init__(
        self, session: Session, table: Table, targets: Collection[TableName] | None
    ) -> None:
        self._session, self._table, dialect = session, table, session.dialect
        self._links: defaultdict[tuple[TableName, str], list[str]] = defaultdict(list)
        self._unseen: TableName | None = None
        if targets is None and dialect.lists_foreign_keys:
            self._add_every_key()
            return
        own = any(parent.name == table.name.name for parent in table.references)
        if not (dialect.cascades_sql and (table.referenced_by or own)):
            return
        namespace, name = (dialect.literal(each) if each else "NULL" for each in table.name)
        query = dialect.cascades_sql.format(namespace=namespace, name=name)
        for schema, child, constraint, column, parent in session.run(query):
            for target in [TableName(schema, child)] if targets is None else targets:
                same_name = dialect.fold(target.name) == dialect.fold(child)
                if same_name and target.namespace in (None, schema):
                    condition = f"c.{dialect.quote(column)} = t.{dialect.quote(parent)}"
                    self._links[target, constraint].append(condition)

    def _add_every_key(self) -> None:
        dialect = self._session.dialect
        for key in (key for key in self._table.foreign_keys if key.parent == self._table.name):
            if key.readable and (key.changes_children or not dialect.enforces_foreign_keys):
                pairs = zip(key.parent_columns, key.columns, strict=True)
                self._links[key.child, key.name] = [
                    f"t.{dialect.quote(parent)} = c.{dialect.quote(own)}" for parent, own in pairs
                ]
            elif key.changes_children:
                self._unseen = key.child

    def __bool__(self) -> bool:
        return bool(self._links or self._unseen)

    def refusals(self, deletes: str, key: Sequence[Column]) -> dict[int, str]:
        """A reason for each of the rows in the table `deletes` that would take others along."""
        session, quote = self._session, self._session.dialect.quote
        names, row = tuple(quote(column.name) for column in key), f"s.{quote(ROW)}"
        table = session.rows_of(self._table)
        on = Join(table=table, source=deletes, key=names, columns=()).on
        matched, found = f"{deletes} s JOIN {table} t ON {on}", {}
        if self._unseen:
            reason = f"deleting it may cascade to rows of {self._unseen} that this user cannot see"
            return {int(n): reason for (n,) in session.run(f"SELECT {row} FROM {matched}")}
        parents = defaultdict[str, list[int]](list)
        """In a table that refers to itself: by a row's key, the deletes that would remove it."""
        for (child, _), conditions in self._links.items():
            children = f"{matched} JOIN {session.table(child)} c ON {' AND '.join(conditions)}"
            if not self._is_own(child):
                for (number,) in session.run(f"SELECT DISTINCT {row} FROM {children}"):
                    found[int(number)] = child
                continue
            for number, child_key in self._keys(row, "c", names, children):
                parents[child_key].append(number)
        if parents:
            keys = dict(self._keys(row, "t", names, matched))
            staying = [*parents.keys() - set(keys.values()), *(keys[number] for number in found)]
            while staying:
                for number in parents.pop(staying.pop(), ()):
                    found[number] = self._table.name
                    staying.append(keys[number])
        return {
            number: f"deleting it would cascade to rows of {child} that the source still has"
            for number, child in found.items()
        }

    def _is_own(self, child: TableName) -> bool:
        own = self._table.name
        return child.name == own.name and own.namespace in (None, child.namespace)

    def _keys(
        self, row: str, alias: str, names: Sequence[str], rows: str
    ) -> Iterator[tuple[int, str]]:
        key = ", ".join(f"{alias}.{name}" for name in names)
        for number, *values in self._session.run(f"SELECT {row}, {key} FROM {rows}"):
            yield int(number), repr(values)
