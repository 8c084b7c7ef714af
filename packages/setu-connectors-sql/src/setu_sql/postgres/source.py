"""PostgreSQL as a source."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import psycopg
import pyarrow as pa
from psycopg import errors

import setu
from setu_sql import messages
from setu_sql.connection import Connection, rows
from setu_sql.postgres import catalog, constraints, copy_out, native, snapshot, wire
from setu_sql.postgres.config import PostgresSourceConfig
from setu_sql.postgres.connection import ADD_EXTENSIONS_TO_PATH, PostgresDialect
from setu_sql.postgres.pooler import READER
from setu_sql.postgres.types import base_type
from setu_sql.reads import ColumnRef, Fetched, Key, Select, Snapshot, SnapshotLostError
from setu_sql.source.cursors import UNTRACEABLE
from setu_sql.source.partitions import MAX_PARTS
from setu_sql.source.statements import compared_as
from setu_sql.source.undecodable import without_undecodable

_SAMPLE_PAGES = 320
_MOST_ROWS_IN_A_PAGE = 291
_PLAIN_TEXT = re.compile(r"text|character varying(\(\d+\))?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# The server takes 1 kB for each value of a binary COPY. glibc hands a wide row's memory back to the
# system, and faults it in again for the next row, unless the process has once freed a larger block.
_MANY_COLUMNS = 48
_KEEP_MEMORY = "SELECT FROM pg_catalog.repeat(pg_catalog.repeat(' ', 4096), {})"

_PAGES = """
SELECT sum(pg_catalog.pg_relation_size(oid))::int8 / 8192 FROM pg_catalog.pg_class
WHERE oid = %s::regclass OR oid IN (SELECT relid FROM pg_catalog.pg_partition_tree(%s::regclass))
"""

# Every transaction locks its own virtual id from its start, before it has written anything, and
# any user may see that. Autovacuum has no user.
_OPEN_TRANSACTIONS = f"""
SELECT pid || ' ' || virtualxid
FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid)
WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND granted
    AND datname = pg_catalog.current_database() AND usesysid IS NOT NULL
    AND application_name <> '{READER}' AND pid <> pg_catalog.pg_backend_pid()
UNION ALL SELECT '{UNTRACEABLE}' FROM pg_catalog.pg_prepared_xacts
WHERE database = pg_catalog.current_database()
"""
_VIEW = """
SELECT CASE WHEN relkind IN ('v', 'm') THEN pg_catalog.pg_get_viewdef(c.oid) END
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relname = %s AND coalesce(nspname = %s, pg_catalog.pg_table_is_visible(c.oid))
"""


class PostgresSourceDialect(PostgresDialect):
    config: PostgresSourceConfig
    application = READER
    row_values = True
    exports_snapshots = opens_snapshots = True
    clock_sql = "SELECT pg_catalog.clock_timestamp()"
    open_transactions_sql = _OPEN_TRANSACTIONS
    references_sql = constraints.REFERENCES
    unique_columns_sql = constraints.UNIQUE_COLUMNS
    derived_columns_sql = constraints.DERIVED_COLUMNS
    row_address = ("tableoid", "ctid")
    recurses_once = True
    streams = staticmethod(catalog.streams)
    describe_query = staticmethod(catalog.describe_query)
    _lax_encoding: str | None = None
    """The database's encoding, if it is one of `LAX_ENCODINGS`."""

    def configure(self, connection: Connection) -> None:
        super().configure(connection)
        encoding = connection.info.parameter_status("server_encoding")
        self._lax_encoding = encoding if encoding in copy_out.LAX_ENCODINGS else None

    def may_be_undecodable(self, fields: Iterable[pa.Field]) -> bool:
        texts = (f for f in fields if f.type == pa.string())
        return bool(self._lax_encoding) and any(
            setu.logical_type(field) not in ("uuid", "decimal") for field in texts
        )

    def settings(self) -> dict[str, str]:
        # Fail where a policy would apply: under a view, in a query, or since planning.
        stops = {"row_security": "off"} if self.config.row_security == "stop" else {}
        return super().settings() | stops

    def translate(self, error: Exception) -> setu.SetuError | None:
        denied = error.diag if isinstance(error, errors.InsufficientPrivilege) else None
        if denied and denied.source_function == "check_enable_rls":
            return setu.ConfigError(f"Postgres: {denied.message_primary}; {messages.HIDDEN_ROWS}")
        of_a_row = isinstance(error, psycopg.DataError) and not error.diag.statement_position
        if of_a_row and self.config.subset:  # the server quotes the value, which may be masked
            cause = re.sub(r"(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
            return setu.FatalError(
                f"Postgres: a row's value makes the subset's query fail ({cause}); "
                "write its condition so that it holds or not for every row"
            )
        return super().translate(error)

    def refine(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        money = [field.name for field in stream.schema if base_type(field) == "money"]
        problems = catalog.money_problems(connection, money)
        return replace(stream, problems=(*stream.problems, *problems))

    def view_query(self, connection: Connection, namespace: str | None, name: str) -> str | None:
        return next((sql for (sql,) in rows(connection, _VIEW, name, namespace)), "")

    def indexed_columns(self, connection: Connection, stream: setu.Stream) -> list[str]:
        table = self.table(stream.namespace, stream.name)
        return [name for (name,) in rows(connection, catalog.INDEXED_COLUMNS, table)]

    def column_versions(self, connection: Connection, stream: setu.Stream) -> dict[str, str]:
        table = self.table(stream.namespace, stream.name)
        return dict(rows(connection, catalog.COLUMN_VERSIONS, table))

    def from_table(self, stream: setu.Stream) -> str:
        """A parent that is to give its children's rows has a definition instead."""
        return ("ONLY " if stream.type == "table" else "") + self.table(
            stream.namespace, stream.name
        )

    def export_snapshot(self, connection: Connection, stream: setu.Stream) -> str:
        connection.execute(f"BEGIN READ ONLY; {self._lock(stream)}")
        return str(rows(connection, "SELECT pg_catalog.pg_export_snapshot()")[0][0])

    def open_snapshot(self, streams: Sequence[setu.Stream]) -> Snapshot:
        return snapshot.PostgresSnapshot(self)

    def fetch(self, connection: Connection, select: Select) -> Generator[Fetched, None, None]:
        try:
            connection.execute("; ".join(self._begin_read(select)))
        except (errors.UndefinedObject, errors.InvalidParameterValue) as error:
            if select.snapshot is None:
                raise
            raise SnapshotLostError("Postgres: the session that held the snapshot ended") from error
        stream = select.stream
        locked = stream.type in ("table", catalog.PARTITIONED)
        name = self.table(stream.namespace, stream.name)
        if select.snapshot:  # a subset or a policy may read other tables
            alone = stream.type == "table" and not select.filtered
            alone &= self.config.row_security == "stop"
            snapshot.check_visible(connection, select, self.literal(name) if alone else None)
        lax = self.may_be_undecodable(select.schema)
        if locked and not lax and (own := wire.own_format(connection, name, select)):
            yield from wire.batches(connection, select, own)
        else:
            batches = None if lax else native.batches(connection, select)
            batches = batches or copy_out.batches(connection, select, native.gatherer())
            with closing(batches):
                key = stream.key if select.ordered else ()
                for fetched in map(Fetched, batches):
                    yield without_undecodable(fetched, key) if lax else fetched
        connection.execute("ROLLBACK")  # and with it any setting that a user's query changed

    def _begin_read(self, select: Select) -> list[str]:
        steps = ["BEGIN READ ONLY"]
        if select.snapshot:
            steps += [
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
                f"SET TRANSACTION SNAPSHOT {self.literal(select.snapshot)}",
                # An ALTER that waits for the snapshot's holder would block this part for ever.
                "SET LOCAL lock_timeout = '5s'",
            ]
        if select.stream.type in ("table", catalog.PARTITIONED):
            steps.append(self._lock(select.stream))
            if any(base_type(field).startswith("reg") for field in select.schema):
                steps.append("SET LOCAL search_path = ''")  # these print names relative to the path
        if select.ordered:
            steps += [ADD_EXTENSIONS_TO_PATH, "SET LOCAL jit = off"]
            if not select.filtered:  # whatever the statistics say, the key's index is the way
                steps += [
                    "SET LOCAL enable_sort = off",
                    "SET LOCAL max_parallel_workers_per_gather = 0",
                ]
        if len(select.schema) > _MANY_COLUMNS:
            steps.append(_KEEP_MEMORY.format(len(select.schema)))
        if self.may_be_undecodable(select.schema):
            steps.append(f"SET LOCAL client_encoding = '{self._lax_encoding}'")
        return steps

    def _lock(self, stream: setu.Stream) -> str:
        """To a snapshot from before it, a table that was truncated or rewritten looks empty."""
        return f"SELECT FROM {self.from_table(stream)} LIMIT 0"

    def boundaries(self, connection: Connection, stream: setu.Stream, size: int) -> list[Key]:
        """From a sample of pages, which needs no statistics and costs the same on any table."""
        tiny = 0 < (stream.estimated_rows or 0) < size // 100
        if tiny or self.may_be_undecodable(map(stream.schema.field, stream.key)):
            return []
        name = self.table(stream.namespace, stream.name)
        pages = rows(connection, _PAGES, name, name)[0][0]
        if pages * _MOST_ROWS_IN_A_PAGE < 2 * size:
            return []
        share, key = min(1, _SAMPLE_PAGES / pages), self.names(stream.key)
        aliases = [f"k{place}" for place in range(len(stream.key))]
        cuts = f"""
            SELECT {", ".join(f"{alias}::text" for alias in aliases)} FROM (
                SELECT row_number() OVER (ORDER BY {key}), count(*) OVER (), {key}
                FROM {self.from_table(stream)} TABLESAMPLE SYSTEM ({100 * share})
            ) sample(n, total, {", ".join(aliases)}),
            LATERAL (SELECT least(total / {max(1, round(share * size))}, {MAX_PARTS})) f(fit),
            -- Of an odd number, the last would be copied alone.
            LATERAL (SELECT CASE WHEN fit > 1 THEN fit + fit % 2 ELSE fit END) p(parts)
            WHERE n < total AND n * parts / total > (n - 1) * parts / total ORDER BY n
        """
        return [list(row) for row in rows(connection, cuts)]

    def output(self, column: ColumnRef) -> str:
        if column.field.type == pa.binary():
            return f"pg_catalog.encode({column.sql}, 'hex')"
        return f"{column.sql}::numeric" if base_type(column.field) == "money" else column.sql

    def row_hash(self, columns: Sequence[ColumnRef]) -> str:
        row = f'ROW({", ".join(column.sql for column in columns)})::text COLLATE "C"'
        return f"(pg_catalog.hashtextextended({row}, 0) & 4294967295)"

    def key_literal(self, field: pa.Field, value: str) -> str:
        return f"{self.literal(value)}::{base_type(field)}"

    def key_column(self, column: ColumnRef) -> str:
        """A domain over an enum has no operators."""
        base = base_type(column.field)
        return column.sql if base == setu.native_type(column.field) else f"{column.sql}::{base}"

    def sort_key(self, column: ColumnRef) -> str | None:
        base = base_type(column.field)
        if self.may_be_undecodable([column.field]):
            return None
        if _PLAIN_TEXT.fullmatch(base):  # neither the collation nor the server's encoding may count
            return f"pg_catalog.convert_to({column.sql}, 'UTF8')"
        return column.sql if base == "uuid" or not setu.is_text(compared_as(column.field)) else None

    def compare(self, column: ColumnRef, op: str, text: str) -> str | None:
        base, subject = base_type(column.field), self.sort_key(column)
        if _PLAIN_TEXT.fullmatch(base) and op == "=" and text.isascii():
            return f"{column.sql} = {self.literal(text)}"  # in any collation, so an index can serve
        if subject is None or text == "NaN" or base in ("oid", "money"):
            return None
        if base == "uuid" and not _UUID.fullmatch(text):
            return None
        if _PLAIN_TEXT.fullmatch(base):
            return f"{subject} {op} pg_catalog.decode('{text.encode().hex()}', 'hex')"
        return f"{subject} {op} {self.literal(text)}"

    def out_of_range(self, column: ColumnRef) -> str | None:
        kind, name = column.field.type, column.sql
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return f"{name} < '0001-01-01' OR {name} >= '10000-01-01'"
        if pa.types.is_time(kind):
            return f"{name} = '24:00'"
        if pa.types.is_floating(kind):
            return f"{name} IN ('NaN', 'Infinity', '-Infinity')"
        if pa.types.is_decimal(kind) and base_type(column.field) != "money":
            return f"{name} = 'NaN'"
        if setu.logical_type(column.field) == "decimal":  # NaN is above every number
            return f"{name} <= -1e48 OR {name} >= 1e48 OR {name} <> pg_catalog.round({name}, 28)"
        return None
