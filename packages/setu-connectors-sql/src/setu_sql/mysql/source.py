"""MySQL as a source."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pymysql

import setu
from setu_sql import messages
from setu_sql.connection import Connection, rows
from setu_sql.mysql import catalog, constraints, protocol, types
from setu_sql.mysql.config import MysqlSourceConfig
from setu_sql.mysql.connection import MysqlDialect, literal
from setu_sql.mysql.server import either, is_mariadb
from setu_sql.mysql.snapshot import MysqlSnapshot, connections_for
from setu_sql.quoting import number_literal
from setu_sql.reads import ColumnRef, Fetched, Key, Select, Snapshot
from setu_sql.source import partitions, statements

_DENIED = 1142

# A transaction holds this lock from before its first write to a table until it ends.
_OPEN_TRANSACTIONS = """
SELECT DISTINCT CONCAT(owner_thread_id, ' ', owner_event_id) FROM performance_schema.metadata_locks
WHERE object_type = 'TABLE' AND object_schema = DATABASE() AND lock_type LIKE 'SHARED\\_WRITE%'
"""


def _is_real_day(date: str) -> str:
    return f"DAY({date}) BETWEEN 1 AND DAY(LAST_DAY({date}))"


class MysqlSourceDialect(MysqlDialect):
    config: MysqlSourceConfig
    session_settings = "sql_mode = ''" + either(", transaction_read_only = 1", "")
    read_only = True
    clock_sql = "SELECT UTC_TIMESTAMP(6)"
    opens_snapshots = True
    open_transactions_sql = _OPEN_TRANSACTIONS
    references_sql = constraints.REFERENCES
    unique_columns_sql = constraints.UNIQUE_COLUMNS
    derived_columns_sql = constraints.DERIVED_COLUMNS
    max_expansions = 5_000
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    view_query = staticmethod(catalog.view_query)
    indexed_columns = staticmethod(catalog.indexed_columns)

    def configure(self, connection: Connection) -> None:
        super().configure(connection)
        if self.config.subset and is_mariadb(connection):
            raise setu.ConfigError(
                "--subset is not for MariaDB, where its queries can take all of the server's "
                "memory; use --where, or take the subset from a copy in another database"
            )
        if self.config.subset:
            # A chain of references has any length. A WITH query that is named twice fails with
            # "Table '#sql...' doesn't exist" if it finds no room in memory, so all start on disk.
            rows(connection, "SET cte_max_recursion_depth = 4294967295, big_tables = 1")

    def refine(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        """A column is nullable once it has a zero date. A later one is a change of schema."""
        try:
            rows(connection, statements.select(self, stream, ["1"], limit=0))
        except pymysql.OperationalError as error:
            if not self.is_denied(error):
                raise
            step = f"grant it SELECT, or {messages.leave_out(stream.qualified_name)}"
            return replace(stream, problems=(f"this user may not read it; {step}",))
        required = [f.name for f in stream.schema if types.is_day(f.type) and not f.nullable]
        if self.config.zero_dates != "null" or not required:
            return stream
        days = (statements.column(self, stream, name).sql for name in required)
        tests = (f"max(({_is_real_day(day)}) IS NOT TRUE)" for day in days)
        [found] = rows(connection, statements.select(self, stream, tests))
        zeroed = {name for name, has_zero in zip(required, found, strict=True) if has_zero}
        fields = (f.with_nullable(f.nullable or f.name in zeroed) for f in stream.schema)
        return replace(stream, schema=pa.schema(fields))

    def open_snapshot(self, streams: Sequence[setu.Stream]) -> Snapshot:
        return MysqlSnapshot(self, connections_for(streams))

    def reads_in_turns(self, stream: setu.Stream) -> bool:
        """Only where the index is sure to give the key's order, which a prefix of text does not."""
        key = [stream.schema.field(name) for name in stream.key]
        return bool(key) and all(pa.types.is_integer(field.type) for field in key)

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        count = len(protocol.start_query(connection, select.sql))
        decode = partial(types.decode, zero_dates=self.config.zero_dates)
        for sent in protocol.columns(connection, count, select.batch_rows, select.batch_bytes):
            yield from select.batches(map(decode, select.schema, sent))

    def output(self, column: ColumnRef) -> str:
        name = types.of(column.field).name
        if name in ("float", "double"):  # or the server would print fewer digits than there are
            return f"CAST({column.sql} AS DOUBLE)"
        padded = " zerofill" in (setu.native_type(column.field) or "") and name not in types.TEXTS
        return f"{column.sql} + 0" if name == "bit" or padded else column.sql

    def row_hash(self, columns: Sequence[ColumnRef]) -> str:
        values = ", ".join(f"SHA2(CAST({column.sql} AS BINARY), 256)" for column in columns)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {values}), 256), 8), 16, 10) AS UNSIGNED)"

    def key_column(self, column: ColumnRef) -> str:
        """An enum sorts by its labels' places, and compares by their text."""
        return f"CONCAT({column.sql})" if types.of(column.field).labels else column.sql

    def key_literal(self, field: pa.Field, text: str) -> str:
        kind = field.type
        if kind == pa.binary():
            return "x" + literal(text[2:])
        if pa.types.is_duration(kind):
            return f"SEC_TO_TIME({number_literal(text[2:-1])})"
        if pa.types.is_floating(kind):
            return f"CAST({literal(text)} AS {'FLOAT' if kind == pa.float32() else 'DOUBLE'})"
        if kind == pa.bool_():
            return "true" if text == "true" else "false"
        if setu.is_number(kind) or types.of(field).name == "decimal":
            return number_literal(text)  # unquoted, since a string would be compared as a float
        return literal(text.removesuffix("Z") if pa.types.is_timestamp(kind) else text)

    def boundaries(self, connection: Connection, stream: setu.Stream, size: int) -> list[Key]:
        """Only along an integer: a long number may be kept, and so ordered, as text."""
        if not pa.types.is_integer(stream.schema.field(stream.key[0]).type):
            return []
        # A boundary must keep its zero date.
        as_stored = MysqlSourceDialect(self.config.model_copy(update={"zero_dates": "reject"}))
        return partitions.by_value(as_stored, connection, stream, size)

    def sort_key(self, column: ColumnRef) -> str | None:
        type = types.of(column.field)
        if type.name in types.TEXTS and type.logical != "decimal":
            return f"CAST(CONVERT({column.sql} USING utf8mb4) AS BINARY)"
        ordered = type.name in (*types.INTEGERS, "decimal", "date", "datetime", "timestamp")
        return column.sql if ordered else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        subject, type = self.sort_key(column), types.of(column.field)
        if subject is None:
            return None
        if type.name in types.TEXTS:
            if op == "=" and text.isascii():  # equal in any collation, so the index can serve
                return f"{column.sql} = {literal(text)}"
            return f"{subject} {op} x'{text.encode().hex()}'"
        if type.name == "timestamp" and not "1970-01-02" < text < "2038-01-19":
            return None
        return f"{subject} {op} {self.key_literal(column.field, text)}" if len(text) < 66 else None

    def out_of_range(self, column: ColumnRef) -> str | None:
        """Only what the index can find. A date such as 2022-11-00 sorts where its digits put it."""
        name = types.of(column.field).name
        first = {"date": "0000-01-01", "datetime": "0000-01-01", "timestamp": "1970-01-01 00:00:01"}
        return f"{column.sql} < '{first[name]}'" if name in first else None

    def countable(self, column: ColumnRef) -> str | None:
        dated = types.of(column.field).name in ("date", "datetime")
        return _is_real_day(column.sql) if dated else None

    def count_uncommitted(self, connection: Connection, sql: str) -> int:
        """Any user may read so, unlike the list of open transactions."""
        rows(connection, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")  # for the next only
        rows(connection, "START TRANSACTION READ ONLY")
        [(found,)] = rows(connection, sql)
        rows(connection, "ROLLBACK")
        return int(found)

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, pymysql.OperationalError) and error.args[0] == _DENIED
