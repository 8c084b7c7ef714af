"""SQL Server as a sink."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import mssql_python
import pyarrow as pa

import setu
from setu_sql import advice
from setu_sql.config import SqlserverSinkConfig
from setu_sql.database import Database, rows
from setu_sql.sink.dialect import Catalogue, DataError, Dialect, Join, Lookup, Types
from setu_sql.sink.layout import match
from setu_sql.sink.locks import SessionLocks
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table
from setu_sql.sqlserver import bulk_copy, columns, fitting, tables, types
from setu_sql.sqlserver.connection import database, literal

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
# The server parses these, and would respell a value or roll back on one that it did not write.
_PARSED = ("xml", "json", "vector", "hierarchyid", "geometry", "geography")


class _ApplicationLocks(SessionLocks):
    """They are taken by a procedure, which a select list cannot call."""

    def _ask(self, expression: Callable[[str], str], scopes: Sequence[str]) -> list[object]:
        calls = (f"DECLARE @r int; EXEC @r = {expression(each)}; SELECT @r" for each in scopes)
        return [rows(self._connection, call)[0][0] >= 0 for call in calls]


def sink(config: SqlserverSinkConfig) -> SqlSink:
    local = config.checkpoints == "local"
    return SqlSink(dialect(config), own_namespace=config.checkpoint_schema, local=local)


def dialect(config: SqlserverSinkConfig) -> Dialect:
    db = database(config, writes=True)
    return Dialect(
        database=db,
        types=Types(
            column_type=columns.column_type,
            widened=columns.widened,
            prepare=fitting.prepare,
            accepts_text_fallback=True,
        ),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            create_namespace=tables.create_namespace,
            may_create=tables.may_create,
            problems=lambda *arguments: list(_problems(*arguments)),
        ),
        lookup=Lookup(
            first="ORDER BY (SELECT NULL) OFFSET 0 ROWS FETCH NEXT {:d} ROWS ONLY".format,
            digest=_digest,
            binary="0x{}".format,
            remainder="{} % {}".format,
            without_locks=" WITH (NOLOCK)",
        ),
        locks=lambda: _ApplicationLocks(
            db,
            lambda scope: f"sp_getapplock {literal(f'setu {scope}')}, 'Exclusive', 'Session', 0",
            lambda scope: f"sp_releaseapplock {literal(f'setu {scope}')}, 'Session'",
        ),
        opening=bulk_copy.sweep,
        max_columns=1019,  # incoming rows have up to five more
        fold=lambda name: name.lower().rstrip(" "),
        begin=lambda scopes: "BEGIN TRANSACTION",
        load=partial(bulk_copy.load, config.checkpoint_schema),
        savepoint=("SAVE TRANSACTION setu_rows", "ROLLBACK TRANSACTION setu_rows", None),
        data_error=_data_error,
        temporary="CREATE TABLE {} ({})".format,
        empty_temporary="TRUNCATE TABLE {}",
        insert=bulk_copy.insert,
        differs=_differs,
        ordered=_ordered,
        update=_update,
        delete=_delete,
    )


def _data_error(error: Exception, table: Table) -> DataError | None:
    """The server's own message may quote a value."""
    message = error.ddbc_error if isinstance(error, mssql_python.Error) else ""
    for sign, reason in _REASONS.items():
        if re.search(sign, message):
            named = re.search(r"(?:constraint|index|column) ['\"](.+?)['\"]", message)
            name = named[1] if named else str(table.name)
            subject = ", ".join(table.constraints.get(name, [name]))
            return DataError(f"{subject}: {reason}", sign == "duplicate key")
    return None


def _differs(db: Database, compared: Sequence[Column]) -> str:
    """INTERSECT takes NULL for NULL."""
    old, new = (
        ", ".join(_exactly(f"{side}.{db.quote(column.name)}", column) for column in compared)
        for side in "ts"
    )
    return f"NOT EXISTS (SELECT {old} INTERSECT SELECT {new})"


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


def _digest(value: str, column: Column) -> str:
    if types.parse(column.type).name in (*types.TEXTS, *types.SERIALIZED):
        value = f"CAST({value} AS nvarchar(max))"
    return f"HASHBYTES('SHA2_256', CAST({value} AS varbinary(max)))"


def _ordered(value: str, column: Column) -> str:
    if column.type == columns.LONG_NUMBER:
        return f"TRY_CAST({value} AS decimal(38,12))"
    worded = types.parse(column.type).arrow == pa.string()
    return _by_code_point(value, 4000) if worded else value


def _by_code_point(value: str, size: int | str = "max") -> str:
    return f"CAST({value} AS nvarchar({size})) COLLATE {types.BINARY_COLLATION}"


def _update(join: Join, values: Mapping[str, str], where: str) -> str:
    assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
    return (
        f"UPDATE t SET {assignments} FROM {join.table} t JOIN {join.source} s ON {join.on}"
        f" WHERE {where}"
    )


def _delete(join: Join, only: str, where: str) -> str:
    return (
        f"DELETE t FROM {join.table} t JOIN {join.source} s ON {join.on} WHERE {only} AND {where}"
    )


def _problems(session: Session, target: setu.Target, table: Table | None) -> Iterator[str]:
    stream, rule = target.stream, f"SQL Server keeps names of up to {_MAX_NAME} characters"
    if _is_long(stream.name) or stream.name.startswith("#"):
        yield (
            f"{rule}, and takes a table that starts with # for a temporary one; give "
            f"{stream.name!r} another name with --to"
        )
    for number, name in enumerate(filter(_is_long, stream.schema.names), 2):
        yield f"{rule}; {advice.rename(name, f'{name[:60]}_{number}')}"
    if table is None:
        return
    for name, column in match(stream.schema.names, table)[0].items():
        type, origin = types.parse(column.type), types.of(stream.schema.field(name))
        foreign = type.name in _PARSED and origin.name != type.name
        if not column.computed and (foreign or type.arrow == pa.null()):
            yield advice.unwritable(table, column)


def _is_long(name: str) -> bool:
    return len(name.encode("utf-16-le")) > 2 * _MAX_NAME
