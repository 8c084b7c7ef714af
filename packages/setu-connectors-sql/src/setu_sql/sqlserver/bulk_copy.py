"""Getting rows into a table inside the session's transaction.

The driver's bulk copy opens a connection of its own, and commits there. So it fills a scratch
table, from which the session inserts. Not a global temporary table, which any login can read.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from setu_sql.dialect import Session
from setu_sql.schema import Column, TableName
from setu_sql.sqlserver import catalog
from setu_sql.sqlserver.connection import BulkCopyError, literal
from setu_sql.sqlserver.types import BINARY_COLLATION

_FEW_ROWS = 200
"""Up to here one statement costs less than the login of a bulk copy. It can hold 1,000."""

_PREFIX = "_setu_load_"
# The session that made a scratch table holds a lock of its name.
_ABANDONED = f"""
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables
WHERE LEFT(name, {len(_PREFIX)}) = N'{_PREFIX}'
    AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1
    AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
"""


def load(
    session: Session, table: TableName, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    target, names = session.table(table), session.dialect.names(c.name for c in columns)
    insert = session.dialect.insert
    if len(arrays[0]) > _FEW_ROWS:
        second = Session(session.dialect, session.connection.second)
        own_namespace = session.dialect.config.checkpoint_schema
        namespace = own_namespace or session.dialect.default_namespace(second.connection)
        if catalog.may_create_in(second, namespace):
            scratch = session.table(name := TableName(namespace, _PREFIX + secrets.token_hex(12)))
            places = [f"c{number}" for number in range(len(arrays))]
            try:
                _fill(second, name, pa.table(list(arrays), names=places))
                session.run(insert(target, names, f"SELECT {', '.join(places)} FROM {scratch}"))
            finally:
                release = f"EXEC sp_releaseapplock {literal(name.name)}, 'Session'"
                second.run(f"DROP TABLE IF EXISTS {scratch}; {release}")
            return
    for start in range(0, len(arrays[0]), _FEW_ROWS):
        cells = (map(_literal, array.slice(start, _FEW_ROWS).to_pylist()) for array in arrays)
        values = ", ".join(f"({', '.join(row)})" for row in zip(*cells, strict=True))
        session.run(insert(target, names, f"VALUES {values}"))


def insert_sql(table: str, names: str, source: str, *, as_merge: bool) -> str:
    """An identity column takes the given values, and its counter moves past them.

    A MERGE fails at a taken key even where the index has IGNORE_DUP_KEY.
    """
    given = (
        "IF EXISTS (SELECT 1 FROM sys.identity_columns"
        f" WHERE object_id = OBJECT_ID({literal(table)})"
        f" AND CHARINDEX(QUOTENAME(name) COLLATE {BINARY_COLLATION}, {literal(names)}) > 0)"
        f" SET IDENTITY_INSERT {table}"
    )
    statement = f"INSERT INTO {table} ({names}) {source}"
    if as_merge:
        statement = (
            f"MERGE INTO {table} USING ({source}) AS added ({names}) ON 1 = 0"
            f" WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({names})"
        )
    own = table.startswith("[#") or ".[_setu_" in table
    return statement if own else f"{given} ON; {statement}; {given} OFF"


def sweep(session: Session) -> None:
    """Drop the scratch tables that crashed runs left."""
    for name in session.run(_ABANDONED):
        session.run(f"DROP TABLE IF EXISTS {session.table(TableName(*name))}")


def _fill(session: Session, name: TableName, data: pa.Table) -> None:
    scratch = session.table(name)
    # The server would not see this connection waiting for the other one as a deadlock.
    session.run("SET LOCK_TIMEOUT 60000")
    body = ", ".join(f"{place} {_type(data[place])} NULL" for place in data.column_names)
    session.run(
        f"EXEC sp_getapplock {literal(name.name)}, 'Exclusive', 'Session';"
        f" CREATE TABLE {scratch} ({body})"
    )
    with closing(session.connection.driver.cursor()) as cursor:
        try:
            done = cursor.bulkcopy_arrow(scratch, data, timeout=0, keep_nulls=True, table_lock=True)
        except (RuntimeError, ValueError, OSError) as error:
            raise BulkCopyError(str(error)) from error
    if done["rows_copied"] != data.num_rows:
        raise BulkCopyError(f"{done['rows_copied']} of {data.num_rows} rows arrived")


def _type(values: pa.ChunkedArray) -> str:
    """As narrow as the values allow, since a column of size max is slow to fill."""
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return "bigint" if pa.types.is_integer(values.type) else "float"
    longest = pc.max(pc.binary_length(values)).as_py() or 1
    name = "varbinary" if values.type == pa.binary() else "nvarchar"
    return f"{name}({longest if longest <= 4000 else 'max'})"


def _literal(value: int | float | str | bytes | None) -> str:
    if isinstance(value, str):
        return literal(value)
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, float):  # without an exponent it would be a decimal
        return f"{value:.16e}"
    return "NULL" if value is None else str(value)
