"""Writes another engine's tables for SQLite, which takes constraints only in CREATE TABLE."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from setu_migrate.schema.model import Column, Definition, Index, Part, Table
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import LeftOut, Step
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.target import Target
from setu_migrate.schema.types import sqlite as types


class SqliteTarget(Target):
    engine = "sqlite"
    parse_type = staticmethod(types.parse_type)
    type_sql = staticmethod(types.type_sql)

    def fit(self, tables: Sequence[Table], given: Collection[Place], probe: Probe) -> list[Table]:
        return [self._counted(table, probe) for table in tables]

    def _counted(self, table: Table, probe: Probe) -> Table:
        """Only an INTEGER PRIMARY KEY counts by itself."""
        key, indexes = table.primary_key, table.indexes
        counted = [c.name for c in table.columns if c.identity and c.type.kind == "integer"]
        chosen = next((name for name in counted if key and key.columns == (name,)), None)
        if counted and not chosen and probe.is_unique(table, counted[0]):
            chosen = counted[0]
            self.report.note(f"{table.name}.{chosen}", "is the primary key, so that it can count")
            indexes = (
                Index(None, "primary key", (Part(chosen),), ""),
                *(replace(each, kind="unique key") if each == key else each for each in indexes),
            )
        columns = []
        for column in table.columns:
            if column.name in counted and column.name != chosen:
                label, reason = f"{table.name}.{column.name}", "in SQLite only a primary key counts"
                self.report.leave("identity", label, reason, column.original)
                column = replace(column, identity=None)
            elif column.generated and key and column.name in key.columns:
                label, reason = f"{table.name}.{column.name}", "SQLite has none in a primary key"
                self.report.leave("generated column", label, reason, column.original)
                column = replace(column, generated=None)
            columns.append(replace(column, nullable=column.nullable and column.name != chosen))
        return replace(table, columns=tuple(columns), indexes=indexes)

    def scope(self, kind: str, table: Table) -> object:
        return "relation" if kind in ("unique key", "index") else table.name

    def definitions(self, table: Table, referred: bool) -> Iterator[Definition]:
        sql, name, key = self.sql, table.name, table.primary_key
        elements = [self._column(column) for column in table.columns]
        if key and not any(column.identity for column in table.columns):
            elements.append(f"PRIMARY KEY ({sql.names(part.column or '' for part in key.parts)})")
        elements += [
            f"CONSTRAINT {sql.quote(c.name or '')} CHECK ({c.expression})" for c in table.checks
        ]
        elements += map(sql.foreign_key, table.foreign_keys)
        yield Definition(
            "before", sql.relation_step("table", name, sql.create_table(name, elements))
        )
        for index in (each for each in table.indexes if each != key):
            whole = replace(index, parts=tuple(replace(part, prefix=None) for part in index.parts))
            drop, create = (
                f"DROP INDEX {sql.quote(index.name or '')}",
                sql.create_index(name, whole),
            )
            step = sql.table_step(index.kind, name, index.name or "", drop, create)
            refused = LeftOut(index.kind, f"{name}.{index.name}", "", index.original)
            # A foreign key is an error for as long as its parent lacks the key.
            early = referred and index.kind == "unique key" and index.columns
            yield Definition("before" if early else "after", replace(step, if_refused=refused))
        comments = [
            (str(name), table.comment),
            *((f"{name}.{c.name}", c.comment) for c in table.columns),
        ]
        for label, comment in comments:
            if comment:
                self.report.leave("comment", label, "SQLite has no comments", comment)
        if table.partitioning:
            reason = "SQLite has none, so its rows go to one table"
            self.report.leave("partitioning", name, reason, table.partitioning.original)
        for column in (each for each in table.columns if each.touched):
            yield Definition("last", self._touch(table, column))

    def _column(self, column: Column) -> str:
        name, type = self.sql.quote(column.name), column.type
        if column.identity:
            return f"{name} INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL"
        # A key that is spelled INTEGER would count by itself.
        text = f"{name} {'BIGINT' if column.declared == 'INTEGER' else column.declared}"
        text += " NOT NULL" * (not column.nullable)
        if column.generated:
            text += f" AS ({column.generated}) {'STORED' if column.stored else 'VIRTUAL'}"
        elif column.default:
            text += f" DEFAULT {column.default}"
        if type.kind == "enum":
            text += f" CHECK ({name} IN ({self.sql.literals(type.labels)}))"
        return text

    def _touch(self, table: Table, column: Column) -> Step:
        sql, own = self.sql, self.sql.quote(column.name)
        name = self.names.take("trigger", f"{table.name.name}_{column.name}_on_update")
        others = [sql.quote(each.name) for each in table.columns if not each.touched] or [own]
        old, new = (", ".join(f"{row}.{each}" for each in others) for row in ("OLD", "NEW"))
        form = f"%Y-%m-%d %H:%M:%{'f' if column.type.size else 'S'}{'+00:00' * column.type.zoned}"
        return sql.table_step(
            "trigger",
            table.name,
            name,
            f"DROP TRIGGER {sql.quote(name)}",
            f"CREATE TRIGGER {sql.quote(name)} AFTER UPDATE ON {sql.quote(table.name)}"
            f" WHEN NEW.{own} IS OLD.{own} AND ({old}) IS NOT ({new}) BEGIN"
            f" UPDATE {sql.quote(table.name)} SET {own} = strftime('{form}', 'now')"
            " WHERE _rowid_ = NEW._rowid_; END",
        )

    def view_statements(self, create: str, name: str, query: str) -> tuple[str, ...]:
        return (
            create,
            f"SELECT * FROM {name} LIMIT 0",
        )  # SQLite looks at a view only when it is read
