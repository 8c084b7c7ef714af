"""What SQL Server's catalog says about a source's tables and queries, and about a target."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.schema import Column, Index, Table, TableName
from setu_sql.sqlserver import types
from setu_sql.sqlserver.connection import literal, quote

# An alias is read as the type beneath it. All CLR types share the id 240, and vector varbinary's.
_TYPE_PARTS = """CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector'
        THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END,
    c.max_length, c.precision, c.scale, c.collation_name"""
"""The arguments of `types.type_sql`."""

_WANTED = "o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND {}"
_TABLES = f"""
SELECT o.object_id, SCHEMA_NAME(o.schema_id), o.name, RTRIM(o.type),
    (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2)
FROM sys.objects o WHERE {_WANTED} ORDER BY 2, 3
"""
_COLUMNS = f"""
SELECT o.object_id, c.name, c.is_nullable, {_TYPE_PARTS}
FROM sys.objects o JOIN sys.columns c ON c.object_id = o.object_id
WHERE {_WANTED} AND (c.graph_type IS NULL OR c.is_hidden = 0) ORDER BY c.column_id
"""
_INDEXES = """
SELECT i.object_id, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i
JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.objects o ON o.object_id = i.object_id
WHERE i.is_disabled = 0 AND k.key_ordinal > 0 AND {} ORDER BY k.key_ordinal
"""
_POLICIES = """
SELECT 1 FROM sys.security_predicates f JOIN sys.security_policies p ON p.object_id = f.object_id
WHERE p.is_enabled = 1 AND f.predicate_type_desc = N'FILTER' AND {}
"""
_RESULT = f"""
SELECT c.error_message, c.name, {_TYPE_PARTS}
FROM sys.dm_exec_describe_first_result_set({{}}, NULL, 0) c ORDER BY c.column_ordinal
"""

MARK_PROPERTY = "N'Made by Setu'"
_TABLE = f"""
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126),
    (SELECT COUNT(*) FROM sys.extended_properties p
        WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = {MARK_PROPERTY})
FROM sys.objects o WHERE o.object_id = OBJECT_ID({{}})
"""
_TARGET_COLUMNS = f"""
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity,
    CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189
        THEN 1 ELSE 0 END,
    CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), {_TYPE_PARTS}
FROM sys.columns c WHERE c.object_id = {{:d}} ORDER BY c.column_id
"""
_TARGET_INDEXES = """
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i
JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = {:d} AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0
ORDER BY k.key_ordinal
"""
_IGNORING = "SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID({}) AND ignore_dup_key = 1"
_PARENTS = """
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id)
FROM sys.foreign_keys WHERE parent_object_id = {:d} AND is_disabled = 0
"""
CASCADES = """
SELECT OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), k.name,
    COL_NAME(c.parent_object_id, c.parent_column_id),
    COL_NAME(c.referenced_object_id, c.referenced_column_id)
FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id
WHERE k.delete_referential_action = 1 AND k.is_disabled = 0
    AND k.referenced_object_id = OBJECT_ID(QUOTENAME({namespace}) + '.' + QUOTENAME({name}))
"""
_REFERRERS = """
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys
WHERE referenced_object_id = {:d} AND parent_object_id <> referenced_object_id AND is_disabled = 0
"""


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    among = f"o.name IN ({', '.join(map(literal, sorted(names)))})" if names else "1 = 1"
    fields, keys = defaultdict(list), defaultdict(list)
    for table, name, nullable, *parts in rows(connection, _COLUMNS.format(among)):
        fields[table].append(types.field(name, types.type_sql(*parts), bool(nullable)))
    for table, name in rows(connection, _INDEXES.format(f"i.is_primary_key = 1 AND {among}")):
        keys[table].append(name)
    return [
        setu.Stream(
            name,
            pa.schema(fields[table]),
            namespace=schema,
            key=tuple(keys[table]),
            type="table" if kind == "U" else "view",
            estimated_rows=estimate,
            generation=str(table) if kind == "U" else None,
        )
        for table, schema, name, kind, estimate in rows(connection, _TABLES.format(among))
    ]


def indexed_columns(connection: Connection, stream: setu.Stream) -> list[str]:
    sql = _INDEXES.format(f"k.key_ordinal = 1 AND i.object_id = {_object_id(stream)}")
    return [name for _, name in rows(connection, sql)]


def has_row_policy(connection: Connection, stream: setu.Stream) -> bool:
    """A view or a query may read any table."""
    own = f"f.target_object_id = {_object_id(stream)}"
    return bool(rows(connection, _POLICIES.format(own if stream.type == "table" else "1 = 1")))


def _object_id(stream: setu.Stream) -> str:
    table = f"{quote(stream.namespace or '')}.{quote(stream.name)}"
    return f"OBJECT_ID({literal(table)})"


def describe_query(connection: Connection, query: str) -> pa.Schema:
    """Statements need no semicolon between them. Only one SELECT is valid both bare and nested."""
    for sql in query, f"SELECT * FROM (\n{query}\n) s":
        found = rows(connection, _RESULT.format(literal(sql)))
        if errors := [error for error, *_ in found if error]:
            hint = "" if sql == query else " It runs as a subquery: leave out WITH and ORDER BY."
            raise setu.FatalError(f"SQL Server: {errors[0]}{hint}")
    return pa.schema(types.field(name, types.type_sql(*parts)) for _, name, *parts in found)


def describe_table(session: Session, name: TableName) -> Table | None:
    found = session.run(_TABLE.format(literal(session.table(name))))
    if not found:
        return None
    [(number, kind, created, marks)] = found
    keys = defaultdict(list)
    for index, unique, primary, column in session.run(_TARGET_INDEXES.format(number)):
        keys[index, bool(unique), bool(primary)].append(column)
    telling = (key for (index, unique, _), key in keys.items() if unique or is_own(index))
    in_key = {column for key in telling for column in key}
    return Table(
        name=name,
        columns=tuple(
            Column(
                column,
                types.type_sql(*parts),
                nullable=bool(nullable),
                has_default=bool(default or identity or computed),
                computed=bool(computed),
                updatable=not identity,
                encoding=encoding(code_page),
                in_key=column in in_key,
                loose=_is_loose(parts[0], parts[-1], column in in_key),
            )
            for column, nullable, default, identity, computed, code_page, *parts in session.run(
                _TARGET_COLUMNS.format(number)
            )
        ),
        identity=f"{number} {created}",
        managed=bool(marks),
        is_view=kind != "U",
        indexes=tuple(Index(tuple(key), *flags) for (_, *flags), key in keys.items()),
        constraints={index: tuple(key) for (index, *_), key in keys.items()},
        referenced_by=tuple(table for (table,) in session.run(_REFERRERS.format(number))),
        references=tuple(TableName(*row) for row in session.run(_PARENTS.format(number))),
    )


def ignores_duplicates(session: Session, table: Table) -> bool:
    """Whether an INSERT leaves out rows with a taken key, and raises no error."""
    if is_own(table.name.name) or not any(index.unique for index in table.indexes):
        return False
    return bool(session.run(_IGNORING.format(literal(session.table(table.name)))))


def _is_loose(type: str, collation: str | None, in_key: bool) -> bool:
    """Comparisons ignore trailing zero bytes and spaces. In a key, the latter are refused."""
    exact = collation is None or (collation.endswith("_BIN2") and in_key)
    return type == "varbinary" or not exact


def encoding(code_page: int | None) -> str:
    return codecs.lookup(f"cp{code_page}").name if code_page else "ascii"


def may_create_in(session: Session, namespace: str | None) -> bool:
    """In a schema that exists."""
    sql = (
        "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'),"
        f" HAS_PERMS_BY_NAME({literal(quote(namespace or ''))}, 'SCHEMA', 'ALTER')"
    )
    return all(session.run(sql)[0]) and has_schema(session, namespace)


def may_create(session: Session, namespace: str | None) -> bool:
    if has_schema(session, namespace):
        return may_create_in(session, namespace)
    sql = "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE SCHEMA')"
    return bool(session.run(sql)[0][0])


def has_schema(session: Session, name: str | None) -> bool:
    return session.run(f"SELECT SCHEMA_ID({literal(name or '')})")[0][0] is not None


def is_own(index: str) -> bool:
    return index.startswith("_setu_")
