"""Describing, creating and altering the tables of a MySQL destination. Its DDL always commits."""

from __future__ import annotations

import re
import secrets
from collections import defaultdict
from collections.abc import Sequence

from setu_sql.mysql import types
from setu_sql.sink.layout import definition
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Index, Table, TableName

TABLE_OPTIONS = f"ENGINE = InnoDB COLLATE = {types.BINARY_COLLATION}"

_MARK = re.compile(r"Made by Setu \(v1, id (\w+)\)")
_THIS = "table_schema = coalesce(%s, DATABASE()) AND table_name = %s"
_TABLE = f"SELECT table_type, table_comment FROM information_schema.tables WHERE {_THIS}"
_ENGINE = f"""
SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE {_THIS} AND savepoints <> 'YES'
"""
_COLUMNS = f"""
SELECT column_name, column_type, collation_name, column_comment, is_nullable = 'YES',
    column_default IS NOT NULL OR extra LIKE '%%auto_increment%%', generation_expression <> ''
FROM information_schema.columns WHERE {_THIS} ORDER BY ordinal_position
"""
_INDEXES = f"""
SELECT index_name, NOT non_unique, column_name FROM information_schema.statistics
WHERE {_THIS} AND index_type = 'BTREE' AND is_visible = 'YES' ORDER BY seq_in_index
"""
_REFERRERS = """
SELECT DISTINCT table_name FROM information_schema.referential_constraints
WHERE unique_constraint_schema = coalesce(%s, DATABASE()) AND referenced_table_name = %s
"""


def describe(session: Session, name: TableName) -> Table | None:
    found = session.run(_TABLE, *name)
    if not found:
        return None
    [(kind, comment)] = found
    mark, own = _MARK.search(comment), name.name.startswith("_setu_")
    keys = defaultdict(list)
    for index, unique, column in session.run(_INDEXES, *name):
        keys[index, bool(unique)].append(column)
    plain = {index: tuple(key) for index, key in keys.items() if all(key)}
    return Table(
        name=name,
        columns=tuple(
            Column(
                column,
                types.spell(type, collation, remark),
                nullable=bool(nullable),
                has_default=bool(default or computed),
                computed=bool(computed),
                loose=collation not in (None, types.BINARY_COLLATION),
            )
            for column, type, collation, remark, nullable, default, computed in session.run(
                _COLUMNS, *name
            )
        ),
        identity=mark[1] if mark else "unmarked",
        ours=mark is not None,
        keeps_rows=kind == "BASE TABLE",  # a trigger can refuse a row here, but not drop it
        is_view=kind != "BASE TABLE",
        indexes=tuple(Index(key, unique, n == "PRIMARY") for (n, unique), key in plain.items()),
        constraints={index: key for (index, _), key in plain.items()},
        referenced_by=() if own else tuple(table for (table,) in session.run(_REFERRERS, *name)),
    )


def engine_without_transactions(session: Session, name: TableName) -> str | None:
    return next((str(engine) for (engine,) in session.run(_ENGINE, *name)), None)


def find(session: Session, name: str) -> list[TableName]:
    sql = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_name = %s"
    return [TableName(*row) for row in session.run(sql, name)]


def has_database(session: Session, name: str) -> bool:
    sql = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    return bool(session.run(sql, name))


def create_namespace(session: Session, name: str) -> None:
    if not has_database(session, name):
        session.run(f"CREATE DATABASE IF NOT EXISTS {session.database.quote(name)}")


def create(session: Session, name: TableName, body: str, first_load: str | None) -> None:
    """Two runs may both find the checkpoint tables missing."""
    session.run(
        f"CREATE TABLE IF NOT EXISTS {session.table(name)} ({body}) {TABLE_OPTIONS}"
        f" COMMENT = 'Made by Setu (v1, id {secrets.token_hex(8)})'"
    )


def create_like(session: Session, table: Table, name: TableName, indexes: bool) -> None:
    session.run(f"CREATE TABLE {session.table(name)} LIKE {session.table(table.name)}")


def alter(session: Session, table: Table, columns: Sequence[Column]) -> None:
    changes = ", ".join(f"MODIFY {definition(session.database, column)}" for column in columns)
    session.run(f"ALTER TABLE {session.table(table.name)} {changes}")
