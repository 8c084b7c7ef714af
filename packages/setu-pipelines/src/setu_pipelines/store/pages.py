"""Reading a list a page at a time. A mark is the sort key of the last item shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

import setu
from setu_pipelines.store.database import Database

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next`, given as `after`, fetches the following page; None marks the last."""

    items: Sequence[T]
    next: str | None = None

    @classmethod
    def of(cls, found: Sequence[T], limit: int, mark: Callable[[T], str]) -> Page[T]:
        """`found` holds one more than `limit` if there is another page."""
        return cls(found[:limit], mark(found[limit - 1]) if len(found) > limit else None)


def having(table: sa.Table, **wanted: object) -> list[sa.ColumnElement[bool]]:
    """The conditions that columns have these values. None matches anything."""
    return [table.c[name] == value for name, value in wanted.items() if value is not None]


def serial(after: str) -> int:
    """The mark of a list that is in order of id."""
    if not (after.isascii() and after.isdecimal() and len(after) < 19):
        raise setu.ConfigError("give as `after` the mark that the last page ended with")
    return int(after)


def newest_first(
    database: Database,
    query: sa.Select,  # type: ignore[type-arg]
    order: tuple[sa.ColumnElement[Any], ...],
    item: Callable[..., T],
    limit: int,
    after: str | None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[T]:
    """`order` is a serial id, or a time and a name. `item` takes a row's columns by name.

    Each word of `search` must be in some text column. `sort` names a column, after a `-` for
    falling order; a mark is then the count of the items before the page.
    """
    columns = {c.name: c for c in query.selected_columns if not isinstance(c.type, sa.JSON)}
    texts = [each for each in columns.values() if isinstance(each.type, sa.Text)]
    for word in (search or "").split():
        query = query.where(sa.or_(*(each.icontains(word, autoescape=True) for each in texts)))
    if sort:
        if (name := sort.removeprefix("-")) not in columns:
            raise setu.ConfigError(
                f"there is no {name!r} to sort by; {setu.suggest(name, columns)}"
            )
        first = columns[name].asc() if name == sort else columns[name].desc()
        query = query.order_by(first.nulls_last(), *(each.desc() for each in order))
        passed = serial(after or "0")
        found = [item(**row) for row in database.rows(query.offset(passed).limit(limit + 1))]
        return Page.of(found, limit, lambda _: str(passed + limit))
    if after and len(order) == 1:
        query = query.where(order[0] < serial(after))
    elif after:
        query = query.where(sa.tuple_(*order) < after.partition("/")[::2])
    rows = database.rows(query.order_by(*(each.desc() for each in order)).limit(limit + 1))
    page = Page.of(rows, limit, lambda row: "/".join(str(row[each.name]) for each in order))
    return Page([item(**row) for row in page.items], page.next)
