"""The foreign keys whose cascades InnoDB leaves out of the log, as it does before MySQL 9.6."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import setu
from setu_sql.connection import Connection, rows
from setu_sql.mysql.connection import quote

_ACTIONS: dict[str, Literal["cascade", "set null"]] = {"CASCADE": "cascade", "SET NULL": "set null"}
_NATIVE = "SHOW GLOBAL VARIABLES WHERE variable_name = 'innodb_native_foreign_keys'"
_KEYS = """
SELECT constraint_name, k.table_schema, k.table_name, referenced_table_schema,
    k.referenced_table_name, delete_rule, update_rule, column_name, referenced_column_name
FROM information_schema.referential_constraints r
JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name)
WHERE k.table_schema = %s AND k.table_name IN %s AND k.referenced_table_name IS NOT NULL
    AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))
ORDER BY constraint_name, ordinal_position
"""
_UNIQUE = """
SELECT index_name FROM information_schema.statistics
WHERE table_schema = DATABASE() AND table_name = %s AND NOT non_unique
GROUP BY index_name HAVING MIN(COALESCE(column_name IN %s, 0))
"""
_COLUMNS = """
SELECT column_name, generation_expression FROM information_schema.columns
WHERE table_schema = %s AND table_name = %s
"""
CASCADING = re.compile(r"(?i)\bON\s+(DELETE|UPDATE)\s+(CASCADE|SET\s+NULL)")


def has_unique_key(connection: Connection, stream: setu.Stream) -> bool:
    return not stream.key or bool(rows(connection, _UNIQUE, stream.name, stream.key))


def are_unlogged(connection: Connection) -> bool:
    """MySQL 9.6 brought this setting."""
    return all(value == "ON" for _, value in rows(connection, _NATIVE))


def of_streams(connection: Connection, streams: Sequence[setu.Stream]) -> list[setu.CascadingKey]:
    if not (streams and are_unlogged(connection)):
        return []
    return _keys(connection, streams[0].namespace or "", [stream.name for stream in streams])


def split(name: str, streams: Sequence[setu.Stream]) -> tuple[str, str]:
    """The database and table of a key's parent. Either may have a dot in it."""
    own = streams[0].namespace or ""
    database = own if name.startswith(f"{own}.") else name.partition(".")[0]
    return database, name[len(database) + 1 :]


def _keys(connection: Connection, database: str, tables: Sequence[str]) -> list[setu.CascadingKey]:
    pairs, keys = defaultdict(list), []
    for *key, column, theirs in rows(connection, _KEYS, database, tables):
        pairs[tuple(key)].append((column, theirs))
    for (name, *ends, delete_rule, update_rule), each in pairs.items():
        columns, theirs = zip(*each, strict=True)
        child, parent = ".".join(ends[:2]), ".".join(ends[2:])
        # InnoDB refuses an update that would cascade within a table.
        actions = _ACTIONS.get(delete_rule), None if child == parent else _ACTIONS.get(update_rule)
        if any(actions):
            keys.append(setu.CascadingKey(name, child, columns, parent, theirs, *actions))
    return keys


def problems(connection: Connection, streams: Sequence[setu.Stream]) -> Iterator[str]:
    keys, named = of_streams(connection, streams), {s.qualified_name: s for s in streams}
    for key in keys:
        obstacles = _obstacles(connection, key, named[key.child], keys)
        if key.parent not in named:
            obstacles += _hidden_parent(connection, key, split(key.parent, streams))
        for obstacle in obstacles:
            yield (
                f"the log lacks the rows of {key.child} that its foreign key {key.name} deletes "
                f"or updates, and Setu cannot work them out {obstacle}, or copy the table "
                "without --cdc"
            )


def _obstacles(
    connection: Connection,
    key: setu.CascadingKey,
    child: setu.Stream,
    keys: Sequence[setu.CascadingKey],
) -> list[str]:
    found = []
    if not has_unique_key(connection, child):
        found.append(f"while no unique index covers ({', '.join(child.key)}); add one")
    if key.on_update or key.on_delete == "set null":
        for name, formula in rows(connection, _COLUMNS, child.namespace, child.name):
            text = formula.decode() if isinstance(formula, bytes) else formula
            if any(quote(column) in text for column in key.columns):
                found.append(f"while the generated column {name} depends on it; drop that")
    for other in keys if key.on_delete == "set null" else ():
        shared = other.columns if other.child == key.child and other is not key else ()
        shared += other.parent_columns if other.parent == key.child else ()
        if not set(shared).isdisjoint(key.columns):
            found.append(f"while {other.name} uses a column that it sets to NULL; drop either")
    return found


def _hidden_parent(
    connection: Connection, key: setu.CascadingKey, parent: tuple[str, str]
) -> Iterator[str]:
    """The log has a parent's own changes, captured or not, but not those that cascade to it."""
    if not rows(connection, _COLUMNS, *parent):
        yield f"without sight of {key.parent}; grant SELECT on it"
    for above in _keys(connection, parent[0], parent[1:]):
        deletes = key.on_delete and above.on_delete == "cascade"
        updates = key.on_update and (above.on_update or above.on_delete == "set null")
        if deletes or (updates and not set(above.columns).isdisjoint(key.parent_columns)):
            yield f"without the rows of {key.parent}; capture that table too"
            return
