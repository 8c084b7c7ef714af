"""The foreign keys that a SQLite file declares."""

from __future__ import annotations

import re
from collections import defaultdict

from setu_sql.dialect import Session
from setu_sql.schema import ForeignKey, TableName

# A key may spell its parent in any case, and leave out the columns of its primary key.
_KEYS = """
SELECT k.id, child.name, parent.name, k.on_delete, k.on_update, k."from", (
    SELECT name FROM pragma_table_xinfo(parent.name, 'main')
    WHERE name = k."to" COLLATE NOCASE OR k."to" IS NULL AND pk = k.seq + 1)
FROM main.sqlite_master child CROSS JOIN pragma_foreign_key_list(child.name, 'main') k
CROSS JOIN main.sqlite_master parent
WHERE child.type = 'table' AND child.sql LIKE '%references%' AND child.name NOT GLOB '_setu_*'
    AND (instr(lower(child.sql), lower(?1)) OR ?1 GLOB '*["`'']*')
    AND (child.name = ?1 OR k."table" = ?1 COLLATE NOCASE)
    AND parent.type = 'table' AND parent.name = k."table" COLLATE NOCASE
ORDER BY child.name, k.id, k.seq
"""

_QUOTED = r"""(?:"[^"]*")+|(?:'[^']*')+|(?:`[^`]*`)+|\[[^]]*]"""
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_GAP = rf"(?:\s|{_COMMENT})*+"
_NAME = rf"(?:{_QUOTED}|[\w$]+){_GAP}"
_LIST = rf"\((?:{_QUOTED}|{_COMMENT}|[^)])*+\){_GAP}"
_CLAUSE = (  # compiled on first use, as that is slow
    rf"(?is)(?P<kept>{_QUOTED}|{_COMMENT})|"
    rf"(?:(?:,{_GAP})?(?:\bCONSTRAINT\b{_GAP}{_NAME})?\bFOREIGN{_GAP}KEY{_GAP}{_LIST})?"
    rf"\bREFERENCES\b{_GAP}{_NAME}(?:{_LIST})?"
    rf"(?:ON\b{_GAP}{_NAME}(?:(?:SET|NO)\b{_GAP})?{_NAME}|MATCH\b{_GAP}{_NAME})*"
    rf"(?:(?:NOT\b{_GAP})?DEFERRABLE\b{_GAP}(?:INITIALLY\b{_GAP}{_NAME})?)?"
)


def of_table(session: Session, table: str) -> list[ForeignKey]:
    """Its own and those that point at it, but for keys to a table or column that is not there."""
    pairs = defaultdict(list)
    for *key, column, theirs in session.run(_KEYS, table):
        pairs[tuple(key)].append((column, theirs))
    keys = []
    for (number, child, parent, *actions), each in pairs.items():
        columns, theirs = zip(*each, strict=True)
        ends = TableName(None, child), columns, TableName(None, parent), theirs
        keys += [ForeignKey(f"{child} {number}", *ends, *actions)] if all(theirs) else []
    return keys


def without(body: str) -> str:
    """A table's definition less its keys, by which staging would hold up other programs."""
    return re.sub(_CLAUSE, lambda found: found["kept"] or " ", body)
