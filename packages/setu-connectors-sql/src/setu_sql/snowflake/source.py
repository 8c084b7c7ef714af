"""Snowflake as a source. Each part is one statement, and sees the table as it then was."""

from __future__ import annotations

from collections.abc import Collection, Generator

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.connection import Connection
from setu_sql.quoting import number_literal
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.snowflake import catalog, types
from setu_sql.snowflake.config import SnowflakeSourceConfig
from setu_sql.snowflake.connection import SnowflakeDialect, literal
from setu_sql.source import partitions, statements, timestamps


class SnowflakeSourceDialect(SnowflakeDialect):
    config: SnowflakeSourceConfig
    clock_sql = "SELECT CURRENT_TIMESTAMP()"
    refine = partitions.with_checked_key
    boundaries = partitions.by_row_number

    def streams(self, connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
        return catalog.streams(self.config.nanoseconds, connection, names)

    def describe_query(self, connection: Connection, query: str) -> pa.Schema:
        return catalog.describe_query(self.config.nanoseconds, connection, query)

    def has_row_policy(self, connection: Connection, stream: setu.Stream) -> bool:
        """The catalog shows a policy only to owners, and the plan to any reader."""
        return "RowAccessPolicy" in statements.query_plan(self, connection, stream, "EXPLAIN")

    def output(self, column: ColumnRef) -> str:
        type = types.of(column.field)
        if type.arrow is None:
            raise messages.unreadable(column.field.name, type.name)
        return type.output.format(column.sql)

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        with connection.cursor() as cursor:
            cursor.execute(select.sql)
            for table in cursor.fetch_arrow_batches():
                sent = (column.combine_chunks() for column in table.columns)
                yield from select.batches(map(self._decode, select.schema, sent))

    def key_literal(self, field: pa.Field, text: str) -> str:
        name = types.of(field).name
        if name in ("NUMBER", "BOOLEAN"):
            return text if text in ("true", "false") else number_literal(text)
        if name == "BINARY":
            return f"TO_BINARY({literal(text[2:])}, 'HEX')"
        if name == "VARCHAR":
            return literal(text)
        return f"CAST({literal(text.replace('Z', '+00:00'))} AS {name})"

    def sort_key(self, column: ColumnRef) -> str | None:
        collated = "COLLATE" in (setu.native_type(column.field) or "")
        return column.sql if types.of(column.field).name in types.ORDERED and not collated else None

    def _decode(self, field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
        """The width of a number follows the values of each batch."""
        if types.of(field).name == "TIMESTAMP_TZ" and self.config.zone_offsets == "stop":
            timestamps.require_utc(field, sent.cast(pa.string()))
        fitted, misfits = setu.fit(sent, field.type)
        return (setu.text_fallback(field), setu.to_text(sent)) if misfits else (field, fitted)
