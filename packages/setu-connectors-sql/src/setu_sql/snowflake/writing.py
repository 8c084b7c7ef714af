"""Snowflake as a sink."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import setu
from setu_sql.config import SnowflakeSinkConfig
from setu_sql.database import Database
from setu_sql.sink.dialect import Catalogue, Dialect, Join, Lookup, Types
from setu_sql.sink.layout import match
from setu_sql.sink.machine_locks import MachineLocks
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table
from setu_sql.snowflake import copy_into, fitting, tables, types
from setu_sql.snowflake.connection import database, show

_MAX_NAME = 255


@dataclass(frozen=True, kw_only=True)
class _Destination(Database):
    """A schema named in lower case is the one that it would be without quotes."""

    def table(self, namespace: str | None, name: str) -> str:
        return super().table(namespace and tables.usual(namespace), name)


def sink(config: SnowflakeSinkConfig) -> SqlSink:
    place = config.url.get_secret_value().partition("?")[0].rpartition("@")[2].upper()
    dialect = Dialect(
        database=_Destination(**vars(database(config, writes=True))),
        types=Types(column_type=types.column_type, widened=types.widened, prepare=fitting.prepare),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            create_namespace=tables.create_namespace,
            problems=_problems,
        ),
        lookup=Lookup(
            digest=lambda value, column: f"CAST(HASH({value}) AS VARCHAR)",
            sha256="SHA2({}, 256)".format,
            binary="TO_BINARY('{}', 'HEX')".format,
        ),
        locks=lambda: MachineLocks(f"snowflake {place}"),
        max_name_bytes=_MAX_NAME,
        max_columns=10_000,
        unquoted=str.upper,
        begin=_begin,
        evict=_evict,
        load=copy_into.load,
        savepoint=None,
        data_error=lambda error, table: None,
        temporary_commits=True,
        differs=_differs,
        ordered=_as_bytes,
        delete=_delete,
        merge=_merge,
    )
    local = config.checkpoints == "local"
    return SqlSink(dialect, own_namespace=config.checkpoint_schema, local=local)


def _begin(scopes: Sequence[str]) -> str:
    """Named, so that a successor can find it."""
    name = "_".join(["SETU", *(scope[:12].upper() for scope in scopes)])
    return f"BEGIN NAME {name[:_MAX_NAME]}"


def _evict(session: Session, scopes: Sequence[str]) -> None:
    """The transaction of a killed run would keep others waiting for five minutes."""
    marks = {scope[:12].upper() for scope in scopes}
    for found in show(session.connection, "SHOW TRANSACTIONS"):
        first, *named = str(found["name"]).upper().split("_")
        if first == "SETU" and marks.intersection(named):
            session.run(f"SELECT SYSTEM$ABORT_TRANSACTION({int(found['id'])})")


def _differs(db: Database, compared: Sequence[Column]) -> str:
    pairs = ([_as_bytes(f"{side}.{db.quote(c.name)}", c) for side in "ts"] for c in compared)
    return f"({' OR '.join(f'{old} IS DISTINCT FROM {new}' for old, new in pairs)})"


def _as_bytes(value: str, column: Column) -> str:
    return f"COLLATE({value}, '')" if "COLLATE" in column.type else value


def _delete(join: Join, only: str, where: str) -> str:
    return (
        f"DELETE FROM {join.table} AS t USING {join.source} s"
        f" WHERE {join.on} AND {only} AND {where}"
    )


def _merge(join: Join, values: Mapping[str, str], where: str) -> str:
    assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
    update = f" WHEN MATCHED AND {where} THEN UPDATE SET {assignments}" if values else ""
    return (
        f"MERGE INTO {join.table} AS t USING (SELECT * FROM {join.source} m) AS s ON {join.on}"
        f"{update} WHEN NOT MATCHED THEN INSERT ({', '.join(join.columns)})"
        f" VALUES ({', '.join(f's.{name}' for name in join.columns)})"
    )


def _problems(session: Session, target: setu.Target, table: Table | None) -> list[str]:
    matched = match(target.stream.schema.names, table)[0] if table else {}
    return [
        f"{name}: Setu cannot write a column of type {column.type} exactly; leave it out with "
        "--select, or make it VARCHAR"
        for name, column in matched.items()
        if not types.parse(column.type).is_writable
    ]
