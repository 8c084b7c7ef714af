"""The work that waits for a stream's last row: the swap, the deletes and the key."""

from __future__ import annotations

import pyarrow as pa

import setu
from setu_sql.dialect import Session
from setu_sql.schema import Table, bare, match
from setu_sql.sink import values
from setu_sql.sink.checkpoints import CheckpointTables, tokens_of, updated
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import Loader, history
from setu_sql.sink.migration import drop, end_first_load, existing, key_columns
from setu_sql.sink.samples import differences, tracking
from setu_sql.sink.samples.finder import SampleFinder
from setu_sql.sink.samples.model import Sample
from setu_sql.sink.samples.tracking import is_sampled


def finalize(
    session: Session,
    checkpoints: CheckpointTables,
    layout: TargetLayout,
    request: setu.FinalizeRequest,
    loader: Loader | None = None,
) -> None:
    """Ends the session's transaction, in which `loader` may have written the target's only rows."""
    target, checkpoint = request.target, request.checkpoint
    own = loader.samples() if loader and loader.is_watching else {}
    stored = checkpoints.own_entries(session, target.scope) if is_sampled(layout) else {}
    checkpoints.fence(session, tokens_of(target, checkpoint))
    # A table that has been written to is locked against changes, and one being replaced is not.
    written = loader.table if loader else None
    table = (not target.replace and written) or existing(session, layout.name)
    if table.first_load == target.scope:
        table = end_first_load(session, layout, table)
    changed = [] if request.discard else _apply(session, layout, table, written, request)
    finder = SampleFinder(session, table)
    keeps_rows = table.managed if table.keeps_rows is None else table.keeps_rows
    if keeps_rows and finder.was_emptied(layout, request):
        raise setu.LostRowsError(
            f"{layout.name} lost rows while they were being loaded; add --full-refresh to "
            "copy everything again, or --landing-table once if they are removed on purpose"
        )
    entries = {checkpoint.scope: dict(checkpoint.entries)} if checkpoint else {}
    if is_sampled(layout):
        own |= tracking.finish(finder, layout, updated(stored, own), request.discard, changed)
        entries.setdefault(target.scope, {}).update(own)
    checkpoints.put(session, entries)
    if layout.needs_staging(table):  # the drops come last, as in some databases they commit
        drop(session, layout.staging)
    if loader:
        loader.close()
    session.connection.commit()
    checkpoints.verified.add(target.scope)


def _apply(
    session: Session,
    layout: TargetLayout,
    table: Table,
    staging: Table | None,
    request: setu.FinalizeRequest,
) -> list[Sample]:
    """Returns samples of the rows that this changed, which are yet to be read."""
    dialect, changed = session.dialect, []
    matched = match([field.name for field in layout.fields], table)[0]
    written = [column for column in matched.values() if not column.computed]
    if layout.target.replace:
        staging = staging or existing(session, layout.staging)
        if is_sampled(layout) and layout.is_keyed and layout.target.mode != "scd2":
            changed = differences.replaced(session, layout, table, staging, written)
        if not (_same_columns(table, staging) and dialect.swap_tables(session, table, staging)):
            # Not TRUNCATE, which blocks readers or shows them an empty table.
            name, names = session.table(table.name), session.dialect.names(c.name for c in written)
            session.run(f"DELETE FROM {session.rows_of(table)}")
            new_rows = f"SELECT {names} FROM {session.table(staging.name)}"
            session.run(dialect.insert(name, names, new_rows))
    elif layout.tracks_keys:
        changed = _remove_missing(session, layout, table, request.protected_keys)
    dialect.after_load(session, table, written)
    return changed


def _same_columns(table: Table, staging: Table) -> bool:
    return table.managed and table.columns == staging.columns


def _remove_missing(
    session: Session, layout: TargetLayout, table: Table, spare: pa.Table | None
) -> list[Sample]:
    key = [bare(column) for column in key_columns(layout, table)]
    columns = dict(zip(layout.target.stream.key, key, strict=True))
    for batch in spare.select(list(columns)).to_batches() if spare else ():
        fitting = values.fitting(session.dialect, batch, columns)[
            0
        ]  # the others cannot be in the target
        session.dialect.load(session, layout.staging, key, fitting.columns)
    session.tune_joins(False)
    name, own = session.table(table.name), session.rows_of(table)
    quoted = [session.dialect.quote(column.name) for column in key]
    same = " AND ".join(f"s.{column} = {name}.{column}" for column in quoted)
    hint = session.dialect.index_hint.format("s")
    missing = f"NOT EXISTS (SELECT {hint}1 FROM {session.table(layout.staging)} s WHERE {same})"
    change = f"DELETE FROM {own}"
    if layout.target.mode == "scd2":
        versions = history(session.dialect, table, layout.target.started_at)
        change = f"UPDATE {own} SET {versions.valid_to} = {versions.now}"
        missing = f"{versions.valid_to} IS NULL AND {missing}"
    gone = differences.highest_keys(session, layout, table, name, f"{own} WHERE {missing}")
    if gone is not None:
        session.run(f"{change} WHERE {missing}")
    session.tune_joins(table.is_indexed([column.name for column in key]))
    return gone or []
