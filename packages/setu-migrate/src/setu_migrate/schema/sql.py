"""Names and literals in each engine's SQL, and the queries that tell whether an object exists."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from zlib import crc32

from setu_migrate.schema.model import ForeignKey, Index
from setu_migrate.schema.plan import Engine, Name, Step

TITLES = {"postgres": "Postgres", "mysql": "MySQL", "sqlite": "SQLite"}


@dataclass(frozen=True)
class Sql:
    engine: Engine

    @property
    def title(self) -> str:
        return TITLES[self.engine]

    def quote(self, name: str | Name) -> str:
        if isinstance(name, Name):
            return ".".join(self.quote(part) for part in name if part is not None)
        mark = "`" if self.engine == "mysql" else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def literal(self, text: str) -> str:
        if self.engine == "mysql":
            text = text.replace("\\", "\\\\").replace("\0", "\\0")
        return "'" + text.replace("'", "''") + "'"

    def literals(self, texts: Iterable[str]) -> str:
        return ", ".join(map(self.literal, texts))

    def create_table(self, name: Name, elements: Iterable[str]) -> str:
        body = ",\n  ".join(elements)
        return f"CREATE TABLE {self.quote(name)} (\n  {body}\n)"

    def relation_step(self, kind: str, name: Name, *sql: str) -> Step:
        drop = f"DROP {'VIEW' if kind == 'view' else 'TABLE'} {self.quote(name)}"
        return Step(f"{kind} {name}", kind, sql, self.exists("relation", name), name, drop=(drop,))

    def table_step(self, kind: str, table: Name, name: str, drop: str, *sql: str) -> Step:
        """For an index, a constraint or a trigger."""
        among = {"check": "constraint", "foreign key": "constraint", "trigger": "trigger"}
        exists = self.exists(among.get(kind, "index"), table, name)
        return Step(f"{kind} {table}.{name}", kind, sql, exists, table, (), (table,), drop=(drop,))

    def foreign_key(self, key: ForeignKey) -> str:
        return (
            f"CONSTRAINT {self.quote(key.name or '')} FOREIGN KEY ({self.names(key.columns)})"
            f" REFERENCES {self.quote(key.parent)} ({self.names(key.parent_columns)})"
            + f" ON DELETE {key.on_delete}" * (key.on_delete != "NO ACTION")
            + f" ON UPDATE {key.on_update}" * (key.on_update != "NO ACTION")
            + f" {key.deferral}" * bool(key.deferral)
        )

    def parts(self, index: Index) -> str:
        return ", ".join(
            (self.quote(part.column) if part.column else f"({part.expression})")
            + f"({part.prefix})" * bool(part.prefix)
            + " DESC" * part.descending
            for part in index.parts
        )

    def create_index(self, table: Name, index: Index) -> str:
        return (
            f"CREATE {'UNIQUE ' * (index.kind != 'index')}INDEX {self.quote(index.name or '')}"
            f" ON {self.quote(table)} ({self.parts(index)})"
            + f" WHERE {index.where}"
            * bool(index.where)
        )

    def orphans(self, child: Name, key: ForeignKey) -> str:
        own, referred = [f"c.{self.quote(column)}" for column in key.columns], key.parent_columns
        same = (f"p.{self.quote(theirs)} = {c}" for theirs, c in zip(referred, own, strict=True))
        return (
            f"SELECT 1 FROM {self.quote(child)} c WHERE {' IS NOT NULL AND '.join(own)} IS NOT NULL"
            f" AND NOT EXISTS (SELECT 1 FROM {self.quote(key.parent)} p"
            f" WHERE {' AND '.join(same)}) LIMIT 1"
        )

    def exists(self, kind: str, table: Name, name: str = "") -> str:
        """`kind` is `relation`, or the `index`, `constraint` or `trigger` of that name on it."""
        owner = self.quote(table) if self.engine == "postgres" else table.name
        return _EXISTS[self.engine][kind].format(table=self.literal(owner), name=self.literal(name))


_EXISTS = {
    "postgres": {
        "relation": "SELECT 1 WHERE to_regclass({table}) IS NOT NULL",
        "index": "SELECT 1 FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
        " WHERE indrelid = to_regclass({table}) AND relname = {name}",
        "constraint": "SELECT 1 FROM pg_constraint"
        " WHERE conrelid = to_regclass({table}) AND conname = {name}",
        "trigger": "SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass({table})"
        " AND tgname = {name}",
    },
    "mysql": {
        "relation": "SELECT 1 FROM information_schema.tables"
        " WHERE table_schema = DATABASE() AND table_name = {table}",
        "index": "SELECT 1 FROM information_schema.statistics"
        " WHERE table_schema = DATABASE() AND table_name = {table} AND index_name = {name}",
        "constraint": "SELECT 1 FROM information_schema.table_constraints"
        " WHERE table_schema = DATABASE() AND table_name = {table} AND constraint_name = {name}"
        " AND constraint_type IN ('CHECK', 'FOREIGN KEY')",
        "trigger": "SELECT 1 FROM information_schema.triggers WHERE trigger_schema = DATABASE()"
        " AND event_object_table = {table} AND trigger_name = {name}",
    },
    "sqlite": {
        "relation": "SELECT 1 FROM sqlite_master"
        " WHERE type IN ('table', 'view') AND name = {table} COLLATE NOCASE",
        "index": "SELECT 1 FROM sqlite_master"
        " WHERE type = 'index' AND tbl_name = {table} COLLATE NOCASE AND name = {name}",
        "trigger": "SELECT 1 FROM sqlite_master"
        " WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE AND name = {name}",
    },
}


class Namer:
    """Gives out names that fit an engine and differ from each other within a scope."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._taken: set[tuple[object, str]] = set()

    def take(self, scope: object, *choices: str) -> str:
        """The first choice that is free, or else the last with a number."""
        numbered = (f"{choices[-1]}_{number}" for number in range(2, len(self._taken) + 3))
        for group in (choices, numbered):
            for name in map(self._fitted, group):
                key = scope, name if self._engine == "postgres" else name.lower()
                if key not in self._taken:
                    self._taken.add(key)
                    return name
        raise AssertionError("there are more numbers than names")

    def _fitted(self, name: str) -> str:
        if self._engine == "sqlite":
            return f"_{name}" if name.lower().startswith("sqlite_") else name
        mark = f"_{crc32(name.encode()):08x}"
        if self._engine == "mysql":
            return name.rstrip(" ") if len(name) <= 64 else name[:55] + mark
        encoded = name.encode()
        return name if len(encoded) <= 63 else encoded[:54].decode(errors="ignore") + mark
