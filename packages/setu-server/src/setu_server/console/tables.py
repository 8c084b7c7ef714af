"""Tables: of a paged list from the API, and of rows of data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nicegui import ui

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.widgets import box, button, text

Columns = Mapping[str, Callable[[Any], object]]
"""By title, what draws a cell or returns its text or number. A leading > aligns to the right."""

_PAGE = 25
_MOST_COLUMNS, _MOST_CHARACTERS = 60, 500


def table(items: Sequence[Any], columns: Columns, look: str = "") -> None:
    with box(f"scroll {look}"), box(tag="table"):
        with box(tag="thead"), box(tag="tr"):
            for title in columns:
                text(title.removeprefix(">"), "number" * title.startswith(">"), "th")
        with box(tag="tbody"):
            for item in items:
                with box(tag="tr"):
                    for title, draw in columns.items():
                        with text("", "number" * title.startswith(">"), "td") as cell:
                            if isinstance(value := draw(item), str | int):
                                cell.text = f"{value:,}" if isinstance(value, int) else value


def data_table(names: Sequence[str], entries: Sequence[Json]) -> None:
    """Each entry has a `row` and, if it was rejected, `reasons`."""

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
    table(entries, columns | {f" {name}": value(name) for name in names[:_MOST_COLUMNS]}, "data")
    if len(names) > _MOST_COLUMNS:
        text(f"The first {_MOST_COLUMNS} of {len(names)} columns.", "muted small")


class Listing:
    """One page of a list at a time. Await `load` to draw it."""

    def __init__(
        self,
        api: ApiClient,
        path: str,
        columns: Columns | Callable[[list[Json]], None],
        nothing: Callable[[], object],
        **query: Any,
    ) -> None:
        self._api, self._path, self._columns, self._nothing = api, path, columns, nothing
        self._query = query
        self._marks: list[str | None] = [None]
        self._place = box("stack")
        self.items: list[Json] = []

    async def search(self, **query: Any) -> None:
        self._query, self._marks = self._query | query, [None]
        await self.load()

    async def load(self) -> None:
        asked = self._query
        page = await self._api.get(self._path, **asked, limit=_PAGE, after=self._marks[-1])
        if asked is not self._query:  # a later search has overtaken this one
            return
        self.items = page["items"]
        self._place.clear()
        with self._place:
            if not self.items:
                self._nothing()
            elif callable(self._columns):
                self._columns(self.items)
            else:
                table(self.items, self._columns)
            if page["next"] or self._marks[1:]:
                with box("line"):
                    text(f"Page {len(self._marks)}", "muted small grow")
                    back = button("Previous", lambda: self._turn(self._marks[:-1]))
                    back.set_enabled(len(self._marks) > 1)
                    on = button("Next", lambda: self._turn([*self._marks, page["next"]]))
                    on.set_enabled(bool(page["next"]))

    async def _turn(self, marks: list[str | None]) -> None:
        self._marks = marks
        await self.load()


def pipeline_link(item: Json) -> object:
    if name := item["pipeline"]:
        return ui.link(name, url_path("pipelines", name)).classes("strong")
    return text("A one-off copy", "muted")
