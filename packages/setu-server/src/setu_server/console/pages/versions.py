"""A pipeline's versions: who saved each, and what it changed."""

from __future__ import annotations

import difflib

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.tables import Listing
from setu_server.console.widgets import box, card, link_button, relative_time, switches, text

_ORDERS = {"Newest first": None, "Oldest first": "version", "By author": "author"}
_TONES = {"+": "good toned", "-": "bad toned", "@": "muted"}


async def versions(api: ApiClient, found: Json) -> None:
    def draw(page: list[Json]) -> None:
        for each in page:
            with card():
                with box("line"):
                    text(f"Version {each['version']}", tag="h2")
                    text(f"by {each['author']}" if each["author"] else "", "muted grow")
                    relative_time(each["saved_at"])
                    if api.may("operator") and each["version"] != found["version"]:
                        target = f"{url_path('edit', each['name'])}?version={each['version']}"
                        link_button("Edit from here", target)
                differences(texts.get(each["version"] - 1) or each["text"], each["text"])

    path = url_path("pipelines", found["name"], "versions")
    texts = {each["version"]: each["text"] for each in await api.every(path)}

    async def show(order: str) -> None:
        switches(orders, [*_ORDERS], order, show)
        await listing.search(sort=_ORDERS[order])

    with box("spans").set_visibility(len(texts) > 1):
        orders = box("tabs")
    listing = Listing(api, path, draw, lambda: None, sort={})
    await show("Newest first")


def differences(old: str, new: str, context: int | None = None) -> None:
    """The new text with what went and came; with `context`, only so many lines around each."""
    lines = new.splitlines()
    changes = difflib.unified_diff(old.splitlines(), lines, n=context or len(lines), lineterm="")
    with box("mono changes", "pre"):
        for line in list(changes)[3:] or [f" {line}" for line in lines]:
            text("⋯" if line[0] == "@" else line, _TONES.get(line[0], ""))
