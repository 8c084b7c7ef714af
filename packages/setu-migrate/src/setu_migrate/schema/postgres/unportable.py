"""What a Postgres database has that belongs to its server, and so is only listed."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from setu_migrate.schema import model
from setu_migrate.schema.plan import LeftOut
from setu_sql.connection import Connection, rows

Key = tuple[str, int]
"""A catalog, and an oid in it."""

_GRANTS = """
WITH objects(catalog, oid, part, owner, acl) AS (
    SELECT tableoid, oid, 0, relowner, relacl FROM pg_class WHERE oid >= 16384
    UNION ALL SELECT c.tableoid, oid, attnum, relowner, attacl FROM pg_class c
        JOIN pg_attribute ON attrelid = oid WHERE oid >= 16384 AND NOT attisdropped
    UNION ALL SELECT tableoid, oid, 0, proowner, proacl FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT tableoid, oid, 0, typowner, typacl FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT tableoid, oid, 0, nspowner, nspacl FROM pg_namespace
)
SELECT catalog::regclass::text, oid, o.identity, role, format('GRANT %s ON %s %s TO %s%s',
    string_agg(concat(privilege_type, (SELECT ' (' || quote_ident(attname) || ')'
        FROM pg_attribute WHERE attrelid = oid AND attnum = part AND part > 0)), ', '
        ORDER BY privilege_type),
    CASE WHEN o.type ~ 'table|view' THEN 'TABLE' WHEN o.type = 'aggregate' THEN 'FUNCTION'
        ELSE upper(o.type) END,
    o.identity, role, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM objects, aclexplode(acl), pg_identify_object(catalog, oid, 0) o,
    coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') role
WHERE grantee <> owner AND NOT (grantee = 0 AND (oid < 16384 OR catalog = 'pg_proc'::regclass))
GROUP BY catalog, oid, o.type, o.identity, role, is_grantable ORDER BY 3, 4, 5
"""
_OF_THE_DATABASE = """
SELECT 'grant', 'default privileges ' || identity,
    'users and their privileges belong to the server',
    format('ALTER DEFAULT PRIVILEGES %s: %s', identity, defaclacl)
FROM pg_default_acl, pg_identify_object(tableoid, oid, 0)
UNION ALL SELECT 'setting', split_part(setting, '=', 1), 'it is set on the database itself',
    format('ALTER DATABASE %I SET %s', datname,
        CASE WHEN setting ~ '^[^=]*\\.' THEN split_part(setting, '=', 1) || '=...' ELSE setting END)
FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting
WHERE datname = current_database() AND setrole = 0
UNION ALL SELECT 'large objects', 'pg_largeobject', 'they are in no table; copy them with pg_dump',
    '' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
UNION ALL SELECT 'subscription', subname, 'it joins this database to another', ''
FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()
UNION ALL SELECT 'index', indexrelid::regclass::text, 'it is not valid in the source',
    pg_get_indexdef(indexrelid)
FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE NOT indisvalid AND relkind = 'i'
ORDER BY 1, 2
"""
# A foreign server's options are not shown, since they may hold a password.
_ADMINISTERED = """
SELECT catalog::regclass::text, oid, o.type, o.identity, coalesce(text, '') FROM (
    SELECT tableoid, oid, concat(format('CREATE EVENT TRIGGER %I ON %s', evtname, evtevent),
        (SELECT ' WHEN TAG IN (' || string_agg(quote_literal(tag), ', ') || ')'
            FROM unnest(evttags) tag), ' EXECUTE FUNCTION ', evtfoid::regprocedure)
        FROM pg_event_trigger
    UNION ALL SELECT tableoid, oid, concat('CREATE PUBLICATION ', quote_ident(pubname),
        CASE WHEN puballtables THEN ' FOR ALL TABLES' END, (
        SELECT ' FOR TABLE ' || string_agg(prrelid::regclass::text, ', ' ORDER BY prrelid)
        FROM pg_publication_rel WHERE prpubid = p.oid))
        FROM pg_publication p WHERE pubname !~ '^setu_'
    UNION ALL SELECT 'pg_class'::regclass, ftrelid, format('CREATE FOREIGN TABLE %s (%s) SERVER %I',
        ftrelid::regclass, (
        SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
            ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = ftrelid AND attnum > 0 AND NOT attisdropped), srvname)
        FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
    UNION ALL SELECT tableoid, oid, NULL FROM pg_type WHERE typtype = 'b'
    {}
) found(catalog, oid, text), pg_identify_object(catalog, oid, 0) o
WHERE oid >= 16384 ORDER BY 3, 4
""".format(
    " ".join(
        f"UNION ALL SELECT tableoid, oid, NULL FROM pg_{catalog}"
        for catalog in (
            *("foreign_server", "foreign_data_wrapper", "language", "am", "transform"),
            *("opclass", "opfamily", "conversion", "ts_parser", "ts_template"),
        )
    )
)


def administered(connection: Connection) -> dict[Key, LeftOut]:
    reason = "it is an administrator's to make, or refers to another server"
    return {
        (catalog, oid): LeftOut(kind, name, reason, text)
        for catalog, oid, kind, name, text in rows(connection, _ADMINISTERED)
    }


def of_the_server(connection: Connection, migrated: Callable[[Key], bool]) -> Iterator[LeftOut]:
    for catalog, oid, name, role, text in rows(connection, _GRANTS):
        if migrated((catalog, oid)):
            yield model.grant(f"{role} on {name}", text)
    yield from (LeftOut(*row) for row in rows(connection, _OF_THE_DATABASE))
