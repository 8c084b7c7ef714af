"""What MySQL says about the tables of one database, and about a query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

import setu
from setu_sql.database import Connection, rows
from setu_sql.mysql import types, wire
from setu_sql.mysql.connection import literal

_TABLES = """
SELECT table_schema, table_name, table_type, table_rows, create_time FROM information_schema.tables
WHERE table_schema = DATABASE() AND {} ORDER BY table_name
"""
_COLUMNS = """
SELECT table_name, column_name, column_type, collation_name, column_comment, is_nullable = 'YES'
FROM information_schema.columns WHERE table_schema = DATABASE() AND {} ORDER BY ordinal_position
"""
_INDEXES = """
SELECT table_name, index_name, column_name, seq_in_index FROM information_schema.statistics
WHERE table_schema = DATABASE() AND {} ORDER BY seq_in_index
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


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    among = "true" if names is None else f"table_name IN ({', '.join(map(literal, names))})"
    fields, keys, warnings = defaultdict(list), defaultdict(list), defaultdict(list)
    for table, name, *type, nullable in rows(connection, _COLUMNS.format(among)):
        try:
            fields[table].append(types.field(name, types.spell(*type), bool(nullable)))
        except ValueError as error:
            fields[table].append(pa.field(name, pa.binary(), bool(nullable)))
            warnings[table].append(f"{name} is read as the server's bytes: {error}")
    for table, index, name, _ in rows(connection, _INDEXES.format(among)):
        if index == "PRIMARY":
            keys[table].append(name)
    return [
        setu.Stream(
            name,
            pa.schema(fields[name]),
            namespace=database,
            key=tuple(keys[name]),
            type="table" if type == "BASE TABLE" else "view",
            estimated_rows=estimate if type == "BASE TABLE" else None,
            warnings=tuple(warnings[name]),
            generation=str(made) if type == "BASE TABLE" else None,
        )
        for database, name, type, estimate, made in rows(connection, _TABLES.format(among))
        if fields[name]  # a view of a table that is gone has none
    ]


def indexed(connection: Connection, stream: setu.Stream) -> list[str]:
    found = rows(connection, _INDEXES.format(f"table_name = {literal(stream.name)}"))
    return [name for *_, name, place in found if place == 1 and name]


def describe(connection: Connection, query: str) -> pa.Schema:
    described = wire.start_query(connection, f"SELECT * FROM (\n{query}\n) s LIMIT 0")
    list(wire.columns(connection, len(described), 1, 1))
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
