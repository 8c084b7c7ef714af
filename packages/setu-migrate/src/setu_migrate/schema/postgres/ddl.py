"""Writes another engine's tables for Postgres."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import setu
from setu_migrate.schema.model import Column, Definition, Index, Partitioning, Table, Type
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import LeftOut, Name, Step
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.target import Target
from setu_migrate.schema.types import postgres as types
from setu_sql.connection import Connection, rows

_ENTRY_CHARACTERS = 600
"""So many fit in an index entry, whatever they are."""


class PostgresTarget(Target):
    engine = "postgres"
    reserved_columns = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
    parse_type = staticmethod(types.parse_type)

    def inspect(self, connection: Connection) -> None:
        [(self.namespace,)] = rows(connection, "SELECT current_schema()")
        if self.namespace is None:
            raise setu.ConfigError(
                "the destination's search_path names no schema that its user may use; make one, "
                "or grant USAGE and CREATE on one"
            )
        self._enums: dict[tuple[str | None, tuple[str, ...]], Name] = {}
        self._made: set[Name] = set()

    def type_sql(self, type: Type) -> str:
        return self.sql.quote(self._enum(type)) if type.kind == "enum" else types.type_sql(type)

    def _enum(self, type: Type) -> Name:
        key = type.name, type.labels
        if key not in self._enums:
            name = self.names.take("relation", type.name or "", f"{type.name}_enum")
            self._enums[key] = Name(self.namespace, name)
        return self._enums[key]

    def fit(self, tables: Sequence[Table], given: Collection[Place], probe: Probe) -> list[Table]:
        def fitted(column: Column) -> Column:
            long = column.type.kind == "enum" and any(
                len(e.encode()) > 63 for e in column.type.labels
            )
            return replace(column, type=replace(column.type, kind="text")) if long else column

        return [replace(table, columns=tuple(map(fitted, table.columns))) for table in tables]

    def scope(self, kind: str, table: Table) -> object:
        return table.name if kind in ("check", "foreign key") else "relation"

    def definitions(self, table: Table, referred: bool) -> Iterator[Definition]:
        sql, name, quoted = self.sql, table.name, self.sql.quote(table.name)
        enums = {self._enum(c.type): c.type for c in table.columns if c.type.kind == "enum"}
        for enum in (each for each in enums if each not in self._made):
            self._made.add(enum)
            yield Definition("before", self._enum_step(enum, enums[enum].labels))
        partitioned, partitions = self._partitions(table)
        comments = [(f"TABLE {quoted}", table.comment)]
        comments += [(f"COLUMN {quoted}.{sql.quote(c.name)}", c.comment) for c in table.columns]
        referring = {column for key in table.foreign_keys for column in key.columns}
        columns = (self._column(each, each.name in referring) for each in table.columns)
        step = sql.relation_step(
            "table",
            name,
            sql.create_table(name, columns) + partitioned,
            *partitions,
            *(f"COMMENT ON {what} IS {sql.literal(text)}" for what, text in comments if text),
        )
        yield Definition("before", replace(step, needs=tuple(f"enum {each}" for each in enums)))
        for index in table.indexes:
            yield Definition("after", self._index(table, index))
        for check in table.checks:
            body = f"CONSTRAINT {sql.quote(check.name or '')} CHECK ({check.expression})"
            refused = LeftOut("check", f"{name.name}.{check.name}", "", check.original)
            step = self._constraint("check", name, check.name, body)
            yield Definition("after", replace(step, if_refused=refused))
        for key in table.foreign_keys:
            body = sql.foreign_key(key) + " NOT VALID" * (not key.valid)
            step = self._constraint("foreign key", name, key.name, body)
            refused = LeftOut("foreign key", f"{name.name}.{key.name}", "", key.original)
            locks = tuple(sorted({name, key.parent}))
            yield Definition("after", replace(step, locks=locks, if_refused=refused))
        if any(column.touched for column in table.columns):
            yield Definition("last", self._touch(table))

    def _enum_step(self, name: Name, labels: tuple[str, ...]) -> Step:
        quoted, listed = self.sql.quote(name), self.sql.literals(labels)
        return Step(
            f"enum {name}",
            "enum",
            (f"CREATE TYPE {quoted} AS ENUM ({listed})",),
            f"SELECT 1 FROM pg_enum WHERE enumtypid = to_regtype({self.sql.literal(quoted)})"
            f" HAVING array_agg(enumlabel::text ORDER BY enumsortorder) = ARRAY[{listed}]",
            drop=(f"DROP TYPE {quoted}",),
        )

    def _column(self, column: Column, refers: bool) -> str:
        name, type = self.sql.quote(column.name), column.type
        text = f"{name} {column.declared}" + " NOT NULL" * (not column.nullable)
        if column.identity:
            return f"{text} GENERATED BY DEFAULT AS IDENTITY"
        if column.generated:
            text += f" GENERATED ALWAYS AS ({column.generated}) STORED"
        elif column.default:
            text += f" DEFAULT {column.default}"
        labels = self.sql.literals(type.labels)
        if type.kind == "set":
            return f"{text} CHECK (string_to_array({name}, ',') <@ ARRAY[{labels}])"
        if type.kind == "text" and labels:
            return f"{text} CHECK ({name} IN ({labels}))"
        return text + f" CHECK ({name} >= 0)" * (type.unsigned and not refers)

    def _constraint(self, kind: str, table: Name, name: str | None, body: str) -> Step:
        alter = f"ALTER TABLE {self.sql.quote(table)}"
        drop = f"{alter} DROP CONSTRAINT {self.sql.quote(name or '')}"
        return self.sql.table_step(kind, table, name or "", drop, f"{alter} ADD {body}")

    def _index(self, table: Table, index: Index) -> Step:
        name, parts = index.name or "", []
        for part in index.parts:
            size = table.column(part.column).type.size if part.column else None
            if part.prefix and index.kind == "index" and (size or 9999) > _ENTRY_CHARACTERS:
                cut = f"substr({self.sql.quote(part.column or '')}, 1, {part.prefix})"
                part = replace(part, column=None, expression=cut)
                self.report.note(f"{table.name.name}.{name}", f"is an index of {cut}")
            parts.append(replace(part, prefix=None))
        index = replace(index, parts=tuple(parts))
        ascending = index.columns and not any(part.descending for part in parts)
        if index.kind == "primary key" or (index.kind == "unique key" and ascending):
            word = "PRIMARY KEY" if index.kind == "primary key" else "UNIQUE"
            body = f"CONSTRAINT {self.sql.quote(name)} {word} ({self.sql.names(index.columns)})"
            return self._constraint(index.kind, table.name, name, body)
        drop = f"DROP INDEX {self.sql.quote(Name(self.namespace, name))}"
        create = self.sql.create_index(table.name, index)
        refused = LeftOut(index.kind, f"{table.name.name}.{name}", "", index.original)
        return replace(
            self.sql.table_step(index.kind, table.name, name, drop, create),
            locks=(),
            if_refused=refused,
        )

    def _partitions(self, table: Table) -> tuple[str, list[str]]:
        given = table.partitioning
        if given is None:
            return "", []
        column = table.column(given.column) if given.method else None
        keyed = all(
            given.column in index.columns for index in table.indexes if index.kind != "index"
        )
        if (
            not column
            or column.generated
            or not keyed
            or (given.method == "range" and column.nullable)
        ):
            reason = "Postgres has no equal of it, so its rows go to one table"
            self.report.leave("partitioning", table.name.name, reason, given.original)
            return "", []
        statements = []
        for partition, bound in zip(given.partitions, _bounds(given), strict=True):
            name = Name(
                self.namespace, self.names.take("relation", f"{table.name.name}_{partition.name}")
            )
            of = f"PARTITION OF {self.sql.quote(table.name)}"
            statements.append(f"CREATE TABLE {self.sql.quote(name)} {of} FOR VALUES {bound}")
        return (
            f" PARTITION BY {str(given.method).upper()} ({self.sql.quote(column.name)})",
            statements,
        )

    def _touch(self, table: Table) -> Step:
        """As MySQL does it: when a row changes, and the statement has not set the column."""
        sql, name = self.sql, self.names.take("routine", f"{table.name.name}_on_update")
        function = sql.quote(Name(self.namespace, name))
        plain = [sql.quote(column.name) for column in table.columns if not column.generated]
        old, new = (", ".join(f"{row}.{each}" for each in plain) for row in ("OLD", "NEW"))
        body = "".join(
            f"  IF NEW.{c} IS NOT DISTINCT FROM OLD.{c} THEN"
            f" NEW.{c} := CURRENT_TIMESTAMP; END IF;\n"
            for c in (sql.quote(column.name) for column in table.columns if column.touched)
        )
        code = sql.literal(f"\nBEGIN\n{body}  RETURN NEW;\nEND")
        return sql.table_step(
            "trigger",
            table.name,
            name,
            f"DROP FUNCTION {function}() CASCADE",
            f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS {code}",
            f"CREATE TRIGGER {sql.quote(name)} BEFORE UPDATE ON {sql.quote(table.name)}"
            f" FOR EACH ROW WHEN (ROW({old})::text <> ROW({new})::text)"
            f" EXECUTE FUNCTION {function}()",
        )


def _bounds(partitioning: Partitioning) -> Iterator[str]:
    start = "MINVALUE"
    for at, partition in enumerate(partitioning.partitions):
        values = ", ".join(partition.values) or "MAXVALUE"
        if partitioning.method == "hash":
            yield f"WITH (MODULUS {len(partitioning.partitions)}, REMAINDER {at})"
        else:
            yield (
                f"IN ({values})"
                if partitioning.method == "list"
                else f"FROM ({start}) TO ({values})"
            )
        start = values
