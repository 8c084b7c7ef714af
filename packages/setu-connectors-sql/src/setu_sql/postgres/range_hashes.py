"""Hashes of key ranges, worked out by the server in one pass.

A row is hashed as its text. The types' own hash functions will not do: that of numeric ignores
the sign, and those of bigint and timestamp fold 64 bits into 32.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import setu
from setu_sql.connection import Connection, rows
from setu_sql.postgres import inheritance
from setu_sql.postgres.changes.source import PostgresChangeSource
from setu_sql.postgres.connection import ADD_EXTENSIONS_TO_PATH
from setu_sql.postgres.source import PostgresSourceDialect
from setu_sql.postgres.types import base_type
from setu_sql.reads import Key
from setu_sql.source import statements
from setu_sql.source.source import KeyRange

_PARTS = 32
_ROWS_IN_A_FIRST_PART = 2_000

# Text sorts by the column's collation, and an enum by its labels.
_ORDER = """
SELECT concat_ws(' ', a.atttypid::regtype,
    (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_catalog.pg_enum
        WHERE enumtypid = a.atttypid),
    (SELECT jsonb_object_agg(key, value)
        FROM pg_catalog.pg_collation c, pg_catalog.pg_database d, jsonb_each_text(
            CASE c.collname WHEN 'default' THEN to_jsonb(d) ELSE to_jsonb(c) END)
        WHERE c.oid = a.attcollation AND d.datname = current_database()
            AND key ~ 'collate|locale|provider|rules|version|encoding'))
FROM pg_catalog.pg_attribute a WHERE a.attrelid = %s::regclass AND a.attname = %s
"""


class PostgresSource(PostgresChangeSource):
    _dialect: PostgresSourceDialect

    def plan_selection(
        self, streams: Sequence[setu.Stream], left_out: Collection[str]
    ) -> Sequence[setu.Stream]:
        apart = {*left_out, *(stream.qualified_name for stream in streams)}
        with self._pool.borrow() as connection:
            return inheritance.with_children(self._dialect, connection, streams, apart)

    def key_order(self, stream: setu.Stream) -> str | None:
        if not stream.key or stream.definition or self._subset.covers(stream):
            return None
        if self._dialect.may_be_undecodable(map(stream.schema.field, stream.key)):
            return None
        table = self._dialect.table(stream.namespace, stream.name)
        with self._pool.borrow() as connection:
            return repr([rows(connection, _ORDER, table, name) for name in stream.key])

    def split_range(
        self, stream: setu.Stream, within: setu.Position | None
    ) -> Sequence[setu.Position]:
        whole = KeyRange.at(within)
        with self._pool.borrow() as connection:
            if within is None:
                cuts = self._dialect.boundaries(connection, stream, _ROWS_IN_A_FIRST_PART)
            else:
                cuts = self._cuts(connection, stream, whole)
        return [KeyRange(*ends).position for ends in pairwise([whole.after, *cuts, whole.upto])]

    def _cuts(self, connection: Connection, stream: setu.Stream, keys: KeyRange) -> list[Key]:
        key = statements.key_order(self._dialect, stream)
        aliases = [f"k{place}" for place in range(len(key))]
        outputs = [f"row_number() OVER (ORDER BY {', '.join(key)})", "count(*) OVER ()", *key]
        numbered = statements.select(self._dialect, stream, outputs, self._bounds(stream, keys))
        cuts = f"""
            SELECT {", ".join(f"{alias}::text" for alias in aliases)}
            FROM ({numbered}) numbered(n, total, {", ".join(aliases)})
            WHERE n < total AND n * {_PARTS} / total > (n - 1) * {_PARTS} / total ORDER BY n
        """
        return [list(row) for row in _read(connection, cuts)]

    def hash_ranges(
        self, stream: setu.Stream, columns: Sequence[str], ranges: Sequence[setu.Position | None]
    ) -> Sequence[setu.RangeHash]:
        dialect, parts = self._dialect, [KeyRange.at(each) for each in ranges]

        def part(low: int, high: int) -> str:
            if high - low == 1:
                return str(low)
            middle = (low + high) // 2
            above = statements.key_bound(dialect, stream, ">", parts[middle].after or [])
            return f"CASE WHEN {above} THEN {part(middle, high)} ELSE {part(low, middle)} END"

        values = (statements.column(dialect, stream, name) for name in columns)
        texts = (dialect.output(c) if base_type(c.field) == "money" else c.sql for c in values)
        row = f'pg_catalog.hashtextextended(ROW({", ".join(texts)})::text COLLATE "C", 0)'
        outputs = [f"0 + {part(0, len(parts))}", "count(*)", f"sum({row})"]
        bounds = self._bounds(stream, KeyRange(parts[0].after, parts[-1].upto))
        select = statements.select(dialect, self._subset.narrow(stream), outputs, bounds)
        with self._pool.borrow() as connection:
            grouped = select + (" GROUP BY 1" if len(parts) > 1 else "")
            found = {n: setu.RangeHash(c, str(h or 0)) for n, c, h in _read(connection, grouped)}
        return [found.get(n, setu.RangeHash(0, "0")) for n in range(len(parts))]


def _read(connection: Connection, sql: str) -> list[Any]:
    # The planner cannot tell how few the groups are, and would sort whole rows to find them.
    settings = "SET LOCAL jit = off; SET LOCAL enable_sort = off"
    connection.execute(f"BEGIN READ ONLY; {ADD_EXTENSIONS_TO_PATH}; {settings}")
    found = rows(connection, sql)
    connection.execute("ROLLBACK")
    return found
