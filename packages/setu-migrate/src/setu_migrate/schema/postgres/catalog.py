"""Reads a Postgres database's schema, and orders its objects by what each needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import setu
from setu_migrate.schema import model
from setu_migrate.schema.model import Definition, Phase, Schema, Table, View, Wanted
from setu_migrate.schema.plan import Counter, LeftOut, Step
from setu_migrate.schema.postgres import unportable
from setu_migrate.schema.postgres.statements import QUERIES, Query
from setu_migrate.schema.postgres.tables import Tables
from setu_migrate.schema.postgres.unportable import Key
from setu_migrate.schema.sql import Sql
from setu_sql.connection import Connection, rows

SQL = Sql("postgres")
_BEGIN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = ''; SET LOCAL jit = off;
SET LOCAL standard_conforming_strings = on; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'
"""
_IDENTIFIED = """
SELECT found.*, o.type, o.identity, (pg_identify_object_as_address({0}, id, 0)).object_names[1]
FROM ({1}) found(id, name, statements, on_table, kind), pg_identify_object({0}, id, 0) o
ORDER BY o.identity
"""
_DEPENDENCIES = """
SELECT classid::regclass::text, objid, refclassid::regclass::text, refobjid, deptype FROM pg_depend
WHERE objid >= 16384 AND (refobjid >= 16384 OR refclassid = 'pg_namespace'::regclass)
ORDER BY deptype = 'e'
"""
_COMMENTS = """
SELECT classoid::regclass::text, objoid, objsubid, o.type, o.identity, description
FROM pg_description, pg_identify_object(classoid, objoid, objsubid) o
WHERE objoid >= 16384 AND classoid <> 'pg_extension'::regclass ORDER BY o.identity
"""
_WORDS = {"statistics object": "STATISTICS", "table constraint": "CONSTRAINT"}
_CONSTRAINTS = ("primary key", "unique key", "exclusion", "check", "foreign key")
_REQUIRED = ("schema", "table", "partition", "default", "row security", *_CONSTRAINTS)
_IN_THE_MODEL = ("schema", "table", "partition", "view", "materialized view", "refresh", "owner")
_PHASES: tuple[Phase, ...] = ("before", "after", "last")


@dataclass
class _Object:
    phase: Phase
    step: Step
    label: str
    namespace: str | None
    table: int = 0
    needs: set[Key] = field(default_factory=set)

    def listed(self, reason: str = "") -> LeftOut:
        return LeftOut(self.step.kind, self.label, reason, ";\n".join(self.step.sql))


def read(connection: Connection, wanted: Wanted) -> Schema:
    rows(connection, _BEGIN)
    try:
        return _Reader(connection, wanted).schema()
    finally:
        if not connection.closed:
            rows(connection, "ROLLBACK")


class _Reader:
    def __init__(self, connection: Connection, wanted: Wanted) -> None:
        self.connection = connection
        self.tables = Tables(connection)
        self.dependencies = [
            ((catalog, oid), (other, needed), kind)
            for catalog, oid, other, needed, kind in rows(connection, _DEPENDENCIES)
        ]
        self.whole_of = {
            part: of for part, of, kind in self.dependencies if kind in "ie" and part != of
        }
        self.of_extensions = {part for part, _, kind in self.dependencies if kind == "e"}
        relations = [
            each
            for each in self.tables.relations.values()
            if each.kind in "rpvm" and not self.is_extension(("pg_class", each.oid))
        ]
        self.chosen = {each.oid for each in relations if wanted(self.tables.name(each.root))}
        self.unchosen = [each.oid for each in relations if each.oid not in self.chosen]
        self.objects: dict[Key, _Object] = {}
        self.left_out: list[LeftOut] = []

    def is_extension(self, key: Key) -> bool:
        while key not in self.of_extensions and key in self.whole_of:
            key = self.whole_of[key]
        return key in self.of_extensions

    def whole(self, key: Key) -> Key:
        """The object whose statement makes this one, as a table's makes its row type."""
        while key not in self.objects and key in self.whole_of:
            key = self.whole_of[key]
        return key

    def schema(self) -> Schema:
        for query in QUERIES:
            self.add(query)
        apart = {oid for catalog, oid in self.objects if catalog == "pg_attrdef"}
        for oid in sorted(self.chosen):
            self.add_table(oid, apart)
        self.link()
        self.comment()
        kept = self.select()
        order = self.order(kept)
        self.left_out += unportable.of_the_server(self.connection, lambda k: self.whole(k) in kept)
        relations = self.tables.relations
        made = [
            relations[oid] for catalog, oid in order if catalog == "pg_class" and oid in relations
        ]
        own = [each for each in made if each.kind in "rp" and not each.is_partition]
        tables = [self.tables.table(each.oid) for each in own]
        names = {table.name for table in tables}
        return Schema(
            "postgres",
            tuple(
                replace(t, foreign_keys=tuple(k for k in t.foreign_keys if k.parent in names))
                for t in tables
            ),
            tuple(
                View(
                    self.tables.name(view.oid),
                    tuple(column.name for column in self.tables.columns[view.oid]),
                    view.query,
                    self.objects["pg_class", view.oid].step.sql[0],
                    view.kind == "m",
                    (view.options,) if view.options else (),
                )
                for view in made
                if view.kind in "vm"
            ),
            tuple(self.definitions(order)),
            tuple(self.counters(kept)),
            tuple(self.native(order, tables)),
            tuple(self.left_out),
        )

    def add(self, query: Query) -> None:
        catalog = f"'{query.catalog}'::regclass"
        found = rows(self.connection, _IDENTIFIED.format(catalog, query.sql))
        for oid, name, statements, table, kind, type, identity, namespace in found:
            key = query.catalog, oid
            if key in self.whole_of or (namespace or "").startswith(("pg_temp", "pg_toast")):
                continue
            if (table and table not in self.tables.relations) or self.is_extension(
                ("pg_class", table)
            ):
                continue
            on = self.tables.name(table) if table else None
            named = f"{query.name_column} = {SQL.literal(name)}" if query.name_column else "true"
            exists = (
                f"SELECT 1 FROM pg_catalog.{query.catalog} WHERE {named} AND"
                f" (pg_identify_object(tableoid, oid, 0)).identity = {SQL.literal(identity)}"
            )
            drop = f"DROP {_WORDS.get(type, type.upper())} {identity}"
            owner = identity.rpartition(" on ")[2] if on is None else SQL.quote(on)
            if query.catalog == "pg_constraint":
                drop = f"ALTER {type.split()[0].upper()} {owner} DROP CONSTRAINT {SQL.quote(name)}"
            elif kind == "default":
                drop = f"ALTER TABLE ONLY {owner} ALTER {SQL.quote(name)} DROP DEFAULT"
            elif type == "index" and on:
                exists = SQL.exists("index", on, name)
            kind, is_view = kind or type, type.endswith("view")
            shared = kind == "index" and len(list(filter(None, statements))) == 1
            label = str(on) if is_view else f"{on}.{name}" if on else identity
            step = Step(
                f"{kind} {label}",
                kind,
                tuple(filter(None, statements)),
                exists,
                on,
                locks=(on,) if on and not is_view and not shared else (),
                drop=() if kind in ("schema", "extension") else (drop,),
            )
            global_ = kind in ("extension", "cast")
            self.objects[key] = _Object(
                query.phase, step, label, None if global_ else namespace, table
            )

    def add_table(self, oid: int, apart: set[int]) -> None:
        table, name, key = self.tables.relations[oid], self.tables.name(oid), ("pg_class", oid)

        def add(phase: Phase, key: Key, step: Step, *needs: Key) -> None:
            named = replace(step, name=f"{step.kind} {step.name}", table=name)
            self.objects[key] = _Object(phase, named, step.name, name.namespace, oid, {*needs})

        if table.kind in "rp":
            statements = tuple(self.tables.statements(oid, self.chosen, apart))
            kind, drop = (
                "partition" if table.is_partition else "table",
                f"DROP TABLE {table.quoted}",
            )
            exists = SQL.exists("relation", name)
            add("before", key, Step(str(name), kind, statements, exists, drop=(drop,)))
        if table.kind == "m" and table.populated:
            refresh = f"REFRESH MATERIALIZED VIEW {table.quoted}"
            add("last", ("refresh", oid), Step(str(name), "refresh", (refresh,), locks=(name,)))
        if verbs := ["ENABLE"] * table.secured + ["FORCE"] * table.forced:
            secure = tuple(f"ALTER TABLE {table.quoted} {v} ROW LEVEL SECURITY" for v in verbs)
            add("last", ("security", oid), Step(str(name), "row security", secure, locks=(name,)))
        if table.tablespace:
            reason, text = "tablespaces belong to the server", f"TABLESPACE {table.tablespace}"
            self.left_out.append(LeftOut("tablespace", str(name), reason, text))
        for column in self.tables.columns[oid]:
            if column.owned and not column.identity:
                owned = self.tables.relations[column.owned].quoted
                alter = f"ALTER SEQUENCE {owned} OWNED BY"
                step = Step(
                    f"of {owned}",
                    "owner",
                    (f"{alter} {table.quoted}.{column.quoted}",),
                    "SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass"
                    f" AND deptype = 'a' AND objid = to_regclass({SQL.literal(owned)})",
                    drop=(f"{alter} NONE",),
                )
                add("before", ("owner", column.owned), step, ("pg_class", column.owned))

    def link(self) -> None:
        for part, of, kind in self.dependencies:  # those that are written into another statement
            inline = part[0] == "pg_attrdef" or (
                part[0] == "pg_constraint" and part not in self.objects
            )
            if inline and kind == "a" and of[0] in ("pg_class", "pg_type"):
                self.whole_of.setdefault(part, of)
        for part, of, kind in self.dependencies:
            key, needed = self.whole(part), self.whole(of)
            if kind == "P" and part[0] == "pg_class" and needed in self.objects:
                self.objects[needed].needs.add(key)  # the index of a partition
            elif (
                key in self.objects
                and key != needed
                and kind in "na"
                and not self.is_extension(part)
            ):
                made = self.objects[key]
                is_parent = (
                    made.step.kind == "table" and of[1] in self.tables.relations[key[1]].parents
                )
                if made.step.kind == "sequence" and of[0] == "pg_class":
                    made.table = of[1]
                elif not is_parent or of[1] in self.chosen:
                    made.needs.add(needed)
        for key, made in self.objects.items():
            if made.table and made.step.kind != "sequence" and key != ("pg_class", made.table):
                made.needs.add(("pg_class", made.table))
            if made.step.kind == "foreign key":
                tables = (oid for kind, oid in made.needs if kind == "pg_class")
                related = {self.tables.name(oid) for oid in tables if oid in self.tables.relations}
                made.step = replace(made.step, locks=tuple(sorted(related)))

    def comment(self) -> None:
        for catalog, oid, part, type, identity, text in rows(self.connection, _COMMENTS):
            made = self.objects.get(self.whole((catalog, oid)))
            if made and not self.is_extension((catalog, oid)) and model.own_comment(text):
                what = "COLUMN" if part else _WORDS.get(type, type.upper())
                if type == "domain constraint":
                    what, identity = "CONSTRAINT", " on DOMAIN ".join(identity.rsplit(" on ", 1))
                comment = f"COMMENT ON {what} {identity} IS {SQL.literal(text)}"
                made.step = replace(made.step, sql=(*made.step.sql, comment))

    def select(self) -> set[Key]:
        """What the chosen tables have and need, and the rest of their schemas."""
        administered = {
            key: each
            for key, each in unportable.administered(self.connection).items()
            if key not in self.whole_of
        }
        self.left_out += administered.values()
        missing = {("pg_class", oid): str(self.tables.name(oid)) for oid in self.unchosen}
        missing |= {key: each.name for key, each in administered.items()}
        others = {self.tables.name(oid) for oid in self.unchosen}
        used = {self.tables.relations[oid].namespace for oid in self.chosen}
        emptied = {name.namespace for name in others} - used
        excluded = {name.namespace for name in others if not name.name.startswith("_setu_")} - used
        kept: set[Key] = set()
        for key in self.sorted(self.objects):
            made = self.objects[key]
            passed = emptied if made.step.kind == "schema" else excluded
            wanted = made.table in self.chosen if made.table else made.namespace not in passed
            lacking = sorted(missing[each] for each in made.needs if each in missing)
            if lacking and made.step.kind in ("table", "partition"):
                raise setu.ConfigError(
                    f"{made.label} needs {lacking[0]}, which is not migrated; "
                    "choose both, or neither"
                )
            if lacking:
                missing[key] = made.label
                if wanted:
                    self.left_out.append(
                        made.listed(f"it needs {lacking[0]}, which is not migrated")
                    )
            elif wanted:
                kept.add(key)
        return self.closure(kept)

    def closure(self, keys: Iterable[Key]) -> set[Key]:
        found: set[Key] = set()
        pending = list(keys)
        while pending:
            if (key := pending.pop()) not in found and key in self.objects:
                found.add(key)
                pending += self.objects[key].needs
        return found

    def sorted(self, keys: Iterable[Key]) -> list[Key]:
        """Each after what it needs, and otherwise by name."""

        def by_name(some: Iterable[Key]) -> list[Key]:
            known = (key for key in some if key in self.objects)
            return sorted(known, key=lambda key: self.objects[key].step.name)

        graph = {key: by_name(self.objects[key].needs) for key in by_name(keys)}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = ", ".join(self.objects[key].step.name for key in error.args[1][1:])
            raise setu.ConfigError(
                f"these need each other, so none can be made first: {circle}; make them in the "
                "destination with pg_dump, then copy the rows with setu copy"
            ) from None

    def order(self, kept: set[Key]) -> list[Key]:
        order, objects = self.sorted(kept), self.objects
        tables = (key for key in kept if objects[key].step.kind in ("table", "partition"))
        early, refreshed = self.closure(tables), list[Key]()
        for key in order:
            made = objects[key]
            phases = (objects[each].phase for each in (key, *made.needs) if each in objects)
            made.phase = "before" if key in early else max(phases, key=_PHASES.index)
            if made.step.kind == "materialized view" and ("refresh", key[1]) in kept:
                objects["refresh", key[1]].needs.update(refreshed[-1:])  # one may read another
                refreshed.append(("refresh", key[1]))
            if made.step.kind == "row security":  # forced, it would hide rows from a refresh
                made.needs.update(each for each in kept if each[0] == "refresh")
        return self.sorted(kept)

    def definitions(self, order: list[Key]) -> Iterator[Definition]:
        required = self.closure(key for key in order if self.objects[key].step.kind in _REQUIRED)
        for key in order:
            made = self.objects[key]
            needs = sorted(self.objects[k].step.name for k in made.needs if k in self.objects)
            refused = None if key in required else made.listed()
            yield Definition(made.phase, replace(made.step, needs=tuple(needs), if_refused=refused))

    def counters(self, kept: set[Key]) -> Iterator[Counter]:
        owners = {
            column.owned: (self.tables.name(table), column.name)
            for table in self.chosen
            for column in self.tables.columns[table]
        }
        for oid, each in self.tables.relations.items():
            key, name = ("pg_class", oid), self.tables.name(oid)
            if each.kind != "S" or self.whole(key) not in kept or self.is_extension(key):
                continue
            if each.readable:
                yield Counter(name, name)
                continue
            instead = "goes on from its column's largest value" if oid in owners else "starts again"
            reason = f"the source's user may not read it, so it {instead}; grant SELECT on it"
            self.left_out.append(LeftOut("next value", str(name), reason, ""))
            if oid in owners:
                yield Counter(name, *owners[oid])

    def native(self, order: list[Key], tables: list[Table]) -> Iterator[LeftOut]:
        """All that the model's tables and views do not describe."""
        columns = [column for table in tables for column in table.columns]
        counted = [column.identity for column in columns if column.identity]
        enums = {column.type.name for column in columns if column.type.kind == "enum"}
        own = {table.name for table in tables}
        taken_over = {part for part, _, kind in self.dependencies if kind == "P"}
        for key in order:
            made = self.objects[key]
            kind, step = made.step.kind, made.step
            if kind in (*_CONSTRAINTS, "index", "default"):
                described = key in taken_over or own.issuperset((*step.locks, step.table))
            elif kind == "sequence":
                name = self.tables.name(key[1])
                described = counted.count(name) == 1 and self.tables.relations[key[1]].by_one
            else:
                enum = kind == "enum" and self.tables.types[key[1]].name in enums
                described = enum or kind in _IN_THE_MODEL
            if kind == "domain":
                yield made.listed("its columns take its type, default and checks instead")
            elif not described:
                yield model.native_only(kind, made.label, made.listed().original)
            elif kind != "table":
                comments = (each for each in step.sql if each.startswith("COMMENT ON "))
                yield from (model.native_only("comment", made.label, each) for each in comments)
        for oid in sorted(self.chosen):
            table, name = self.tables.relations[oid], self.tables.name(oid)
            if table.kind == "r" and (table.options or table.unlogged):
                storage = ["UNLOGGED"] * table.unlogged + [f"WITH ({table.options})"] * bool(
                    table.options
                )
                yield model.native_only("storage", name, " ".join(storage))
            if table.parents and not table.is_partition:
                parents = ", ".join(self.tables.relations[each].quoted for each in table.parents)
                yield model.native_only("inheritance", name, f"INHERITS ({parents})")
            for column in self.tables.columns[oid]:
                if (
                    column.identity
                    and column.owned
                    and not self.tables.relations[column.owned].by_one
                ):
                    yield model.native_only(
                        "identity's step", f"{name}.{column.name}", column.counting
                    )
