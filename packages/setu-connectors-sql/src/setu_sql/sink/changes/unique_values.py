"""Unique values that move between rows. A row first gives up the one that another is to have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from setu_sql.dialect import Join, Session
from setu_sql.schema import Column
from setu_sql.sink.changes.versions import DELETE, PLACE, Versions, equal
from setu_sql.sink.keyed import OPERATION
from setu_sql.sink.plan import is_plain_text

_NUMBER = re.compile(r"(?i)((tiny|small|medium|big)?int(eger)?|numeric|decimal|number)\b")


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


def placeholder(session: Session, column: Column, tables: Sequence[str]) -> str:
    """A value of its own for each row `s`; empty if there is none for this type."""
    name, place = map(session.dialect.quote, (column.name, PLACE))
    if column.nullable:
        return "NULL"
    if is_plain_text(column):
        return f"-s.{place}"
    if not _NUMBER.match(column.plain_type):
        return ""
    tops = (session.run(f"SELECT MAX({name}) FROM {t}") for t in tables)
    return f"{max(int(top or 0) for [(top,)] in tops) + 1} + s.{place}"
