"""Reads a SQLite file's schema, and the statements that make it again."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import pairwise

from setu_migrate.schema import model
from setu_migrate.schema.model import Definition, Phase, Schema, Table, View, Wanted
from setu_migrate.schema.plan import Counter, LeftOut, Name, Step
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.sqlite.tables import parse_table
from setu_migrate.schema.words import words
from setu_sql.connection import Connection, rows
from setu_sql.schema import MARK

SQL = Sql("sqlite")
# Shadow tables are the insides of virtual ones.
_OBJECTS = r"""
SELECT coalesce(l.type, m.type), m.name, m.tbl_name, m.sql FROM sqlite_master m
LEFT JOIN pragma_table_list l ON l.schema = 'main' AND l.name = m.name AND m.type = 'table'
WHERE m.sql IS NOT NULL AND m.name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY m.rowid
"""


def read(connection: Connection, wanted: Wanted) -> Schema:
    return _Reader(connection, wanted).schema()


class _Reader:
    def __init__(self, connection: Connection, wanted: Wanted) -> None:
        self.connection = connection
        self.objects: list[tuple[str, str, str, str]] = rows(connection, _OBJECTS)
        relations = [each for each in self.objects if each[0] in ("table", "view", "virtual")]
        self.chosen = {
            n.lower(): (kind, n, sql) for kind, n, _, sql in relations if wanted(Name(None, n))
        }
        self.missing = {n.lower(): n for _, n, *_ in relations if n.lower() not in self.chosen}
        self.definitions: list[Definition] = []
        self.native: list[LeftOut] = []
        self.left_out: list[LeftOut] = []

    def schema(self) -> Schema:
        tables = list(self.tables())
        parents = {key.parent.name.lower() for table in tables for key in table.foreign_keys}
        for name, on, sql in self.of_tables("index"):
            kind = "unique key" if words("sqlite", sql).key(1) == "UNIQUE" else "index"
            step = SQL.table_step(kind, on, name, f"DROP INDEX {SQL.quote(name)}", sql)
            # A foreign key is an error for as long as its parent lacks the key.
            self.define(
                "before" if kind != "index" and on.name.lower() in parents else "after", step
            )
        views = tuple(self.views())
        for name, on, sql in self.of_tables("trigger"):
            if lacking := sorted(_mentioned(sql) & self.missing.keys()):
                self.left_out.append(
                    model.unselected("trigger", name, self.missing[lacking[0]], sql)
                )
            else:
                drop = f"DROP TRIGGER {SQL.quote(name)}"
                self.define("last", SQL.table_step("trigger", on, name, drop, sql))
                self.native.append(model.native_only("trigger", name, sql))
        for pragma in ("user_version", "application_id"):
            if value := rows(self.connection, f"PRAGMA {pragma}")[0][0]:
                setting = f"PRAGMA {pragma} = {value:d}"
                self.define("after", Step(f"setting {pragma}", "setting", (setting,)))
                self.native.append(model.native_only("setting", pragma, setting))
        known = {table.name.name.lower(): table for table in tables}
        tables = [_with_parents(table, known, self.native) for table in tables]
        counters = (
            Counter(table.name, table.name, column.name)
            for table in tables
            for column in table.columns
            if column.identity
            and "AUTOINCREMENT" in _keywords(self.chosen[table.name.name.lower()][2])
        )
        return Schema(
            "sqlite",
            tuple(tables),
            views,
            tuple(self.definitions),
            tuple(counters),
            tuple(self.native),
            tuple(self.left_out),
        )

    def define(self, phase: Phase, step: Step) -> None:
        if step.kind not in ("table", "unique key"):
            refused = LeftOut(step.kind, step.name.partition(" ")[2], "", step.sql[0])
            step = replace(step, if_refused=refused)
        self.definitions.append(Definition(phase, step))

    def of_tables(self, wanted: str) -> Iterator[tuple[str, Name, str]]:
        for kind, name, table, sql in self.objects:
            own = name.startswith("_setu_") or table.lower() in self.missing
            if kind == wanted and not own and table.lower() in self.chosen:
                yield name, Name(None, self.chosen[table.lower()][1]), sql

    def tables(self) -> Iterator[Table]:
        for kind, name, sql in self.chosen.values():
            statement = self.virtual(name, sql) if kind == "virtual" else sql
            if kind != "view" and statement:
                statement = MARK.sub("", statement)
                table, particulars = parse_table(self.connection, name, statement)
                self.native += particulars
                self.define("before", SQL.relation_step("table", table.name, statement))
                yield table

    def virtual(self, name: str, sql: str) -> str | None:
        """The statement of a plain table for its rows, if it has rows of its own."""
        said, quoted = words("sqlite", sql), SQL.quote(name)
        settings = said[-1].items() if said.after("USING").key(0).startswith("FTS") else []
        content = next((s[-1].name for s in settings if s.cut(0, 2).has("CONTENT =")), None)
        if content and content.lower() in self.chosen:  # an index of another table
            rebuild = f"INSERT INTO {quoted} ({quoted}) VALUES ('rebuild')"
            step = SQL.relation_step("index", Name(None, name), sql, rebuild)
            self.define("after", step)
            self.native.append(model.native_only("index", name, sql))
            return None
        self.missing[name.lower()] = name
        try:
            columns = rows(self.connection, "SELECT name FROM pragma_table_info(?)", name)
        except sqlite3.OperationalError:  # its module is not loaded
            columns = []
        plain = content is None and bool(columns)
        reason = "its rows go to a plain table" if plain else "its rows cannot be read"
        self.left_out.append(LeftOut("virtual table", name, reason, sql))
        return (
            SQL.create_table(Name(None, name), (SQL.quote(c) for (c,) in columns))
            if plain
            else None
        )

    def views(self) -> Iterator[View]:
        reads, columns = {}, {}
        for key, (kind, name, sql) in self.chosen.items():
            if kind != "view":
                continue
            try:
                columns[key] = rows(self.connection, "SELECT name FROM pragma_table_info(?)", name)
                reads[key] = sorted(_read_by(self.connection, name) - {key})
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                # It may call a function that its application defines.
                self.define("after", SQL.relation_step("view", Name(None, name), sql))
                self.native.append(LeftOut("view", name, f"Setu cannot run it: {error}", sql))
        for key in (key for key in TopologicalSorter(reads).static_order() if key in reads):
            _, name, sql = self.chosen[key]
            if needed := next((each for each in reads[key] if each in self.missing), None):
                self.left_out.append(model.unselected("view", name, self.missing[needed], sql))
                self.missing[key] = name
            else:
                self.define("after", SQL.relation_step("view", Name(None, name), sql))
                query = words("sqlite", sql).after("AS").text
                yield View(Name(None, name), tuple(c for (c,) in columns[key]), query, sql)


def _keywords(sql: str) -> set[str]:
    return {word.text.upper() for word in words("sqlite", sql).flat()}


def _mentioned(sql: str) -> set[str]:
    """The names that stand where a statement names a table."""
    tokens = words("sqlite", sql).flat()
    return {
        token.name.lower()
        for before, token in pairwise(tokens)
        if before.text.upper() in ("FROM", "JOIN", "INTO", "UPDATE", "ON")
    }


def _read_by(connection: Connection, view: str) -> set[str]:
    """The tables and views that SQLite consults as it compiles a query of this view."""
    seen: set[str] = set()

    def note(action: int, table: str | None, _: object, __: object, within: str | None) -> int:
        names = table if action == sqlite3.SQLITE_READ else None, within
        seen.update(name.lower() for name in names if name)
        return sqlite3.SQLITE_OK

    connection.set_authorizer(note)
    try:
        rows(connection, f"EXPLAIN SELECT * FROM {SQL.quote(view)}")
    finally:
        connection.set_authorizer(None)
    return seen


def _with_parents(table: Table, known: dict[str, Table], native: list[LeftOut]) -> Table:
    """A foreign key may spell its parent in any case, and leave out the columns of its key."""
    keys = []
    for key in table.foreign_keys:
        parent = known.get(key.parent.name.lower())
        spelled = {c.name.lower(): c.name for c in parent.columns} if parent else {}
        primary = parent.primary_key.columns if parent and parent.primary_key else ()
        referred = tuple(spelled.get(name.lower(), "") for name in key.parent_columns) or primary
        if parent and all(referred) and len(referred) == len(key.columns):
            keys.append(replace(key, parent=parent.name, parent_columns=referred))
        else:
            label = f"{table.name}.{key.name or '_'.join(key.columns)}"
            native.append(model.unselected("foreign key", label, key.parent, key.original))
    return replace(table, foreign_keys=tuple(keys))
