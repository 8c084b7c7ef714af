"""Everything that would lose changes or harm the source, each with the statement that mends it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg.rows import namedtuple_row

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection
from setu_sql.postgres.catalog import PARTITIONED, catalog_transaction
from setu_sql.postgres.changes import slots

_SERVER = """
SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS standby,
    current_setting('max_replication_slots')::int AS slots,
    (SELECT count(*) FROM pg_replication_slots WHERE NOT starts_with(slot_name, %(name)s))
        AS slots_used,
    current_setting('max_wal_senders')::int AS senders,
    current_setting('synchronous_standby_names') AS synchronous,
    quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
    rolsuper OR rolreplication OR EXISTS (
        SELECT FROM pg_roles r WHERE rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')
    ) AS replicates,
    has_database_privilege(current_database(), 'CREATE') AS creates,
    p.oid IS NOT NULL AS published, pg_has_role(pubowner, 'USAGE') AS owns_publication,
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
        AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's' AS publishes_all
FROM pg_roles LEFT JOIN pg_publication p ON pubname = %(name)s WHERE rolname = current_user
"""

# A row for each table, and for each partition beneath it. A deferrable key identifies no row.
_TABLES = """
SELECT w.schema || '.' || w.name AS stream, c.oid = root.oid AS is_root, c.oid, c.relkind,
    c.oid::regclass::text AS name, c.relpersistence = 'p' AS logged, c.relreplident = 'f' AS whole,
    c.relowner::regrole::text AS owner, pg_has_role(c.relowner, 'USAGE') AS owned,
    has_any_column_privilege(c.oid, 'SELECT') AS readable, row_security_active(c.oid) AS restricted,
    ARRAY(
        SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
        WHERE indrelid = c.oid AND indisvalid AND indimmediate
            AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    ) AS identity,
    ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
            AND attgenerated = CASE WHEN %(version)s >= 180000 THEN 'v' ELSE 's' END
    ) AS unsent,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attstorage <> 'p'
    ) AS toastable,
    CASE WHEN w.schema || '.' || w.name = ANY(%(histories)s::text[])
        AND c.relreplident <> 'f' AND c.reltoastrelid <> 0
        THEN pg_relation_size(c.reltoastrelid) > 0 END AS toasted
FROM unnest(%(schemas)s::text[], %(names)s::text[]) w(schema, name)
JOIN pg_namespace n ON nspname = w.schema
JOIN pg_class root ON root.relnamespace = n.oid AND root.relname = w.name
JOIN LATERAL (SELECT root.oid UNION SELECT relid FROM pg_partition_tree(root.oid)) tree(oid) ON true
JOIN pg_class c ON c.oid = tree.oid ORDER BY 1, 2 DESC, 5
"""


def problems(connection: Connection, request: setu.ChangeRequest) -> list[str]:
    name, version = slots.slot_name(request.name), connection.info.server_version
    if version < 13_00_00:
        return ["change capture needs Postgres 13 or later; upgrade the server, or use --cursor"]
    streams = [stream for stream in request.streams if stream.type in ("table", PARTITIONED)]
    values = {
        "name": name,
        "version": version,
        "schemas": [stream.namespace for stream in streams],
        "names": [stream.name for stream in streams],
        "histories": list(request.histories),
    }
    trees = defaultdict(list)
    with catalog_transaction(connection), connection.cursor(row_factory=namedtuple_row) as cursor:
        [server] = cursor.execute(_SERVER, values)
        for table in cursor.execute(_TABLES, values):
            trees[table.stream].append(table)
    if server.standby:
        return ["the server is a standby, where Setu cannot publish tables; connect to the primary"]
    found = list(_server_problems(server, name, slots.publication_options(connection)))
    published = slots.members(connection, name).keys()
    if server.published and not server.owns_publication and published != trees.keys():
        found.append(
            f"publication {name} must hold just the tables to copy, and this user may not alter "
            f"it; run: ALTER PUBLICATION {name} OWNER TO {server.role}"
        )
    partitions = {t.oid: t.stream for tree in trees.values() for t in tree if not t.is_root}
    for stream in request.streams:
        label, tree = stream.qualified_name, trees.get(stream.qualified_name)
        if not tree:
            found.append(f"{label} is not a table, so it has no log; copy it without --cdc")
            continue
        if parent := partitions.get(tree[0].oid):
            found.append(f"{label} is a partition of {parent}; capture only one of the two")
        found += _access_problems(tree[0], server.role, label in published)
        found += _logging_problems(stream, tree, version)
        found += _history_problems(tree, request.histories.get(label, ()))
    if request.position is not None:
        found += slots.gaps(connection, name, slots.WalPosition.of(request.position), request)
    return found


def _server_problems(server: Any, name: str, options: str) -> Iterator[str]:
    restart = "run, and then restart the server: ALTER SYSTEM SET"
    if server.wal_level != "logical":
        yield f"wal_level is {server.wal_level}; {restart} wal_level = logical"
    if server.slots_used >= server.slots:
        yield f"no replication slot is free; {restart} max_replication_slots = {server.slots + 10}"
    if not server.senders:
        yield f"max_wal_senders is 0; {restart} max_wal_senders = 10"
    if "*" in server.synchronous:
        yield (
            "synchronous_standby_names has *, so the application's commits could wait for Setu; "
            "name the real standbys: ALTER SYSTEM SET synchronous_standby_names = '...'"
        )
    if not server.replicates:
        yield f"this user may not replicate; run: ALTER ROLE {server.role} REPLICATION"
    if not server.published and not server.creates:
        yield (
            "this user may not create a publication; "
            f"run: GRANT CREATE ON DATABASE {server.database} TO {server.role}"
        )
    if server.published and not server.publishes_all:
        yield (
            f"publication {name} leaves some changes out; "
            f"run ALTER PUBLICATION {name} SET ({options}), then {REFRESH}"
        )


def _access_problems(table: Any, role: str, published: bool) -> Iterator[str]:
    if not (table.owned or published):
        yield (
            f"only its owner may publish {table.name}; connect as {table.owner}, "
            f"or run: GRANT {table.owner} TO {role}"
        )
    if not table.readable:
        yield f"this user may not read {table.name}; run: GRANT SELECT ON {table.name} TO {role}"
    if table.restricted:
        yield (
            f"row-level security hides rows of {table.name} that the log would show; "
            f"run: ALTER ROLE {role} BYPASSRLS"
        )


def _logging_problems(stream: setu.Stream, tree: Sequence[Any], version: int) -> Iterator[str]:
    root = tree[0]
    if root.unsent and (not stream.key or set(root.unsent) & set(stream.key)):
        yield (
            f"the log lacks the generated column {root.unsent[0]} of {root.name}, which must be "
            "looked up by a key of ordinary columns; give one with --key"
        )
    for table in tree:
        mend = f"run: ALTER TABLE {table.name}"
        identifies = table.identity and set(stream.key) <= set(table.identity)
        if table.relkind == "f":
            yield f"partition {table.name} is a foreign table, so it has no log; use --cursor"
        elif not table.logged:
            yield f"{table.name} is unlogged; {mend} SET LOGGED"
        if table.unsent and version >= 18_00_00 and (table.whole or not identifies):
            yield (
                f"{table.name} has the virtual column {table.unsent[0]}, so publishing it with a "
                "full replica identity, or none, would make its updates fail; give it a primary "
                f"key that holds the copy's key, and {mend} REPLICA IDENTITY DEFAULT"
            )
        elif not table.whole and not table.identity:
            yield (
                f"{table.name} has no replica identity, so publishing it would make its updates "
                f"and deletes fail; {mend} REPLICA IDENTITY FULL"
            )
        elif not table.whole and not identifies:
            yield (
                f"the log of {table.name} lacks the old value of the key ({', '.join(stream.key)})"
                f"; {mend} REPLICA IDENTITY FULL"
            )
        elif not table.whole and (root.whole or set(table.identity) != set(root.identity)):
            yield (
                f"partition {table.name} logs less than its parent's replica identity promises; "
                f"{mend} REPLICA IDENTITY FULL"
            )


def _history_problems(tree: Sequence[Any], columns: Sequence[str]) -> Iterator[str]:
    """What is not in the log can only be read as it is now, which is not as it was."""
    root, newer = tree[0], "so a history could get a newer value than it had"
    if generated := [name for name in root.unsent if name in columns]:
        yield (
            f"the log lacks the generated column {generated[0]} of {root.name}, {newer}; leave it "
            "out with --select and make it in a compute step, or use --mode merge"
        )
    large = any(table.toasted and set(table.toastable) & set(columns) for table in tree)
    for table in (table for table in tree if large and not table.whole):
        yield (
            f"the log lacks the large values of {table.name} that an update leaves unchanged, "
            f"{newer}; run: ALTER TABLE {table.name} REPLICA IDENTITY FULL"
        )
