"""What MySQL's catalog says about a source's tables and queries, and about a target."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.mysql import protocol, types
from setu_sql.mysql.connection import literal
from setu_sql.mysql.server import either, is_mariadb
from setu_sql.schema import MARK, Column, ForeignKey, Index, Table, TableName

ROW_ID = "_setu_row_id"
"""The invisible key of a table that has no other, on a server that requires one."""
_TABLE_TYPES = "BASE TABLE", "SYSTEM VERSIONED"

_TABLES = """
SELECT table_schema, table_name, table_type, table_rows, create_time FROM information_schema.tables
WHERE table_schema = DATABASE() AND {} ORDER BY table_name
"""
_COLUMNS = """
SELECT table_name, column_name, column_type, collation_name, column_comment, is_nullable = 'YES'
FROM information_schema.columns WHERE table_schema = DATABASE() AND {} ORDER BY ordinal_position
"""
# In MariaDB, JSON is a text with this check.
_JSON_COLUMNS = """
SELECT table_name, check_clause FROM information_schema.check_constraints
WHERE constraint_schema = {} AND check_clause LIKE 'json_valid(%' AND {}
"""
_INDEXES = """
SELECT table_name, index_name, column_name, seq_in_index FROM information_schema.statistics
WHERE table_schema = DATABASE() AND {} ORDER BY seq_in_index
"""

# The primary key, and then the unique keys that could serve as one.
_KEYS = """
SELECT table_name, index_name, column_name FROM (
    SELECT table_name, index_name, column_name, seq_in_index, count(*) OVER whole AS parts,
        max(nullable = 'YES' OR sub_part IS NOT NULL OR column_name IS NULL) OVER whole AS unfit
    FROM information_schema.statistics WHERE table_schema = DATABASE() AND NOT non_unique AND {}
    WINDOW whole AS (PARTITION BY table_name, index_name)
) k WHERE index_name = 'PRIMARY' OR NOT unfit
ORDER BY index_name <> 'PRIMARY', parts, index_name, seq_in_index
"""

_BINARY_CHARSET, _VECTOR = 63, 242
_RESULT_TYPES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "datetime(6)",
    FIELD_TYPE.TIMESTAMP: "timestamp(6)",
    FIELD_TYPE.TIME: "time(6)",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.GEOMETRY: "geometry",
    FIELD_TYPE.NULL: "longtext",
    _VECTOR: "longblob",
}

_THIS = "table_schema = coalesce(%s, DATABASE()) AND table_name = %s"
_SEES_TRIGGERS = """
privilege_type = 'TRIGGER' AND REPLACE(grantee, '''', '') = CONVERT(CURRENT_USER() USING utf8)
"""
_TABLE = f"""
SELECT table_type, table_comment, CASE WHEN EXISTS (
    SELECT 1 FROM information_schema.triggers
    WHERE event_object_schema = coalesce(%s, DATABASE()) AND event_object_table = %s
) THEN 1 WHEN EXISTS (SELECT 1 FROM information_schema.user_privileges WHERE {_SEES_TRIGGERS})
OR EXISTS (
    SELECT 1 FROM information_schema.schema_privileges p
    WHERE coalesce(%s, DATABASE()) LIKE p.table_schema AND {_SEES_TRIGGERS}
) THEN 0 END
FROM information_schema.tables WHERE {_THIS}
"""
_ENGINE = f"""
SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE {_THIS} AND savepoints <> 'YES'
"""
_DEFAULT = either("column_default", "NULLIF(column_default, 'NULL')")
_TARGET_COLUMNS = f"""
SELECT column_name, column_type, collation_name, column_comment, is_nullable = 'YES',
    {_DEFAULT} IS NOT NULL OR extra LIKE '%%auto_increment%%', generation_expression <> '',
    extra = 'auto_increment INVISIBLE' OR column_name = '{ROW_ID}'
FROM information_schema.columns WHERE {_THIS} ORDER BY ordinal_position
"""
_VISIBLE = either("is_visible = 'YES'", "ignored = 'NO'")
_TARGET_INDEXES = f"""
SELECT index_name, NOT non_unique, column_name FROM information_schema.statistics
WHERE {_THIS} AND index_type = 'BTREE' AND {_VISIBLE} ORDER BY seq_in_index
"""
_REFERRERS = """
SELECT DISTINCT table_name FROM information_schema.referential_constraints
WHERE unique_constraint_schema = coalesce(%s, DATABASE()) AND referenced_table_name = %s
"""
_FOREIGN_KEYS = """
SELECT constraint_name, NULLIF(k.table_schema, DATABASE()), k.table_name,
    NULLIF(referenced_table_schema, DATABASE()), k.referenced_table_name, delete_rule, update_rule,
    column_name, referenced_column_name
FROM information_schema.referential_constraints r
JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name)
WHERE {} ORDER BY constraint_name, ordinal_position
"""
_OWN_KEYS = """
k.table_schema = coalesce(%s, DATABASE()) AND k.table_name = %s
    AND k.referenced_table_name IS NOT NULL
"""
_KEYS_TO = "referenced_table_schema = coalesce(%s, DATABASE()) AND k.referenced_table_name = %s"
CASCADES = """
SELECT k.table_schema, k.table_name, constraint_name, column_name, referenced_column_name
FROM information_schema.referential_constraints r
JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name)
WHERE delete_rule = 'CASCADE' AND referenced_table_schema = coalesce({namespace}, DATABASE())
    AND k.referenced_table_name = {name}
"""
_VIEW = """
SELECT v.view_definition FROM information_schema.tables t
LEFT JOIN information_schema.views v USING (table_schema, table_name)
WHERE t.table_schema = coalesce(%s, DATABASE()) AND t.table_name = %s
"""


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    among = "true" if names is None else f"table_name IN ({', '.join(map(literal, names))})"
    fields, keys, warnings = defaultdict(list), defaultdict(list), defaultdict(list)
    json = _json_columns(connection, among)
    for table, name, *type, nullable in rows(connection, _COLUMNS.format(among)):
        if name == ROW_ID:
            continue
        if type[0] == "longtext" and (table, name) in json:
            type = ["json", None, ""]
        try:
            fields[table].append(types.field(name, types.type_sql(*type), bool(nullable)))
        except ValueError as error:
            fields[table].append(pa.field(name, pa.binary(), bool(nullable)))
            warnings[table].append(f"{name} is read as the server's bytes: {error}")
    chosen: dict[str, str] = {}
    for table, index, name in rows(connection, _KEYS.format(among)):
        # MariaDB adds a hidden `row_end` to the keys of a table with system versioning.
        hidden = name in (ROW_ID, "row_end") and all(name != f.name for f in fields[table])
        if not hidden and chosen.setdefault(table, index) == index:
            keys[table].append(name)
    return [
        setu.Stream(
            name,
            pa.schema(fields[name]),
            namespace=database,
            key=tuple(keys[name]),
            type="table" if type in _TABLE_TYPES else "view",
            estimated_rows=estimate if type in _TABLE_TYPES else None,
            warnings=tuple(warnings[name]),
            generation=str(made) if type in _TABLE_TYPES else None,
        )
        for database, name, type, estimate, made in rows(connection, _TABLES.format(among))
        if fields[name]  # a view of a table that is gone has none
    ]


def _json_columns(
    connection: Connection, among: str, database: str | None = None
) -> set[tuple[str, str]]:
    sql = _JSON_COLUMNS.format(literal(database) if database else "DATABASE()", among)
    checks = rows(connection, sql) if is_mariadb(connection) else []
    found = ((table, re.fullmatch(r"json_valid\(`(.*)`\)", check)) for table, check in checks)
    return {(table, column[1].replace("``", "`")) for table, column in found if column}


def indexed_columns(connection: Connection, stream: setu.Stream) -> list[str]:
    found = rows(connection, _INDEXES.format(f"table_name = {literal(stream.name)}"))
    return [name for *_, name, place in found if place == 1 and name]


def describe_query(connection: Connection, query: str) -> pa.Schema:
    described = protocol.start_query(connection, f"SELECT * FROM (\n{query}\n) s LIMIT 0")
    list(protocol.columns(connection, len(described), 1, 1))
    return pa.schema(types.field(column.name, _result_type(column)) for column in described)


def _result_type(column: Any) -> str:
    unsigned = bool(column.flags & FLAG.UNSIGNED)
    if column.type_code == FIELD_TYPE.NEWDECIMAL:  # its length counts the sign and the point
        digits = column.length - (not unsigned) - (column.scale > 0)
        padded = " unsigned zerofill" if column.flags & FLAG.ZEROFILL else ""
        return f"decimal({min(max(digits, column.scale, 1), 65)},{column.scale}){padded}"
    if column.type_code == FIELD_TYPE.BIT:
        return f"bit({column.length})"
    other = "longblob" if column.charsetnr == _BINARY_CHARSET else "longtext"
    name = _RESULT_TYPES.get(column.type_code, other)
    return f"{name} unsigned" if unsigned and name in types.INTEGERS else name


def view_query(connection: Connection, namespace: str | None, name: str) -> str | None:
    text = next((sql for (sql,) in rows(connection, _VIEW, namespace, name)), "")
    return text.decode() if isinstance(text, bytes) else text


def describe_table(session: Session, name: TableName) -> Table | None:
    found = session.run(_TABLE, *name, name.namespace, *name)
    if not found:
        return None
    [(kind, comment, triggers)] = found
    mark, own = MARK.search(comment), name.name.startswith("_setu_")
    columns = _target_columns(session, name, managed=mark is not None)
    keys, known = defaultdict(list), {None, *(column.name for column in columns)}
    for index, unique, column in session.run(_TARGET_INDEXES, *name):
        if column in known or column not in (ROW_ID, "my_row_id", "row_end"):
            keys[index, bool(unique)].append(column)
    plain = {index: tuple(key) for index, key in keys.items() if all(key)}
    referrers = () if own else tuple(table for (table,) in session.run(_REFERRERS, *name))
    outgoing = [] if own else _foreign_keys(session, _OWN_KEYS, name)
    incoming = _foreign_keys(session, _KEYS_TO, name) if referrers else []
    return Table(
        name=name,
        columns=columns,
        identity=mark[1] if mark else "unmarked",
        managed=mark is not None,
        keeps_rows=kind in _TABLE_TYPES,  # a trigger can refuse a row here, but not drop it
        has_triggers=None if triggers is None and not own else bool(triggers),
        is_view=kind not in _TABLE_TYPES,
        indexes=tuple(Index(key, unique, n == "PRIMARY") for (n, unique), key in plain.items()),
        has_opaque_keys=any(unique for _, unique in keys.keys() - plain.keys()),
        constraints={index: key for (index, _), key in plain.items()},
        referenced_by=referrers,
        references=tuple(dict.fromkeys(key.parent for key in outgoing)),
        foreign_keys=tuple(dict.fromkeys([*outgoing, *incoming])),
    )


def _target_columns(session: Session, table: TableName, managed: bool) -> tuple[Column, ...]:
    """Without the key that Setu or the server has given to one of Setu's tables that had none."""
    json = _json_columns(session.connection, f"table_name = {literal(table.name)}", table.namespace)
    columns = []
    for name, type, collation, remark, *flags in session.run(_TARGET_COLUMNS, *table):
        nullable, default, computed, is_row_id = map(bool, flags)
        if type == "longtext" and (table.name, name) in json:
            type, collation, remark = "json", None, ""
        if not (is_row_id and managed):
            columns.append(
                Column(
                    name,
                    types.type_sql(type, collation, remark),
                    nullable=nullable,
                    has_default=default or computed,
                    computed=computed,
                    loose=collation not in (None, *types.BINARY_COLLATIONS),
                )
            )
    return tuple(columns)


def _foreign_keys(session: Session, which: str, table: TableName) -> list[ForeignKey]:
    pairs = defaultdict(list)
    for *key, column, theirs in session.run(_FOREIGN_KEYS.format(which), *table):
        pairs[tuple(key)].append((column, theirs))
    keys = []
    for (name, *ends, on_delete, on_update), each in pairs.items():
        columns, theirs = zip(*each, strict=True)
        child, parent = TableName(*ends[:2]), TableName(*ends[2:])
        keys.append(ForeignKey(name, child, columns, parent, theirs, on_delete, on_update))
    return keys


def engine_without_transactions(session: Session, name: TableName) -> str | None:
    return next((str(engine) for (engine,) in session.run(_ENGINE, *name)), None)


def has_database(session: Session, name: str) -> bool:
    sql = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    return bool(session.run(sql, name))
