"""Snowflake as a source. Each part is one statement, and sees the table as it then was."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Generator
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from snowflake.connector.constants import FIELD_ID_TO_NAME

import setu
from setu_sql.config import SnowflakeSourceConfig
from setu_sql.database import Connection, rows
from setu_sql.snowflake import types
from setu_sql.snowflake.connection import database, in_database, literal, show
from setu_sql.source import columnar
from setu_sql.source.dialect import Column, Dialect, Fetched, Select
from setu_sql.source.source import SqlSource

_TABLES = """
SELECT table_schema, table_name, row_count FROM information_schema.tables
WHERE table_type = 'BASE TABLE' AND {}
"""
_ORDERED = ("NUMBER", "DATE", "VARCHAR", *types.TIMES)


def source(config: SnowflakeSourceConfig) -> SqlSource:
    db = database(config, writes=False)
    dialect: Dialect = Dialect(
        database=db,
        catalogue=partial(_streams, config.nanoseconds),
        describe=partial(_describe, config.nanoseconds),
        refine=partial(columnar.with_proven_key, db),
        fetch=_fetch,
        output=_output,
        key_literal=_literal,
        boundaries=lambda *arguments: columnar.boundaries(dialect, *arguments),
        compare=_compare,
        sort_key=lambda column: column.sql if _is_ordered(column.field) else None,
        clock=_clock,
    )
    return SqlSource(dialect, cursor_zone=config.cursor_zone, part_rows=config.part_rows)


def _streams(
    nanoseconds: bool, connection: Connection, names: Collection[str] | None
) -> list[setu.Stream]:
    where = "table_schema <> 'INFORMATION_SCHEMA'"
    if names:
        where += f" AND table_name IN ({', '.join(map(literal, names))})"
    fields = defaultdict[tuple[str, str], dict[str, pa.Field]](dict)
    for schema, table, name, nullable, _, *type in rows(connection, types.COLUMNS.format(where)):
        fields[schema, table][name] = types.field(name, types.spell(*type), nullable, nanoseconds)
    sizes = {(schema, table): n for schema, table, n in rows(connection, _TABLES.format(where))}
    keys = defaultdict(list)
    parts = show(connection, f"SHOW PRIMARY KEYS {in_database(connection)}")
    for part in sorted(parts, key=lambda part: int(part["key_sequence"])):
        keys[part["schema_name"], part["table_name"]].append(part["column_name"])
    streams = []
    for place, columns in sorted(fields.items()):
        key = [columns[name] for name in keys[place]]
        usable = all(
            types.of(f).name in (*_ORDERED, "BINARY", "BOOLEAN") and not f.nullable for f in key
        )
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


def _describe(nanoseconds: bool, connection: Connection, query: str) -> pa.Schema:
    with connection.cursor() as cursor:
        found = cursor.describe(f"SELECT * FROM (\n{query}\n) s")
    fields = []
    for column in found:
        name = FIELD_ID_TO_NAME[column.type_code]
        sizes = {"FIXED": column.precision, **dict.fromkeys(types.TIMES, column.scale)}
        spelling = types.spell(name, sizes.get(name), column.scale)
        # The driver does not tell a collation, so text is not taken to sort by its bytes.
        spelling += " COLLATE ''" if name == "TEXT" else ""
        fields.append(types.field(column.name, spelling, True, nanoseconds))
    return pa.schema(fields)


def _output(column: Column) -> str:
    type = types.of(column.field)
    if type.arrow is None:
        raise setu.ConfigError(
            f"{column.field.name}: Snowflake's {type.name} has no portable form; "
            "convert it in a --query, or leave it out with --select"
        )
    return type.output.format(column.sql)


def _fetch(connection: Connection, select: Select) -> Generator[Fetched, None, None]:
    with connection.cursor() as cursor:
        cursor.execute(select.sql)
        for table in cursor.fetch_arrow_batches():
            sent = (column.combine_chunks() for column in table.columns)
            pairs = [_decode(*pair) for pair in zip(select.schema, sent, strict=True)]
            yield from columnar.sliced([f for f, _ in pairs], [a for _, a in pairs], select)


def _decode(field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
    """The width of a number follows the values of each batch."""
    fitted, misfits = setu.fit(sent, field.type)
    return (setu.text_fallback(field), setu.to_text(sent)) if misfits else (field, fitted)


def _literal(field: pa.Field, text: str) -> str:
    name = types.of(field).name
    if name in ("NUMBER", "BOOLEAN"):
        if not re.fullmatch(r"-?\d+(\.\d+)?|true|false", text):
            raise setu.FatalError(f"the saved position {text!r} is not a number; use --restart")
        return text
    if name == "BINARY":
        return f"TO_BINARY({literal(text[2:])}, 'HEX')"
    if name == "VARCHAR":
        return literal(text)
    return f"CAST({literal(text.replace('Z', '+00:00'))} AS {name})"


def _is_ordered(field: pa.Field) -> bool:
    """Whether Snowflake sorts it as Arrow does."""
    return types.of(field).name in _ORDERED and "COLLATE" not in (setu.native_type(field) or "")


def _compare(column: Column, op: str, text: str) -> str | None:
    if not _is_ordered(column.field):
        return None
    return f"{column.sql} {op} {_literal(column.field, text)}"


def _clock(connection: Connection) -> datetime:
    now: datetime = rows(connection, "SELECT CURRENT_TIMESTAMP()")[0][0]
    return now.astimezone(UTC)
