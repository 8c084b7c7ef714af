"""What the catalog says of a table, and whether its rows have changed unlogged in between."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from setu_sql.connection import Connection, rows
from setu_sql.postgres.catalog import catalog_transaction

_TEXTS = {25, 1043}  # text and varchar

# ALTER TYPE writes a column's row anew, and its default's too. Only the latter tells it from
# VACUUM FULL, which also writes the row of a column that was added with a default.
_COLUMNS = """
SELECT attrelid, attnum, attisdropped, attname, atttypid, coalesce('d' || d.oid, a.xmin::text),
    CASE WHEN attgenerated <> '' THEN md5(adbin::text) END,
    attgenerated <> CASE WHEN %(version)s >= 180000 THEN 'v' ELSE 's' END
FROM pg_attribute a LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = ANY(%(oids)s::oid[]) AND attnum > 0 ORDER BY attnum
"""
_FILES = """
WITH RECURSIVE tree(root, oid, link) AS (
    SELECT oid, oid, '' FROM unnest(%(oids)s::oid[]) oid
    UNION ALL SELECT root, inhrelid, link || '/' || i.xmin::text
    FROM tree JOIN pg_inherits i ON inhparent = tree.oid
    JOIN pg_class child ON child.oid = inhrelid AND child.relispartition
)
SELECT root, oid, relfilenode, link FROM tree JOIN pg_class USING (oid) WHERE relkind <> 'p'
"""
# A renamed label changes values. A composite is one item, since any new attribute does too.
_TYPES = """
WITH RECURSIVE used(root, oid) AS (
    SELECT attrelid, atttypid FROM pg_attribute
    WHERE attrelid = ANY(%(oids)s::oid[]) AND attnum > 0 AND atttypid >= 16384
    UNION SELECT root, part FROM used JOIN pg_type t USING (oid), LATERAL (
        VALUES (typbasetype), (typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
    ) parts(part) WHERE part >= 16384
)
SELECT root, t.oid, CASE typtype
    WHEN 'e' THEN ARRAY(SELECT e.oid || ':' || e.xmin FROM pg_enum e WHERE enumtypid = t.oid)
    ELSE ARRAY(
        SELECT string_agg(attname || ':' || atttypid, ',' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = typrelid AND attnum > 0
    ) END
FROM used JOIN pg_type t USING (oid) WHERE typtype IN ('e', 'c')
"""
_FILLED = """
SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = ANY(%s::oid[]) AND atthasmissing
"""
# ATTACH writes every column's row anew. PARTITION OF leaves some as they were first written.
_ATTACHED = """
SELECT 1 FROM pg_catalog.pg_attribute own WHERE attrelid = %s AND attnum = -1 AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_attribute a
    WHERE a.attrelid = own.attrelid AND a.attnum > 0 AND a.xmin = own.xmin AND a.cmin = own.cmin
) AND pg_catalog.pg_relation_size(attrelid) > 0
"""
_READABLE = """
SELECT oid::regclass::text FROM pg_catalog.pg_class
WHERE oid = %s AND pg_catalog.has_table_privilege(oid, 'SELECT')
    AND pg_catalog.has_schema_privilege(relnamespace, 'USAGE')
"""


class ColumnDefinition(NamedTuple):
    name: str
    type: int
    written_by: str
    expression: str | None
    logged: bool


@dataclass
class TableDefinition:
    """JSON, so numbers are text where they are keys."""

    entry: int
    """The table's in the publication."""
    columns: dict[str, list[Any] | None] = field(default_factory=dict)
    """A `ColumnDefinition` by its number; None for one that was dropped."""
    files: dict[str, list[Any]] = field(default_factory=dict)
    """For the table or each partition: its file, and the transactions that attached it."""
    types: dict[str, list[str]] = field(default_factory=dict)

    @property
    def live(self) -> dict[str, ColumnDefinition]:
        numbers = sorted(self.columns, key=int)
        return {n: ColumnDefinition(*each) for n in numbers if (each := self.columns[n])}

    def logs(self, names: list[str]) -> bool:
        """Whether rows may be logged with these columns, as the table stands or once stood."""
        return names == [c.name for c in self.live.values() if c.logged][: len(names)]


def describe(
    connection: Connection, entries: dict[int, int]
) -> tuple[dict[int, TableDefinition], int]:
    """Each table by its oid, and a transaction id below which all had ended by then."""
    found = {oid: TableDefinition(entry) for oid, entry in entries.items()}
    values = {"oids": list(found), "version": connection.info.server_version}
    with catalog_transaction(connection):
        [(horizon,)] = rows(connection, "SELECT pg_snapshot_xmin(pg_current_snapshot())::text")
        for oid, number, dropped, *column in connection.execute(_COLUMNS, values):
            found[oid].columns[str(number)] = None if dropped else column
        for oid, leaf, *file in connection.execute(_FILES, values):
            found[oid].files[str(leaf)] = file
        for oid, type, parts in connection.execute(_TYPES, values):
            found[oid].types[str(type)] = sorted(filter(None, parts))
    return found, int(horizon)


def alterations(
    connection: Connection, old: TableDefinition, new: TableDefinition, horizon: int
) -> Iterator[str]:
    """What has changed rows since `old`, which still held once all below `horizon` had ended."""
    rewritten = [n for n, (file, _) in new.files.items() if old.files.get(n, [int(n)])[0] != file]
    yield from _column_changes(connection, old, new, bool(rewritten))
    if any(not set(parts) <= set(new.types.get(oid, parts)) for oid, parts in old.types.items()):
        yield "a type that it uses was altered"
    for oid, (_, link) in old.files.items():
        if oid not in new.files or new.files[oid][1] != link:
            yield "a partition was detached or dropped"
    for oid in new.files.keys() - old.files.keys():
        if rows(connection, _ATTACHED, int(oid)):
            yield "a partition was attached"
    for oid in rewritten:
        if new.files[oid][1] and not _keeps_old_rows(connection, oid, horizon):
            yield "a partition was truncated"


def _column_changes(
    connection: Connection, old: TableDefinition, new: TableDefinition, rewritten: bool
) -> Iterator[str]:
    now = new.live
    for number, was in old.live.items():
        if (column := now.get(number)) is None:
            yield f"its column {was.name} was dropped"
        elif column.name != was.name:
            yield f"its column {was.name} was renamed"
        elif column.type != was.type and not {column.type, was.type} <= _TEXTS:
            yield f"its column {was.name} changed type"
        elif column.expression != was.expression or (
            rewritten and column.written_by != was.written_by
        ):
            yield f"its column {was.name} was rewritten"
    numbers = new.columns.keys() - old.columns.keys()
    if added := [now[number] for number in sorted(numbers, key=int) if number in now]:
        filled = {name for (name,) in rows(connection, _FILLED, list(map(int, new.files)))}
        # A column of the same name may have had values, and been dropped.
        doubtful = rewritten or len(added) < len(numbers)
        for column in added:
            if doubtful or column.expression or column.name in filled:
                yield f"its column {column.name} was added"


def _keeps_old_rows(connection: Connection, oid: str, horizon: int) -> bool:
    """VACUUM FULL and CLUSTER give a table a new file too, but keep who wrote each row."""
    older = f"age(xmin) > age(xid('{horizon:d}'::xid8))"
    with catalog_transaction(connection):
        return any(
            rows(connection, f"SELECT 1 FROM ONLY {name} WHERE {older} LIMIT 1")
            for (name,) in rows(connection, _READABLE, int(oid))
        )
