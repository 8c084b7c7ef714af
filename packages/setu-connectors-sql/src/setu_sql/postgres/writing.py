"""PostgreSQL as a sink."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import psycopg

import setu
from setu_sql.config import PostgresSinkConfig
from setu_sql.database import Database
from setu_sql.postgres import columns, copy_in, fitting, refusals, tables, user_types, wire
from setu_sql.postgres.connection import database
from setu_sql.sink.dialect import Catalogue, Dialect, Join, Lookup, Types
from setu_sql.sink.locks import SessionLocks
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table

_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_EQUAL_MEANS_SAME = {*columns.ARROW, "text", "character varying", "uuid"} - {
    "real",
    "double precision",
}

_EVICT = """
SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_locks
JOIN pg_catalog.pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objsubid = 1 AND usename = session_user
    AND datname = pg_catalog.current_database()
    AND (classid::int8 << 32 | objid::int8) = ANY(%s::int8[])
"""
_LACKING = """
SELECT privilege FROM pg_catalog.unnest(%s::text[]) privilege
WHERE NOT pg_catalog.has_table_privilege(%s, privilege)
"""


def sink(config: PostgresSinkConfig) -> SqlSink:
    plain = database(config)
    db = replace(plain, connect=lambda: tables.prepared(plain.connect()))
    dialect = Dialect(
        database=db,
        types=Types(
            column_type=columns.column_type,
            widened=columns.widened,
            prepare=fitting.prepare,
            accepts_text_fallback=True,
            define=user_types.define,
            new_labels=user_types.new_labels,
        ),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            create_namespace=tables.create_namespace,
            may_create=tables.may_create,
            add_key=tables.add_key,
            swap=tables.swap,
            loaded=tables.move_sequences,
            problems=lambda *arguments: list(_problems(*arguments)),
        ),
        lookup=Lookup(
            digest=lambda value, column: _sha256(value),
            sha256=_sha256,
            typed=lambda text, column: f"{text}::{column.plain_type}",
            binary="pg_catalog.decode('{}', 'hex')".format,
            tail=tables.tail,
            never_emptied=tables.never_emptied,
            undecodable=(psycopg.DataError,),
        ),
        locks=lambda: SessionLocks(
            db,
            lambda scope: f"pg_catalog.pg_try_advisory_lock({_lock('claim', scope)})",
            lambda scope: f"pg_catalog.pg_advisory_unlock({_lock('claim', scope)})",
        ),
        max_name_bytes=63,
        max_columns=1595,  # incoming rows have up to five more
        begin=_begin,
        evict=_evict,
        load=copy_in.load,
        wire_formats=wire.formats,
        load_wire=wire.load,
        last_of_wire=wire.last_rows,
        data_error=copy_in.data_error,
        in_turn=refusals.in_turn,
        unreadable=refusals.unreadable,
        empty_temporary="TRUNCATE {}",
        insert="INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE {}".format,
        differs=_differs,
        ordered=_ordered,
        join_settings=_join_settings,
        unestimated="COALESCE({}, false)".format,
        merge=_merge,
    )
    local = config.checkpoints == "local"
    return SqlSink(dialect, own_namespace=config.checkpoint_schema, local=local)


def _lock(purpose: str, scope: str) -> int:
    return int(hashlib.sha256(f"setu {purpose} {scope}".encode()).hexdigest()[:15], 16)


def _begin(scopes: Sequence[str]) -> str:
    """The shared locks exclude nobody. They show `_evict` whose transaction this is."""
    marks = (f"SELECT pg_catalog.pg_advisory_xact_lock_shared({_lock('write', s)})" for s in scopes)
    return "; ".join(["BEGIN", *marks])


def _evict(session: Session, scopes: Sequence[str]) -> None:
    session.run(_EVICT, [_lock("write", scope) for scope in scopes])


def _sha256(value: str) -> str:
    content = f"pg_catalog.convert_to({value}::text, 'UTF8')"
    return f"pg_catalog.encode(pg_catalog.sha256({content}), 'hex')"


def _differs(db: Database, compared: Sequence[Column]) -> str:
    return f"({' OR '.join(_differ(db.quote(column.name), column) for column in compared)})"


def _differ(name: str, column: Column) -> str:
    old, new = f"t.{name}::{column.base}" if column.base else f"t.{name}", f"s.{name}"
    type, size, _ = columns.split(column.plain_type)
    if type in _EQUAL_MEANS_SAME or (type == "numeric" and size):
        return f"{_ordered(old, column)} IS DISTINCT FROM {new}"
    # By stored bytes, which is slower: 1.0 is not 1.00, and json and point have no equality.
    return f"pg_catalog.record_image_ne(ROW({old}), ROW({new}))"


def _ordered(value: str, column: Column) -> str:
    return f'{value} COLLATE "C"' if columns.split(column.plain_type)[0] in columns.TEXTS else value


def _join_settings(indexed: bool) -> str:
    """A table being loaded has no statistics, and a scan of it for each batch would be ruinous."""
    lookups, scans = ("on", "off") if indexed else ("off", "on")
    return (
        f"SET LOCAL enable_nestloop = {lookups}; SET LOCAL enable_hashjoin = {scans};"
        f" SET LOCAL enable_mergejoin = {scans}; SET LOCAL enable_seqscan = {scans};"
        " SET LOCAL enable_memoize = off; SET LOCAL jit = off; SET LOCAL work_mem = '32MB';"
        " SET LOCAL random_page_cost = 0.1"
    )


def _merge(join: Join, values: Mapping[str, str], where: str) -> str:
    assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
    update = f"WHEN MATCHED AND {where} THEN UPDATE SET {assignments}" if values else ""
    return (
        f"MERGE INTO {join.table} t USING {join.source} s ON {join.on} {update}"
        f" WHEN NOT MATCHED THEN INSERT ({', '.join(join.columns)}) OVERRIDING SYSTEM VALUE"
        f" VALUES ({', '.join(f's.{name}' for name in join.columns)})"
    )


def _problems(session: Session, target: setu.Target, table: Table | None) -> Iterator[str]:
    schema, keyed = target.stream.schema, target.mode in setu.KEYED_MODES
    for name in (name for name in schema.names if name in _SYSTEM_COLUMNS):
        yield (
            f"Postgres keeps the column name {name!r} for itself; "
            f"add the step `select: {{rename: {{{name}: {name}_2}}}}`"
        )
    if keyed and session.connection.info.server_version < 150000:
        yield f"{target.mode} needs Postgres 15 or later; use append or overwrite, or upgrade"
    if table is None:
        yield from user_types.missing_extensions(session, list(schema))
        return
    needed = ["SELECT", "INSERT", *["UPDATE"] * keyed]
    needed += ["DELETE"] * (target.replace or target.mode in ("merge", "scd2") or target.changes)
    name = session.table(table.name)
    if lacking := ", ".join(privilege for (privilege,) in session.run(_LACKING, needed, name)):
        user = session.database.quote(session.connection.info.user)
        yield f"{target.mode} needs more privileges; run GRANT {lacking} ON {name} TO {user}"
