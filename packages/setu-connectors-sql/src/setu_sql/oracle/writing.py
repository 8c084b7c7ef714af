"""Oracle as a sink. Every table goes in the URL's schema."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql import advice
from setu_sql.config import OracleSinkConfig
from setu_sql.database import Database
from setu_sql.oracle import columns, fitting, tables, types
from setu_sql.oracle.connection import THIS_SCHEMA, code, database
from setu_sql.sink.dialect import Catalogue, DataError, Dialect, Join, Lookup, Types
from setu_sql.sink.layout import match
from setu_sql.sink.locks import SessionLocks
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table, TableName

_DUPLICATE = 1
_REASONS = {
    _DUPLICATE: "the target already has a row with this unique key",
    **dict.fromkeys((1400, 1407), "is NULL or empty, and the column is NOT NULL"),
    **dict.fromkeys((1426, 1438, 1461, 12899), "a value is too large for its column"),
    2290: "the row fails a check constraint",
    2291: "a foreign key points at no row",
    2292: "a foreign key points at this row",
    14400: "the table has no partition for this row",
}
_INLINE = {pa.string(): (4000, pa.large_string()), pa.binary(): (2000, pa.large_binary())}


def sink(config: OracleSinkConfig) -> SqlSink:
    local = config.checkpoints == "local"
    return SqlSink(dialect(config), own_namespace=config.checkpoint_schema, local=local)


def dialect(config: OracleSinkConfig) -> Dialect:
    db = database(config, writes=True)
    return Dialect(
        database=db,
        types=Types(
            column_type=partial(columns.column_type, config.text_type),
            widened=partial(columns.widened, config.text_type),
            prepare=partial(fitting.prepare, config.empty_values),
        ),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            problems=lambda *arguments: list(_problems(*arguments)),
        ),
        lookup=Lookup(
            digest=_digest,
            first="FETCH FIRST {:d} ROWS ONLY".format,
            binary="HEXTORAW('{}')".format,
        ),
        locks=lambda: SessionLocks(
            db,
            lambda scope: f"DECODE(DBMS_LOCK.REQUEST({_lock(scope)}, 6, 0), 0, 1, 4, 1, 0)",
            lambda scope: f"DBMS_LOCK.RELEASE({_lock(scope)})",
        ),
        opening=tables.sweep,
        max_name_bytes=128,
        max_columns=995,  # incoming rows have up to five more
        unquoted=str.upper,
        begin=lambda scopes: "SAVEPOINT setu_begin",  # a transaction needs no start
        load=_load,
        savepoint=("SAVEPOINT setu_rows", "ROLLBACK TO SAVEPOINT setu_rows", None),
        data_error=_data_error,
        temporary=tables.temporary,
        differs=_differs,
        ordered=_ordered,
        update=_update,
    )


def _lock(scope: str) -> str:
    """Locks are numbers below 2**30, which the whole database shares."""
    digest = hashlib.sha256(scope.encode()).hexdigest()[:24]
    return f"ORA_HASH({THIS_SCHEMA} || '{digest}', {2**30 - 1})"


def _load(
    session: Session, table: TableName, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> None:
    """Not `direct_path_load`, which commits."""
    places = [f":{number}" for number in range(1, len(columns) + 1)]
    names = session.database.names(column.name for column in columns)
    sql = f"INSERT INTO {session.table(table)} ({names}) VALUES ({', '.join(places)})"
    if len(arrays[0]):
        with closing(session.connection.cursor()) as cursor:
            cursor.executemany(sql, pa.table([_bound(array) for array in arrays], names=places))


def _bound(array: pa.Array) -> pa.Array:
    """A copy with no offset. The driver binds the large types as LONG, which fills a LOB."""
    array = pa.concat_arrays([array])
    if array.type in _INLINE:
        most, large = _INLINE[array.type]
        return array.cast(large) if (pc.max(pc.binary_length(array)).as_py() or 0) > most else array
    return array


def _data_error(error: Exception, table: Table) -> DataError | None:
    """Oracle's own message may quote a value."""
    number = code(error)
    if number not in _REASONS:
        return None
    named = re.search(r'\."([^"]+)"(?:\)| \()|\([^.()]+\.([^.()]+)\)', str(error))
    name = (named[1] or named[2]) if named else str(table.name)
    subject = ", ".join(table.constraints.get(name, [name]))
    return DataError(f"{subject}: {_REASONS[number]} (ORA-{number:05})", number == _DUPLICATE)


def _differs(db: Database, compared: Sequence[Column]) -> str:
    def differs(column: Column) -> str:
        old, new = (f"{side}.{db.quote(column.name)}" for side in "ts")
        if types.parse(column.type).name not in types.LOBS:
            return f"DECODE({old}, {new}, 0, 1) = 1"
        nulls = f"CASE WHEN {old} IS NULL AND {new} IS NULL THEN 0 ELSE 1 END"
        return f"NVL(DBMS_LOB.COMPARE({old}, {new}), {nulls}) <> 0"

    return f"({' OR '.join(map(differs, compared))})"


def _digest(value: str, column: Column) -> str:
    """ORA_HASH takes no LOB."""
    if types.parse(column.type).name not in types.LOBS:
        return f"ORA_HASH({value})"
    return f"ORA_HASH({_ordered(value, column)}) + DBMS_LOB.GETLENGTH({value})"


def _ordered(value: str, column: Column) -> str:
    long = types.parse(column.type).name in types.LOBS
    return f"DBMS_LOB.SUBSTR({value}, 1000)" if long else value


def _update(join: Join, values: Mapping[str, str], where: str) -> str:
    """By ROWID, so that MERGE meets each row once, and may set a column that the join reads."""
    chosen = ", ".join(f"{value} AS v{n}" for n, value in enumerate(values.values()))
    assignments = ", ".join(f"m.{name} = u.v{n}" for n, name in enumerate(values))
    return (
        f"MERGE INTO {join.table} m USING (SELECT t.ROWID AS place, {chosen} FROM {join.source} s"
        f" JOIN {join.table} t ON {join.on} WHERE {where}) u ON (m.ROWID = u.place)"
        f" WHEN MATCHED THEN UPDATE SET {assignments}"
    )


def _problems(session: Session, target: setu.Target, table: Table | None) -> Iterator[str]:
    stream, rule = target.stream, "a name in Oracle cannot hold a double quote"
    if '"' in stream.name:
        yield f"{rule}, as {stream.name!r} does; give the target another with --to"
    for name in stream.schema.names:
        if '"' in name or name == "ROWID":
            new = name.replace('"', "_") + "_2"
            why = "Oracle reserves the name ROWID" if name == "ROWID" else rule
            yield f"{why}; {advice.rename(name, new)}"
    if table is None or table.is_view:
        return
    always = tables.always_generated(session, table.name)
    for column in match(stream.schema.names, table)[0].values():
        if column.name in always:
            yield (
                f"{table.name}.{column.name} is GENERATED ALWAYS; make it GENERATED BY DEFAULT, "
                "or leave it out with --select"
            )
        elif not column.computed and types.parse(column.type).name not in columns.WRITABLE:
            yield advice.unwritable(table, column)
