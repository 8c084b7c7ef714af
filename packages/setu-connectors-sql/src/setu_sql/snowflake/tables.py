"""Describing, creating and altering the tables of a Snowflake destination. DDL always commits."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence

import setu
from setu_sql.sink.layout import definitions
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Index, Table, TableName
from setu_sql.snowflake import types
from setu_sql.snowflake.connection import literal

_MARK = re.compile(r"Made by Setu \(v1, id (\w+)\)")
_NOT_CARRIED = re.compile(r"(?i)(?<![a-z])(policy|cluster by|with tag|default)\b")
_QUOTED = re.compile(r"""\"[^"]*"|'(?:[^'\\]|\\.)*'""")
_TABLES = """
SELECT table_schema, table_name, table_type, comment, CAST(created AS VARCHAR)
FROM information_schema.tables WHERE {}
"""


def usual(name: str) -> str:
    """What a name in lower case means without quotes."""
    return name.upper() if re.fullmatch(r"[a-z_][a-z\d_$]*", name) else name


def describe(session: Session, name: TableName) -> Table | None:
    """The table of just that name, or else the one that the name means without quotes."""
    schema = f"table_schema = {literal(usual(name.namespace or ''))}"
    either = f"{schema} AND table_name IN ({literal(name.name)}, {literal(usual(name.name))})"
    found = sorted(session.run(_TABLES.format(either)), key=lambda row: row[1] != name.name)
    if not found:
        return None
    _, table, kind, comment, created = found[0]
    mark = _MARK.search(comment or "")
    columns = session.run(types.COLUMNS.format(f"{schema} AND table_name = {literal(table)}"))
    return Table(
        name=name._replace(name=table),
        columns=tuple(
            Column(
                column,
                spelling := types.spell(*type),
                nullable=nullable,
                has_default=bool(default),
                loose="COLLATE" in spelling,
            )
            for _, _, column, nullable, default, *type in columns
        ),
        identity=mark[1] if mark else created,
        ours=mark is not None,
        is_view=kind != "BASE TABLE",
        indexes=(Index(()),),  # there are none, and no key needs one
    )


def find(session: Session, name: str) -> list[TableName]:
    found = session.run(_TABLES.format(f"table_name = {literal(name)}"))
    return [TableName(*row[:2]) for row in found]


def create_namespace(session: Session, name: str) -> None:
    """Asks first, since IF NOT EXISTS needs the privilege even when it does exist."""
    name, connection = usual(name), session.connection
    sql = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {literal(name)}"
    if name != connection.schema and not session.run(sql):
        current = session.database.quote(connection.schema)
        session.run(f"CREATE SCHEMA IF NOT EXISTS {session.database.quote(name)}")
        session.run(f"USE SCHEMA {current}")  # the new one has become the session's


def create(session: Session, name: TableName, body: str, first_load: str | None) -> None:
    session.run(
        f"CREATE TABLE IF NOT EXISTS {session.table(name)} ({body})"
        f" COMMENT = 'Made by Setu (v1, id {secrets.token_hex(8)})'"
    )


def create_like(session: Session, table: Table, name: TableName, indexes: bool) -> None:
    session.run(f"CREATE TABLE {session.table(name)} LIKE {session.table(table.name)}")


def alter(session: Session, table: Table, columns: Sequence[Column]) -> None:
    """Snowflake changes in place only a length, or the digits before the point."""
    quote, name = session.database.quote, session.table(table.name)
    old = {column.name: column for column in table.columns}
    kinds = ((types.parse(old[c.name].type), types.parse(c.type)) for c in columns)
    if any((a.name, a.scale) != (b.name, b.scale) for a, b in kinds):
        _rewrite(session, table, list((old | {c.name: c for c in columns}).values()))
        return
    for column in columns:
        change = f"ALTER TABLE {name} ALTER COLUMN {quote(column.name)}"
        if column.type != old[column.name].type:
            session.run(f"{change} SET DATA TYPE {column.type}")
        if column.nullable and not old[column.name].nullable:
            session.run(f"{change} DROP NOT NULL")


def _rewrite(session: Session, table: Table, columns: Sequence[Column]) -> None:
    """One statement, so that a crash leaves the old table or the new. Its grants go along."""
    database, name = session.database, session.table(table.name)
    [(ddl,)] = session.run(f"SELECT GET_DDL('table', {literal(name)})")
    if lost := _NOT_CARRIED.search(_QUOTED.sub("", ddl)):
        old = {column.name: column.type for column in table.columns}
        wanted = ", ".join(f"{c.name} {c.type}" for c in columns if c.type != old[c.name])
        raise setu.FatalError(
            f"{table.name} needs the columns {wanted}, and making it again would lose its "
            f"{lost[0].lower()}; change the table yourself, or add a cast step"
        )
    values = ", ".join(f"CAST({database.quote(c.name)} AS {_bare(c)})" for c in columns)
    mark = f" COMMENT = 'Made by Setu (v1, id {table.identity})'" if table.ours else ""
    session.run(
        f"CREATE OR REPLACE TABLE {name} ({definitions(database, columns)}) COPY GRANTS{mark}"
        f" AS SELECT {values} FROM {name}"
    )


def _bare(column: Column) -> str:
    return column.type.partition(" COLLATE")[0]
