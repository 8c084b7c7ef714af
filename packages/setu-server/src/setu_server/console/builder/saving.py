"""Saving the draft, and merging it with what others have saved meanwhile."""

from __future__ import annotations

import json
import re
from functools import partial
from typing import Any

from nicegui import ui

from setu_pipelines.host import NAME
from setu_server.console.builder.draft import Draft
from setu_server.console.builder.editing import Editing
from setu_server.console.builder.plan import NO_STREAMS
from setu_server.console.client import ApiError, Json, url_path
from setu_server.console.pages.versions import differences
from setu_server.console.tables import Columns, table
from setu_server.console.widgets import box, button, card, text

_NAME_RULE = "Give it a name: letters, digits, spaces, dots and dashes"


async def save(editing: Editing, name_field: ui.input | None, *, follow: bool = False) -> None:
    """With `follow`, a run that keeps following is started too."""
    path = url_path("pipelines", editing.name)

    def refuse_name(message: str) -> None:
        if name_field:
            name_field.error = message
            name_field.run_method("focus")
        else:
            editing.tell(message)

    if not re.fullmatch(NAME, editing.name):
        return refuse_name(_NAME_RULE)
    try:
        if editing.draft.awaits_streams:
            raise ApiError(422, NO_STREAMS)
        edit = {"text": editing.draft.text, "base": editing.base}
        saved = await editing.api.call("PUT", path, edit)
    except ApiError as refusal:
        if refusal.status == 401:
            raise
        if refusal.status != 409:
            editing.tell(refusal)
        elif editing.base:
            await _merge(editing, None)
        else:
            refuse_name("A pipeline already has this name; choose another")
        return None
    if follow:
        editing.rebase(Draft(saved["text"]), saved["version"])
        try:
            await editing.api.post(f"{path}/runs", follow=True)
        except ApiError as refusal:
            editing.tell(f"It is saved, but did not start: {refusal}")
            return None
    return editing.leave(path)


async def _merge(editing: Editing, keep: str | None) -> None:
    """Nothing is saved until the user has seen what the others changed."""
    api, path, base = editing.api, url_path("pipelines", editing.name), editing.base
    try:
        merged = await api.post(
            f"{path}/merge", text=editing.draft.text, base=base, keep=keep or "mine"
        )
    except ApiError as refusal:
        if refusal.status != 404:
            raise
        editing.rebase(editing.draft, 0)
        await editing.redraw()
        editing.tell(f"{editing.name} has been removed. Saving adds it again.", "warn")
        return
    versions = {each["version"]: each for each in await api.every(f"{path}/versions")}
    latest = merged["base"]
    authors = dict.fromkeys(versions[n]["author"] or "someone" for n in range(base + 1, latest + 1))
    who = " and ".join(authors) or "someone"
    news = f"While you edited, {who} saved version {latest}."
    conflicts = [] if keep else merged["conflicts"]
    if conflicts:
        choose = editing.tell(f"{news} You both changed the same thing. The rest merges.", "warn")
        with choose:
            button("Keep mine", partial(_merge, editing, "mine"))
            button("Keep theirs", partial(_merge, editing, "theirs"))
    else:
        editing.rebase(Draft(merged["text"]), latest)
        await editing.redraw()
        with (choose := editing.tell(f"{news} This draft now has both edits.", "warn")):
            button("Save both edits", partial(save, editing, None))
    with choose.parent_slot or box():
        if conflicts:
            with card("Changed by both"):
                table(conflicts, _CONFLICTS)
        with card(f"What {who} changed"):
            differences(versions[base]["text"], versions[latest]["text"], context=2)


def _value(side: str, conflict: Json) -> Any:
    value = conflict[side]
    if value is None:
        return text("taken out", "null")
    return text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), "mono")


_CONFLICTS: Columns = {
    "Where": lambda each: ".".join(map(str, each["where"])),
    "Yours": partial(_value, "mine"),
    "Theirs": partial(_value, "theirs"),
}
