"""Sampling what a run's last step is about to change, which is what a restore would undo."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from setu_sql.dialect import Session
from setu_sql.schema import Column, Table
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.migration import key_columns
from setu_sql.sink.samples.finder import addresses, empty_samples
from setu_sql.sink.samples.model import Sample
from setu_sql.writes import Join

_KEPT = 4


def replaced(
    session: Session, layout: TargetLayout, table: Table, written: Sequence[Column]
) -> list[Sample]:
    """Of the rows that staging will insert and change, and that a replacement will delete."""
    key = tuple(session.dialect.quote(column.name) for column in key_columns(layout, table))
    old, new = session.rows_of(table), session.table(layout.staging)
    on = Join(table=old, source=new, key=key, columns=()).on
    whole = layout.target.replace or layout.target.delete_missing
    session.tune_joins(not whole and table.is_indexed([c.name for c in key_columns(layout, table)]))
    kinds = (
        ("s", f"{new} s LEFT JOIN {old} t ON {on} WHERE t.{key[0]} IS NULL"),
        ("s", f"{new} s JOIN {old} t ON {on} WHERE {session.dialect.differs(written)}"),
        ("t", f"{old} t LEFT JOIN {new} s ON {on} WHERE s.{key[0]} IS NULL"),
    )
    inserted, changed = (highest_keys(session, layout, table, *kind) or () for kind in kinds[:2])
    deleted = highest_keys(session, layout, table, *kinds[2]) if layout.target.replace else None
    return [*(Sample(s.at, "", True, True) for s in inserted), *changed, *(deleted or ())]


def highest_keys(
    session: Session, layout: TargetLayout, table: Table, side: str, rows: str
) -> list[Sample] | None:
    """Of the table that is `side` in the clause `rows`. None if that has no rows at all."""
    key, quote = key_columns(layout, table), session.dialect.quote
    chosen = ", ".join(f"{side}.{quote(column.name)} AS k{n}" for n, column in enumerate(key))
    order = ", ".join(f"{side}.{quote(column.name)} DESC" for column in key)
    ranked = f"SELECT {chosen}, ROW_NUMBER() OVER (ORDER BY {order}) AS n FROM {rows}"
    # Python has no value for some keys, such as an infinite date, and Arrow none for others.
    with suppress(pa.ArrowException, OverflowError, TypeError, *session.dialect.decode_errors):
        found = session.run(f"SELECT * FROM ({ranked}) r WHERE n <= {_KEPT}")
        if not found:
            return None
        arrays = {}
        for place, column in enumerate(key):
            array = pa.array([row[place] for row in found])
            field = pa.field(column.name, array.type)
            arrays[column.name], misfits = session.dialect.prepare(field, array, column)
            if misfits:
                return []
        known = addresses(
            empty_samples(session.dialect, layout, table), pa.RecordBatch.from_pydict(arrays)
        )
        return [Sample(at, "", again=True) for at in known if at]
    return []
