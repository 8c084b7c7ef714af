"""Creating a target and its staging, and growing them to hold a stream."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import replace

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Table, TableName, bare, match
from setu_sql.sink.layout import VALID_TO, Layout, difference

_MANY_ROWS = 100_000


def define_prerequisites(dialect: Dialect, session: Session, layout: Layout) -> Table | None:
    """Create the namespaces and types that the target needs, and return it if it exists."""
    target = layout.target
    table = dialect.describe_table(session, layout.name)
    fields = layout.fields
    namespaces = set() if table else {layout.name.namespace}
    if target.replace or layout.tracks_keys or (table and layout.notes_keys(table)):
        namespaces.add(layout.staging.namespace)
    for namespace in filter(None, namespaces):
        dialect.create_namespace(session, namespace)
    if table:
        gap = difference(dialect, fields, table)
        growing = {*gap.new_labels, *(column.name for column in gap.altered)}
        changed = [f for f in fields if f in gap.missing or gap.matched[f.name].name in growing]
        fields = changed if target.evolve else []
    dialect.create_types(session, fields)
    return table


def migrate(dialect: Dialect, session: Session, layout: Layout, table: Table | None) -> Table:
    """Each step looks before it acts, so that a repeat completes what a crash cut short.

    Returns the table that takes the rows.
    """
    target = layout.target
    if not target.resume:  # first, since in some databases any DDL lets go of the fence
        drop(session, layout.staging)
    if table is None:
        table = _create(dialect, session, layout)
    else:
        goes_on = target.resume and layout.never_repeats and not target.replace
        if table.first_load and not (goes_on and table.first_load == target.scope):
            table = end_first_load(dialect, session, layout, table)
        if target.evolve:
            table = _evolve(dialect, session, layout, table)
    if target.replace or layout.notes_keys(table):
        staging = _stage(dialect, session, layout, table)
        table = staging if target.replace else table
    if table.ours or target.replace:
        add_indexes(dialect, session, table, lacking_indexes(layout, table))
    return table


def lacking_indexes(layout: Layout, table: Table) -> list[list[Column]]:
    """Without them, every batch would scan the table."""
    if layout.loads_directly(table):
        return []
    target, matched = layout.target, match([field.name for field in layout.fields], table)[0]
    parent = [matched[name] for name in target.parent_key if name in matched]
    key = list(dict.fromkeys([*parent, *key_columns(layout, table)]))
    current = [matched[VALID_TO.name]] if target.mode == "scd2" and VALID_TO.name in matched else []
    own = key_columns(layout, table)
    if not table.is_indexed([column.name for column in own]):
        if set(key) == set(own):  # one index serves both
            return [[*key, *current]]
        return [[*own, *current], parent]
    return [parent] if parent and not table.is_indexed([c.name for c in parent]) else []


def is_worth_indexing(layout: Layout, table: Table) -> bool:
    """For a table of the user's. A few batches cost less than an index, even if each scans."""
    target = layout.target
    few = (target.stream.estimated_rows or _MANY_ROWS) < _MANY_ROWS and not target.changes
    return target.evolve and not (table.ours or target.replace or few)


def add_indexes(
    dialect: Dialect, session: Session, table: Table, indexes: Sequence[Sequence[Column]]
) -> None:
    for columns in indexes:
        _add_index(dialect, session, table.name, columns)


def existing(dialect: Dialect, session: Session, name: TableName) -> Table:
    table = dialect.describe_table(session, name)
    if table is None:
        raise setu.FatalError(f"{name} was dropped during the run; run again with --restart")
    return table


def key_columns(layout: Layout, table: Table) -> list[Column]:
    matched, _ = match(layout.target.stream.schema.names, table)
    return [matched[name] for name in layout.target.stream.key if name in matched]


def end_first_load(dialect: Dialect, session: Session, layout: Layout, table: Table) -> Table:
    key = [] if table.primary_key else key_columns(layout, table)
    dialect.add_primary_key(session, table, [column.name for column in key])
    return existing(dialect, session, table.name)


def _add_index(
    dialect: Dialect, session: Session, table: TableName, columns: Sequence[Column]
) -> None:
    quote = session.dialect.quote
    name = quote(f"_setu_{secrets.token_hex(8)}")
    names = ", ".join(quote(column.name) + dialect.index_suffix(column) for column in columns)
    session.run(f"CREATE INDEX {name} ON {session.table(table)} ({names})")


def drop(session: Session, table: TableName) -> None:
    session.run(session.dialect.drop(session.table(table)))


def _create(dialect: Dialect, session: Session, layout: Layout) -> Table:
    target = layout.target
    columns = [Column(f.name, dialect.column_type(f), f.nullable) for f in layout.fields]
    key = () if target.mode == "scd2" else target.stream.key
    later = bool(key and dialect.defers_primary_key and layout.never_repeats and not target.replace)
    body = dialect.definitions(columns, () if later else key)
    dialect.create_table(session, layout.name, body, target.scope if later else None)
    return existing(dialect, session, layout.name)


def _evolve(dialect: Dialect, session: Session, layout: Layout, table: Table) -> Table:
    gap = difference(dialect, layout.fields, table)
    added = [Column(field.name, dialect.column_type(field)) for field in gap.missing]
    return _change(dialect, session, table, added, gap.altered)


def _stage(dialect: Dialect, session: Session, layout: Layout, table: Table) -> Table:
    """Staging follows the target's columns, so that it takes the same rows."""
    key = key_columns(layout, table)
    wanted = table.columns if layout.target.replace else tuple(map(bare, key))
    staging = dialect.describe_table(session, layout.staging) if layout.target.resume else None
    if staging:
        have = {column.name: (column.type, column.nullable) for column in staging.columns}
        added = [replace(column, nullable=True) for column in wanted if column.name not in have]
        altered = [c for c in wanted if c.name in have and have[c.name] != (c.type, c.nullable)]
        return _change(dialect, session, staging, added, altered)
    if layout.target.replace:
        names = tuple(column.name for column in key)
        only_the_key = all(index.primary and index.columns == names for index in table.indexes)
        indexes = not (layout.never_repeats and only_the_key)
        dialect.create_like(session, table, layout.staging, indexes)
    else:
        dialect.create_table(session, layout.staging, dialect.definitions(wanted), None)
        if not dialect.hash_joins or layout.confuses_keys(table):
            _add_index(dialect, session, layout.staging, wanted)
    return existing(dialect, session, layout.staging)


def _change(
    dialect: Dialect, session: Session, table: Table, added: list[Column], altered: list[Column]
) -> Table:
    if altered:
        dialect.alter_columns(session, table, altered)
    for column in added:
        spelling = dialect.definition(column)
        session.run(f"ALTER TABLE {session.table(table.name)} ADD {spelling}")
    return existing(dialect, session, table.name) if added or altered else table
