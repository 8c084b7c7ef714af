"""Unique values that move between rows. A row first gives up the one that another is to have."""

from __future__ import annotations

from collections.abc import Iterator

from setu_sql.dialect import Session
from setu_sql.sink.changes.versions import DELETE, Versions, equal
from setu_sql.sink.keyed import OPERATION
from setu_sql.sink.placeholders import PLACE, placeholder
from setu_sql.writes import Join


def vacating_statements(session: Session, versions: Versions) -> Iterator[str]:
    """They leave placeholders, which the net change then overwrites."""
    dialect, table, key = session.dialect, versions.table, versions.key
    place, operation = map(dialect.quote, (PLACE, OPERATION))
    written = {column.name: column for column in versions.columns}
    linking = {name for each in table.foreign_keys for name in each.columns}
    for index in table.indexes if versions.writes else ():
        names = index.columns
        if not index.unique or set(names) >= set(key) or not written.keys() >= set(names):
            continue
        free = [written[n] for n in names if n not in key and written[n].updatable]
        free.sort(key=lambda column: (not column.nullable, column.name in linking))
        placeholders = ((c, placeholder(session, c, [versions.stored, versions.net])) for c in free)
        column, value = next(((c, value) for c, value in placeholders if value), (None, ""))
        if column is None:
            continue
        nets, quoted = versions.nets(), tuple(map(dialect.quote, key))
        holders = (
            f"(SELECT DISTINCT {', '.join(f'x.{name}' for name in (*quoted, place))}"
            f" FROM {next(nets)} x JOIN {versions.stored} h"
            f" ON {equal(session, ('h', key), ('x', key))}"
            f" JOIN {next(nets)} w ON {equal(session, ('w', names), ('h', names))}"
            f" WHERE x.{operation} <> {DELETE} AND w.{operation} <> {DELETE}"
            f" AND w.{place} <> x.{place})"
        )
        join = Join(table=versions.stored, source=holders, key=quoted, columns=())
        yield dialect.update(join, {dialect.quote(column.name): value}, "1 = 1")
