"""The source and the destination: a saved connection, a path, or a connector with its options."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from nicegui import ui

from setu_server.console.builder.dialogs import applied
from setu_server.console.builder.editing import Editing
from setu_server.console.client import Json, url_path
from setu_server.console.fields import Context, choice
from setu_server.console.forms import form_dialog
from setu_server.console.pages.connections import add_connection
from setu_server.console.pages.uploads import upload
from setu_server.console.widgets import box, icon_button, palette, with_error_notice


def end_label(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value or "")
    place = next((value[key] for key in ("connection", "path", "url") if key in value), "")
    kind = value.get("kind") or value.get("format")
    return f"{place} ({kind or 'with options'})".strip()


def end_field(
    editing: Editing,
    key: str,
    plugins: Sequence[Json],
    uploads: Sequence[str],
    changed: Callable[[], Awaitable[None]],
) -> None:
    role = "source" if key == "source" else "sink"
    own = {each["kind"]: each for each in plugins if each["role"] == role}
    unfit = {each["kind"] for each in plugins} - own.keys()
    names = [name for name, kind in editing.connections.items() if kind not in unfit]

    def with_end(value: Any) -> Json:
        """Copying every stream of a new source is a choice, and not what happens by itself."""
        first = key == "source" and not editing.draft.data.keys() & {
            "source",
            "streams",
            "new_files",
        }
        return {key: value} | ({"streams": {}} if first else {})

    async def use() -> None:
        editing.change(editing.draft.with_keys(with_end(control.value or None)))
        await changed()

    async def added(name: str) -> None:
        await editing.read_connections()
        control.set_options([*control.options, name], value=name)

    async def form(kind: str) -> None:
        plugin = await editing.api.get(url_path("plugins", role, kind))
        now, schema = editing.draft.data.get(key), plugin["options"]
        given = dict(now) if isinstance(now, dict) and now.get("kind") == kind else {}
        if isinstance(now, str) and now not in editing.connections:
            given[plugin["location"]] = now
        given.pop("kind", None)
        context = Context(schema, names)
        schema["properties"] = {
            name: form
            for name, form in schema["properties"].items()
            if name in given or not any(each.get("x-setu-secret") for each in context.forms(form))
        }

        async def apply(values: Json) -> None:
            await applied(editing, with_end({"kind": kind, **values}), within=(key,))

        about = f"{plugin['description']} What needs a secret goes in a saved connection."
        form_dialog(plugin["display_name"], about, schema, "Apply", apply, given, context)

    async def connector() -> None:
        now = editing.draft.data.get(key)
        if isinstance(now, dict) and now.get("kind") in own:
            await form(now["kind"])
        else:
            on_disk = [each for each in own.values() if each["location"] == "path"]
            palette(f"Choose the {key}'s format", on_disk, lambda each: form(each["kind"]))

    with box("line top"):
        with box("grow"):
            shown = end_label(editing.draft.data.get(key)) or None
            control = choice(key.capitalize(), [*names, *uploads], shown, free=True)
        control.props["placeholder"] = None if shown else "A connection, or a path"
        control.on_value_change(with_error_notice(use))
        with icon_button("add", f"Other ways to give the {key}"), ui.menu():
            ui.menu_item("Files or a lake, with options", with_error_notice(connector))
            if key == "source":
                ui.menu_item(
                    "Upload a file", with_error_notice(partial(upload, editing.api, added))
                )
            if editing.api.may("admin"):
                add = partial(add_connection, editing.api, added, role)
                ui.menu_item("New connection", with_error_notice(add))
