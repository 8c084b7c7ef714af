"""Tables: of a paged list from the API, and of rows of data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nicegui import ui

from setu_server.api.dependencies import browse
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.widgets import box, button, empty, keep_fresh, text, with_error_notice

Columns = Mapping[str, Callable[[Any], object]]
"""By title, what draws a cell or returns its text or number. A leading > aligns to the right."""

_PAGE = 25
_MOST_COLUMNS, _MOST_CHARACTERS = 60, 500


def table(items: Sequence[Any], columns: Columns, look: str = "") -> None:
    _table(items, columns, look, text)


def _table(
    items: Sequence[Any], columns: Columns, look: str, head: Callable[[str], object]
) -> list[ui.element]:
    """Gives the rows. On a phone, each but those of `data` is a block of labelled values."""
    with box(f"scroll {look}"), box(tag="table").props("role=table"):
        with box(tag="thead"), box(tag="tr").props("role=row"):
            for title in columns:
                with box("number" * title.startswith(">"), "th").props("role=columnheader"):
                    head(title.removeprefix(">"))
        with box(tag="tbody"):
            return [_fill(box(tag="tr").props("role=row"), item, columns) for item in items]


def _fill(row: ui.element, item: Any, columns: Columns) -> ui.element:
    with row.clear():
        for title, draw in columns.items():
            with text("", "number" * title.startswith(">"), "td") as cell:
                cell.props.update({"role": "cell", "data-label": title.removeprefix(">")})
                if isinstance(value := draw(item), str | int):
                    cell.text = f"{value:,}" if isinstance(value, int) else value
    return row


def data_table(names: Sequence[str], entries: Sequence[Json], first: Columns | None = None) -> None:
    """Each entry has a `row` and, if it was rejected, `reasons`. `first` goes before those."""

    def reasons(entry: Json) -> None:
        for reason in entry["reasons"]:
            text(reason[:_MOST_CHARACTERS], "reason")
        if "stage" in entry:
            text(f"{entry['stream']}, at {entry['stage']}", "muted small")

    def value(name: str) -> Callable[[Json], object]:
        def draw(entry: Json) -> object:
            if (found := entry["row"].get(name, "")) is None:
                return text("NULL", "null", "span")
            return found[:_MOST_CHARACTERS] + "…" * (len(found) > _MOST_CHARACTERS)

        return draw

    # The space keeps a column's name from being taken for a mark, or for another title.
    columns: dict[str, Any] = {"Reason": reasons} if entries and "reasons" in entries[0] else {}
    columns = {**(first or {}), **columns}
    table(entries, columns | {f" {name}": value(name) for name in names[:_MOST_COLUMNS]}, "data")
    if len(names) > _MOST_COLUMNS:
        text(f"The first {_MOST_COLUMNS} of {len(names)} columns.", "muted small")


class Listing:
    """One page of a list at a time. Await `load` to draw it.

    `sort` has, by a column's title, the field that orders it. With it the list also gets a filter,
    and its route must take `Browsing`. `order` is the sort that it starts with. A `live` list
    follows the server by itself. In place of a route's `path`, a function may give all the items.
    """

    def __init__(
        self,
        api: ApiClient,
        path: str | Callable[[], Sequence[Json]],
        columns: Columns | Callable[[list[Json]], None],
        nothing: Callable[[], object],
        *,
        sort: Mapping[str, str] | None = None,
        order: str | None = None,
        live: bool = False,
        **query: Any,
    ) -> None:
        self._api, self._path, self._columns, self._nothing = api, path, columns, nothing
        self._query, self._sort, self._order = query | {"sort": order}, sort or {}, order
        self._marks: list[str | None] = [None]
        self._rows: list[ui.element] = []
        self._next: str | None = None
        if live:
            keep_fresh(partial(self.load, only_changes=True))
        self._filter = None if sort is None else self._filter_box()
        self._place = box("stack")
        self.items: list[Json] = []

    def _filter_box(self) -> ui.input:
        made = ui.input(placeholder="Filter").classes("search")
        made.props("outlined dense clearable debounce=200 type=search aria-label=Filter")
        with made.add_slot("prepend"):
            ui.icon("o_search", size="18px")
        with made.add_slot("append"):
            text("/", tag="kbd").props("aria-hidden=true")
        return made.on_value_change(with_error_notice(lambda: self.search(search=made.value)))

    @property
    def filtered(self) -> bool:
        return bool(self._query.get("search"))

    async def search(self, **query: Any) -> None:
        self._query, self._marks = self._query | query, [None]
        await self.load()

    async def load(self, *, only_changes: bool = False) -> None:
        """With `only_changes` a row that is as it was stays, so that no click on it is lost."""
        asked = self._query, self._marks
        page = await self._page(**asked[0], limit=_PAGE, after=asked[1][-1])
        if asked != (self._query, self._marks) or self._place.is_deleted:  # it was overtaken
            return
        if not page["items"] and self._marks[1:]:
            await self._turn(self._marks[:-1])
            return
        before, had_more = self.items, bool(self._next)
        self.items, self._next = page["items"], page["next"]
        if not only_changes or (len(before), had_more) != (len(self.items), bool(self._next)):
            self._draw()
        elif not callable(self._columns):
            for row, old, new in zip(self._rows, before, self.items, strict=True):
                if old != new:
                    _fill(row, new, self._columns)
        elif before != self.items:
            self._draw()

    async def _page(self, **query: Any) -> Any:
        if isinstance(self._path, str):
            return await self._api.get(self._path, **query)
        items = self._path()
        places = {id(each): f"{place:09}" for place, each in enumerate(items)}
        return vars(browse(items, lambda each: places[id(each)], **query))

    def _draw(self) -> None:
        if self._filter:
            self._filter.set_visibility(bool(self.items or self._filter.value))
        self._rows = []
        with self._place.clear():
            if not self.items and self.filtered:
                empty("search", "Nothing matches", "Try fewer or shorter words.")
            elif not self.items:
                self._nothing()
            elif callable(self._columns):
                self._columns(self.items)
            else:
                self._rows = _table(self.items, self._columns, "", self._head)
            if self._next or self._marks[1:]:
                with box("line"):
                    text(f"Page {len(self._marks)}", "muted small grow")
                    back = button("Previous", lambda: self._turn(self._marks[:-1]))
                    back.set_enabled(len(self._marks) > 1)
                    on = button("Next", lambda: self._turn([*self._marks, self._next]))
                    on.set_enabled(bool(self._next))

    def _head(self, title: str) -> None:
        """Each press gives the next of rising order, falling order and the list's own."""
        if not (field := self._sort.get(title)):
            text(title)
            return
        now = self._query.get("sort")
        if way := {field: "ascending", f"-{field}": "descending"}.get(now or ""):
            ui.context.slot.parent.props["aria-sort"] = way
        own = field if self._order == f"-{field}" else self._order
        then = {field: f"-{field}", f"-{field}": own}.get(now or "", field)
        made = text(title, "sort", "button").on(
            "click", with_error_notice(partial(self.search, sort=then))
        )
        made.props["aria-label"] = f"Sort by {title}"

    async def _turn(self, marks: list[str | None]) -> None:
        self._marks = marks
        await self.load()


def pipeline_link(item: Json) -> object:
    if name := item["pipeline"]:
        return ui.link(name, url_path("pipelines", name)).classes("strong name")
    return text("A one-off copy", "muted")
