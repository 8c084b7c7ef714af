"""Describing, creating, altering and swapping the tables of a Postgres destination."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from psycopg import errors

import setu
from setu_sql.database import Connection
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Index, Table, TableName

# A table's comment says that Setu made it. The number is its first oid, which a swap would change.
_MARK = re.compile(r"Made by Setu \(v1, id (\d+)(?:, first load (\w+))?\)")
_LOOSE = re.compile(r"(.*\.)?citext|numeric|bpchar|real|double precision|interval.*|jsonb")
_DDL_LOCK = "SELECT pg_catalog.pg_advisory_xact_lock(1936028789, 0)"

# Planning this takes ten times as long as running it, so each session does that once.
_PREPARE = """
PREPARE setu_describe(name, name) AS
SELECT c.oid, c.relkind IN ('r', 'p', 'f'), obj_description(c.oid, 'pg_class'), (
    SELECT json_agg(json_build_array(
        attname, format_type(atttypid, atttypmod), NOT attnotnull,
        CASE WHEN base.depth > 0 THEN format_type(base.id, base.modifier) END,
        atthasdef OR attidentity <> '', attgenerated <> '', attidentity <> 'a',
        (SELECT array_agg(enumlabel) FROM pg_enum WHERE enumtypid = base.id), (
            SELECT collnamespace::regnamespace || '.' || quote_ident(collname) FROM pg_collation
            WHERE oid = attcollation AND NOT collisdeterministic
        ), CASE WHEN atttypid >= 16384 THEN (
            WITH RECURSIVE within(id) AS (
                SELECT atttypid UNION SELECT part FROM within JOIN pg_type t ON t.oid = within.id,
                unnest(ARRAY[typelem, typbasetype] || ARRAY(
                    SELECT m.atttypid FROM pg_attribute m WHERE m.attrelid = typrelid)) part)
            SELECT json_agg(ARRAY[typname, enumlabel]) FROM within
            JOIN pg_enum ON enumtypid = within.id JOIN pg_type e ON e.oid = within.id) END
        ) ORDER BY attnum)
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE beneath(id, modifier, depth) AS (
            SELECT atttypid, atttypmod, 0 UNION ALL SELECT typbasetype, typtypmod, depth + 1
            FROM beneath JOIN pg_type ON oid = id AND typtype = 'd')
        SELECT * FROM beneath ORDER BY depth DESC LIMIT 1) base
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
), (
    SELECT json_agg(json_build_array(indexrelid::regclass::text, ARRAY(
        SELECT attname FROM unnest(indkey::int2[]) WITH ORDINALITY k(attnum, place)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
        WHERE place <= indnkeyatts ORDER BY place), indisunique, indisprimary))
    FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL AND indexprs IS NULL
), (
    SELECT json_object_agg(conname, ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY(conkey)))
    FROM pg_constraint WHERE conrelid = c.oid
), ARRAY(
    SELECT DISTINCT conrelid::regclass::text FROM pg_constraint
    WHERE confrelid = c.oid AND conrelid <> c.oid AND conparentid = 0
), c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    -- Where a trigger or a rule sends its rows on, the other tables are its partitions.
    AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)
    AND NOT EXISTS (
        SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid
        AND tgtype & 7 = 7 AND prosrc ~* 'insert\\s+into.*return\\s+null'),
    c.relkind IN ('r', 'p') AND NOT (c.relhasrules OR row_security_active(c.oid))
    AND has_any_column_privilege(c.oid, 'SELECT') AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgtype & 4 = 4 AND NOT tgisinternal
        AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE nspname = $1 AND relname = $2
"""

# With an empty search path, `format_type` spells types as the source's catalogue does.
_DESCRIBE = """
SELECT pg_catalog.set_config('setu.path', pg_catalog.current_setting('search_path'), true);
SELECT pg_catalog.set_config('search_path', '', true), pg_catalog.set_config('jit', 'off', true),
    pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true);
EXECUTE setu_describe({}, {});
SELECT set_config('search_path', current_setting('setu.path'), true),
    set_config('plan_cache_mode', NULL, true)
"""

# Anything that would not outlive the old table, or that the new one would not have.
_NOTHING_HANGS_ON = """
SELECT c.relkind = 'r' AND NOT (c.relrowsecurity OR c.relispartition OR c.relhassubclass)
    AND (c.relowner, c.relacl, c.reloptions, c.reltablespace, c.relreplident, c.relpersistence)
    IS NOT DISTINCT FROM
        (s.relowner, s.relacl, s.reloptions, s.reltablespace, s.relreplident, s.relpersistence)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_depend d
        WHERE d.refobjid IN (c.oid, c.reltype) AND d.deptype <> 'i' AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_constraint k
            WHERE k.oid = d.objid AND k.conrelid = c.oid AND k.contype IN ('p', 'n')))
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid)
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_description WHERE objoid = c.oid AND objsubid > 0)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_publication p, pg_catalog.pg_get_publication_tables(p.pubname) t
        WHERE t.relid = c.oid)
FROM pg_catalog.pg_class c, pg_catalog.pg_class s
WHERE c.oid = %s::regclass AND s.oid = %s::regclass
"""
_KEY_NAME = """
SELECT conname FROM pg_catalog.pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'
"""
_SEQUENCE = """
SELECT name FROM pg_catalog.pg_get_serial_sequence(%s, %s) name
JOIN pg_catalog.pg_sequence ON seqrelid = name::regclass
WHERE seqincrement > 0 AND pg_catalog.has_sequence_privilege(name, 'UPDATE')
    AND pg_catalog.has_sequence_privilege(name, 'SELECT')
"""


def prepared(connection: Connection) -> Connection:
    """A new connection, made ready for `describe`."""
    connection.execute(_PREPARE)
    return connection


def describe(session: Session, name: TableName) -> Table | None:
    sql = _DESCRIBE.format(*(session.database.literal(part or "") for part in name))
    with session.connection.execute(sql) as cursor:
        cursor.nextset()
        cursor.nextset()
        found = cursor.fetchone()
    if found is None:
        return None
    oid, is_table, comment, columns, indexes, constraints, referenced_by, has_heirs, keeps = found
    mark = _MARK.search(comment or "")
    named = {index: tuple(key) for index, key, *_ in indexes or ()}
    return Table(
        name=name,
        columns=tuple(_column(Column(*each[:-3]), *each[-3:]) for each in columns or ()),
        identity=mark[1] if mark else str(oid),
        ours=mark is not None,
        keeps_rows=keeps,
        is_view=not is_table,
        has_heirs=has_heirs,
        indexes=tuple(Index(named[index], *flags) for index, _, *flags in indexes or ()),
        first_load=mark[2] if mark else None,
        constraints={i.rpartition(".")[2]: key for i, key in named.items()} | (constraints or {}),
        referenced_by=tuple(referenced_by),
    )


def _column(
    column: Column, labels: list[str] | None, collation: str | None, inner: list[list[str]] | None
) -> Column:
    loose = bool(collation or _LOOSE.fullmatch(column.plain_type))
    known = None if labels is None else tuple(labels)
    pairs = frozenset((name, label) for name, label in inner or ())
    return replace(column, labels=known, inner_labels=pairs, loose=loose, collation=collation)


def find(session: Session, name: str) -> list[TableName]:
    sql = "SELECT schemaname, tablename FROM pg_catalog.pg_tables WHERE tablename = %s"
    return [TableName(*row) for row in session.run(sql, name)]


def create_namespace(session: Session, name: str) -> None:
    """Not IF NOT EXISTS, which needs the privilege even when the schema is there."""
    session.run(_DDL_LOCK)
    if not session.run("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = %s", name):
        session.run(f"CREATE SCHEMA {session.database.quote(name)}")


def may_create(session: Session, namespace: str | None) -> bool:
    sql = """SELECT coalesce(
        (SELECT pg_catalog.has_schema_privilege(oid, 'CREATE')
         FROM pg_catalog.pg_namespace WHERE nspname = %s),
        pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE'))"""
    return bool(session.run(sql, namespace)[0][0])


def create(session: Session, name: TableName, body: str, first_load: str | None) -> None:
    session.run(f"CREATE TABLE {session.table(name)} ({body})")
    [(oid,)] = session.run("SELECT %s::regclass::oid", session.table(name))
    _mark(session, name, str(oid), first_load)


def create_like(session: Session, table: Table, name: TableName, indexes: bool) -> None:
    kept = ["CONSTRAINTS", "DEFAULTS", "GENERATED", "IDENTITY", *["INDEXES"] * indexes]
    including = " ".join(f"INCLUDING {each}" for each in kept)
    session.run(
        f"CREATE TABLE {session.table(name)} (LIKE {session.table(table.name)} {including})"
    )


def alter(session: Session, table: Table, columns: Sequence[Column]) -> None:
    old, changes = {column.name: column for column in table.columns}, []
    for column in columns:
        name, before = session.database.quote(column.name), old[column.name]
        if column.type != before.type:
            # By way of text, since a direct cast from a float keeps only 15 digits.
            texts = before.type.startswith("character") and column.type.startswith(("char", "text"))
            direct = texts or (before.type, column.type) == ("real", "double precision")
            using = "" if direct else f" USING {name}::text::{column.type}"
            changes.append(f"ALTER {name} TYPE {column.type}{using}")
        if column.nullable and not before.nullable:
            changes.append(f"ALTER {name} DROP NOT NULL")
    try:
        if changes:
            session.run(f"ALTER TABLE {session.table(table.name)} {', '.join(changes)}")
    except errors.FeatureNotSupported as error:
        wanted = ", ".join(f"{column.name} {column.type}" for column in columns)
        raise setu.FatalError(
            f"{table.name} needs the columns {wanted}, but {error.diag.message_detail}; "
            "drop that for this run, or add a cast step"
        ) from error


def add_key(session: Session, table: Table, key: Sequence[str]) -> None:
    if key:
        _build_key(session, table.name, key)
    _mark(session, table.name, table.identity, None)


def swap(session: Session, table: Table, staging: Table) -> bool:
    old, new, quote = session.table(table.name), session.table(staging.name), session.database.quote
    if not session.run(_NOTHING_HANGS_ON, old, new)[0][0]:
        return False
    if table.primary_key and not staging.primary_key:
        _build_key(session, staging.name, table.primary_key)
    # Waiting for a long reader would hold up every later one. Refilling waits for none.
    session.run("SAVEPOINT setu_swap; SET LOCAL lock_timeout = '500ms'")
    try:
        session.run(f"LOCK TABLE {old}; SET LOCAL lock_timeout TO DEFAULT")
    except errors.LockNotAvailable:
        session.run("ROLLBACK TO SAVEPOINT setu_swap")
        return False
    if not session.run(_NOTHING_HANGS_ON, old, new)[0][0]:
        return False
    keys = session.run(_KEY_NAME, new) + session.run(_KEY_NAME, old)
    [(comment,)] = session.run("SELECT pg_catalog.obj_description(%s::regclass, 'pg_class')", old)
    session.run(f"DROP TABLE {old}; COMMENT ON TABLE {new} IS {session.database.literal(comment)}")
    if staging.name.namespace != table.name.namespace:
        session.run(f"ALTER TABLE {new} SET SCHEMA {quote(table.name.namespace or '')}")
        new = session.database.table(table.name.namespace, staging.name.name)
    session.run(f"ALTER TABLE {new} RENAME TO {quote(table.name.name)}")
    if len(keys) == 2:
        session.run(
            f"ALTER TABLE {old} RENAME CONSTRAINT {quote(keys[0][0])} TO {quote(keys[1][0])}"
        )
    return True


def move_sequences(session: Session, table: Table, columns: Sequence[Column]) -> None:
    """Or the application's next insert would take a number that a copied row has."""
    name, database = session.table(table.name), session.database
    for column in columns:
        if column.has_default and column.plain_type in ("smallint", "integer", "bigint"):
            for (sequence,) in session.run(_SEQUENCE, name, column.name):
                session.run(
                    f"SELECT pg_catalog.setval({database.literal(sequence)}, highest) FROM"
                    f" (SELECT max({database.quote(column.name)}) FROM {name}) t(highest)"
                    f" WHERE highest >= (SELECT last_value FROM {sequence})"
                )


def tail(session: Session, table: Table) -> str | None:
    """The last 64 pages. Before version 14, a range of them takes a scan as well."""
    relation = f"{session.database.literal(session.table(table.name))}::regclass"
    pages = f"pg_catalog.pg_relation_size({relation}) / current_setting('block_size')::int"
    start = f"(SELECT ('(' || greatest({pages} - 64, 0) || ',0)')::tid)"
    return f"ctid >= {start}" if session.connection.info.server_version >= 140000 else None


def never_emptied(session: Session, table: Table) -> bool:
    """TRUNCATE gives a table a new file. DELETE takes its first row, and is soon counted."""
    relation = f"{session.database.literal(session.table(table.name))}::regclass"
    [(untouched,)] = session.run(
        f"SELECT pg_catalog.pg_relation_filenode({relation}) = {relation}"
        f" AND pg_catalog.pg_stat_get_tuples_deleted({relation}) = 0"
        f" AND pg_catalog.has_table_privilege({relation}, 'SELECT')"
    )
    first = f"SELECT 1 FROM {session.rows_of(table)} WHERE ctid = '(0,1)'"
    return bool(untouched and session.run(first))


def _build_key(session: Session, table: TableName, key: Sequence[str]) -> None:
    session.run(
        f"ALTER TABLE {session.table(table)} ADD PRIMARY KEY ({session.database.names(key)})"
    )


def _mark(session: Session, table: TableName, identity: str, first_load: str | None) -> None:
    load = f", first load {first_load}" if first_load else ""
    mark = session.database.literal(f"Made by Setu (v1, id {identity}{load})")
    session.run(f"COMMENT ON TABLE {session.table(table)} IS {mark}")
