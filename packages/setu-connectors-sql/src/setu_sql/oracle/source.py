"""Oracle as a source. Each part is one statement, and sees the table as it was when that began."""

from __future__ import annotations

from collections.abc import Generator
from itertools import islice

import pyarrow as pa

from setu_sql.connection import Connection
from setu_sql.oracle import catalog, types
from setu_sql.oracle.config import OracleSourceConfig
from setu_sql.oracle.connection import SECONDS, OracleDialect, code
from setu_sql.quoting import number_literal, quote_text
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.source import partitions, timestamps

_UNBOUNDED = (*types.LOBS, "LONG", "LONG RAW", "JSON", "XMLTYPE", "VECTOR")
_LOB_BYTES = 64 << 10
_NO_SUCH_VIEW = (942, 41900)


class OracleSourceDialect(OracleDialect):
    config: OracleSourceConfig
    clock_sql = "SELECT SYS_EXTRACT_UTC(SYSTIMESTAMP) FROM dual"
    open_transactions_sql = "SELECT RAWTOHEX(xid) FROM gv$transaction"
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    indexed_columns = staticmethod(catalog.indexed_columns)
    has_row_policy = staticmethod(catalog.has_row_policy)
    boundaries = partitions.by_value
    refine = timestamps.cut_nanoseconds

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        kinds = [types.requested(field) for field in select.schema]
        asked = pa.schema(
            (f"c{n}", kind) for n, kind in enumerate(k for each in kinds for k in each)
        )
        size = max(1, min(select.batch_rows, select.batch_bytes // sum(map(_width, select.schema))))
        for frame in connection.fetch_df_batches(select.sql, size=size, requested_schema=asked):
            sent = (column.combine_chunks() for column in pa.table(frame).columns)
            yield from select.batches(
                types.decode(field, *islice(sent, len(each)))
                for field, each in zip(select.schema, kinds, strict=True)
            )

    def output(self, column: ColumnRef) -> str:
        return types.selected(*column, to_utc=self.config.zone_offsets == "utc")

    def limit(self, sql: str, count: int) -> str:
        return f"{sql} FETCH FIRST {count} ROWS ONLY"

    def key_literal(self, field: pa.Field, text: str) -> str:
        name = types.of(field).name
        if name in ("NUMBER", "FLOAT"):
            return number_literal(text)
        if name == "RAW":
            return f"HEXTORAW({quote_text(text[2:])})"
        if name == "DATE":
            return f"TO_DATE({quote_text(text)}, 'S{SECONDS}')"
        if name in types.TIMESTAMPS:
            moment = f"TO_TIMESTAMP({quote_text(text.removesuffix('Z'))}, 'S{SECONDS}.FF')"
            return moment if name == "TIMESTAMP" else f"FROM_TZ({moment}, '+00:00')"
        if name in ("NVARCHAR2", "NCHAR"):
            # A plain literal would pass through the database's character set.
            return "UNISTR('\\" + text.encode("utf-16-be").hex("\\", 2) + "')"
        return quote_text(text)

    def sort_key(self, column: ColumnRef) -> str | None:
        name = types.of(column.field).name
        return column.sql if name in ("NUMBER", "FLOAT", *types.TIMESTAMPS) else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        type = types.of(column.field)
        if type.name in types.TEXTS:  # the order of text depends on the character set
            usable = op == "=" and 0 < len(text.encode()) < 500
        elif type.name in ("NUMBER", "FLOAT"):  # a longer literal would be rounded
            usable = len(text.replace(".", "").strip("-0")) <= 38
        elif type.arrow != column.field.type:  # cut to microseconds
            usable = op in (">", ">=")
        else:
            usable = type.name in types.TIMESTAMPS
        if type.name in types.TIMESTAMPS and text < "1583":  # its calendar is Julian until then
            usable = False
        return f"{column.sql} {op} {self.key_literal(column.field, text)}" if usable else None

    def out_of_range(self, column: ColumnRef) -> str | None:
        field, type = column.field, types.of(column.field)
        if beyond := timestamps.beyond_nanoseconds(self, column):
            return beyond
        if type.name in types.TIMESTAMPS:
            start = "0001-01-01 00:00:00" if type.name == "DATE" else "0001-01-01 00:00:00.0"
            return f"{column.sql} < {self.key_literal(field, start)}"
        return None

    def is_denied(self, error: Exception) -> bool:
        return code(error) in _NO_SUCH_VIEW


def _width(field: pa.Field) -> int:
    """A guess at a value's bytes, since the driver fixes the rows of a batch before the first."""
    type = types.of(field)
    if type.name in _UNBOUNDED:
        return _LOB_BYTES
    return 16 + (type.size or 0) // 4
