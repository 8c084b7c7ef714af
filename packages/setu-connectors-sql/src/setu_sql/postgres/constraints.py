"""A source's keys and derived columns. A partition's count as its table's."""

_NAMES = """
WITH names AS (
    SELECT c.oid, n.nspname || '.' || root.relname AS name FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_class root ON root.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid)
    JOIN pg_catalog.pg_namespace n ON n.oid = root.relnamespace WHERE c.relkind IN ('r', 'p'))
"""

REFERENCES = f"""{_NAMES}
SELECT k.oid, child.name, parent.name, own.attname, theirs.attname FROM pg_catalog.pg_constraint k
JOIN names child ON child.oid = conrelid JOIN names parent ON parent.oid = confrelid
CROSS JOIN pg_catalog.generate_subscripts(conkey, 1) place
JOIN pg_catalog.pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[place]
JOIN pg_catalog.pg_attribute theirs
    ON theirs.attrelid = confrelid AND theirs.attnum = confkey[place]
WHERE contype = 'f' AND conparentid = 0 ORDER BY place
"""

# The columns of an expression are known only from the index's definition.
UNIQUE_COLUMNS = f"""{_NAMES}
SELECT name, attname FROM pg_catalog.pg_index JOIN names ON names.oid = indrelid
JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum > 0
WHERE indisunique AND (attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
    OR indexprs::text LIKE '%:varattno ' || attnum || ' %')
"""

DERIVED_COLUMNS = f"""{_NAMES}
SELECT name, made.attname, name, used.attname FROM pg_catalog.pg_attrdef
JOIN names ON names.oid = adrelid
JOIN pg_catalog.pg_attribute made ON made.attrelid = adrelid AND made.attnum = adnum
JOIN pg_catalog.pg_attribute used ON used.attrelid = adrelid
WHERE made.attgenerated <> '' AND adbin::text LIKE '%:varattno ' || used.attnum || ' %'
UNION SELECT child.name, attname, parent.name, attname FROM pg_catalog.pg_inherits
JOIN names child ON child.oid = inhrelid JOIN names parent ON parent.oid = inhparent
JOIN pg_catalog.pg_attribute ON attrelid = inhparent AND attnum > 0 AND NOT attisdropped
WHERE child.name <> parent.name
"""
