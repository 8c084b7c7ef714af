"""For migrations: hiding the passwords that were stored whole or in part."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.documents.references import REFERENCE

Row = dict[str, Any]

_CUT_SHORT = re.compile(rf"(?<==){re.escape(setu.MASK)}")
_LIBPQ_QUOTATION = re.compile(r"(?s)(?<=the Postgres URL is not valid) \(.*\)(?=; write it as)")
_PAGE = 500


def scrubbed(value: Any) -> Any:
    """A text or JSON value without the secrets in its URLs. References stay."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    if not isinstance(value, str) or not ("://" in value or _LIBPQ_QUOTATION.search(value)):
        return value
    text = _LIBPQ_QUOTATION.sub("", value)
    whole = _CUT_SHORT.sub("x", text)  # so that what follows a mask counts as its password
    written_out = not all(map(REFERENCE.search, setu.secrets_of(whole)))
    return setu.redact(whole) if written_out else text


def rewrite(
    connection: sa.Connection, name: str, change: Callable[[Row], Row | None], *columns: str
) -> bool:
    """Give each row's key and `columns` to `change`, which returns new values. True if any did."""
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    changed = False
    for row in _rows(connection, table, columns):
        if new := {k: v for k, v in (change(row) or {}).items() if v != row.get(k)}:
            this = (column == row[column.name] for column in table.primary_key)
            connection.execute(table.update().where(*this).values(new))
            changed = True
    return changed


def scrub(connection: sa.Connection, name: str, *columns: str) -> bool:
    return rewrite(connection, name, lambda row: {c: scrubbed(row[c]) for c in columns}, *columns)


def _rows(connection: sa.Connection, table: sa.Table, columns: tuple[str, ...]) -> Iterator[Row]:
    key = list(table.primary_key)
    first = sa.select(*key, *(table.c[name] for name in columns)).order_by(*key).limit(_PAGE)
    query = first
    while page := [dict(row) for row in connection.execute(query).mappings()]:
        yield from page
        query = first.where(sa.tuple_(*key) > tuple(page[-1][column.name] for column in key))
