"""ClickHouse as a source. Each part is one statement, and sees the table as it then was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

import setu
from setu_sql.clickhouse import tables, types
from setu_sql.clickhouse.connection import Link, database, literal, quote
from setu_sql.config import ClickhouseSourceConfig
from setu_sql.database import Database
from setu_sql.source import columnar
from setu_sql.source.dialect import Column, Dialect, Fetched, Select
from setu_sql.source.source import SqlSource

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


def source(config: ClickhouseSourceConfig) -> SqlSource:
    db, binary = database(config), config.binary_columns
    dialect: Dialect = Dialect(
        database=db,
        catalogue=partial(_streams, binary),
        describe=partial(_describe, binary),
        refine=partial(_refine, db),
        fetch=_fetch,
        output=_output,
        key_literal=_literal,
        boundaries=lambda *arguments: columnar.boundaries(dialect, *arguments),
        compare=_compare,
        sort_key=lambda column: column.sql if _is_ordered(column.field) else None,
        clock=_clock,
    )
    return SqlSource(dialect, cursor_zone=config.cursor_zone, part_rows=config.part_rows)


def _field(binary: Collection[str], name: str, type: str, comment: str) -> pa.Field:
    return types.field(name, type, "setu:bytes" if name in binary else comment)


def _streams(
    binary: Collection[str], link: Link, names: Collection[str] | None
) -> list[setu.Stream]:
    only = f"AND {{}} IN ({', '.join(map(literal, names))})" if names else ""
    fields = defaultdict[str, dict[str, pa.Field]](dict)
    for table, name, *rest in link.run(_COLUMNS.format(only.replace("{}", "table", 1))):
        fields[table][name] = _field(binary, name, *rest)
    streams = []
    for name, engine, order, comment, size in link.run(
        _TABLES.format(only.replace("{}", "name", 1))
    ):
        # A sorting key is a key only where the engine merges by it, or Setu was given it as one.
        key = tables.sorting_columns(order, fields[name])
        keyed = (engine.endswith("ReplacingMergeTree") or tables.MARK.search(comment)) and all(
            types.of(f).name in _KEYS and not f.nullable for f in map(fields[name].__getitem__, key)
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


def _refine(db: Database, link: Link, stream: setu.Stream) -> setu.Stream:
    merges = b"Replacing" in (stream.schema.metadata or {}).get(b"clickhouse:engine", b"")
    stream = replace(stream, schema=stream.schema.remove_metadata())
    return stream if merges else columnar.with_proven_key(db, link, stream)


def _describe(binary: Collection[str], link: Link, query: str) -> pa.Schema:
    found = link.run(f"DESCRIBE (SELECT * FROM (\n{query}\n))")
    return pa.schema(_field(binary, name, type, "") for name, type, *_ in found)


def _output(column: Column) -> str:
    type = types.of(column.field)
    if type.arrow is None:
        raise setu.ConfigError(
            f"{column.field.name}: ClickHouse's {type.name} has no portable form; "
            "convert it in a --query, or leave it out with --select"
        )
    return type.output.format(column.sql)


def _fetch(link: Link, select: Select) -> Generator[Fetched, None, None]:
    stream, rows = select.stream, select.batch_rows
    is_table = stream.type == "table"
    if is_table:  # the server bounds its blocks only in rows
        sample = f"SELECT {', '.join(map(quote, select.schema.names))} FROM {quote(stream.name)}"
        [(width,)] = link.run(f"SELECT max(byteSize(*)) FROM ({sample} LIMIT 100)")
        rows = max(1, min(rows, select.batch_bytes // (width or 1)))
    blocks = link.stream(
        select.sql, max_block_size=rows, final=is_table, output_format_arrow_string_as_string=0
    )
    with closing(blocks):
        for block in blocks:
            pairs = [_decode(*pair) for pair in zip(select.schema, block.columns, strict=True)]
            yield from columnar.sliced([f for f, _ in pairs], [a for _, a in pairs], select)


def _decode(field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
    try:
        if pa.types.is_time(field.type):
            times, misfits = setu.fit(text := sent.cast(pa.string()), field.type)
            return (setu.text_fallback(field), text) if misfits else (field, times)
        return field, sent.cast(field.type)
    except pa.ArrowInvalid as error:
        raise setu.FatalError(
            f"{field.name}: a value is not {field.type} ({error}); if the column holds bytes, "
            "name it in the source option binary_columns"
        ) from error


def _literal(field: pa.Field, text: str) -> str:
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


def _is_ordered(field: pa.Field) -> bool:
    """Whether ClickHouse sorts it as Arrow does."""
    return types.of(field).name in _ORDERED and not setu.logical_type(field)


def _compare(column: Column, op: str, text: str) -> str | None:
    kind = column.field.type
    dated = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    # The server would move a time outside its range to the edge of it.
    if not _is_ordered(column.field) or (dated and not "1900" < text < "2262"):
        return None
    return f"{column.sql} {op} {_literal(column.field, text)}"


def _clock(link: Link) -> datetime:
    now: datetime = link.run("SELECT now64(6, 'UTC')")[0][0]
    return now.astimezone(UTC)
