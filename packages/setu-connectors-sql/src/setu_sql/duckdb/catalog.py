"""DuckDB's tables as streams and as targets.

A table that Setu makes has its key in its comment. DuckDB's own would be an index that has to fit
in memory, keeps the key's columns from being widened, and keeps deleted rows from being vacuumed.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.duckdb import types
from setu_sql.quoting import quote_name, quote_text
from setu_sql.schema import MARK, Column, Index, Table, TableName, new_mark

HERE = "database_name = current_database()"
NO_INDEX = Index(())
"""Rows are found by hash joins and by each row group's least and greatest values."""

_STATE = re.compile(r'(?:, first load (\w+))?(?:, key (\[".*"\]))?')
_NAME = r'"(?:[^"]|"")+"|[^\s",()]+'
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[(),]|[^\s(),'"]+""")
_RELATIONS = f"""
SELECT schema_name, table_name, comment, sql, estimated_size, index_count FROM duckdb_tables()
WHERE {HERE} UNION ALL
SELECT schema_name, view_name, NULL, sql, NULL, 0 FROM duckdb_views() WHERE {HERE} AND NOT internal
"""
_CONSTRAINTS = f"""
SELECT schema_name, table_name, constraint_type, constraint_column_names, referenced_table
FROM duckdb_constraints() WHERE {HERE} AND constraint_type <> 'NOT NULL'
"""
_UNORDERED = ("FLOAT", "DOUBLE", "INTERVAL", "TIME WITH TIME ZONE", "GEOMETRY")


@dataclass(frozen=True)
class Mark:
    """The comment of a table that Setu made."""

    identity: str | None = None
    first_load: str | None = None
    key: tuple[str, ...] = ()

    @classmethod
    def parse(cls, comment: str | None) -> Mark | None:
        found = MARK.search(comment or "")
        state = found and _STATE.match(found.string, found.end())
        if not (found and state):
            return None
        key = ()
        with suppress(ValueError):
            key = tuple(json.loads(state[2] or "[]"))
        return cls(found[1], state[1], key)

    def __str__(self) -> str:
        load = f", first load {self.first_load}" if self.first_load else ""
        key = f", key {json.dumps(self.key, ensure_ascii=False)}" if self.key else ""
        return f"{new_mark(self.identity)}{load}{key}"


@dataclass(frozen=True)
class Relation:
    name: TableName
    comment: str | None
    sql: str
    size: int | None
    """None for a view."""
    indexes: int

    @property
    def mark(self) -> Mark | None:
        return Mark.parse(self.comment)


def relations(connection: Connection, names: Collection[str] | None) -> list[Relation]:
    """Those of these names, in any letter case and schema."""
    listed = ", ".join(f"lower({quote_text(name)})" for name in names or ()) or "NULL"
    chosen = "" if names is None else f"WHERE lower(table_name) IN ({listed})"
    found = rows(connection, f"FROM ({_RELATIONS}) {chosen} ORDER BY 1, 2")
    return [Relation(TableName(*row[:2]), *row[2:]) for row in found]


def _columns(connection: Connection, relation: Relation) -> tuple[Column, ...]:
    [(catalog,)] = rows(connection, "SELECT current_database()")
    name = ".".join(quote_name(part or "") for part in (catalog, *relation.name))
    words = _definitions(relation.sql) if relation.size is not None else {}
    columns = []
    for column, type, nullable, _, default, _ in rows(connection, f"DESCRIBE {name}"):
        said = words.get(column, [])
        collation = said[said.index("COLLATE") + 1] if "COLLATE" in said else None
        columns.append(
            Column(
                column,
                type,
                nullable == "YES",
                has_default=default is not None,
                computed="GENERATED" in said,
                loose=collation is not None,
                collation=collation,
            )
        )
    return tuple(columns)


def _definitions(sql: str) -> dict[str, list[str]]:
    """The words of each column in a CREATE TABLE, which alone tells a collation."""
    if "COLLATE" not in sql and "GENERATED" not in sql:
        return {}
    lines, depth = [list[str]()], 0
    for token in _TOKEN.findall(sql):
        depth += (token == "(") - (token == ")")
        if depth == 1 and token == ",":
            lines.append([])
        elif depth == 1 and token not in "()":
            lines[-1].append(token)
    return {_unquoted(line[0]): line[1:] for line in reversed(lines) if line}


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    with connection.session():
        primary = {
            TableName(schema, table): tuple(columns)
            for schema, table, kind, columns, _ in rows(connection, _CONSTRAINTS)
            if kind == "PRIMARY KEY"
        }
        return [_stream(connection, each, primary) for each in relations(connection, names)]


def _stream(
    connection: Connection, relation: Relation, primary: dict[TableName, tuple[str, ...]]
) -> setu.Stream:
    columns = {column.name: column for column in _columns(connection, relation)}
    key = primary.get(relation.name) or (relation.mark.key if relation.mark else ())
    usable = all(name in columns and _orders_rows(columns[name]) for name in key)
    return setu.Stream(
        relation.name.name,
        pa.schema(types.field(c.name, c.type, c.nullable) for c in columns.values()),
        namespace=relation.name.namespace,
        key=key if usable else (),
        type="view" if relation.size is None else "table",
        estimated_rows=relation.size,
        generation=relation.mark.identity if relation.mark else None,
    )


def _orders_rows(column: Column) -> bool:
    type = types.parse(column.type)
    return not (column.nullable or type.children or type.arrow is None or type.name in _UNORDERED)


def describe_query(connection: Connection, query: str) -> pa.Schema:
    with connection.session() as session:
        session.sql(f"FROM (\n{query}\n)")  # only a SELECT can stand there
        found = session.execute(f"DESCRIBE (\n{query}\n)").fetchall()
    return pa.schema(types.field(name, type) for name, type, *_ in found)


def view_query(connection: Connection, namespace: str | None, name: str) -> str | None:
    for each in relations(connection, [name]):
        if each.size is None and each.name == (namespace or "main", name):
            found = re.match(rf"(?s)CREATE VIEW (?:{_NAME})+ (?:\(.*?\) )?AS (.*);", each.sql)
            return found[1] if found else ""
    return None


def find(connection: Connection, names: Sequence[TableName]) -> list[Relation | None]:
    found = {_folded(each.name): each for each in relations(connection, [n.name for n in names])}
    return [found.get(_folded(name)) for name in names]


def _folded(name: TableName) -> tuple[str, str]:
    return types.fold(name.namespace or "main"), types.fold(name.name)


def tables(connection: Connection, found: Sequence[Relation | None]) -> list[Table | None]:
    indexed = any(each and each.indexes for each in found)
    constraints = rows(connection, _CONSTRAINTS) if indexed else []
    return [_table(connection, each, constraints) if each else None for each in found]


def _table(
    connection: Connection,
    relation: Relation,
    constraints: Sequence[tuple[str, str, str, list[str], str]],
) -> Table:
    name, mark, columns = relation.name, relation.mark, _columns(connection, relation)
    indexes, links = [NO_INDEX], defaultdict[str, list[str]](list)
    for schema, table, kind, names, parent in constraints:
        if schema == name.namespace and kind == "FOREIGN KEY":
            links[table].append(parent)
        elif (schema, table) == name and kind != "CHECK":
            indexes.append(Index(tuple(names), unique=True, primary=kind == "PRIMARY KEY"))
    known, opaque = {column.name for column in columns}, False
    for key in _unique_indexes(connection, relation):
        if known.issuperset(key):
            indexes.append(Index(key, unique=True))
        else:
            opaque = True
    if mark and mark.key and known.issuperset(mark.key) and not any(i.primary for i in indexes):
        indexes.append(Index(mark.key, unique=True, primary=True))
    return Table(
        name=name,
        columns=columns,
        identity=(mark and mark.identity) or "unmarked",  # DuckDB numbers tables anew at each open
        managed=mark is not None,
        keeps_rows=True if mark else None,
        is_view=relation.size is None,
        indexes=tuple(indexes),
        has_opaque_keys=opaque,
        first_load=mark.first_load if mark else None,
        references=tuple(TableName(None, parent) for parent in links.pop(name.name, ())),
        referenced_by=tuple(child for child, parents in links.items() if name.name in parents),
    )


def _unique_indexes(connection: Connection, relation: Relation) -> list[tuple[str, ...]]:
    query = (
        f"SELECT CAST(expressions AS VARCHAR[]) FROM duckdb_indexes() WHERE {HERE} AND is_unique"
        " AND schema_name = ? AND table_name = ?"
    )
    found = rows(connection, query, *relation.name) if relation.indexes else []
    return [tuple(map(_unquoted, parts)) for (parts,) in found]
