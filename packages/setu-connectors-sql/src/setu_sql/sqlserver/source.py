"""SQL Server as a source. Each part is one statement."""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing

import mssql_python
import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.connection import Connection, rows
from setu_sql.quoting import number_literal
from setu_sql.reads import ColumnRef, Fetched, Select
from setu_sql.source import partitions, statements, timestamps
from setu_sql.sqlserver import catalog, types
from setu_sql.sqlserver.config import SqlserverSourceConfig
from setu_sql.sqlserver.connection import SqlserverDialect, literal

_FIRST_ROWS = 8
_YEARS = {"datetime": ("1754", "9999"), "smalldatetime": ("1901", "2079")}
_HIGH, _LOW = "NCHAR(55296) + N'-' + NCHAR(56319)", "NCHAR(56320) + N'-' + NCHAR(57343)"
_HALF_PAIR = " OR ".join(
    f"N' ' + CAST({{0}} AS nvarchar(max)) COLLATE {types.BINARY_COLLATION} + N' ' LIKE {pattern}"
    for pattern in (
        f"N'%[' + {_HIGH} + N'][^' + {_LOW} + N']%'",
        f"N'%[^' + {_HIGH} + N'][' + {_LOW} + N']%'",
    )
)
_OPEN_TRANSACTIONS = """
SELECT DISTINCT d.transaction_id FROM sys.dm_tran_database_transactions d
JOIN sys.dm_tran_session_transactions s ON s.transaction_id = d.transaction_id
WHERE d.database_id = DB_ID() AND d.database_transaction_begin_time IS NOT NULL
"""


class SqlserverSourceDialect(SqlserverDialect):
    config: SqlserverSourceConfig
    session_settings = (
        "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME()"
        " AND snapshot_isolation_state = 1) SET TRANSACTION ISOLATION LEVEL SNAPSHOT;"
    )
    count = "COUNT_BIG(*)"
    clock_sql = "SELECT SYSUTCDATETIME()"
    open_transactions_sql = _OPEN_TRANSACTIONS
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    indexed_columns = staticmethod(catalog.indexed_columns)
    has_row_policy = staticmethod(catalog.has_row_policy)
    boundaries = partitions.by_value
    out_of_range = timestamps.beyond_nanoseconds
    refine = timestamps.cut_nanoseconds

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        """Batches start small, and grow to what the rows so far suggest."""
        size = min(_FIRST_ROWS, select.batch_rows)
        unchecked = {n: f for n, f in enumerate(select.schema) if f.type == pa.string()}
        with closing(connection.driver.cursor()) as cursor:
            cursor.execute(select.sql)
            while (sent := cursor.arrow_batch(size)).num_rows:
                for n in list(unchecked):
                    if pc.match_substring(sent[n], "\ufffd").true_count:
                        self._require_unicode(connection.second, select.stream, unchecked.pop(n))
                yield from select.batches(map(types.decode, select.schema, sent.columns))
                fitting = select.batch_bytes * sent.num_rows // max(sent.nbytes, 1)
                size = max(1, min(select.batch_rows, fitting, 16 * size))

    def _require_unicode(self, other: Connection, stream: setu.Stream, field: pa.Field) -> None:
        """The driver reads half of a surrogate pair as U+FFFD, which text may also really hold."""
        halves = _HALF_PAIR.format(statements.column(self, stream, field.name).sql)
        if rows(other, statements.select(self, stream, ["1"], [halves], limit=1)):
            raise setu.ConfigError(
                f"{field.name}: a value holds half of a surrogate pair, which is not Unicode text; "
                "mend the value, or cast the column to varbinary in a --query"
            )

    def output(self, column: ColumnRef) -> str:
        return types.selected(*column, to_utc=self.config.zone_offsets == "utc")

    def limit(self, sql: str, count: int) -> str:
        return sql.replace("SELECT", f"SELECT TOP ({count})", 1)

    def key_literal(self, field: pa.Field, text: str) -> str:
        """In the column's own type, or a varchar would sort and a datetime round differently."""
        type = types.of(field)
        if pa.types.is_integer(type.arrow) or pa.types.is_decimal(type.arrow):
            return number_literal(text)
        if type.arrow == pa.binary():
            return "0x" + bytes.fromhex(text[2:]).hex()
        if type.name in ("char", "varchar"):
            return f"CAST({literal(text)} COLLATE {type.collation} AS varchar(8000))"
        if type.name in types.TEXTS:
            return literal(text)
        if pa.types.is_temporal(type.arrow):
            text = re.sub(r"(\.\d{7})\d+", r"\1", text).replace("Z", " +00:00")
        if type.name in _YEARS:
            return f"CAST(CAST({literal(text)} AS datetime2(7)) AS {type.name})"
        return f"CAST({literal(text)} AS {type.name})"

    def sort_key(self, column: ColumnRef) -> str | None:
        kind = column.field.type
        exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        return column.sql if exact or pa.types.is_temporal(kind) else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        type = types.of(column.field)
        if type.name in types.TEXTS:  # equal texts are equal in every collation; order is not
            usable = op == "=" and len(text) < 1000
        elif pa.types.is_temporal(type.arrow):
            # The literal is rounded to the column's type, so a value at the bound must pass.
            op, (first, end) = {">": ">=", "<": "<="}.get(op, op), _YEARS.get(type.name, ("", "A"))
            cut = type.arrow != column.field.type
            usable = op in ((">=",) if cut else (">=", "<=", "=")) and first <= text < end
        else:
            usable = self.sort_key(column) is not None
        return f"{column.sql} {op} {self.key_literal(column.field, text)}" if usable else None

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, mssql_python.Error) and "permission" in str(error)
