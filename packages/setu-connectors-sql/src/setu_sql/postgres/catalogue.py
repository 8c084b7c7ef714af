"""What Postgres says about its tables, and about a query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from psycopg import errors, pq

import setu
from setu_sql.database import Connection, rows
from setu_sql.postgres import types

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
        bool_and(reltuples >= 0) AS counted,
        string_agg(relfilenode::text, ' ' ORDER BY oid) AS files
    FROM tree JOIN pg_class USING (oid) WHERE relkind IN ('r', 'm') GROUP BY root
)
SELECT c.oid, n.nspname, c.relname, c.relkind,
    CASE WHEN estimate > 0 OR counted THEN estimate END,
    concat_ws(' ', c.oid, files, c.relnatts),
    c.relrowsecurity AND row_security_active(c.oid),
    ARRAY(
        SELECT attname::text FROM pg_constraint k, unnest(k.conkey) WITH ORDINALITY u(attnum, place)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.attnum
        WHERE k.conrelid = c.oid AND k.contype = 'p' ORDER BY place)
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

_INDEXED = """
SELECT attname FROM pg_catalog.pg_index
JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = %s::regclass AND indisvalid AND indpred IS NULL
"""

# ALTER TYPE writes the column's row anew even where the type stays, and VACUUM FULL does not.
# Values also change with a view's definition, and when an enum's label is renamed.
_REVISIONS = """
SELECT attname, pg_catalog.concat_ws(' ', attnum, a.xmin,
    (SELECT r.xmin FROM pg_catalog.pg_rewrite r WHERE ev_class = attrelid AND rulename = '_RETURN'),
    (SELECT pg_catalog.hashtext(pg_catalog.string_agg(enumlabel, ',' ORDER BY e.oid))
        FROM pg_catalog.pg_enum e WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype)))
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""

_ROW_SECURITY = "row-level security applies to this user"
HIDDEN_ROWS = (
    "row-level security may hide rows from this user; connect as one with BYPASSRLS, or add "
    "--source-option row_security=visible if the visible rows are what you want"
)


@contextmanager
def reading_catalogue(connection: Connection) -> Iterator[None]:
    """With an empty search path, `format_type` gives every user-defined type its schema."""
    connection.execute(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
        "SET LOCAL search_path = ''; SET LOCAL jit = off"
    )
    yield
    connection.execute("COMMIT")


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    with reading_catalogue(connection):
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
            warnings=(_ROW_SECURITY,) if restricted else (),
            problems=(HIDDEN_ROWS,) if restricted else (),
        )
        for oid, namespace, name, kind, estimate, generation, restricted, key in relations
        if schemas[oid]
    ]


def describe(connection: Connection, query: str) -> pa.Schema:
    """Parses the query without running it: alone, and as the subquery that it will be."""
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
    with reading_catalogue(connection):
        known = types.load(connection, oids)
        spell = "SELECT format_type(t, m) FROM unnest(%s::oid[], %s::int4[]) u(t, m)"
        natives = rows(connection, spell, oids, modifiers)
    return [
        types.field(known, name, oid, modifier, native)
        if oid in known
        else setu.column(name, pa.string())
        for (name, oid, modifier), (native,) in zip(columns, natives, strict=True)
    ]


def revisions(connection: Connection, table: str) -> dict[str, str]:
    return dict(rows(connection, _REVISIONS, table))


def indexed(connection: Connection, table: str) -> list[str]:
    return [name for (name,) in rows(connection, _INDEXED, table)]
