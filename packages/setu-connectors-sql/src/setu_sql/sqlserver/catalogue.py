"""What SQL Server says about the tables of one database, and about a query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

import setu
from setu_sql.database import Connection, rows
from setu_sql.sqlserver import types
from setu_sql.sqlserver.connection import literal, quote

# An alias is read as the type beneath it. All CLR types share the id 240, and vector varbinary's.
TYPE_PARTS = """CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector'
        THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END,
    c.max_length, c.precision, c.scale, c.collation_name"""
"""The arguments of `types.spell`."""

_WANTED = "o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND {}"
_TABLES = f"""
SELECT o.object_id, SCHEMA_NAME(o.schema_id), o.name, RTRIM(o.type),
    (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2)
FROM sys.objects o WHERE {_WANTED} ORDER BY 2, 3
"""
_COLUMNS = f"""
SELECT o.object_id, c.name, c.is_nullable, {TYPE_PARTS}
FROM sys.objects o JOIN sys.columns c ON c.object_id = o.object_id
WHERE {_WANTED} AND (c.graph_type IS NULL OR c.is_hidden = 0) ORDER BY c.column_id
"""
_INDEXES = """
SELECT i.object_id, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i
JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.objects o ON o.object_id = i.object_id
WHERE i.is_disabled = 0 AND k.key_ordinal > 0 AND {} ORDER BY k.key_ordinal
"""
_RESULT = f"""
SELECT c.error_message, c.name, {TYPE_PARTS}
FROM sys.dm_exec_describe_first_result_set({{}}, NULL, 0) c ORDER BY c.column_ordinal
"""


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    among = f"o.name IN ({', '.join(map(literal, sorted(names)))})" if names else "1 = 1"
    fields, keys = defaultdict(list), defaultdict(list)
    for table, name, nullable, *parts in rows(connection, _COLUMNS.format(among)):
        fields[table].append(types.field(name, types.spell(*parts), bool(nullable)))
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


def indexed(connection: Connection, stream: setu.Stream) -> list[str]:
    table = literal(f"{quote(stream.namespace or '')}.{quote(stream.name)}")
    sql = _INDEXES.format(f"k.key_ordinal = 1 AND i.object_id = OBJECT_ID({table})")
    return [name for _, name in rows(connection, sql)]


def describe(connection: Connection, query: str) -> pa.Schema:
    """Statements need no semicolon between them. Only one SELECT is valid both bare and nested."""
    for sql in query, f"SELECT * FROM (\n{query}\n) s":
        found = rows(connection, _RESULT.format(literal(sql)))
        if errors := [error for error, *_ in found if error]:
            hint = "" if sql == query else " It runs as a subquery: leave out WITH and ORDER BY."
            raise setu.FatalError(f"SQL Server: {errors[0]}{hint}")
    return pa.schema(types.field(name, types.spell(*parts)) for _, name, *parts in found)
