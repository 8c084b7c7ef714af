"""SQL Server as a sink. Its DDL rolls back."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import mssql_python
import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.connection import rows
from setu_sql.dialect import Session
from setu_sql.locks import Locks, SessionLocks
from setu_sql.quoting import assignments
from setu_sql.schema import Column, Table, TableName, match, staging_shape
from setu_sql.sqlserver import bulk_copy, catalog, types
from setu_sql.sqlserver.connection import SqlserverDialect, literal, quote
from setu_sql.writes import DataError, Join

_MAX_NAME = 128
# Each of these ends only its statement. Others, such as a failed conversion, end the transaction.
_REASONS = {
    "duplicate key": "the target already has a row with this unique key",
    "Cannot insert the value NULL": "is NULL, and the column is NOT NULL",
    "with the CHECK constraint": "the row fails a check constraint",
    "FOREIGN KEY (SAME TABLE )?constraint": "a foreign key points at no row",
    "REFERENCE constraint": "a foreign key points at this row",
    "would be truncated": "a value is too long for its column",
    "index entry of length": "the key is too long for its index",
}
# The server parses these, and would reformat a value or roll back on one that it did not write.
_PARSED = ("xml", "json", "vector", "hierarchyid", "geometry", "geography")


class SqlserverSinkDialect(SqlserverDialect):
    session_settings = "SET DATEFORMAT ymd;"
    max_columns = 1019
    accepts_text_fallback = True
    savepoint = "SAVE TRANSACTION setu_rows", "ROLLBACK TRANSACTION setu_rows", None
    empty_temporary = "TRUNCATE TABLE {}"
    no_lock_hint = " WITH (NOLOCK)"

    column_type = staticmethod(types.column_type)
    wider_type = staticmethod(types.wider_type)
    prepare = staticmethod(types.prepare)
    cascades_sql = catalog.CASCADES
    tables_sql = "SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE name = {}"
    may_create = staticmethod(catalog.may_create)
    before_writing = staticmethod(bulk_copy.sweep)
    load = staticmethod(bulk_copy.load)

    @cached_property
    def _ignoring_duplicates(self) -> set[str]:
        return set()

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        table = catalog.describe_table(session, name)
        if table and catalog.ignores_duplicates(session, table):
            self._ignoring_duplicates.add(session.table(name))
        return table

    def insert(self, table: str, names: str, source: str) -> str:
        as_merge = table in self._ignoring_duplicates
        return bulk_copy.insert_sql(table, names, source, as_merge=as_merge)

    def locks(self) -> Locks:
        return _ApplicationLocks(
            self.connect,
            lambda key: f"sp_getapplock {literal(f'setu {key}')}, 'Exclusive', 'Session', 0",
            lambda key: f"sp_releaseapplock {literal(f'setu {key}')}, 'Session'",
        )

    def begin(self, scopes: Sequence[str]) -> str:
        return "BEGIN TRANSACTION"

    def fold(self, name: str) -> str:
        return name.lower().rstrip(" ")

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        stream, rule = target.stream, f"SQL Server keeps names of up to {_MAX_NAME} characters"
        if _is_long(stream.name) or stream.name.startswith("#"):
            yield (
                f"{rule}, and takes a table that starts with # for a temporary one; give "
                f"{stream.name!r} another name with --to"
            )
        for number, name in enumerate(filter(_is_long, stream.schema.names), 2):
            yield f"{rule}; {messages.rename_step(name, f'{name[:60]}_{number}')}"
        if table is None:
            return
        for name, column in match(stream.schema.names, table)[0].items():
            type, origin = types.parse(column.type), types.of(stream.schema.field(name))
            foreign = type.name in _PARSED and origin.name != type.name
            if not column.computed and (foreign or type.arrow == pa.null()):
                yield messages.unwritable(table, column)

    def create_namespace(self, session: Session, name: str) -> None:
        session.run("EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'")
        if not catalog.has_schema(session, name):
            session.run(f"CREATE SCHEMA {quote(name)}")

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        session.run(f"CREATE TABLE {session.table(name)} ({body})")
        session.run(
            f"EXEC sp_addextendedproperty {catalog.MARK_PROPERTY}, N'v1',"
            f" 'SCHEMA', {literal(name.namespace or '')}, 'TABLE', {literal(name.name)}"
        )

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        columns, keys = staging_shape(table)
        self.create_table(session, name, self.definitions(columns))
        filled = {column.name for column in table.columns if column.has_default}
        for key in keys if indexes else ():
            # A unique index takes NULL only once.
            where = f" WHERE {quote(key[0])} IS NOT NULL" if key[0] in filled else ""
            session.run(
                f"CREATE UNIQUE INDEX [_setu_{secrets.token_hex(8)}] ON {session.table(name)}"
                f" ({self.names(key)}){where}"
            )

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """A column cannot change beneath an index, so the key and Setu's indexes are made again."""
        name, old = session.table(table.name), {column.name: column for column in table.columns}
        changed = [
            c for c in columns if c.type != old[c.name].type or c.nullable > old[c.name].nullable
        ]
        touched = [
            (label, index)
            for label, index in zip(table.constraints, table.indexes, strict=True)
            if (index.primary or catalog.is_own(label))
            and any(c.name in index.columns for c in changed)
        ]
        for label, index in touched:
            constraint = f"ALTER TABLE {name} DROP CONSTRAINT {quote(label)}"
            session.run(constraint if index.primary else f"DROP INDEX {quote(label)} ON {name}")
        for column in changed:
            null = "NULL" if column.nullable or old[column.name].nullable else "NOT NULL"
            session.run(
                f"ALTER TABLE {name} ALTER COLUMN {quote(column.name)} {column.type} {null}"
            )
        for label, index in touched:
            key = self.names(index.columns)
            if index.primary:
                session.run(f"ALTER TABLE {name} ADD CONSTRAINT {quote(label)} PRIMARY KEY ({key})")
            else:
                session.run(
                    f"CREATE {'UNIQUE ' * index.unique}INDEX {quote(label)} ON {name} ({key})"
                )

    def data_error(self, error: Exception, table: Table) -> DataError | None:
        """The server's own message may quote a value."""
        message = error.ddbc_error if isinstance(error, mssql_python.Error) else ""
        for sign, reason in _REASONS.items():
            if re.search(sign, message):
                named = re.search(r"(?:constraint|index|column) ['\"](.+?)['\"]", message)
                name = named[1] if named else str(table.name)
                subject = ", ".join(table.constraints.get(name, [name]))
                return DataError(f"{subject}: {reason}", sign == "duplicate key")
        return None

    def create_temporary(self, name: str, body: str) -> str:
        return f"CREATE TABLE {name} ({body})"

    def update(self, join: Join, values: Mapping[str, str], where: str) -> str:
        return (
            f"UPDATE t SET {assignments(values)} FROM {join.table} t JOIN {join.source} s"
            f" ON {join.on} WHERE {where}"
        )

    def delete(self, join: Join, only: str, where: str) -> str:
        joined = f"{join.table} t JOIN {join.source} s ON {join.on}"
        return f"DELETE t FROM {joined} WHERE {only} AND {where}"

    def differs(self, columns: Sequence[Column]) -> str:
        """INTERSECT takes NULL for NULL."""
        old, new = map(", ".join, zip(*(self.sides(c, _exactly) for c in columns), strict=True))
        return f"NOT EXISTS (SELECT {old} INTERSECT SELECT {new})"

    def ordered(self, value: str, column: Column) -> str:
        if column.type == types.LONG_NUMBER:
            return f"TRY_CAST({value} AS decimal(38,12))"
        worded = types.parse(column.type).arrow == pa.string()
        return _by_code_point(value, 4000) if worded else value

    def digest(self, value: str, column: Column) -> str:
        if types.parse(column.type).name in (*types.TEXTS, *types.SERIALIZED):
            value = f"CAST({value} AS nvarchar(max))"
        return f"HASHBYTES('SHA2_256', CAST({value} AS varbinary(max)))"

    def binary_literal(self, digits: str) -> str:
        return f"0x{digits}"

    def remainder(self, value: str, divisor: int) -> str:
        return f"{value} % {divisor}"

    def first_rows(self, count: int) -> str:
        return f"ORDER BY (SELECT NULL) OFFSET 0 ROWS FETCH NEXT {count:d} ROWS ONLY"


class _ApplicationLocks(SessionLocks):
    """They are taken by a procedure, which a select list cannot call."""

    def _evaluate(self, expression: Callable[[str], str], names: Sequence[str]) -> list[object]:
        calls = (f"DECLARE @r int; EXEC @r = {expression(each)}; SELECT @r" for each in names)
        return [rows(self._connection, call)[0][0] >= 0 for call in calls]


def _exactly(value: str, column: Column) -> str:
    """With its length, as comparisons ignore trailing spaces and zero bytes."""
    type = types.parse(column.type)
    if type.arrow == pa.binary():
        value = f"CAST({value} AS varbinary(max))"
    elif type.name in (*types.TEXTS, *types.SERIALIZED):
        value = _by_code_point(value)
    else:
        return value
    return f"{value}, DATALENGTH({value})"


def _by_code_point(value: str, size: int | str = "max") -> str:
    return f"CAST({value} AS nvarchar({size})) COLLATE {types.BINARY_COLLATION}"


def _is_long(name: str) -> bool:
    return len(name.encode("utf-16-le")) > 2 * _MAX_NAME
