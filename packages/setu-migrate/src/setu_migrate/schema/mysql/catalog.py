"""Reads a MySQL database's schema, and the statements that make it again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from graphlib import TopologicalSorter

import pymysql

from setu_migrate.schema import model
from setu_migrate.schema.model import Definition, Phase, Schema, Table, View, Wanted
from setu_migrate.schema.mysql import tables as parsing
from setu_migrate.schema.mysql.ddl import foreign_key_step, index_step
from setu_migrate.schema.mysql.privileges import privileges
from setu_migrate.schema.plan import Counter, LeftOut, Name, Step
from setu_migrate.schema.sql import Sql
from setu_migrate.schema.words import Words, words
from setu_sql.connection import Connection, rows

SQL = Sql("mysql")
_RELATIONS = """
SELECT table_name, table_type = 'VIEW' FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_type <> 'SEQUENCE' ORDER BY table_name
"""
# Only MariaDB has these.
_UNCARRIED = """
SELECT table_name, table_type FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_type IN ('SEQUENCE', 'SYSTEM VERSIONED') ORDER BY 1
"""
_COLUMNS = """
SELECT table_name, column_name, collation_name FROM information_schema.columns
WHERE table_schema = DATABASE() ORDER BY table_name, ordinal_position
"""
_ROUTINES = """
SELECT LOWER(routine_type), routine_name FROM information_schema.routines
WHERE routine_schema = DATABASE() ORDER BY 1, 2
"""
_TRIGGERS = """
SELECT trigger_name, event_object_table FROM information_schema.triggers
WHERE trigger_schema = DATABASE() ORDER BY event_object_table, action_order, trigger_name
"""
_EVENTS = """
SELECT event_name FROM information_schema.events WHERE event_schema = DATABASE() ORDER BY 1
"""
_GRANTS = """
SELECT grantee, '*', privilege_type FROM information_schema.schema_privileges
WHERE DATABASE() LIKE table_schema
UNION ALL SELECT grantee, table_name, privilege_type FROM information_schema.table_privileges
WHERE table_schema = DATABASE()
UNION ALL SELECT grantee, table_name, CONCAT(privilege_type, ' (', column_name, ')')
FROM information_schema.column_privileges WHERE table_schema = DATABASE() ORDER BY 1, 2, 3
"""
_EXISTS = {
    "event": "SELECT 1 FROM information_schema.events"
    " WHERE event_schema = DATABASE() AND event_name = {name}",
    "routine": "SELECT 1 FROM information_schema.routines WHERE routine_schema = DATABASE()"
    " AND routine_name = {name} AND routine_type = {kind}",
}
_DENIED = (1044, 1142, 1143, 1227)
# MySQL shows no sign of these to a user who has none of the privileges.
_HIDDEN = {
    "trigger": ("TRIGGER",),
    "event": ("EVENT",),
    "routine": ("EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE"),
}


def read(connection: Connection, wanted: Wanted) -> Schema:
    rows(connection, "SET SESSION sql_mode = '', sql_quote_show_create = 1")
    return _Reader(connection, wanted).schema()


class _Reader:
    def __init__(self, connection: Connection, wanted: Wanted) -> None:
        self.connection = connection
        [(self.database,)] = rows(connection, "SELECT DATABASE()")
        self.is_view = {
            name: bool(is_view)
            for name, is_view in rows(connection, _RELATIONS)
            if wanted(Name(None, name))
        }
        self.columns: dict[str, dict[str, str]] = defaultdict(dict)
        for table, column, collation in rows(connection, _COLUMNS):
            self.columns[table][column] = collation
        self.definitions: list[Definition] = []
        self.indexes: dict[Name, list[str]] = defaultdict(list)
        self.native: list[LeftOut] = []
        self.left_out: list[LeftOut] = []

    def schema(self) -> Schema:
        tables = [self.table(name) for name, is_view in self.is_view.items() if not is_view]
        tables = [self.foreign_keys(table) for table in tables]
        self.programs()
        views = tuple(self.views())
        self.grants()
        for name, type in rows(self.connection, _UNCARRIED):
            text = rows(self.connection, f"SHOW CREATE TABLE {SQL.quote(name)}")[0][1]
            kind = "sequence" if type == "SEQUENCE" else "history"
            self.left_out.append(LeftOut(kind, name, "Setu does not carry this of MariaDB", text))
        counters = (
            Counter(t.name, t.name, c.name) for t in tables for c in t.columns if c.identity
        )
        return Schema(
            "mysql",
            tuple(tables),
            views,
            tuple(self.definitions),
            tuple(counters),
            tuple(self.native),
            tuple(self.left_out),
        )

    def table(self, plain: str) -> Table:
        name = Name(None, plain)
        statement = rows(self.connection, f"SHOW CREATE TABLE {SQL.quote(name)}")[0][1]
        table = parsing.parse_table(name, statement, self.columns[plain])
        said = words("mysql", statement)
        body, collation = said.group(), said.after("COLLATE =").key(0)
        counted = {column.name for column in table.columns if column.identity}
        # InnoDB orders the rows by the first key, and an auto-increment column must begin one.
        first = next((i for i in table.indexes if i.parts[0].column in counted), None)
        key = table.copy_to(name).key
        kept, later = [], []
        for element, text in zip(body.items(), _lines(body.items(), collation), strict=True):
            index = parsing.parse_index(element) if parsing.is_index(element) else None
            if index and index.name and index != first and not (key and index.columns == key):
                later.append((index, index.name, text))
            elif not parsing.is_foreign_key(element):
                kept.append(text)
        # The counter moves, and is set after the load.
        options = re.sub(r" AUTO_INCREMENT=\d+", "", statement[body.end :], count=1)
        options = re.sub(r" COMMENT='Made by Setu \([^']*'", "", options, count=1)
        if said.after("ENGINE =").key(0) != "INNODB":
            reason = "the table becomes InnoDB, which alone can take rows back after a crash"
            self.left_out.append(LeftOut("storage engine", plain, reason, options.strip()))
            options = re.sub(r"ENGINE ?= ?\w+", "ENGINE=InnoDB", options)
            options = re.sub(r" (ROW_FORMAT|PAGE_CHECKSUM|TRANSACTIONAL)=\w+", "", options)
            kept += [f"KEY ({SQL.names(counted)})"] * bool(counted and not first)
        made = SQL.relation_step("table", name, SQL.create_table(name, kept) + options)
        self.definitions.append(Definition("before", made))
        for index, called, text in later:
            step = index_step(name, index.kind, called, text)
            self.definitions.append(Definition("after", step))
            self.indexes[name].append(step.name)
        for column in table.columns:
            own, label = words("mysql", column.original), f"{name}.{column.name}"
            for option in filter(own.has, ("INVISIBLE", "ZEROFILL", "SRID")):
                self.native.append(model.native_only(f"{option} option", label, column.original))
        return table

    def foreign_keys(self, table: Table) -> Table:
        kept = []
        for key in table.foreign_keys:
            label, parent = f"{table.name}.{key.name}", key.parent
            if parent.namespace or parent.name not in self.is_view:
                self.left_out.append(model.unselected("foreign key", label, parent, key.original))
                continue
            spelled = {column.lower(): column for column in self.columns[parent.name]}
            key = replace(key, parent_columns=tuple(spelled[c.lower()] for c in key.parent_columns))
            kept.append(key)
            indexes = tuple(dict.fromkeys(self.indexes[table.name] + self.indexes[parent]))
            step = foreign_key_step(table.name, key, key.original, indexes)
            self.definitions.append(Definition("after", step))
        return replace(table, foreign_keys=tuple(kept))

    def views(self) -> Iterator[View]:
        views = (name for name, is_view in self.is_view.items() if is_view)
        shown = {name: each for name in views if (each := self.show("view", name, 1, "SHOW VIEW"))}
        statements = {name: self.portable(each[1]) for name, each in shown.items()}
        reads = {
            name: sorted(_sources(statement) & self.columns.keys() - {name})
            for name, statement in statements.items()
        }
        made = {name for name, view in self.is_view.items() if not view}
        for plain in (name for name in TopologicalSorter(reads).static_order() if name in reads):
            name, statement = Name(None, plain), statements[plain]
            if missing := next((each for each in reads[plain] if each not in made), None):
                self.left_out.append(model.unselected("view", name, missing, statement))
                continue
            made.add(plain)
            needs = tuple(f"view {each}" for each in reads[plain] if each in reads)
            step = SQL.relation_step("view", name, _collating(shown[plain][3]), statement)
            self.define("after", replace(step, needs=needs))
            query = words("mysql", statement).after("AS")
            checked = query.has("CHECK OPTION")
            yield View(
                name,
                tuple(self.columns[plain]),
                query.cut(0, -4 if checked else None).text,
                statement,
                particulars=("WITH CHECK OPTION",) * checked,
            )

    def programs(self) -> None:
        for kind, name in rows(self.connection, _ROUTINES):
            if shown := self.show(kind, name, 2, "SHOW_ROUTINE"):
                exists = _EXISTS["routine"].format(
                    name=SQL.literal(name), kind=SQL.literal(kind.upper())
                )
                self.program("before", Step(f"{kind} {name}", kind, (), exists), shown)
        previous: dict[str, tuple[str, ...]] = {}  # they fire in the order of their creation
        for name, table in rows(self.connection, _TRIGGERS):
            if table in self.is_view and (shown := self.show("trigger", name, 2, "TRIGGER")):
                on = Name(None, table)
                exists, needs = SQL.exists("trigger", on, name), previous.get(table, ())
                step = Step(f"trigger {name}", "trigger", (), exists, on, needs, (on,))
                self.program("last", step, shown)
                previous[table] = (step.name,)
        for (name,) in rows(self.connection, _EVENTS):
            if shown := self.show("event", name, 3, "EVENT"):
                zone = f"SET SESSION time_zone = {SQL.literal(shown[2])}"
                exists = _EXISTS["event"].format(name=SQL.literal(name))
                step = Step(f"event {name}", "event", (zone,), exists)
                self.program("last", step, shown[:2] + shown[3:])

    def program(self, phase: Phase, step: Step, shown: tuple[str, ...]) -> None:
        name, sql_mode, text, _, collation, *_ = shown
        statement, mode = self.portable(text), f"SET SESSION sql_mode = {SQL.literal(sql_mode)}"
        sql = *step.sql, _collating(collation), mode, statement
        drop = f"DROP {step.kind.upper()} {SQL.quote(name)}"
        self.define(phase, replace(step, sql=sql, drop=(drop,)))
        self.native.append(model.native_only(step.kind, name, statement))

    def define(self, phase: Phase, step: Step) -> None:
        refused = LeftOut(step.kind, step.name.partition(" ")[2], "", step.sql[-1])
        self.definitions.append(Definition(phase, replace(step, if_refused=refused)))

    def show(self, kind: str, name: str, place: int, privilege: str) -> tuple[str, ...] | None:
        try:
            shown = rows(self.connection, f"SHOW CREATE {kind.upper()} {SQL.quote(name)}")[0]
            if shown[place]:
                return tuple(shown)
        except pymysql.Error as error:
            if error.args[0] not in _DENIED:
                raise
        reason = f"the source's user may not read its definition; grant it {privilege}"
        self.left_out.append(LeftOut(kind, name, reason, ""))
        return None

    def portable(self, statement: str) -> str:
        """Without its DEFINER, and without this database's name before those of its objects."""
        said = words("mysql", statement)
        head = said.until("VIEW", "TRIGGER", "FUNCTION", "PROCEDURE", "EVENT")
        cuts = []
        if (at := head.find("DEFINER =")) is not None:
            cuts.append((said[at - 2].start, said[at + 3].start))
        tokens = Words(said.flat())
        ambiguous = self.database in self.columns  # a table has the same name
        for at, token in enumerate(tokens[:-2]):
            if token.name == self.database and tokens.key(at + 1) == "." != tokens.key(at - 1):
                own = tokens[at + 2].name in self.columns.get(self.database, ())
                if not (ambiguous and own):
                    cuts.append((token.start, tokens[at + 2].start))
        for start, end in reversed(cuts):
            statement = statement[:start] + statement[end:]
        return statement

    def grants(self) -> None:
        granted = defaultdict(list)
        for user, table, privilege in rows(self.connection, _GRANTS):
            if table == "*" or table in self.is_view:
                granted[user, table].append(privilege)
        for (user, table), given in granted.items():
            place = f"{SQL.quote(self.database)}.{table if table == '*' else SQL.quote(table)}"
            text = f"GRANT {', '.join(given)} ON {place} TO {user}"
            self.left_out.append(model.grant(f"{user} on {self.database}.{table}", text))
        held = privileges(self.connection)
        for kind, needed in _HIDDEN.items():
            if held.isdisjoint((*needed, "ALL PRIVILEGES")):
                reason = f"the source's user cannot see if there are any; grant it {needed[0]}"
                self.left_out.append(LeftOut(kind, f"any in {self.database}", reason, ""))


def _sources(view: str) -> set[str]:
    """The server writes each table of a view after FROM or JOIN."""
    tokens = Words(words("mysql", view).flat())
    return {
        token.name
        for at, token in enumerate(tokens)
        if tokens.key(at - 1) in ("FROM", "JOIN", "STRAIGHT_JOIN") and tokens.key(at + 1) != "."
    }


def _collating(collation: str) -> str:
    return f"SET SESSION collation_connection = {SQL.literal(collation)}"


def _lines(elements: list[Words], collation: str) -> Iterator[str]:
    """Each element's text, with the end of a /*!80023 comment */ that closes it."""
    for element in elements:
        text, at = element.text, element.find("COLLATE")
        if at and element.key(at) == collation and not element.has("CHARACTER SET"):
            # It is the table's; given again, it would become the column's own.
            start, end = (word.end - element[0].start for word in (element[at - 2], element[at]))
            text = text[:start] + text[end:]
        yield text + " */" * element[0].statement.startswith(" */", element[-1].end)
