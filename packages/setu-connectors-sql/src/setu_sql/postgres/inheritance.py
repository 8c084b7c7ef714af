"""An inheritance parent gives its children's rows too, unless they are copied by themselves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect

_CHILDREN = """
SELECT pn.nspname, p.relname, cn.nspname, c.relname FROM pg_catalog.pg_inherits
JOIN pg_catalog.pg_class p ON p.oid = inhparent AND p.relkind = 'r'
JOIN pg_catalog.pg_namespace pn ON pn.oid = p.relnamespace
JOIN pg_catalog.pg_class c ON c.oid = inhrelid AND c.relpersistence <> 't'
JOIN pg_catalog.pg_namespace cn ON cn.oid = c.relnamespace
"""

_Name = tuple[str | None, str]


def with_children(
    dialect: Dialect, connection: Connection, streams: Sequence[setu.Stream], apart: Collection[str]
) -> list[setu.Stream]:
    """`apart` names the tables whose rows no parent may give."""
    children = defaultdict[_Name, list[_Name]](list)
    for namespace, name, *child in rows(connection, _CHILDREN):
        children[namespace, name].append(tuple(child))

    def below(parent: _Name) -> set[_Name]:
        return {each for child in children.get(parent, ()) for each in (child, *below(child))}

    def whole(stream: setu.Stream) -> setu.Stream:
        all_below = below((stream.namespace, stream.name)) if stream.type == "table" else set()
        heads = {each for each in all_below if f"{each[0]}.{each[1]}" in apart}
        elsewhere = heads.union(*map(below, heads))
        if all_below == elsewhere:
            return stream
        query = f"SELECT * FROM {dialect.table(stream.namespace, stream.name)}"
        if elsewhere:
            names = (dialect.literal(dialect.table(*each)) for each in sorted(elsewhere))
            query += f" WHERE tableoid <> ALL (ARRAY[{', '.join(names)}]::regclass[]::oid[])"
        example = ".".join(map(str, min(all_below - elsewhere)))
        note = (
            f"has the rows of tables that inherit from it, such as {example}, and so no key; "
            f"copy those by themselves, or leave them out with --stream '!{example}'"
        )
        return replace(
            stream,
            type="view",
            definition=query,
            key=(),
            fingerprint=query,
            estimated_rows=None,
            notes=(*stream.notes, note),
        )

    return list(map(whole, streams))
