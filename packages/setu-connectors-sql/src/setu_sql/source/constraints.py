"""A source's foreign keys, from its dialect's query."""

from __future__ import annotations

from collections import defaultdict

import setu
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool


def references(dialect: Dialect, pool: Pool) -> list[setu.Reference]:
    """SQLite allows a key to columns that are not there. Such a key is left out."""
    pairs = defaultdict(list)
    sql = dialect.references_sql
    for name, child, parent, *pair in pool.run(sql) if sql else ():
        pairs[name, child, parent].append(pair)
    return [
        setu.Reference(child, columns, parent, theirs)
        for (_, child, parent), each in pairs.items()
        for columns, theirs in [zip(*each, strict=True)]
        if all(theirs)
    ]
