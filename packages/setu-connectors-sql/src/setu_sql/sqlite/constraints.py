"""A source's keys and derived columns."""

# A key may spell its parent in any case, and leave out the columns of its primary key.
REFERENCES = """
SELECT k.id, child.name, parent.name, k."from", (
    SELECT name FROM pragma_table_xinfo(parent.name, 'main')
    WHERE name = k."to" COLLATE NOCASE OR k."to" IS NULL AND pk = k.seq + 1)
FROM main.sqlite_master child CROSS JOIN pragma_foreign_key_list(child.name, 'main') k
CROSS JOIN main.sqlite_master parent
WHERE child.type = 'table' AND child.rootpage
    AND parent.type = 'table' AND parent.name = k."table" COLLATE NOCASE
ORDER BY k.seq
"""

# The columns of an expression are known only from the index's definition.
UNIQUE_COLUMNS = """
SELECT t.name, c.name FROM main.sqlite_master t CROSS JOIN pragma_table_xinfo(t.name, 'main') c
WHERE t.type = 'table' AND t.rootpage AND (c.pk OR EXISTS (
    SELECT 1 FROM pragma_index_list(t.name, 'main') i, pragma_index_info(i.name, 'main') part
    LEFT JOIN main.sqlite_master made ON made.name = i.name
    WHERE i."unique" AND (part.name = c.name
        OR part.cid = -2 AND instr(lower(substr(made.sql, instr(made.sql, '('))), lower(c.name)))))
"""

# The catalog lacks the expression, so any column that is named after its start may be in it.
DERIVED_COLUMNS = """
SELECT t.name, made.name, t.name, used.name FROM main.sqlite_master t
CROSS JOIN pragma_table_xinfo(t.name, 'main') made
CROSS JOIN pragma_table_xinfo(t.name, 'main') used
WHERE t.type = 'table' AND t.rootpage AND made.hidden > 1 AND used.cid <> made.cid
    AND instr(lower(substr(t.sql, instr(t.sql, made.name))), lower(used.name))
"""
