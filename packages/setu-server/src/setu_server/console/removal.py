"""Asking before a removal, with what depends on the thing and what goes with it."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.widgets import box, button, dialog, dialog_buttons, note, text

_STAYS = {"pipeline": "Its runs, and the rows that it wrote, stay."}


async def ask_removal(
    api: ApiClient,
    kind: str,
    name: str,
    path: str,
    then: Callable[[], object],
    verb: str = "Remove",
    query: Json | None = None,
) -> None:
    """If the user agrees, DELETE goes to `path`, and `then` is called."""
    plan = await api.get(url_path("removals", kind, name))

    async def remove() -> None:
        try:
            await api.call("DELETE", path, **query or {}, force=force.value or None)
        except ApiError as refusal:
            if refusal.status == 401:
                raise
            with outcome.clear():
                note(refusal)
            force.set_visibility(plan["captures"] and refusal.status == 424)
            return
        opened.close()
        if inspect.iscoroutine(result := then()):
            await result

    with dialog(f"{verb} {name}?") as opened:
        if number := len({each["pipeline"] for each in plan["dependents"]}):
            with box("note warn stack close"):
                text(f"{counted(number, 'pipeline')} depend{'s' * (number == 1)} on it", "strong")
                with box("dependents"):
                    for each in plan["dependents"]:
                        with box():
                            ui.link(each["pipeline"], url_path("pipelines", each["pipeline"]))
                            text(f" {each['how']}.", tag="span")
        else:
            text("No pipeline depends on it.", tag="p")
        with box("stack close"):
            for line in filter(None, (*plan["effects"], _STAYS.get(kind))):
                text(line, "muted", "p")
        outcome = box("stack")
        force = ui.checkbox("Remove it anyway, though the source may go on keeping its log")
        force.set_visibility(False)
        with dialog_buttons(opened):
            button(verb, remove, look="primary danger")
