"""Describing, creating and altering the tables of a SQL Server destination. Its DDL rolls back."""

from __future__ import annotations

import codecs
import secrets
from collections import defaultdict
from collections.abc import Sequence

from setu_sql.sink.layout import definitions, lookalike
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Index, Table, TableName
from setu_sql.sqlserver import types
from setu_sql.sqlserver.catalogue import TYPE_PARTS
from setu_sql.sqlserver.connection import literal, quote

_MARK = "N'Made by Setu'"
_TABLE = f"""
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126),
    (SELECT COUNT(*) FROM sys.extended_properties p
        WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = {_MARK})
FROM sys.objects o WHERE o.object_id = OBJECT_ID({{}})
"""
_COLUMNS = f"""
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity,
    CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189
        THEN 1 ELSE 0 END,
    CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), {TYPE_PARTS}
FROM sys.columns c WHERE c.object_id = {{:d}} ORDER BY c.column_id
"""
_INDEXES = """
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i
JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = {:d} AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0
ORDER BY k.key_ordinal
"""
_REFERRERS = """
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys
WHERE referenced_object_id = {:d} AND parent_object_id <> referenced_object_id AND is_disabled = 0
"""


def describe(session: Session, name: TableName) -> Table | None:
    found = session.run(_TABLE.format(literal(session.table(name))))
    if not found:
        return None
    [(number, kind, created, marks)] = found
    keys = defaultdict(list)
    for index, unique, primary, column in session.run(_INDEXES.format(number)):
        keys[index, bool(unique), bool(primary)].append(column)
    telling = (key for (index, unique, _), key in keys.items() if unique or _is_own(index))
    in_key = {column for key in telling for column in key}
    return Table(
        name=name,
        columns=tuple(
            Column(
                column,
                types.spell(*parts),
                nullable=bool(nullable),
                has_default=bool(default or identity or computed),
                computed=bool(computed),
                updatable=not identity,
                encoding=encoding(code_page),
                in_key=column in in_key,
                loose=_is_loose(parts[0], parts[-1], column in in_key),
            )
            for column, nullable, default, identity, computed, code_page, *parts in session.run(
                _COLUMNS.format(number)
            )
        ),
        identity=f"{number} {created}",
        ours=bool(marks),
        is_view=kind != "U",
        indexes=tuple(Index(tuple(key), *flags) for (_, *flags), key in keys.items()),
        constraints={index: tuple(key) for (index, *_), key in keys.items()},
        referenced_by=tuple(table for (table,) in session.run(_REFERRERS.format(number))),
    )


def _is_loose(type: str, collation: str | None, in_key: bool) -> bool:
    """Comparisons ignore trailing zero bytes and spaces. In a key, the latter are refused."""
    exact = collation is None or (collation.endswith("_BIN2") and in_key)
    return type == "varbinary" or not exact


def encoding(code_page: int | None) -> str:
    return codecs.lookup(f"cp{code_page}").name if code_page else "ascii"


def find(session: Session, name: str) -> list[TableName]:
    sql = f"SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE name = {literal(name)}"
    return [TableName(*row) for row in session.run(sql)]


def may_create_in(session: Session, namespace: str | None) -> bool:
    """In a schema that exists."""
    sql = (
        "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'),"
        f" HAS_PERMS_BY_NAME({literal(quote(namespace or ''))}, 'SCHEMA', 'ALTER')"
    )
    return all(session.run(sql)[0]) and _has_schema(session, namespace)


def may_create(session: Session, namespace: str | None) -> bool:
    if _has_schema(session, namespace):
        return may_create_in(session, namespace)
    sql = "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE SCHEMA')"
    return bool(session.run(sql)[0][0])


def create_namespace(session: Session, name: str) -> None:
    session.run("EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'")
    if not _has_schema(session, name):
        session.run(f"CREATE SCHEMA {quote(name)}")


def create(session: Session, name: TableName, body: str, first_load: str | None) -> None:
    session.run(f"CREATE TABLE {session.table(name)} ({body})")
    session.run(
        f"EXEC sp_addextendedproperty {_MARK}, N'v1',"
        f" 'SCHEMA', {literal(name.namespace or '')}, 'TABLE', {literal(name.name)}"
    )


def create_like(session: Session, table: Table, name: TableName, indexes: bool) -> None:
    columns, keys = lookalike(table)
    create(session, name, definitions(session.database, columns), None)
    filled = {column.name for column in table.columns if column.has_default}
    for key in keys if indexes else ():
        # A unique index takes NULL only once.
        where = f" WHERE {quote(key[0])} IS NOT NULL" if key[0] in filled else ""
        session.run(
            f"CREATE UNIQUE INDEX [_setu_{secrets.token_hex(8)}] ON {session.table(name)}"
            f" ({session.database.names(key)}){where}"
        )


def alter(session: Session, table: Table, columns: Sequence[Column]) -> None:
    """A column cannot change beneath an index, so the key and Setu's indexes are made again."""
    name, old = session.table(table.name), {column.name: column for column in table.columns}
    changed = [
        c for c in columns if c.type != old[c.name].type or c.nullable > old[c.name].nullable
    ]
    touched = [
        (label, index)
        for label, index in zip(table.constraints, table.indexes, strict=True)
        if (index.primary or _is_own(label)) and any(c.name in index.columns for c in changed)
    ]
    for label, index in touched:
        constraint = f"ALTER TABLE {name} DROP CONSTRAINT {quote(label)}"
        session.run(constraint if index.primary else f"DROP INDEX {quote(label)} ON {name}")
    for column in changed:
        null = "NULL" if column.nullable or old[column.name].nullable else "NOT NULL"
        session.run(f"ALTER TABLE {name} ALTER COLUMN {quote(column.name)} {column.type} {null}")
    for label, index in touched:
        key = session.database.names(index.columns)
        if index.primary:
            session.run(f"ALTER TABLE {name} ADD CONSTRAINT {quote(label)} PRIMARY KEY ({key})")
        else:
            session.run(f"CREATE {'UNIQUE ' * index.unique}INDEX {quote(label)} ON {name} ({key})")


def _has_schema(session: Session, name: str | None) -> bool:
    return session.run(f"SELECT SCHEMA_ID({literal(name or '')})")[0][0] is not None


def _is_own(index: str) -> bool:
    return index.startswith("_setu_")
