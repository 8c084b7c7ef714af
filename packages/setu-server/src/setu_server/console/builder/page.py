"""The builder's page: its actions, and its two views of one draft."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from nicegui import ui

from setu_server.console.builder import dialogs, plan
from setu_server.console.builder.draft import Draft
from setu_server.console.builder.editing import Editing
from setu_server.console.builder.editor import document_editor
from setu_server.console.builder.ends import end_field
from setu_server.console.builder.saving import save
from setu_server.console.builder.selection import Selection
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.fields import styled
from setu_server.console.widgets import (
    box,
    button,
    card,
    heading,
    note,
    switches,
    text,
    with_error_notice,
)

_WAYS: dict[str, tuple[Json, str]] = {
    "The rows, at each run": ({}, ""),
    "Every change, as a replica": (
        {"replication": "cdc"},
        "Copies once, and then applies the source's log, which the source keeps for it.",
    ),
    "Each new file, once": ({"new_files": True}, "The source is a folder that files arrive in."),
}
_FIELDS = {
    **{
        key: key.capitalize()
        for key in ("source", "destination", "streams", "mode", "cursor", "key")
    },
    "to": "Target",
    "replication": "Copy",
    "new_files": "Copy",
}
_ALARMS = {
    "offline": "There is no connection. Leave this page open, and your edit is kept.",
    "signed-out": "Your sign-in has ended. Leave this page open, and your edit goes on once you ",
    "refused": "This edit cannot be kept as a draft, so it is lost if you leave the page.",
}


async def new_pipeline(api: ApiClient) -> None:
    """The address may give a `template`, or a `name`, `source`, `destination` and `replication`."""
    templates = {each["name"]: each for each in await api.every("/templates")}
    chosen = templates.get(api.given.get("template", ""), {})
    given: Json = {
        key: api.given[key] for key in ("source", "destination", "replication") if key in api.given
    }
    draft = Draft(chosen.get("document", "")).with_keys(given)
    if "source" in given and not chosen:
        draft = draft.with_keys({"streams": {}})
    builder = _Builder(api, api.given.get("name") or chosen.get("name", ""), 0, draft.text)
    await builder.open(
        [] if chosen or api.given.keys() & {"source", "draft"} else [*templates.values()]
    )


async def edit_pipeline(api: ApiClient) -> None:
    found = written = await api.get(url_path("pipelines", api.given["name"]))
    if version := api.given.get("version"):
        written = await api.get(url_path("pipelines", found["name"], "versions", version))
    await _Builder(api, found["name"], found["version"], written["text"]).open([])


class _Builder:
    def __init__(self, api: ApiClient, name: str, base: int, written: str) -> None:
        self._editing = Editing(api, name, base, written, lambda: self._show(self._view))
        self._view, self._selection = "Builder", Selection(self._editing)
        self._name: ui.input | None = None

    async def open(self, templates: Sequence[Json]) -> None:
        editing, self._templates = self._editing, templates
        title = f"Edit {editing.name}" if editing.base else "New pipeline"
        with heading(title), box("line builder-actions"):
            text("Draft kept", "muted small draft-state").props("role=status")
            editing.draw_undo()
            button("Schedule", partial(dialogs.schedule, editing))
            button("Settings", partial(dialogs.settings, editing))
            button("Check", partial(plan.check, editing))
            button("Save", self._save, "check", "primary save")
        for state, message in _ALARMS.items():
            with text(message, f"note warn draft-alarm {state}").props("role=alert"):
                if state == "signed-out":
                    ui.link("sign in again", "/signin", new_tab=True)
        await editing.open()
        self._tabs, self._place = box("tabs"), box("stack")
        ui.timer(0, with_error_notice(self._begin), once=True)

    async def _begin(self) -> None:
        """An error elsewhere may have sent the user here for one `setting`."""
        await self._show("Builder")
        key = self._editing.api.given.get("setting", "")
        if label := _FIELDS.get(key):
            ui.run_javascript(f"document.querySelector('.workbench [aria-label={label}]')?.focus()")
        elif key:
            await self._selection.open_setting(key)

    async def _save(self, *, follow: bool = False) -> None:
        await save(self._editing, self._name, follow=follow)

    async def _show(self, view: str) -> None:
        editing, self._view = self._editing, view
        switches(self._tabs, ["Builder", "Document"], view, self._show)
        plugins = await editing.api.every("/plugins")
        uploads = {"source": [each["path"] for each in await editing.api.every("/uploads")]}
        with self._place.clear():
            if view == "Document":
                self._name_field()
                await document_editor(editing)
                return
            try:
                data = editing.draft.data
            except ApiError as refusal:
                self._name_field()
                note(f"{refusal}\nMend it under Document.")
                return
            with box("workbench"):
                with box("stack"):
                    with card():
                        self._name_field()
                        for key in "source", "destination":
                            end_field(
                                editing, key, plugins, uploads.get(key, []), self._selection.show
                            )
                        self._way(data)
                    self._selection.draw_picker()
                    plan.follow(editing)
                with box("stack"):
                    self._selection.draw_stream()
                    if self._templates and not data:
                        self._offer_templates()
        await self._selection.show()

    def _name_field(self) -> None:
        def renamed() -> None:
            made.error = None
            self._editing.rename(made.value)

        self._name = None
        if not self._editing.base:
            self._name = made = styled(ui.input("Name", value=self._editing.name))
            made.style("max-width: 480px").on_value_change(renamed)

    def _way(self, data: Json) -> None:
        def show() -> None:
            control.props["hint"] = _WAYS[control.value][1] or None
            following.set_visibility("replication" in _WAYS[control.value][0])

        async def use() -> None:
            values = {"replication": None, "new_files": None} | _WAYS[control.value][0]
            if values["new_files"] and self._editing.draft.awaits_streams:
                values["streams"] = None
            self._editing.change(self._editing.draft.with_keys(values))
            show()
            await self._selection.show()

        now = (label for label, (keys, _) in _WAYS.items() if any(map(data.get, keys)))
        control = styled(ui.select([*_WAYS], label="Copy", value=next(now, next(iter(_WAYS)))))
        control.props("options-dense").on_value_change(with_error_notice(use))
        following = button("Save and follow", partial(self._save, follow=True), "sync")
        show()

    def _offer_templates(self) -> None:
        with card("Or start from a template").classes("templates"):
            for each in self._templates:
                with box():
                    ui.link(each["name"], f"/new?{urlencode({'template': each['name']})}")
                    text(each["description"], "muted small")
