"""What Oracle's data dictionary says about a source's tables and queries, and about a target."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from typing import Any

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.oracle import types
from setu_sql.oracle.connection import THIS_SCHEMA
from setu_sql.quoting import quote_text
from setu_sql.schema import Column, Index, Table, TableName

_TYPE_PARTS = """CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type
        ELSE data_type_owner || '.' || data_type END,
    CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END,
    char_used, data_precision, data_scale"""
"""The arguments of `types.type_sql`."""

_TABLES = f"""
SELECT owner, table_name, kind, num_rows FROM (
    SELECT owner, table_name, num_rows, CASE WHEN (owner, table_name) IN
        (SELECT owner, mview_name FROM all_mviews) THEN 'view' ELSE 'table' END AS kind
    FROM all_tables
    WHERE nested = 'NO' AND secondary = 'N' AND dropped = 'NO' AND temporary = 'N'
        AND NVL(iot_type, 'IOT') = 'IOT' AND SUBSTR(table_name, 1, 6) <> 'MLOG$_'
    UNION ALL SELECT owner, view_name, NULL, 'view' FROM all_views
) WHERE owner = {THIS_SCHEMA} AND {{}} ORDER BY table_name
"""
_COLUMNS = f"""
SELECT table_name, column_name, nullable, {_TYPE_PARTS}
FROM all_tab_columns WHERE owner = {THIS_SCHEMA} AND {{}} ORDER BY column_id
"""
_KEYS = f"""
SELECT table_name, column_name
FROM all_constraints JOIN all_cons_columns USING (owner, table_name, constraint_name)
WHERE owner = {THIS_SCHEMA} AND constraint_type = 'P' AND status = 'ENABLED'
    AND validated = 'VALIDATED' AND {{}} ORDER BY position
"""
_INDEXED = f"""
SELECT column_name FROM all_ind_columns
WHERE table_owner = {THIS_SCHEMA} AND table_name = {{}} AND column_position = 1
"""
_POLICIES = """
SELECT 1 FROM all_policies WHERE enable = 'YES' AND sel = 'YES' AND {} AND USER <> 'SYS'
    AND NOT EXISTS (SELECT 1 FROM session_privs WHERE privilege = 'EXEMPT ACCESS POLICY')
"""
_NOT_ORACLES = "object_owner IN (SELECT username FROM all_users WHERE oracle_maintained = 'N')"
_MAX_IN = 1000
_ORDERED = (*types.TEXTS, *types.TIMESTAMPS, "NUMBER", "FLOAT", "RAW")
_RESULT_TYPES = {
    "VARCHAR": "VARCHAR2({size} CHAR)",
    "CHAR": "VARCHAR2({size} CHAR)",
    "NVARCHAR": "NVARCHAR2({size})",
    "NCHAR": "NVARCHAR2({size})",
    "RAW": "RAW({size})",
    "LONG_RAW": "LONG RAW",
    "TIMESTAMP": "TIMESTAMP({scale})",
    "TIMESTAMP_TZ": "TIMESTAMP({scale}) WITH TIME ZONE",
    "TIMESTAMP_LTZ": "TIMESTAMP({scale}) WITH LOCAL TIME ZONE",
    "INTERVAL_DS": "INTERVAL DAY(9) TO SECOND(9)",
    "INTERVAL_YM": "INTERVAL YEAR(9) TO MONTH",
}

TABLE_COMMENT = "Made by Setu (v1)"

_TABLE = """
SELECT object_name, object_type, object_id,
    (SELECT MAX(comments) FROM all_tab_comments c
        WHERE c.owner = o.owner AND c.table_name = o.object_name),
    (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET')
FROM all_objects o WHERE owner = {owner} AND object_name IN ({name}, UPPER({name}))
    AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM')
ORDER BY CASE object_name WHEN {name} THEN 0 ELSE 1 END, object_type
"""
_TARGET_COLUMNS = f"""
SELECT column_name, nullable, default_length, virtual_column, {_TYPE_PARTS}
FROM all_tab_cols WHERE owner = {{owner}} AND table_name = {{name}} AND hidden_column = 'NO'
ORDER BY column_id
"""
_INDEXES = """
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i
JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name
    AND k.index_name = i.index_name AND k.constraint_type = 'P'
WHERE i.table_owner = {owner} AND i.table_name = {name} AND i.status <> 'UNUSABLE'
    AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP')
ORDER BY c.column_position
"""
_REFERRERS = """
SELECT DISTINCT f.table_name FROM all_constraints f
JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name
WHERE k.owner = {owner} AND k.table_name = {name} AND f.status = 'ENABLED'
    AND (f.owner <> k.owner OR f.table_name <> k.table_name)
"""
_PARENTS = """
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f
JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name
WHERE f.owner = {owner} AND f.table_name = {name} AND f.status = 'ENABLED'
"""
CASCADES = """
SELECT f.owner, f.table_name, f.constraint_name, own.column_name, theirs.column_name
FROM all_constraints f
JOIN all_cons_columns own ON own.owner = f.owner AND own.constraint_name = f.constraint_name
JOIN all_cons_columns theirs ON theirs.owner = f.r_owner
    AND theirs.constraint_name = f.r_constraint_name AND theirs.position = own.position
WHERE f.delete_rule = 'CASCADE' AND f.status = 'ENABLED' AND theirs.table_name = {name}
    AND theirs.owner = COALESCE({namespace}, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'))
"""
_ALWAYS_GENERATED = """
SELECT column_name FROM all_tab_identity_cols
WHERE owner = {owner} AND table_name = {name} AND generation_type = 'ALWAYS'
"""


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    among = "1 = 1"
    if names and len(names) <= _MAX_IN:
        among = f"table_name IN ({', '.join(map(quote_text, sorted(names)))})"
    fields: dict[str, dict[str, pa.Field]] = defaultdict(dict)
    keys = defaultdict(list)
    for table, name, nullable, *parts in rows(connection, _COLUMNS.format(among)):
        fields[table][name] = types.field(name, types.type_sql(*parts), nullable == "Y")
    for table, name in rows(connection, _KEYS.format(among)):
        keys[table].append(name)
    found = []
    for owner, name, kind, estimate in rows(connection, _TABLES.format(among)):
        columns = fields[name]
        usable = all(k in columns and types.of(columns[k]).name in _ORDERED for k in keys[name])
        found.append(
            setu.Stream(
                name,
                pa.schema(columns.values()),
                namespace=owner,
                key=tuple(keys[name]) if usable else (),
                type=kind,
                estimated_rows=estimate,
            )
        )
    return found


def indexed_columns(connection: Connection, stream: setu.Stream) -> list[str]:
    return [name for (name,) in rows(connection, _INDEXED.format(quote_text(stream.name)))]


def has_row_policy(connection: Connection, stream: setu.Stream) -> bool:
    """A view or a query may read any table."""
    own = f"object_owner = {THIS_SCHEMA} AND object_name = {quote_text(stream.name)}"
    return bool(rows(connection, _POLICIES.format(own if stream.type == "table" else _NOT_ORACLES)))


def describe_query(connection: Connection, query: str) -> pa.Schema:
    """`parse` would run DDL, which cannot be a subquery."""
    with closing(connection.cursor()) as cursor:
        cursor.parse(f"SELECT * FROM (\n{query}\n) s")
        return pa.schema(types.field(c.name, _result_type(c)) for c in cursor.description)


def _result_type(column: Any) -> str:
    name = column.type_code.name.removeprefix("DB_TYPE_")
    if name == "NUMBER":
        if not column.precision or column.scale == -127:
            return "NUMBER"
        # An INTEGER is described as NUMBER(38), yet can hold more.
        return f"NUMBER({'*' if column.precision >= 38 else column.precision},{column.scale})"
    size = column.display_size or column.internal_size or 1
    return str(_RESULT_TYPES.get(name, name).format(size=size, scale=column.scale or 0))


def describe_table(session: Session, name: TableName) -> Table | None:
    """A name finds its upper-case form too, as it would in SQL without quotes."""
    found = session.run(_about(_TABLE, name))
    if not found:
        return None
    stored, kind, identity, comment, character_set = found[0]
    name, own = name._replace(name=stored), stored.startswith("_setu_")
    keys = defaultdict(list)
    for index, uniqueness, constraint, column in session.run(_about(_INDEXES, name)):
        keys[index, uniqueness == "UNIQUE", constraint == "P"].append(column)
    return Table(
        name=name,
        columns=tuple(
            Column(
                column,
                types.type_sql(*parts),
                nullable=nullable == "Y",
                has_default=bool(default),
                computed=virtual == "YES" and parts[0] != "XMLTYPE",
                encoding=encoding(character_set),
            )
            for column, nullable, default, virtual, *parts in session.run(
                _about(_TARGET_COLUMNS, name)
            )
        ),
        identity=str(identity),
        managed=comment == TABLE_COMMENT,
        is_view=kind != "TABLE",
        indexes=tuple(Index(tuple(k), one or main, main) for (_, one, main), k in keys.items()),
        constraints={index: key for (index, *_), key in keys.items()},
        referenced_by=() if own else tuple(t for (t,) in session.run(_about(_REFERRERS, name))),
        references=() if own else tuple(TableName(*r) for r in session.run(_about(_PARENTS, name))),
    )


def encoding(character_set: str) -> str:
    """For a character set that Python may not match exactly, only ASCII is safe."""
    if character_set in ("AL32UTF8", "UTF8"):
        return "utf-8"
    if found := re.fullmatch(r"[A-Z]+8(?:MSWIN(125[0-8])|ISO8859P(\d+))", character_set):
        return f"cp{found[1]}" if found[1] else f"iso8859-{found[2]}"
    return "ascii"


def always_generated(session: Session, name: TableName) -> list[str]:
    return [column for (column,) in session.run(_about(_ALWAYS_GENERATED, name))]


def _about(query: str, table: TableName) -> str:
    owner = quote_text(table.namespace) if table.namespace else THIS_SCHEMA
    return query.format(owner=owner, name=quote_text(table.name))
