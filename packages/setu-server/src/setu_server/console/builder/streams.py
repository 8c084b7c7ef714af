"""How one stream is written: its mode, cursor, key and target."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from nicegui import ui

from setu_server.console.builder import dialogs
from setu_server.console.builder.draft import DEFAULTS, Place
from setu_server.console.builder.editing import Editing
from setu_server.console.client import Json
from setu_server.console.fields import choice, styled
from setu_server.console.widgets import box, button, note, sentence, with_error_notice

_NESTED = re.compile(r"(?i)struct|list|json|map|\[\]")
_MODES = {
    None: "With a cursor, rows are upserted. Without, only an empty target is filled.",
    "append": "Adds rows. Without a cursor, every run adds them all again.",
    "overwrite": "Replaces all rows at once. Best for small tables.",
    "upsert": "Keeps one row for each key. Deletes do not carry over.",
    "merge": "Upserts, and deletes rows that have left the source.",
    "scd2": "Keeps every version of a row, with the time it was valid.",
}


def stream_settings(
    editing: Editing,
    place: Place,
    known: Json,
    modes: Sequence[str],
    reshaped: Callable[[], Awaitable[None]],
) -> None:
    """`known` is what discovery found out about the stream, if it is one and was found."""
    given, defaults = editing.draft.settings(place), editing.draft.settings(DEFAULTS)
    defaults = {} if place == DEFAULTS else defaults
    columns = [each["name"] for each in known.get("columns", ())]
    advice = {each["column"]: each["advice"] for each in known.get("cursors", ())}

    def hints() -> None:
        mode.props["hint"] = _MODES.get(mode.value or defaults.get("mode"), "")
        some = f"To read only new rows, try {' or '.join(list(advice)[:2])}."
        about = some if advice else "A column that grows, to read only new rows."
        cursor.props["hint"] = sentence(advice.get(cursor.value, about))

    def change(key: str, control: Any) -> None:
        editing.change(editing.draft.with_keys({key: control.value or None}, place))
        hints()

    async def nest() -> None:
        off = dict.fromkeys(("nested", "keep_json", "max_depth"))
        editing.change(
            editing.draft.with_keys({"nested": "tables"} if nested.value else off, place)
        )
        await reshaped()

    with box("columns").style("--least: 240px"):
        mode = choice("Mode", modes or list(filter(None, _MODES)), given.get("mode"))
        cursor = choice("Cursor", [*advice, *columns], given.get("cursor"), free=True)
        keys = [keys] if isinstance(keys := given.get("key") or [], str) else keys
        key = choice("Key", columns, keys, free=True, many=True)
        own = ", ".join(known.get("key", ()))
        styled(key, f"By default the source's: {own}." if own else "What identifies a row.")
        to = ui.input("Target", value=str(given.get("to") or ""))
        styled(to, f"By default {known.get('name', 'its own name')}.")
    for name, control in {"mode": mode, "cursor": cursor, "key": key, "to": to}.items():
        control.on_value_change(with_error_notice(partial(change, name, control)))
    with box("line"):
        with box("lead"):
            is_on = bool(given.get("nested") or defaults.get("nested"))
            nested = ui.checkbox("Give nested values their own columns and tables", value=is_on)
            nested.props("dense").on_value_change(with_error_notice(nest))
            types = (each["type"] for each in known.get("columns", ()))
            nested.set_visibility(is_on or not known or any(map(_NESTED.search, types)))
            nested.set_enabled(not defaults.get("nested"))
        more = partial(dialogs.stream_settings, editing, place, known)
        button("More settings", more, "tune", "quiet")
    for each in known.get("notes", ()):
        note(each, "warn")
    hints()
