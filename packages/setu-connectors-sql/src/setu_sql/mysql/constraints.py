"""A source's keys and derived columns, from the views that show them to any reader."""

from setu_sql.mysql.server import either

REFERENCES = """
SELECT k.constraint_name, CONCAT(k.table_schema, '.', k.table_name),
    CONCAT(c.table_schema, '.', c.table_name), k.column_name, c.column_name
FROM information_schema.key_column_usage k
JOIN (
    SELECT DISTINCT table_schema, table_name, column_name FROM information_schema.columns
    WHERE table_schema = DATABASE()
) c ON c.table_schema = k.referenced_table_schema AND c.table_name = k.referenced_table_name
    AND c.column_name = k.referenced_column_name
WHERE k.table_schema = DATABASE() ORDER BY k.ordinal_position
"""

_IN_EXPRESSION = either("OR LOCATE(CONCAT('`', c.column_name, '`'), i.expression)", "")
UNIQUE_COLUMNS = f"""
SELECT CONCAT(table_schema, '.', table_name), c.column_name FROM information_schema.statistics i
JOIN information_schema.columns c USING (table_schema, table_name)
WHERE table_schema = DATABASE() AND NOT non_unique
    AND (i.column_name = c.column_name {_IN_EXPRESSION})
"""

DERIVED_COLUMNS = """
SELECT CONCAT(table_schema, '.', table_name), made.column_name,
    CONCAT(table_schema, '.', table_name), used.column_name
FROM information_schema.columns made
JOIN information_schema.columns used USING (table_schema, table_name)
WHERE table_schema = DATABASE()
    AND LOCATE(CONCAT('`', used.column_name, '`'), made.generation_expression)
"""
