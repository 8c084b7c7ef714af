"""The bulk path: a Parquet file, PUT on the session's own stage, then COPY INTO."""

from __future__ import annotations

import io
import secrets
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Column, TableName
from setu_sql.snowflake import types
from setu_sql.snowflake.connection import show

STAGE = "_SETU_FILES"

# By default the text \N would become NULL, and bytes would be read as text.
_OPTIONS = (
    "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ())"
    " ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
)
_CHECKPOINTS = ("_setu_scopes", "_setu_checkpoints")


def load(
    session: Session, table: TableName, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    into = f"{session.table(table)} ({session.dialect.names(c.name for c in columns)})"
    if table.name in _CHECKPOINTS:  # a few rows, which are not worth an upload
        marks = ", ".join([f"({', '.join('?' * len(columns))})"] * len(arrays[0]))
        rows = zip(*(array.to_pylist() for array in arrays), strict=True)
        session.run(f"INSERT INTO {into} VALUES {marks}", *(value for row in rows for value in row))
        return
    # Numbered, so that a column's name never has to be a path into the file.
    names, file = [f"c{n}" for n in range(len(columns))], io.BytesIO()
    pq.write_table(pa.table(list(arrays), names=names), file, compression="snappy")
    file.seek(0)
    name = f"{secrets.token_hex(12)}.parquet"
    with session.connection.cursor() as cursor:
        cursor.execute(f"PUT 'file://{name}' @{STAGE} AUTO_COMPRESS = FALSE", file_stream=file)
    values = ", ".join(map(_value, names, columns))
    report = show(
        session.connection,
        f"COPY INTO {into} FROM (SELECT {values} FROM @{STAGE}/{name}) {_OPTIONS}",
    )
    # It succeeds, too, when it finds no file.
    if (loaded := sum(row.get("rows_loaded") or 0 for row in report)) != len(arrays[0]):
        raise setu.TransientError(
            f"Snowflake loaded {loaded} of {len(arrays[0])} rows into {table}"
        )


def _value(name: str, column: Column) -> str:
    type = types.parse(column.type)
    if type.name in types.DOCUMENTS:
        return f"CAST(PARSE_JSON($1:{name}::VARCHAR) AS {type.name})"
    if type.name in ("NUMBER", "DATE", *types.TIMES):
        return f"CAST($1:{name}::VARCHAR AS {column.type})"
    return f"$1:{name}::{type.name}"
