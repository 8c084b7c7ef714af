"""Doing to a child's versions what a foreign key of the source did without logging it.

A parent's delete hits the versions that referred to it at that position in the log. So all deletes
of a commit can be passed on together, however they were mixed with other changes.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column
from setu_sql.sink import values
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.changes.loader import HoldingLoader
from setu_sql.sink.changes.versions import (
    DELETE,
    NEXT,
    POSITION,
    STEP,
    UPDATE,
    number_column,
    position_column,
)
from setu_sql.sink.keyed import OPERATION
from setu_sql.sink.layout import ignores_case

_IGNORES_CASE = re.compile(r"(?i)_ci\b|citext|nocase")


class _Link:
    """One key, with the values of its parent that were deleted, and those that are changing."""

    def __init__(self, session: Session, key: setu.CascadingKey, child: HoldingLoader) -> None:
        self.key, self.child, self.versions = key, child, child.versions
        self.columns = _written(child, key.columns, key)
        self.old, self.new = ([f"{side}{n}" for n in range(len(key.columns))] for side in "on")
        pairs = zip([*self.old, *self.new], self.columns * 2, strict=True)
        shape = [replace(column, name=name, nullable=True) for name, column in pairs]
        shape += [position_column(session), number_column(session, STEP)]
        self.deleted, self.changing = BatchTable(session, shape), BatchTable(session, shape)
        self.added = self.passed = 0
        """The last `STEP` in `deleted`, and the last that was passed on to the child."""
        names, schema = tuple(c.name for c in self.columns), child.layout.target.stream.schema
        keyed = any(each.columns == names for each in child.table.foreign_keys)
        quote, conditions = session.dialect.quote, list[str]()
        for name, column, old in zip(key.columns, self.columns, self.old, strict=True):
            sides = f"v.{quote(column.name)}", f"e.{quote(old)}"
            forms = _forms(session.dialect, schema.field(name), column, keyed)
            conditions += (" = ".join(map(form.format, sides)) for form in forms)
        self.on = " AND ".join(conditions)

    def next_step(self) -> int:
        if not self.added:
            self.deleted.clear()
        self.added += 1
        return self.added


class Cascades:
    def __init__(
        self,
        session: Session,
        keys: Sequence[setu.CascadingKey],
        loaders: Mapping[str, HoldingLoader],
    ) -> None:
        self._session, self._quote = session, session.dialect.quote
        self._links = {key: _Link(session, key, loaders[key.child]) for key in keys}

    def take(self, cascade: setu.Cascade) -> None:
        link, dialect = self._links[cascade.key], self._session.dialect
        columns = dict(zip(cascade.old.schema.names, link.columns, strict=True))
        old, kept, _ = values.fitting(dialect, cascade.old, columns)  # no child has the others
        arrays = dict(zip(link.old, old.columns, strict=True))
        arrays[POSITION] = cascade.log_positions.take(kept)
        if cascade.new is None:
            arrays[STEP] = pa.repeat(link.next_step(), len(kept))
            link.deleted.add(pa.RecordBatch.from_pydict(arrays))
            return
        if link.key.on_update == "cascade":
            new, reasons = values.prepare(dialect, cascade.new.take(kept), columns)
            if reasons:
                raise setu.FatalError(
                    f"{link.child.table.name}: a parent's new key does not fit "
                    f"{', '.join(link.key.columns)}; widen the column, and give the same command"
                )
            arrays |= dict(zip(link.new, new.values(), strict=True))
        self.pass_deletes_on()
        link.changing.fill(pa.RecordBatch.from_pydict(arrays))
        self._session.tune_joins(None)
        self._update(link, pc.max(cascade.log_positions).as_py(), [link.key.parent])

    def pass_deletes_on(self) -> None:
        """Call it when every change up to the last delete has been written."""
        links = self._links.values()
        while waiting := [k for k in links if k.key.on_delete == "cascade" and k.passed < k.added]:
            self._delete(waiting[0])
        position = self._quote(POSITION)
        for link in (each for each in links if each.passed < each.added):
            hit = f"{link.versions.is_current} AND v.{position} < e.{position}"
            nulls = dict.fromkeys((column.name for column in link.columns), "NULL")
            link.versions.derive(f"{self._new_deletes(link)} WHERE {hit}", nulls)
        for link in links:
            link.added = link.passed = 0

    def close(self) -> None:
        for link in self._links.values():
            link.deleted.close()
            link.changing.close()

    def _new_deletes(self, link: _Link) -> str:
        """Fetch the stored rows that they hit, and return the join with them."""
        new = f"SELECT * FROM {link.deleted.quoted} d WHERE {self._quote(STEP)} > {link.passed}"
        join, link.passed = f"JOIN ({new}) e ON {link.on}", link.added
        self._session.tune_joins(None)
        link.versions.fetch(join)
        return join

    def _delete(self, link: _Link) -> None:
        position, later, operation = map(self._quote, (POSITION, NEXT, OPERATION))
        during = f"v.{position} < e.{position} AND (v.{later} IS NULL OR e.{position} < v.{later})"
        hits = f"{self._new_deletes(link)} WHERE v.{operation} <> {DELETE} AND {during}"
        if not link.versions.derive(hits, {OPERATION: str(DELETE), POSITION: f"e.{position}"}):
            return
        for below in self._below(link):
            if below.key.on_delete:
                referred = _written(link.child, below.key.parent_columns, below.key)
                old = [f"v.{self._quote(column.name)}" for column in referred]
                row = dict(zip(below.old, old, strict=True))
                row |= {POSITION: f"v.{position}", STEP: str(below.next_step())}
                self._insert(below.deleted, row, f"{link.versions.scratch.quoted} v")

    def _update(self, link: _Link, position: str, above: Collection[str]) -> None:
        """MySQL refuses an update that would cascade back to a table `above`."""
        versions, quote, above = link.versions, self._quote, [*above, link.key.child]
        join = f"JOIN {link.changing.quoted} e ON {link.on}"
        hits, nulls = f"{join} WHERE {versions.is_current}", link.key.on_update == "set null"
        pairs = zip(link.columns, link.new, strict=True)
        new = {column.name: "NULL" if nulls else f"e.{quote(name)}" for column, name in pairs}
        versions.fetch(join)
        reached = [
            below
            for below in self._below(link)
            if below.key.on_update
            and below.key.child not in above
            and not set(below.key.parent_columns).isdisjoint(link.key.columns)
        ]
        for below in reached:
            names = [c.name for c in _written(link.child, below.key.parent_columns, below.key)]
            before = [f"v.{quote(name)}" for name in names]
            after = map(new.get, names, before)
            row = dict(zip([*below.old, *below.new], [*before, *after], strict=True))
            below.changing.clear()
            self._insert(below.changing, row, f"{versions.timeline} v {hits}")
        at = {POSITION: self._session.dialect.literal(position)}
        gone = [] if new.keys().isdisjoint(versions.key) else [at | {OPERATION: str(DELETE)}]
        if versions.derive(hits, *gone, at | new | {OPERATION: str(UPDATE)}):
            for below in reached:
                self._update(below, position, above)

    def _below(self, link: _Link) -> list[_Link]:
        return [each for each in self._links.values() if each.key.parent == link.key.child]

    def _insert(self, into: BatchTable, row: Mapping[str, str], rows: str) -> None:
        self._session.run(
            f"INSERT INTO {into.quoted} ({self._session.dialect.names(row)})"
            f" SELECT {', '.join(row.values())} FROM {rows}"
        )


def _forms(dialect: Dialect, field: pa.Field, column: Column, keyed: bool) -> list[str]:
    """What must be equal for a child to refer to a value, as the source's collation has it.

    The source gives no cascade whose children may differ from it in more than ASCII letter case.
    Under a foreign key of the target (`keyed`), they differ only as far as the target allows.
    """
    folds = ignores_case(field)
    if not (column.loose and setu.is_text(field.type)) or setu.logical_type(field):
        return ["LOWER({})" if folds and not (keyed or column.loose) else "{}"]
    exact = dialect.ordered("LOWER({})" if folds else "SUBSTR({}, 1)", column)  # citext as text
    if folds and not (keyed or _IGNORES_CASE.search(f"{column.plain_type} {column.collation}")):
        return [exact]
    return ["{}", exact]  # the first can use an index


def _written(loader: HoldingLoader, names: Sequence[str], key: setu.CascadingKey) -> list[Column]:
    columns = [column for name in names if (column := loader.column(name))]
    if len(columns) < len(names):
        raise setu.ConfigError(
            f"{loader.table.name} needs a plain column for each of {', '.join(names)}, or Setu "
            f"cannot follow the source's foreign key {key.name}; add it, then add --full-refresh"
        )
    return columns
