"""What the last step does to one target, as SQL."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Column, Table, bare, match
from setu_sql.sink import values
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.keyed import KeyedStatements
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import history
from setu_sql.sink.migration import existing, key_columns
from setu_sql.sink.samples import differences
from setu_sql.sink.samples.model import Sample
from setu_sql.sink.samples.tracking import is_sampled
from setu_sql.sink.triggers import trigger_check

PARENT = "setu_p"
"""A parent's alias. It has its own copy of a temporary table, which MySQL reads only once."""


class Ending:
    """`staging` is given if it has just been described."""

    def __init__(
        self,
        session: Session,
        layout: TargetLayout,
        table: Table,
        request: setu.FinalizeRequest,
        staging: Table | None,
    ) -> None:
        self.session, self.layout, self.table, self.request = session, layout, table, request
        self.target, self._staging, self._dialect = layout.target, staging, session.dialect
        self.name, self.rows = session.table(table.name), session.rows_of(table)
        self.staged_rows = session.table(layout.staging)
        self.matched = match([field.name for field in layout.fields], table)[0]
        self.written = [column for column in self.matched.values() if not column.computed]
        self.key = key_columns(layout, table) if layout.is_keyed else []
        self.triggers = trigger_check(session, table, self.written)
        self.brings_rows = layout.stages_rows and not request.discard
        self.replaces = self.target.replace and not request.discard
        whole = layout.is_keyed and self.target.delete_missing and not self.target.replace
        self.removes_keys = whole and not request.discard
        """Whether it deletes or closes keys. After `prepare`, false if it is known to have none."""
        self.in_place = False
        """It is replaced by key, since other tables' rows must not lose their parents meanwhile."""
        self.changed: list[Sample] = []
        """Of the rows that the step changes, yet to be read."""
        self._scratch: dict[object, BatchTable] = {}
        self._spared: dict[bool, str] = {}

    @property
    def deletes(self) -> bool:
        return self.replaces or (self.removes_keys and self.target.mode == "merge")

    @property
    def other_unique_keys(self) -> list[tuple[str, ...]]:
        """Those in which a staged row may meet a stored row that it does not replace."""
        key = {column.name for column in self.key}
        unique = dict.fromkeys(index.columns for index in self.table.indexes if index.unique)
        return [names for names in unique if self.brings(names) and not (key and key <= {*names})]

    def prepare(self) -> None:
        """Before any row changes: note the keys of quarantined rows, and take samples."""
        session, layout, table = self.session, self.layout, self.table
        if self.removes_keys and self.request.protected_keys:
            self._protect(self.request.protected_keys)
        if self.brings_rows and is_sampled(layout) and self.key and self.target.mode != "scd2":
            self.changed = differences.replaced(session, layout, table, self.written)
        if self.removes_keys:
            session.tune_joins(False)
            rows = f"{self.rows} WHERE {self._to_remove()}"
            gone = differences.highest_keys(session, layout, table, self.name, rows)
            self.changed += gone or []
            self.removes_keys = gone is not None or self.brings_rows

    # Conditions on the row of the target that has an alias

    def brings(self, columns: Iterable[str]) -> bool:
        """Whether these columns get the values that they have in staging."""
        known = [*self.written, *(column for column in self.table.columns if column.computed)]
        return self.brings_rows and _among(columns, known)

    def is_key(self, columns: Iterable[str]) -> bool:
        return _among(columns, self.key)

    def is_listed(self, alias: str) -> str:
        """The run has brought its key."""
        own = "k" if self.table.name.name.lower() == "s" else "s"  # `alias` may be the table's name
        same = " AND ".join(f"{own}.{name} = {alias}.{name}" for name in self._quoted(self.key))
        hint = self._dialect.index_hint.format(own)
        return f"EXISTS (SELECT {hint}1 FROM {self.staged_rows} {own} WHERE {same})"

    def leaves(self, alias: str) -> str:
        """It is to be deleted."""
        if self.replaces and not self.in_place:
            return "1 = 1"
        if self.in_place:  # a new row with NULL in this key is listed too, but cannot be found
            known = " AND ".join(f"{alias}.{name} IS NOT NULL" for name in self._quoted(self.key))
            return f"{known} AND NOT {self.is_listed(alias)}"
        spared = f" AND NOT {self._is_spared(alias)}" if self._spared else ""
        return f"NOT {self.is_listed(alias)}{spared}"

    def gives_way(self, alias: str) -> str:
        """It is to be overwritten or deleted, so another row may have its unique values."""
        if not self.deletes:
            return self.is_listed(alias)
        if self._spared:
            return f"({self.is_listed(alias)} OR NOT {self._is_spared(alias)})"
        return "(1 = 1)"

    def stays(self, alias: str, columns: Sequence[str]) -> str | None:
        """It stays, and staging has no other values for these columns. None if no row can."""
        if self.replaces:
            return None
        if not (self.key and self.brings(columns)):
            spared = f" OR {self._is_spared(alias)}" if self._spared else ""
            return f"({self.is_listed(alias)}{spared})" if self.deletes else "1 = 1"
        if not self.deletes:
            return "1 = 1" if self.is_key(columns) else f"NOT {self.is_listed(alias)}"
        if self._spared:
            return f"{self._is_spared(alias)} AND NOT {self.is_listed(alias)}"
        return None

    # Statements

    def swap(self) -> bool:
        """Rename staging into the table's place, if that loses nothing."""
        staging = self._staging or existing(self.session, self.layout.staging)
        alike = self.table.managed and self.table.columns == staging.columns
        return alike and self._dialect.swap_tables(self.session, self.table, staging)

    def empty(self) -> str:
        """Not TRUNCATE, which blocks readers or shows them an empty table."""
        return f"DELETE FROM {self.rows}"

    def put(self, merges: bool) -> list[str]:
        """Bring the staged rows into the target. With `merges`, MERGE may do it."""
        dialect, names = self._dialect, ", ".join(self._quoted(self.written))
        if self._only_inserts:
            return [dialect.insert(self.name, names, f"SELECT {names} FROM {self.staged_rows}")]
        return list(self._keyed().upsert(deletes=False, merges=merges))

    @contextmanager
    def checking_put(self) -> Iterator[None]:
        """Around the statements of `put`, for a table with triggers."""
        assert self.triggers
        if self._only_inserts:
            if self.replaces:
                self.triggers.deleted()
            with self.triggers.inserting(self.staged_rows):
                yield
            return
        keyed = self._keyed()
        if keyed.cursor:  # a trigger may set it, so the rows that lose by it are noted first
            losers, key = self.scratch("losers", self.key), [column.name for column in self.key]
            names = self._dialect.names(key)
            self.session.run(self._dialect.insert(losers.quoted, names, keyed.outdated(None, key)))
            others = f"({names}) NOT IN (SELECT {names} FROM {losers.quoted})"
            keyed = replace(keyed, incoming=f"(SELECT * FROM {self.staged_rows} WHERE {others})")
        yield
        self.triggers.applied(keyed, deletes=False)

    def check_removed(self) -> None:
        """After the statement of `remove`."""
        if self.triggers:
            self.triggers.deleted(self.leaves(self.name) if self.replaces else self._to_remove())

    @property
    def _only_inserts(self) -> bool:
        return not self.key or (self.replaces and not self.in_place)

    def _keyed(self) -> KeyedStatements:
        cursor = None if self.replaces else self.matched.get(self.target.cursor or "")
        indexed = self.table.is_indexed([column.name for column in self.key])
        return KeyedStatements(
            dialect=self._dialect,
            table=self.rows,
            into=self.name,
            incoming=self.staged_rows,
            columns=self.written,
            key=self.key,
            cursor=cursor if cursor in self.written else None,
            repeats=False,
            distinct=True,
            indexed=indexed,
        )

    def reset_others(self) -> list[str]:
        """Give the columns that the stream lacks the values that they would have in new rows."""
        others = [c for c in self.table.columns if c.updatable and not c.computed]
        names = self._quoted(column for column in others if column not in self.written)
        defaults = ", ".join(f"{name} = DEFAULT" for name in names)
        return [f"UPDATE {self.rows} SET {defaults}"] if names else []

    def remove(self) -> str:
        """Delete or close the keys that the run did not bring."""
        if self.replaces or self.target.mode != "scd2":
            return f"DELETE FROM {self.rows} WHERE {self.leaves(self.name)}"
        versions = history(self._dialect, self.table, self.target.started_at)
        closing = f"{versions.valid_to} = {versions.now}"
        return f"UPDATE {self.rows} SET {closing} WHERE {self._to_remove()}"

    def spare(self, where: str) -> None:
        """Count the keys of these staged rows as present, even once they have left staging."""
        names = ", ".join(self._quoted(self.key))
        rows = f"SELECT {names} FROM {self.staged_rows} WHERE {where}"
        for table in self._spare_tables():
            self.session.run(self._dialect.insert(table.quoted, names, rows))

    def scratch(self, use: object, columns: Sequence[Column]) -> BatchTable:
        """A temporary table that lasts until `close`."""
        if use not in self._scratch:
            self._scratch[use] = BatchTable(self.session, columns)
            self._scratch[use].make()
        return self._scratch[use]

    def close(self) -> None:
        for table in self._scratch.values():
            table.close()

    def _protect_children(self, parents: pa.Table) -> None:
        columns = {name: bare(self.matched[name]) for name in self.target.parent_key}
        listed = self.scratch("parents", list(columns.values()))
        for batch in parents.to_batches():
            listed.add(values.fitting(self._dialect, batch, columns)[0].drop_null())
        same = " AND ".join(f"t.{name} = p.{name}" for name in self._quoted(columns.values()))
        key = self._quoted(self.key)
        rows = f"SELECT {', '.join(f't.{name}' for name in key)} FROM {listed.quoted} p"
        rows += f" JOIN {self.rows} t ON {same}"
        self.session.run(self._dialect.insert(self.staged_rows, ", ".join(key), rows))

    def _protect(self, keys: pa.Table) -> None:
        if len(keys.schema) < len(self.key):
            self._protect_children(keys)
            return
        key = list(map(bare, self.key))
        columns = dict(zip(self.target.stream.key, key, strict=True))
        names = (
            [t.name for t in self._spare_tables()] if self.brings_rows else [self.layout.staging]
        )
        for batch in keys.select(list(columns)).to_batches():
            # The others cannot be in the target.
            fitting = values.fitting(self._dialect, batch, columns)[0].drop_null()
            for name in names:
                self._dialect.load(self.session, name, key, fitting.columns)

    def _spare_tables(self) -> list[BatchTable]:
        tables = {of_parent: self.scratch(of_parent, self.key) for of_parent in (False, True)}
        self._spared = {of_parent: table.quoted for of_parent, table in tables.items()}
        return list(tables.values())

    def _is_spared(self, alias: str) -> str:
        names = self._quoted(self.key)
        key, table = ", ".join(f"{alias}.{name}" for name in names), self._spared[alias == PARENT]
        return f"(({key}) IN (SELECT {', '.join(names)} FROM {table}))"

    def _to_remove(self) -> str:
        if self.target.mode != "scd2":
            return self.leaves(self.name)
        versions = history(self._dialect, self.table, self.target.started_at)
        return f"{versions.valid_to} IS NULL AND {self.leaves(self.name)}"

    def _quoted(self, columns: Iterable[Column]) -> list[str]:
        return [self._dialect.quote(column.name) for column in columns]


def _among(names: Iterable[str], columns: Iterable[Column]) -> bool:
    return set(names) <= {column.name for column in columns}
