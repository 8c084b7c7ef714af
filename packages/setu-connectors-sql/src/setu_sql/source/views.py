"""The SQL behind a view."""

from __future__ import annotations

from setu_sql.database import Connection, rows

# Each takes a name, a namespace or NULL, and that again. A table gives NULL.
_QUERIES = {
    "postgres": """
        SELECT CASE WHEN relkind IN ('v', 'm') THEN pg_catalog.pg_get_viewdef(c.oid) END
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE relname = %s AND CASE WHEN %s::text IS NULL
            THEN pg_catalog.pg_table_is_visible(c.oid) ELSE nspname = %s END""",
    "mysql": """
        SELECT v.view_definition FROM information_schema.tables t
        LEFT JOIN information_schema.views v USING (table_schema, table_name)
        WHERE t.table_name = %s AND t.table_schema = IF(%s IS NULL, DATABASE(), %s)""",
    "sqlite": """
        SELECT CASE type WHEN 'view' THEN sql END FROM sqlite_master
        WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE AND ? IS ?""",
}


def view_query(kind: str, connection: Connection, namespace: str | None, name: str) -> str | None:
    """As `setu.ViewDescriber` asks."""
    found = rows(connection, _QUERIES[kind], name, namespace, namespace) if kind in _QUERIES else []
    text = found[0][0] if found else ""
    return text.decode() if isinstance(text, bytes) else text
