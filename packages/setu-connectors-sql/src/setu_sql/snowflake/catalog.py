"""What Snowflake's catalog says about a source's tables and queries, and about a target."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
from snowflake.connector.constants import FIELD_ID_TO_NAME

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.quoting import quote_name
from setu_sql.schema import MARK, Column, Index, Table, TableName
from setu_sql.snowflake import types
from setu_sql.snowflake.connection import literal, show

_COLUMNS = """
SELECT table_schema, table_name, column_name, is_nullable = 'YES',
    column_default IS NOT NULL OR is_identity = 'YES', data_type,
    coalesce(numeric_precision, character_maximum_length, datetime_precision), numeric_scale,
    collation_name
FROM information_schema.columns WHERE {} ORDER BY ordinal_position
"""
"""The last four are the arguments of `types.type_sql`."""

_TABLES = """
SELECT table_schema, table_name, row_count FROM information_schema.tables
WHERE table_type = 'BASE TABLE' AND {}
"""
_TARGET = """
SELECT table_schema, table_name, table_type, comment, CAST(created AS VARCHAR)
FROM information_schema.tables WHERE {}
"""
_KEY_TYPES = (*types.ORDERED, "BINARY", "BOOLEAN")


def streams(
    nanoseconds: bool, connection: Connection, names: Collection[str] | None
) -> list[setu.Stream]:
    where = "table_schema <> 'INFORMATION_SCHEMA'"
    if names:
        where += f" AND table_name IN ({', '.join(map(literal, names))})"
    fields = defaultdict[tuple[str, str], dict[str, pa.Field]](dict)
    for schema, table, name, nullable, _, *type in rows(connection, _COLUMNS.format(where)):
        fields[schema, table][name] = types.field(
            name, types.type_sql(*type), nullable, nanoseconds
        )
    sizes = {(schema, table): n for schema, table, n in rows(connection, _TABLES.format(where))}
    keys = defaultdict(list)
    parts = show(connection, f"SHOW PRIMARY KEYS IN DATABASE {quote_name(connection.database)}")
    for part in sorted(parts, key=lambda part: int(part["key_sequence"])):
        keys[part["schema_name"], part["table_name"]].append(part["column_name"])
    streams = []
    for place, columns in sorted(fields.items()):
        key = [columns[name] for name in keys[place]]
        usable = all(types.of(f).name in _KEY_TYPES and not f.nullable for f in key)
        streams.append(
            setu.Stream(
                place[1],
                pa.schema(columns.values()),
                namespace=place[0],
                key=tuple(keys[place]) if usable else (),
                type="table" if place in sizes else "view",
                estimated_rows=sizes.get(place),
            )
        )
    return streams


def describe_query(nanoseconds: bool, connection: Connection, query: str) -> pa.Schema:
    with connection.cursor() as cursor:
        found = cursor.describe(f"SELECT * FROM (\n{query}\n) s")
    fields = []
    for column in found:
        name = FIELD_ID_TO_NAME[column.type_code]
        sizes = {"FIXED": column.precision, **dict.fromkeys(types.TIMES, column.scale)}
        declared = types.type_sql(name, sizes.get(name), column.scale)
        # The driver does not tell a collation, so text is not taken to sort by its bytes.
        declared += " COLLATE ''" if name == "TEXT" else ""
        fields.append(types.field(column.name, declared, True, nanoseconds))
    return pa.schema(fields)


def unquoted(name: str) -> str:
    """What a name in lower case means without quotes."""
    return name.upper() if re.fullmatch(r"[a-z_][a-z\d_$]*", name) else name


def describe_table(session: Session, name: TableName) -> Table | None:
    """The table of just that name, or else the one that the name means without quotes."""
    schema = f"table_schema = {literal(unquoted(name.namespace or ''))}"
    either = f"{schema} AND table_name IN ({literal(name.name)}, {literal(unquoted(name.name))})"
    found = sorted(session.run(_TARGET.format(either)), key=lambda row: row[1] != name.name)
    if not found:
        return None
    _, table, kind, comment, created = found[0]
    mark = MARK.search(comment or "")
    columns = session.run(_COLUMNS.format(f"{schema} AND table_name = {literal(table)}"))
    return Table(
        name=name._replace(name=table),
        columns=tuple(
            Column(
                column,
                declared := types.type_sql(*type),
                nullable=nullable,
                has_default=bool(default),
                loose="COLLATE" in declared,
            )
            for _, _, column, nullable, default, *type in columns
        ),
        identity=mark[1] if mark else created,
        managed=mark is not None,
        is_view=kind != "BASE TABLE",
        indexes=(Index(()),),  # there are none, and no key needs one
    )
