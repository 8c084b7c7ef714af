"""The work that waits for a stream's last row: the swap, the deletes and the key."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Table, bare, match
from setu_sql.sink import values
from setu_sql.sink.evidence import differences
from setu_sql.sink.evidence.keeping import is_sampled
from setu_sql.sink.evidence.samples import Sample
from setu_sql.sink.layout import Layout
from setu_sql.sink.loader import history
from setu_sql.sink.migration import end_first_load, existing, key_columns


def finalize(
    dialect: Dialect, session: Session, layout: Layout, discard: bool, spare: pa.Table | None
) -> tuple[Table, list[Sample]]:
    """Inside the session's transaction. The caller drops the staging.

    Returns the target, and samples of the rows that this changed, which are yet to be read.
    """
    table = existing(dialect, session, layout.name)
    if table.first_load == layout.target.scope:
        table = end_first_load(dialect, session, layout, table)
    changed: list[Sample] = []
    if discard:
        return table, changed
    matched = match([field.name for field in layout.fields], table)[0]
    written = [column for column in matched.values() if not column.computed]
    if layout.target.replace:
        staging = existing(dialect, session, layout.staging)
        if is_sampled(layout) and layout.is_keyed and layout.target.mode != "scd2":
            changed = differences.replaced(dialect, session, layout, table, staging, written)
        if not (_same_columns(table, staging) and dialect.swap_tables(session, table, staging)):
            # Not TRUNCATE, which blocks readers or shows them an empty table.
            name, names = session.table(table.name), session.dialect.names(c.name for c in written)
            session.run(f"DELETE FROM {session.rows_of(table)}")
            new_rows = f"SELECT {names} FROM {session.table(staging.name)}"
            session.run(dialect.insert(name, names, new_rows))
    elif layout.tracks_keys:
        changed = _remove_missing(dialect, session, layout, table, spare)
    dialect.after_load(session, table, written)
    return table, changed


def _same_columns(table: Table, staging: Table) -> bool:
    return table.ours and table.columns == staging.columns


def _remove_missing(
    dialect: Dialect, session: Session, layout: Layout, table: Table, spare: pa.Table | None
) -> list[Sample]:
    key = [bare(column) for column in key_columns(layout, table)]
    columns = dict(zip(layout.target.stream.key, key, strict=True))
    for batch in spare.select(list(columns)).to_batches() if spare else ():
        # A key that does not fit the target cannot be in it.
        arrays, reasons = values.prepare(dialect, batch, columns)
        fits = pc.invert(pc.is_in(pa.arange(0, len(batch)), pa.array(reasons.keys(), pa.int64())))
        dialect.load(session, layout.staging, key, [a.filter(fits) for a in arrays.values()])
    session.tune_joins(False)
    name, own = session.table(table.name), session.rows_of(table)
    quoted = [session.dialect.quote(column.name) for column in key]
    same = " AND ".join(f"s.{column} = {name}.{column}" for column in quoted)
    hint = dialect.index_hint.format("s")
    missing = f"NOT EXISTS (SELECT {hint}1 FROM {session.table(layout.staging)} s WHERE {same})"
    change = f"DELETE FROM {own}"
    if layout.target.mode == "scd2":
        versions = history(dialect, table, layout.target.started_at)
        change = f"UPDATE {own} SET {versions.valid_to} = {versions.now}"
        missing = f"{versions.valid_to} IS NULL AND {missing}"
    gone = differences.highest_keys(dialect, session, layout, table, name, f"{own} WHERE {missing}")
    if gone is not None:
        session.run(f"{change} WHERE {missing}")
    session.tune_joins(table.is_indexed([column.name for column in key]))
    return gone or []
