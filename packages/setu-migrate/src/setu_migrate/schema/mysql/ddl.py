"""Writes another engine's tables for MySQL."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from setu_migrate.schema.model import Column, Definition, ForeignKey, Index, Part, Table, Type
from setu_migrate.schema.mysql import limits
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import LeftOut, Name, Step
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.target import Target
from setu_migrate.schema.types import mysql as types
from setu_sql.connection import Connection
from setu_sql.mysql.server import Destination
from setu_sql.mysql.types import BINARY_COLLATIONS

SQL = Sql("mysql")


def index_step(table: Name, kind: str, name: str, clause: str) -> Step:
    alter = f"ALTER TABLE {SQL.quote(table)}"
    drop = f"{alter} DROP INDEX {SQL.quote(name)}"
    return SQL.table_step(kind, table, name, drop, f"{alter} ADD {clause}")


def foreign_key_step(table: Name, key: ForeignKey, clause: str, needs: tuple[str, ...]) -> Step:
    """The rows are checked by a query: left to check them, MySQL would copy the whole table."""
    alter, name = f"ALTER TABLE {SQL.quote(table)}", key.name or ""
    drop, add = f"{alter} DROP FOREIGN KEY {SQL.quote(name)}", f"{alter} ADD {clause}"
    step = SQL.table_step(
        "foreign key", table, name, drop, "SET SESSION foreign_key_checks = 0", add
    )
    orphans = SQL.orphans(table, key) if key.valid else None
    return replace(step, needs=needs, locks=tuple(sorted({table, key.parent})), orphans=orphans)


class MysqlTarget(Target):
    engine = "mysql"
    parse_type = staticmethod(types.parse_type)
    type_sql = staticmethod(types.type_sql)

    def inspect(self, connection: Connection) -> None:
        self._server = Destination.ask(connection)
        self._collation = BINARY_COLLATIONS[self._server.is_mariadb]
        self._collate = f"SET SESSION collation_connection = {self._collation}"

    def fit(self, tables: Sequence[Table], given: Collection[Place], probe: Probe) -> list[Table]:
        return [self._counted(table) for table in limits.fit(tables, given, probe, self.report)]

    def _counted(self, table: Table) -> Table:
        key = table.primary_key.columns[:1] if table.primary_key else ()
        counted = sorted((c for c in table.columns if c.identity), key=lambda c: c.name not in key)
        for column in counted[1:]:
            label, reason = f"{table.name}.{column.name}", "a MySQL table has only one"
            self.report.leave("identity", label, reason, column.original)
        columns = (replace(c, identity=None) if c in counted[1:] else c for c in table.columns)
        return replace(table, columns=tuple(columns))

    def scope(self, kind: str, table: Table) -> object:
        return "constraint" if kind in ("check", "foreign key") else table.name

    def definitions(self, table: Table, referred: bool) -> Iterator[Definition]:
        name, key = table.name, table.primary_key
        elements = [self._column(table, column) for column in table.columns]
        if key:
            elements.append(f"PRIMARY KEY ({SQL.parts(key)})")
        for column in table.columns:
            if column.identity and not (key and key.parts[0].column == column.name):
                called = self.names.take(name, f"{column.name}_counter")
                elements.append(f"KEY {SQL.quote(called)} ({SQL.quote(column.name)})")
        comment = self._comment(str(name), table.comment, 2048)
        create = (
            SQL.create_table(name, elements)
            + f" ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE={self._collation}"
            + f" COMMENT={SQL.literal(comment)}" * bool(comment)
            + self._partitions(table, referred)
        )
        yield Definition("before", SQL.relation_step("table", name, self._collate, create))
        for index in (each for each in table.indexes if each != key):
            yield from self._index(table, index)
        keys = [self._foreign_key(table, each) for each in table.foreign_keys]
        yield from (Definition("after", step) for step in keys)
        yield from self._checks(table, tuple(step.name for step in keys))

    def _comment(self, label: str, comment: str | None, most: int) -> str:
        if comment and (len(comment) > most or max(comment) > "\uffff"):
            reason = f"a MySQL comment holds {most} characters, and no emoji"
            self.report.leave("comment", label, reason, comment)
            return ""
        return comment or ""

    def _column(self, table: Table, column: Column) -> str:
        name, type = SQL.quote(column.name), column.type
        text, default = f"{name} {column.declared}", column.default
        if column.generated:
            text += f" AS ({column.generated}) {'STORED' if column.stored else 'VIRTUAL'}"
        if not (column.generated and self._server.is_mariadb):
            text += " NULL" if column.nullable and not column.identity else " NOT NULL"
        if default and types.RANDOM_UUID in default and not self._server.has_random_bytes:
            reason = "its UUIDs are made of the time, and can be guessed"
            self.report.leave(
                "default option", f"{table.name}.{column.name}", reason, column.original
            )
            default = default.replace(types.RANDOM_UUID, "uuid()")
        if default:
            if default.startswith("(CURRENT_TIMESTAMP(") and default.count("(") == 2:
                default = default[1:-1]
            wrapped = limits.is_long(type) and not default.startswith("(")
            text += f" DEFAULT ({default})" if wrapped else f" DEFAULT {default}"
        text += " AUTO_INCREMENT" * bool(column.identity)
        comment = self._comment(f"{table.name}.{column.name}", column.comment, 1000)
        if remark := " ".join(filter(None, (comment, types.meaning(type)))):
            text += f" COMMENT {SQL.literal(remark)}"
        if type.kind == "text" and type.labels:
            return f"{text} CHECK ({name} IN ({SQL.literals(type.labels)}))"
        return text + f" CHECK (char_length({name}) <= {type.limit})" * bool(type.limit)

    def _index(self, table: Table, index: Index) -> Iterator[Definition]:
        label, unique = f"{table.name}.{index.name}", index.kind != "index"
        kinds = [
            table.column(p.column).type if p.column else p.type or Type("text") for p in index.parts
        ]
        most, parts = limits.share(kinds), []
        for part, type in zip(index.parts, kinds, strict=True):
            value = SQL.quote(part.column) if part.column else part.expression
            wide = most and limits.width(type) > most
            if not part.column or (unique and index.where):
                wide = wide or limits.is_long_expression(type)
            if type.kind == "json" or (wide and not unique and not part.column):
                self.report.leave(
                    index.kind, label, "MySQL cannot index such values", index.original
                )
                return
            if self._server.is_mariadb and (not part.column or (unique and index.where)):
                self.report.leave(
                    index.kind, label, "MariaDB indexes no expression", index.original
                )
                return
            if wide and unique and not self._server.is_mariadb:  # which hashes by itself
                part = Part(None, value := f"unhex(sha2({value}, 256))")
                self.report.note(label, "holds a hash of values that are too long for MySQL's keys")
            elif wide and not unique:
                part = replace(part, prefix=min(255, (most or 0) // 4))
            if unique and index.where:  # rows outside it are NULL, and so never equal
                part = Part(None, f"CASE WHEN {index.where} THEN {value} END")
            parts.append(part)
        if index.where and not unique:
            self.report.note(label, "covers all rows, since MySQL has no partial index")
        listed = SQL.parts(replace(index, parts=tuple(parts)))
        clause = f"{'UNIQUE ' * unique}KEY {SQL.quote(index.name or '')} ({listed})"
        step = index_step(table.name, index.kind, index.name or "", clause)
        refused = LeftOut(index.kind, label, "", index.original)
        yield Definition("after", replace(step, sql=(self._collate, *step.sql), if_refused=refused))

    def _foreign_key(self, table: Table, key: ForeignKey) -> Step:
        label, actions = f"{table.name}.{key.name}", (key.on_delete, key.on_update)
        required = not all(table.column(name).nullable for name in key.columns)
        barred = ("DEFERRABLE", "SET DEFAULT", *["SET NULL"] * required)
        if lost := [each for each in (key.deferral, *actions) if each.startswith(barred)]:
            reason = f"the foreign key is carried without {', '.join(lost)}, which MySQL refuses"
            self.report.leave("foreign key option", label, reason, key.original)
        on_delete, on_update = ("NO ACTION" if each in lost else each for each in actions)
        key = replace(key, deferral="", on_delete=on_delete, on_update=on_update)
        step = foreign_key_step(table.name, key, SQL.foreign_key(key), ())
        return replace(step, if_refused=LeftOut("foreign key", label, "", key.original))

    def _checks(self, table: Table, needs: tuple[str, ...]) -> Iterator[Definition]:
        barred = [column.name for column in table.columns if column.identity]
        for key in table.foreign_keys:
            if key.on_delete == "SET NULL" or key.on_update in ("SET NULL", "CASCADE"):
                barred += key.columns
        alter = f"ALTER TABLE {SQL.quote(table.name)}"
        for check in table.checks:
            name, label = check.name or "", f"{table.name}.{check.name}"
            if column := next((each for each in barred if SQL.quote(each) in check.expression), ""):
                reason = f"MySQL allows none on {column}, which it counts or a foreign key changes"
                self.report.leave("check", label, reason, check.original)
                continue
            add = f"{alter} ADD CONSTRAINT {SQL.quote(name)} CHECK ({check.expression})"
            drop = f"{alter} DROP CONSTRAINT {SQL.quote(name)}"
            step = SQL.table_step("check", table.name, name, drop, self._collate, add)
            refused = LeftOut("check", label, "", check.original)
            yield Definition("after", replace(step, needs=needs, if_refused=refused))

    def _partitions(self, table: Table, referred: bool) -> str:
        given = table.partitioning
        if given is None:
            return ""
        keyed = all(
            given.column in index.columns for index in table.indexes if index.kind != "index"
        )
        if referred or table.foreign_keys:
            reason = "MySQL allows none with foreign keys, so its rows go to one table"
        elif not given.method or not keyed or limits.is_long(table.column(given.column).type):
            reason = "MySQL has no equal of it, so its rows go to one table"
        else:
            form = {"range": " VALUES LESS THAN ({})", "list": " VALUES IN ({})", "hash": ""}
            listed = ",\n  ".join(
                f"PARTITION {SQL.quote(each.name)}"
                + form[given.method].format(", ".join(each.values) or "MAXVALUE")
                for each in given.partitions
            )
            method = "KEY" if given.method == "hash" else f"{given.method.upper()} COLUMNS"
            return f"\nPARTITION BY {method} ({SQL.quote(given.column)}) (\n  {listed}\n)"
        self.report.leave("partitioning", table.name, reason, given.original)
        return ""

    def view_statements(self, create: str, name: str, query: str) -> tuple[str, ...]:
        """MySQL looks at a view's grouping only when it is read, and in the reader's mode."""
        strict = "SET SESSION sql_mode = concat(@@sql_mode, ',ONLY_FULL_GROUP_BY')"
        trial = (
            () if self._server.is_mariadb else (strict, f"PREPARE trial FROM {SQL.literal(query)}")
        )
        return self._collate, *trial, create
