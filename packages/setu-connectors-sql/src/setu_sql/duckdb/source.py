"""DuckDB as a source. A table is one part: one statement sees one state of the file."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.connection import Connection
from setu_sql.duckdb import catalog, types, values
from setu_sql.duckdb.connection import DuckdbDialect
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.schema import TableName
from setu_sql.source import partitions

_VECTOR_ROWS = 2048
"""DuckDB makes so many rows at a time, however wide they are."""
_MOST_HOURS = 2_562_046
"""In an interval of more, DuckDB gives Arrow a wrong number of nanoseconds."""


class DuckdbSourceDialect(DuckdbDialect):
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    view_query = staticmethod(catalog.view_query)

    def new_connection(self) -> Connection:
        if not self.database.exists():
            raise setu.ConfigError(
                f"there is no DuckDB file {self.config.path}; check the path "
                "(in a URL, duckdb:///name.duckdb is relative and duckdb:////name.duckdb absolute)"
            )
        return super().new_connection()

    def refine(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        """Nothing keeps others from repeating a key that is only in a comment."""
        name = TableName(stream.namespace, stream.name)
        found = catalog.find(connection, [name])[0] if stream.key else None
        declared = found and found.mark and found.mark.key == stream.key
        return partitions.with_checked_key(self, connection, stream) if declared else stream

    def output(self, column: ColumnRef) -> str:
        type, value = types.of(column.field), column.sql
        if type.arrow is None:
            raise messages.unreadable(column.field.name, type.sql)
        if type.name == "INTERVAL":
            long = f"abs(date_part('hour', {value})) > {_MOST_HOURS}"
            return (
                f"{{'v': {value}, 'long': CASE WHEN {long} THEN {types.interval_text(value)} END}}"
            )
        return value if type.read_as == type.sql else f"CAST({value} AS {type.read_as})"

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        self.database.reserve(len(select.schema) << 20)
        with (
            connection.session() as session,
            closing(session.sql(select.sql).to_arrow_reader(_VECTOR_ROWS)) as reader,
        ):
            held, size = list[pa.RecordBatch](), 0
            for batch in reader:
                held.append(batch)
                size += batch.nbytes
                if size >= select.batch_bytes or len(held) * _VECTOR_ROWS >= select.batch_rows:
                    yield from _decoded(select, held)
                    held, size = [], 0
            yield from _decoded(select, held)

    def key_column(self, column: ColumnRef) -> str:
        """A collation may tie two keys."""
        text = types.of(column.field).name == "VARCHAR"
        return f'({column.sql} COLLATE "binary")' if text else column.sql

    def key_literal(self, field: pa.Field, text: str) -> str:
        type = types.of(field)
        if type.name == "BLOB":
            return f"unhex({self.literal(text[2:])})"
        return f"CAST({self.literal(text)} AS {type.sql})"

    def sort_key(self, column: ColumnRef) -> str | None:
        type = types.of(column.field)
        kind = column.field.type
        exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        return (
            self.key_column(column) if exact or _is_dated(kind) or type.name == "VARCHAR" else None
        )

    def out_of_range(self, column: ColumnRef) -> str | None:
        return f"isinf({column.sql})" if _is_dated(column.field.type) else None


def _is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _decoded(select: Select, batches: list[pa.RecordBatch]) -> Generator[Fetched, None, None]:
    if batches:
        whole = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        yield from select.batches(map(values.decode, select.schema, whole.columns))
