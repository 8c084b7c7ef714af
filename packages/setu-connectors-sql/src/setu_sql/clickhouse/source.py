"""ClickHouse as a source. Each part is one statement, and sees the table as it then was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.clickhouse import catalog, types
from setu_sql.clickhouse.config import ClickhouseSourceConfig
from setu_sql.clickhouse.connection import ClickhouseDialect, Client, literal, quote
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.schema import MARK
from setu_sql.source import partitions

_TABLES = """
SELECT name, engine, sorting_key, comment, total_rows FROM system.tables
WHERE database = currentDatabase() AND NOT startsWith(name, '.inner') {} ORDER BY name
"""
_COLUMNS = """
SELECT table, name, type, comment FROM system.columns
WHERE database = currentDatabase() AND default_kind != 'EPHEMERAL' {} ORDER BY position
"""
_ORDERED = (*types.INTEGERS, "Decimal", "Date", "Date32", "DateTime", "DateTime64", "String")
_KEYS = (*_ORDERED, *types.WIDE_INTEGERS, "UUID", "Bool", "IPv4", "IPv6")


class ClickhouseSourceDialect(ClickhouseDialect):
    config: ClickhouseSourceConfig
    clock_sql = "SELECT now64(6, 'UTC')"
    boundaries = partitions.by_row_number

    def streams(self, client: Client, names: Collection[str] | None) -> list[setu.Stream]:
        only = f"AND {{}} IN ({', '.join(map(literal, names))})" if names else ""
        fields = defaultdict[str, dict[str, pa.Field]](dict)
        for table, name, *rest in client.run(_COLUMNS.format(only.replace("{}", "table", 1))):
            fields[table][name] = self._field(name, *rest)
        streams = []
        for name, engine, order, comment, size in client.run(
            _TABLES.format(only.replace("{}", "name", 1))
        ):
            # A sorting key is a key only if the engine merges by it, or Setu made it from one.
            key = catalog.sorting_columns(order, fields[name])
            keyed = (engine.endswith("ReplacingMergeTree") or MARK.search(comment)) and all(
                types.of(f).name in _KEYS and not f.nullable
                for f in map(fields[name].__getitem__, key)
            )
            # Reading any other engine may repeat a table, call another server or empty a queue.
            stored = engine.endswith(("MergeTree", "Log")) or engine == "Memory"
            streams.append(
                setu.Stream(
                    name,
                    pa.schema(fields[name].values(), {"clickhouse:engine": engine}),
                    key=key if keyed else (),
                    type="table" if stored else "view",
                    estimated_rows=size,
                )
            )
        return streams

    def refine(self, client: Client, stream: setu.Stream) -> setu.Stream:
        merges = b"Replacing" in (stream.schema.metadata or {}).get(b"clickhouse:engine", b"")
        stream = replace(stream, schema=stream.schema.remove_metadata())
        return stream if merges else partitions.with_checked_key(self, client, stream)

    def describe_query(self, client: Client, query: str) -> pa.Schema:
        found = client.run(f"DESCRIBE (SELECT * FROM (\n{query}\n))")
        return pa.schema(self._field(name, type, "") for name, type, *_ in found)

    def _field(self, name: str, type: str, comment: str) -> pa.Field:
        return types.field(
            name, type, "setu:bytes" if name in self.config.binary_columns else comment
        )

    def output(self, column: ColumnRef) -> str:
        type = types.of(column.field)
        if type.arrow is None:
            raise messages.unreadable(column.field.name, type.name)
        return type.output.format(column.sql)

    def fetch(self, client: Client, select: Select) -> Generator[Fetched, None, None]:
        stream, rows = select.stream, select.batch_rows
        is_table = stream.type == "table"
        if is_table:  # the server bounds its blocks only in rows
            sample = (
                f"SELECT {', '.join(map(quote, select.schema.names))} FROM {quote(stream.name)}"
            )
            [(width,)] = client.run(f"SELECT max(byteSize(*)) FROM ({sample} LIMIT 100)")
            rows = max(1, min(rows, select.batch_bytes // (width or 1)))
        blocks = client.stream(
            select.sql, max_block_size=rows, final=is_table, output_format_arrow_string_as_string=0
        )
        with closing(blocks):
            for block in blocks:
                yield from select.batches(map(_decode, select.schema, block.columns))

    def key_literal(self, field: pa.Field, text: str) -> str:
        type = types.of(field)
        if field.type == pa.binary():
            return f"unhex({literal(text[2:])})"
        if pa.types.is_timestamp(field.type):
            digits = 9 if field.type.unit == "ns" else 6
            return f"toDateTime64({literal(text.removesuffix('Z'))}, {digits}, 'UTC')"
        if field.type == pa.date32():
            return f"toDate32({literal(text)})"
        name = f"{type.name}({type.arguments})" if type.arguments else type.name
        return f"CAST({literal(text)} AS {name})"

    def sort_key(self, column: ColumnRef) -> str | None:
        ordered = types.of(column.field).name in _ORDERED and not setu.logical_type(column.field)
        return column.sql if ordered else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        """The server would move a time outside its range to the edge of it."""
        dated = pa.types.is_timestamp(column.field.type) or pa.types.is_date(column.field.type)
        return None if dated and not "1900" < text < "2262" else super().compare(column, op, text)


def _decode(field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
    try:
        if pa.types.is_time(field.type):
            times, misfits = setu.fit(text := sent.cast(pa.string()), field.type)
            return (setu.text_fallback(field), text) if misfits else (field, times)
        return field, sent.cast(field.type)
    except pa.ArrowInvalid as error:
        raise setu.FatalError(
            f"{field.name}: a value is not {setu.type_name(field.type)}; if the column holds "
            "bytes, name it in the source option binary_columns"
        ) from error
