"""What Postgres's catalog says about a source's tables and queries, and about a target."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
from psycopg import errors, pq

import setu
from setu_sql import messages
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.postgres import types
from setu_sql.schema import Column, ForeignKey, Index, Table, TableName

PARTITIONED = "partitioned table"
_STREAM_TYPES = {"r": "table", "p": PARTITIONED}

# Nothing here locks a table, so one that is being altered cannot hold up the copy of another.
_RELATIONS = """
WITH RECURSIVE wanted AS (
    -- A partition's rows come through its parent, so it is a stream only when it is named.
    SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
        AND (relname = ANY(%s::name[]) OR %s AND NOT relispartition)
), tree(root, oid) AS (
    SELECT oid, oid FROM wanted
    UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    JOIN pg_class child ON child.oid = inhrelid AND child.relispartition
), sizes AS (
    SELECT root, sum(greatest(reltuples::int8, pg_stat_get_live_tuples(oid)))::int8 AS estimate,
        bool_and(reltuples >= 0) AS counted, bool_or(relpersistence = 'u') AS unlogged,
        string_agg(relfilenode::text, ' ' ORDER BY oid) AS files
    FROM tree JOIN pg_class USING (oid) WHERE relkind IN ('r', 'm') GROUP BY root
)
SELECT c.oid, n.nspname, c.relname, c.relkind,
    CASE WHEN estimate > 0 OR counted THEN estimate END,
    concat_ws(' ', c.oid, files, c.relnatts),
    c.relrowsecurity AND row_security_active(c.oid),
    CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN format(
            'this user may not use its schema; run GRANT USAGE ON SCHEMA %%I TO %%I',
            nspname, current_user)
        WHEN NOT has_any_column_privilege(c.oid, 'SELECT') THEN format(
            'this user may not read it; run GRANT SELECT ON %%s TO %%I',
            c.oid::regclass, current_user)
        WHEN unlogged AND pg_is_in_recovery()
            THEN 'it is unlogged, so a standby has none of its rows; connect to the primary' END,
    NOT has_schema_privilege(n.oid, 'USAGE'),
    ARRAY(
        -- The primary key, or else a unique key that could serve as one.
        SELECT attname::text FROM (
            SELECT indkey::int2[], indnkeyatts FROM pg_index
            WHERE indrelid = c.oid AND (indisprimary OR indisunique AND indisvalid AND indimmediate
                AND indpred IS NULL AND indnkeyatts = (
                    SELECT count(DISTINCT attnum) FROM generate_series(0, indnkeyatts - 1) place
                    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
                    JOIN pg_opclass o ON o.oid = indclass[place]
                    WHERE attnotnull AND opcdefault AND attcollation = indcollation[place]
                        AND NOT EXISTS (
                            SELECT FROM pg_constraint WHERE conrelid = indrelid AND contype = 'n'
                            AND conkey = ARRAY[attnum] AND NOT convalidated)))
            ORDER BY indisprimary DESC, indisreplident DESC, indnkeyatts, indkey::int2[] LIMIT 1
        ) k, unnest(indkey) WITH ORDINALITY u(attnum, place)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum
        WHERE place <= indnkeyatts ORDER BY place)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN sizes ON root = c.oid
WHERE c.oid IN (SELECT oid FROM wanted)
    AND n.nspname !~ '^(pg_|information_schema$|_timescaledb_)'
    AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY n.nspname, c.relname
"""

_COLUMNS = """
SELECT attrelid, attname, atttypid, atttypmod, format_type(atttypid, atttypmod),
    NOT attnotnull OR (attrelid, ARRAY[attnum]) IN (
        SELECT conrelid, conkey FROM pg_constraint WHERE contype = 'n' AND NOT convalidated)
FROM pg_attribute WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 AND NOT attisdropped
ORDER BY attrelid, attnum
"""

INDEXED_COLUMNS = """
SELECT attname FROM pg_catalog.pg_index
JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = %s::regclass AND indisvalid AND indpred IS NULL
"""

# ALTER TYPE writes the column's row anew even where the type stays, and VACUUM FULL does not.
# Values also change with a view's definition, and when an enum's label is renamed.
COLUMN_VERSIONS = """
SELECT attname, pg_catalog.concat_ws(' ', attnum, a.xmin,
    (SELECT r.xmin FROM pg_catalog.pg_rewrite r WHERE ev_class = attrelid AND rulename = '_RETURN'),
    (SELECT pg_catalog.hashtext(pg_catalog.string_agg(enumlabel, ',' ORDER BY e.oid))
        FROM pg_catalog.pg_enum e WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype)))
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""

CASCADES = """
SELECT n.nspname, c.relname, k.conname, own.attname, theirs.attname FROM pg_catalog.pg_constraint k
JOIN pg_catalog.pg_class c ON c.oid = conrelid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute own ON own.attrelid = conrelid AND own.attnum = ANY(conkey)
JOIN pg_catalog.pg_attribute theirs ON theirs.attrelid = confrelid
    AND theirs.attnum = confkey[pg_catalog.array_position(conkey, own.attnum)]
WHERE confdeltype = 'c' AND confrelid
    = (pg_catalog.quote_ident({namespace}) || '.' || pg_catalog.quote_ident({name}))::regclass
"""

# A table's comment says that Setu made it. The id outlives a swap, as the oid would not.
_MARK = re.compile(r"Made by Setu \(v1, id (\d+)(?:, first load (\w+))?\)")
_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_LOOSE = re.compile(r"(.*\.)?citext|numeric|bpchar|real|double precision|interval.*|jsonb")

_REPLAN_FROM = 64
_DESCRIBE = """
SELECT w.place, c.oid, c.relkind IN ('r', 'p', 'f'), obj_description(c.oid, 'pg_class'), (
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
            JOIN pg_enum ON enumtypid = within.id JOIN pg_type e ON e.oid = within.id) END,
        (SELECT typnamespace::regnamespace FROM pg_type WHERE oid = atttypid),
        (SELECT typnamespace::regnamespace FROM pg_type WHERE oid = base.id)
        ) ORDER BY attnum)
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE beneath(id, modifier, depth) AS (
            SELECT atttypid, atttypmod, 0 UNION ALL SELECT typbasetype, typtypmod, depth + 1
            FROM beneath, LATERAL (SELECT * FROM pg_type WHERE oid = id LIMIT 1) t
            WHERE typtype = 'd')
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
), (
    SELECT json_agg(json_build_array(conrelid = c.oid, nspname, o.relname))
    FROM unnest(c.dependents) id, LATERAL (SELECT * FROM pg_constraint WHERE oid = id LIMIT 1) k
    JOIN pg_class o ON o.oid = CASE conrelid WHEN c.oid THEN confrelid ELSE conrelid END
    JOIN pg_namespace n ON n.oid = o.relnamespace
    WHERE contype = 'f' AND (conrelid = c.oid OR confrelid = c.oid AND conparentid = 0)
), (
    SELECT json_agg(json_build_array(
        k.conname, ARRAY[cn.nspname, ct.relname], ARRAY(
            SELECT attname FROM unnest(k.conkey) WITH ORDINALITY u(attnum, place)
            JOIN pg_attribute USING (attnum) WHERE attrelid = ct.oid ORDER BY place),
        ARRAY[pn.nspname, pt.relname], ARRAY(
            SELECT attname FROM unnest(k.confkey) WITH ORDINALITY u(attnum, place)
            JOIN pg_attribute USING (attnum) WHERE attrelid = pt.oid ORDER BY place),
        k.confdeltype, k.confupdtype, k.condeferred,
        has_table_privilege(ct.oid, 'SELECT') AND has_schema_privilege(cn.oid, 'USAGE')
        AND has_table_privilege(pt.oid, 'SELECT') AND has_schema_privilege(pn.oid, 'USAGE')
        AND NOT (row_security_active(ct.oid) OR row_security_active(pt.oid))) ORDER BY k.oid)
    FROM unnest(c.dependents) id, LATERAL (SELECT * FROM pg_constraint WHERE oid = id LIMIT 1) k
    JOIN pg_class ct ON ct.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = ct.relnamespace
    JOIN pg_class pt ON pt.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = pt.relnamespace
    -- A key is repeated for each partition of the other table.
    WHERE k.contype = 'f' AND c.oid IN (k.conrelid, k.confrelid) AND NOT EXISTS (
        SELECT FROM pg_constraint whole
        WHERE whole.oid = k.conparentid AND c.oid IN (whole.conrelid, whole.confrelid) OFFSET 0)
), ARRAY(
    SELECT privilege FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
    WHERE NOT has_table_privilege(c.oid, privilege)
), c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    -- Where a trigger or a rule sends its rows on, the other tables are its partitions.
    AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)
    AND NOT EXISTS (
        SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid
        AND tgtype & 7 = 7 AND prosrc ~* 'insert\\s+into.*return\\s+null'),
    c.relkind IN ('r', 'p') AND NOT (c.relhasrules OR row_security_active(c.oid))
    AND has_any_column_privilege(c.oid, 'SELECT') AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgtype & 4 = 4 AND NOT tgisinternal
        AND tgrelid = ANY(c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))),
    0 < (
        SELECT count(*) FROM pg_index WHERE indrelid = c.oid
        AND (indisexclusion OR indisunique AND NOT (indpred IS NULL AND indexprs IS NULL))),
    c.relhasrules AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled <> 'D')
    OR EXISTS (
        SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgrelid = ANY(
            c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))))
FROM json_to_recordset($1) w(place int, namespace name, name name), LATERAL (
    -- No index leads from a table to the foreign keys that refer to it, but for this one.
    SELECT c.oid, relkind, relhasrules, ARRAY(
        SELECT DISTINCT objid FROM pg_depend WHERE refclassid = c.tableoid AND refobjid = c.oid
    ) dependents
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = w.namespace AND relname = w.name LIMIT 1) c
"""
# Planning it takes ten times as long as running it, so each session prepares it. It runs under the
# user's search path, where another schema's function of the same name must not be chosen.
_QUALIFIED_DESCRIBE = re.sub(
    r"\b((pg|json|has)_\w+|(unnest|count|array_agg|format_type|quote_ident|obj_desc\w+|row_sec\w+)\()",
    r"pg_catalog.\1",
    _DESCRIBE,
).replace("'pg_catalog.pg_class'", "'pg_class'")


@contextmanager
def catalog_transaction(connection: Connection) -> Iterator[None]:
    """With an empty search path, `format_type` gives every user-defined type its schema."""
    connection.execute(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
        "SET LOCAL search_path = ''; SET LOCAL jit = off"
    )
    yield
    connection.execute("COMMIT")


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    with catalog_transaction(connection):
        relations = rows(connection, _RELATIONS, list(names or ()), names is None)
        columns = rows(connection, _COLUMNS, [relation[0] for relation in relations])
        known = types.load(connection, (column[2] for column in columns))
    schemas = defaultdict(list)
    for relation, *column in columns:
        schemas[relation].append(types.field(known, *column))
    return [
        setu.Stream(
            name,
            pa.schema(schemas[oid]),
            namespace=namespace,
            key=tuple(key),
            type=_STREAM_TYPES.get(kind, "view"),
            estimated_rows=estimate,
            generation=generation,
            warnings=(messages.ROW_SECURITY,) if restricted else (),
            problems=_unreadable(namespace, name, *barred),
        )
        for oid, namespace, name, kind, estimate, generation, restricted, *barred, key in relations
        if schemas[oid]
    ]


def _unreadable(namespace: str, name: str, why: str | None, whole_schema: bool) -> tuple[str, ...]:
    selector = f"{namespace}.{'*' if whole_schema else name}"
    return (f"{why}, or {messages.leave_out(selector)}",) if why else ()


def describe_query(connection: Connection, query: str) -> pa.Schema:
    """Parses the query without running it: alone, and as the subquery that it will be."""
    with connection.transaction():  # or a pooler could describe another session's statement
        for sql in query, f"SELECT * FROM (\n{query}\n) s":
            parsed = connection.pgconn.prepare(b"", sql.encode())
            if parsed.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(parsed)
        result = connection.pgconn.describe_prepared(b"")
    if result.status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(result)
    if result.nparams:
        raise setu.ConfigError("the query has a parameter such as $1; write the value in its place")
    places = range(result.nfields)
    columns = [(result.fname(i).decode(), result.ftype(i), result.fmod(i)) for i in places]
    return pa.schema(fields(connection, columns))


def fields(connection: Connection, columns: Sequence[tuple[str, int, int]]) -> list[pa.Field]:
    """From each column's name, type and modifier. A type that has been dropped is text."""
    oids, modifiers = [c[1] for c in columns], [c[2] for c in columns]
    with catalog_transaction(connection):
        known = types.load(connection, oids)
        sql = "SELECT format_type(t, m) FROM unnest(%s::oid[], %s::int4[]) u(t, m)"
        natives = rows(connection, sql, oids, modifiers)
    return [
        types.field(known, name, oid, modifier, native)
        if oid in known
        else setu.column(name, pa.string())
        for (name, oid, modifier), (native,) in zip(columns, natives, strict=True)
    ]


def describe_tables(session: Session, names: Sequence[TableName]) -> list[Table | None]:
    wanted = [{"place": place, **name._asdict()} for place, name in enumerate(names)]
    argument = session.dialect.literal(json.dumps(wanted, ensure_ascii=False))
    connection, sql = session.connection, f"EXECUTE setu_describe({argument})"
    if connection.local_settings:
        sql = _QUALIFIED_DESCRIBE.replace("$1", argument)
    elif not connection.descriptions:
        connection.execute(f"PREPARE setu_describe(json) AS {_QUALIFIED_DESCRIBE}")
    elif connection.descriptions >= _REPLAN_FROM and connection.descriptions.bit_count() == 1:
        connection.execute(
            "DISCARD PLANS"
        )  # a catalog that was small enough to scan may have grown
    connection.descriptions += 1
    found = {place: row for place, *row in session.run(sql)}
    return [_table(name, found[n]) if n in found else None for n, name in enumerate(names)]


def _table(name: TableName, row: Sequence[Any]) -> Table:
    oid, is_table, comment, columns, indexes, constraints, foreign, keys, *rest = row
    denied, has_children, keeps, opaque, triggers = rest
    mark = _MARK.search(comment or "")
    named = {index: tuple(key) for index, key, *_ in indexes or ()}
    linked = dict.fromkeys((parent, TableName(*other)) for parent, *other in foreign or ())
    return Table(
        name=name,
        columns=tuple(_column(Column(*each[:-5]), *each[-5:]) for each in columns or ()),
        identity=mark[1] if mark else str(oid),
        managed=mark is not None,
        keeps_rows=keeps,
        has_triggers=triggers,
        is_view=not is_table,
        has_children=has_children,
        indexes=tuple(Index(named[index], *flags) for index, _, *flags in indexes or ()),
        has_opaque_keys=opaque,
        first_load=mark[2] if mark else None,
        constraints={i.rpartition(".")[2]: key for i, key in named.items()} | (constraints or {}),
        referenced_by=tuple(str(other) for parent, other in linked if not parent),
        references=tuple(other for parent, other in linked if parent),
        foreign_keys=tuple(map(_foreign_key, keys or ())),
        denied=tuple(denied),
    )


def _foreign_key(row: Sequence[Any]) -> ForeignKey:
    name, child, columns, parent, theirs, on_delete, on_update, deferred, readable = row
    ends = TableName(*child), tuple(columns), TableName(*parent), tuple(theirs)
    return ForeignKey(name, *ends, _ACTIONS[on_delete], _ACTIONS[on_update], deferred, readable)


def _column(
    column: Column,
    labels: list[str] | None,
    collation: str | None,
    inner: list[list[str]] | None,
    schema: str,
    base_schema: str,
) -> Column:
    base = column.base and _qualified(column.base, base_schema)
    column = replace(column, type=_qualified(column.type, schema), base=base)
    loose = bool(collation or _LOOSE.fullmatch(column.plain_type))
    known = None if labels is None else tuple(labels)
    pairs = frozenset((name, label) for name, label in inner or ())
    return replace(column, labels=known, inner_labels=pairs, loose=loose, collation=collation)


def _qualified(type: str, schema: str) -> str:
    """As the source's catalog has it. `format_type` leaves out a schema on the search path."""
    return f"{schema}.{type.removeprefix(f'{schema}.')}".removeprefix("pg_catalog.")


def money_problems(connection: Connection, names: Sequence[str]) -> list[str]:
    """Setu takes a stored amount for hundredths, and `lc_monetary` may give it another unit."""
    if not names:
        return []
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL lc_monetary TO DEFAULT")
        [(digits,)] = rows(connection, "SELECT pg_catalog.scale(1::money::numeric)")
    return [
        f"{name}: money has {digits} decimal places on this server, and Setu copies it with 2; "
        "make the column numeric, or add ?options=-clc_monetary%3DC to both URLs to copy the "
        "stored amounts between servers of the same locale"
        for name in names
        if digits != 2
    ]
