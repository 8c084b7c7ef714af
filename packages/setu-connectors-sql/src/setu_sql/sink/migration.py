"""Creating a target and its staging, and growing them to hold a stream."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Index, Table, TableName, bare, match
from setu_sql.sink.layout import VALID_TO, TargetLayout, difference

_MANY_ROWS = 100_000


def new_fields(dialect: Dialect, layout: TargetLayout, table: Table | None) -> list[pa.Field]:
    """The fields whose columns are to be added or changed."""
    if table is None:
        return layout.fields
    gap = difference(dialect, layout.fields, table)
    growing = {*gap.new_labels, *(column.name for column in gap.altered)}
    changed = (f for f in layout.fields if f in gap.missing or gap.matched[f.name].name in growing)
    return list(changed) if layout.target.evolve else []


def migrate(
    session: Session,
    layout: TargetLayout,
    table: Table | None,
    staging: Table | None,
    fence: Callable[[], object],
) -> tuple[Table, Table | None]:
    """Returns the target and its staging. A repeat completes what a crash cut short.

    `fence` begins a fenced transaction, unless one is open. A table that needs no change, or only
    to be created, does without one.
    """
    dialect, target = session.dialect, layout.target
    if staging or layout.needs_staging(table) or not (table or dialect.creates_atomically):
        fence()
    if staging and not target.resume:  # first, since in some databases DDL lets go of the fence
        drop(session, layout.staging)
        staging = None
    if table is None:
        table = _create(session, layout)
    else:
        goes_on = target.resume and layout.never_repeats and not layout.stages_rows
        if table.first_load and not (goes_on and table.first_load == target.scope):
            fence()
            table = end_first_load(session, layout, table)
        gap = difference(dialect, layout.fields, table)
        if target.evolve and (gap.missing or gap.altered):
            fence()
            added = [Column(field.name, dialect.column_type(field)) for field in gap.missing]
            table = _change(session, table, added, gap.altered)
    if layout.needs_staging(table):
        fence()
        staging = _stage(session, layout, table, staging)
    loaded = staging if staging and layout.stages_rows else table
    if (table.managed or layout.stages_rows) and (indexes := lacking_indexes(layout, loaded)):
        fence()
        loaded = add_indexes(session, loaded, indexes)
    return (table, loaded) if layout.stages_rows else (loaded, staging)


def lacking_indexes(layout: TargetLayout, table: Table) -> list[list[Column]]:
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


def is_worth_indexing(layout: TargetLayout, table: Table) -> bool:
    """For a table of the user's. A few batches cost less than an index, even if each scans."""
    target = layout.target
    few = (target.stream.estimated_rows or _MANY_ROWS) < _MANY_ROWS and not target.changes
    return target.evolve and not (table.managed or target.replace or few)


def add_indexes(session: Session, table: Table, indexes: Sequence[Sequence[Column]]) -> Table:
    for columns in indexes:
        _add_index(session, table.name, columns)
    return existing(session, table.name)


def existing(session: Session, name: TableName) -> Table:
    table = session.dialect.describe_table(session, name)
    if table is None:
        raise setu.FatalError(f"{name} was dropped during the run; run again with --restart")
    return table


def key_columns(layout: TargetLayout, table: Table) -> list[Column]:
    matched, _ = match(layout.target.stream.schema.names, table)
    return [matched[name] for name in layout.target.stream.key if name in matched]


def end_first_load(session: Session, layout: TargetLayout, table: Table) -> Table:
    key = () if table.primary_key else tuple(c.name for c in key_columns(layout, table))
    session.dialect.add_primary_key(session, table, key)
    added = [Index(key, unique=True, primary=True)] if key else []
    return replace(table, first_load=None, indexes=(*table.indexes, *added))


def _add_index(session: Session, table: TableName, columns: Sequence[Column]) -> None:
    quote = session.dialect.quote
    name = quote(f"_setu_{secrets.token_hex(8)}")
    names = ", ".join(
        quote(column.name) + session.dialect.index_suffix(column) for column in columns
    )
    session.run(f"CREATE INDEX {name} ON {session.table(table)} ({names})")


def drop(session: Session, table: TableName) -> None:
    session.run(session.dialect.drop(session.table(table)))


def _create(session: Session, layout: TargetLayout) -> Table:
    target = layout.target
    columns = [Column(f.name, session.dialect.column_type(f), f.nullable) for f in layout.fields]
    key = () if target.mode == "scd2" else target.stream.key
    later = bool(
        key
        and session.dialect.defers_primary_key
        and layout.never_repeats
        and not layout.stages_rows
    )
    recorded = session.dialect.records_keys
    body = session.dialect.definitions(columns, () if later or recorded else key)
    session.dialect.create_table(session, layout.name, body, target.scope if later else None)
    if key and recorded and not later:
        session.dialect.add_primary_key(session, existing(session, layout.name), key)
    return existing(session, layout.name)


def _stage(session: Session, layout: TargetLayout, table: Table, staging: Table | None) -> Table:
    """Staging follows the target's columns, so that it takes the same rows."""
    key = key_columns(layout, table)
    wanted = table.columns if layout.stages_rows else tuple(map(bare, key))
    if staging:
        have = {column.name: (column.type, column.nullable) for column in staging.columns}
        added = [replace(column, nullable=True) for column in wanted if column.name not in have]
        altered = [c for c in wanted if c.name in have and have[c.name] != (c.type, c.nullable)]
        return _change(session, staging, added, altered)
    if layout.stages_rows:
        names = tuple(column.name for column in key)
        only_the_key = all(index.primary and index.columns == names for index in table.indexes)
        indexes = not (layout.never_repeats and only_the_key)
        session.dialect.create_like(session, table, layout.staging, indexes)
    else:
        session.dialect.create_table(
            session, layout.staging, session.dialect.definitions(wanted), None
        )
        if not session.dialect.hash_joins or layout.may_collide(table):
            _add_index(session, layout.staging, wanted)
    return existing(session, layout.staging)


def _change(session: Session, table: Table, added: list[Column], altered: list[Column]) -> Table:
    if altered:
        session.dialect.alter_columns(session, table, altered)
    for column in added:
        spelling = session.dialect.definition(column)
        session.run(f"ALTER TABLE {session.table(table.name)} ADD {spelling}")
    return existing(session, table.name) if added or altered else table
