"""The builder's page: name, ends, streams and settings; and saving."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from nicegui import ui

from setu_pipelines.host import NAME
from setu_server.console.builder.draft import Draft
from setu_server.console.builder.editor import document_editor
from setu_server.console.builder.streams import StreamPanel
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.fields import Context, choice, styled
from setu_server.console.forms import form_dialog
from setu_server.console.pages.connections import add_connection
from setu_server.console.widgets import (
    box,
    button,
    card,
    empty,
    heading,
    icon_button,
    link_button,
    note,
    text,
    with_error_notice,
)

_ELSEWHERE = (
    "version",
    "name",
    "source",
    "destination",
    "streams",
    "defaults",
    "schedule",
    "$schema",
)
_MODES = "append", "overwrite", "upsert", "merge", "scd2"
_NAME_RULE = "Give it a name: letters, digits, spaces, dots and dashes"


async def new_pipeline(api: ApiClient) -> None:
    templates = {each["name"]: each for each in await api.every("/templates")}
    chosen = templates.get(api.given.get("template", ""), {})
    builder = _Builder(api, chosen.get("name", ""), 0, chosen.get("document", ""))
    await builder.open([] if chosen else list(templates.values()))


async def edit_pipeline(api: ApiClient) -> None:
    found = written = await api.get(url_path("pipelines", api.given["name"]))
    if version := api.given.get("version"):
        written = await api.get(url_path("pipelines", found["name"], "versions", version))
    await _Builder(api, found["name"], found["version"], written["text"]).open([])


class _Builder:
    def __init__(self, api: ApiClient, name: str, base: int, written: str) -> None:
        self.api, self._base, self._given_name = api, base, name
        self._draft, self._client = Draft(written), ui.context.client
        self.connections: Sequence[str] = ()
        self._kinds: dict[str, str] = {}
        self._view, self._stream = "Builder", ""

    @property
    def draft(self) -> Draft:
        return self._draft

    @draft.setter
    def draft(self, draft: Draft) -> None:
        self._draft = draft
        self._client.run_javascript("onbeforeunload = (event) => event.preventDefault()")

    def request(self, draft: Draft) -> Json:
        return {"text": draft.text, "name": self._given_name if self._base else None}

    async def open(self, templates: Sequence[Json]) -> None:
        title = f"Edit {self._given_name}" if self._base else "New pipeline"
        about = (
            f"Version {self._base}" if self._base else "Choose what to copy, and see the result."
        )
        with heading(title, about):
            button("Schedule", partial(self._settings, "schedule"), "schedule")
            button("Settings", partial(self._settings, None), "tune")
            button("Check", self._check, "fact_check")
            button("Save", self._save, "check", "primary save")
        self._outcome = box("stack")
        self._name = styled(ui.input("Name", value=self._given_name)).style("max-width: 360px")
        self._name.set_visibility(not self._base)
        self._tabs, self._place = box("tabs"), box("stack")
        if templates:
            with box("line") as offer:
                text("Or start from a template:", "muted")
                for each in templates:
                    link = ui.link(each["name"], f"/new?template={url_path(each['name'])[1:]}")
                    link.props["title"] = each["description"]
            self._place.on("click", lambda: offer.set_visibility(False), [])
        await self._read_connections()
        ui.timer(0, with_error_notice(partial(self._show, "Builder")), once=True)

    async def _read_connections(self) -> None:
        self._kinds = {each["name"]: each["kind"] for each in await self.api.every("/connections")}
        self.connections = list(self._kinds)

    async def _show(self, view: str) -> None:
        self._view = view
        _switches(self._tabs, ["Builder", "Document"], view, self._show)
        self._place.clear()
        with self._place:
            if view == "Document":
                await document_editor(
                    self.api,
                    self.draft.text,
                    lambda: self.request(self.draft)["name"],
                    lambda typed: setattr(self, "draft", Draft(typed)),
                )
                return
            try:
                ends = {key: self.draft.data.get(key) for key in ("source", "destination")}
            except ApiError as refusal:
                note(f"{refusal}\nMend it under Document.")
                return
            with card(), box("columns"):
                for key, value in ends.items():
                    self._end(key, value)
            self._streams = card()
        await self._show_streams()

    def _end(self, key: str, value: Any) -> None:
        async def use(chosen: str | None) -> None:
            self.draft = self.draft.with_keys({key: chosen or None})
            await self._show_streams()

        async def added(name: str) -> None:
            await self._read_connections()
            control.set_options([*self.connections], value=name)

        shown = value if isinstance(value, str | None) else json.dumps(value)
        with box("line top"):
            with box("grow"):
                control = choice(key.capitalize(), self.connections, shown, free=True)
            styled(control, "A connection; or a path or URL with no secret.")
            control.props("readonly" * (shown != value))
            control.on_value_change(with_error_notice(lambda: use(control.value)))
            if self.api.may("admin"):
                add = partial(add_connection, self.api, added)
                icon_button("add", f"New connection as the {key}", add)

    async def _show_streams(self) -> None:
        place, source = self._streams, self.draft.data.get("source")
        place.clear()
        with place:
            if not source:
                about = "Its tables or files then appear here, with a preview of their rows."
                empty("table_chart", "Choose a source", about)
                return
            waiting = text("Asking the source for its streams…", "muted")
        found, refusal = [], None
        try:
            found = await self.api.every("/discover", {"connection": source})
        except ApiError as error:
            refusal = error
        if waiting.is_deleted:
            return
        known = {each["name"]: each for each in found} | {each["stream"]: each for each in found}
        place.clear()
        with place:
            if refusal:
                note(refusal, "warn" if self.draft.streams else "bad")
            names = [each["stream"] for each in found]
            picker = choice("Streams", names, list(self.draft.streams), free=True, many=True)
            styled(picker, "With none chosen, every stream is copied as it is.")
            switches, inner = box("tabs"), box("stack")

        async def pick() -> None:
            self.draft = self.draft.with_streams(picker.value)
            picker.run_method("hidePopup")
            await show(picker.value[-1] if picker.value else "")

        async def show(name: str) -> None:
            chosen = list(self.draft.streams)
            self._stream = name if name in chosen else next(iter(chosen), "")
            _switches(switches, chosen, self._stream, show)
            switches.set_visibility(len(chosen) > 1)
            modes = await self._modes()
            inner.clear()
            if self._stream:
                with inner:
                    panel = StreamPanel(self, self._stream, known.get(self._stream, {}), modes)
                await panel.preview()

        picker.on_value_change(with_error_notice(pick))
        await show(self._stream)

    async def _modes(self) -> Sequence[str]:
        end = self.draft.data.get("destination")
        kind = end.get("kind") if isinstance(end, dict) else self._kinds.get(str(end))
        with suppress(ApiError):
            return list((await self.api.get(url_path("plugins", "sink", kind)))["modes"])
        return _MODES

    async def _settings(self, only: str | None) -> None:
        """The form of one top-level key, or of those that have no other place."""
        root, data = await self.api.get("/schema"), self.draft.data
        context = Context(root, self.connections)
        keys = {key: form for key, form in root["properties"].items() if key not in _ELSEWHERE}
        keys["rejects"] = {"x-setu-connection": True, "description": keys["rejects"]["description"]}
        schema = next(context.forms(root["properties"][only])) if only else {"properties": keys}

        async def apply(values: Json) -> None:
            changes = {only: values or None} if only else dict.fromkeys(keys) | values
            draft = self.draft.with_keys(changes)
            try:
                await self.api.post("/validate", **self.request(draft), offline=True)
            except ApiError as refusal:
                own = [each for each in refusal.problems if set(each["where"][:1]) & changes.keys()]
                if own:
                    placed = [each | {"where": each["where"][bool(only) :]} for each in own]
                    raise ApiError(422, "", placed) from None
            self.draft = draft
            await self._show(self._view)

        given = data.get(only) if only else {key: data[key] for key in keys if key in data}
        about = "Leave everything blank to run it only by hand." if only else ""
        form_dialog(
            (only or "settings").capitalize(), about, schema, "Apply", apply, given, context
        )

    def _tell(self, message: object, tone: str = "bad") -> None:
        self._outcome.clear()
        with self._outcome:
            note(message, tone)

    async def _check(self) -> None:
        try:
            plans = (await self.api.post("/validate", **self.request(self.draft)))["streams"]
        except ApiError as refusal:
            self._tell(refusal)
            return
        lines = ["Ready to run."]
        for plan in plans:
            lines += ["{stream} → {target}: {mode}, {guarantee}".format(**plan), *plan["notices"]]
        self._tell("\n".join(lines), "good")

    async def _save(self, base: int | None = None) -> None:
        name = self._name.value.strip()
        self._name.error = None if re.fullmatch(NAME, name) else _NAME_RULE
        if self._name.error:
            return
        edit = {"text": self.draft.text, "base": self._base if base is None else base}
        try:
            await self.api.call("PUT", url_path("pipelines", name), edit)
        except ApiError as refusal:
            if refusal.status != 409:
                self._tell(refusal)
            elif self._base:
                await self._conflict(name)
            else:
                self._name.error = "A pipeline already has this name; choose another"
            return
        ui.run_javascript("onbeforeunload = null")
        ui.navigate.to(url_path("pipelines", name))

    async def _conflict(self, name: str) -> None:
        theirs = await self.api.get(url_path("pipelines", name))
        version = theirs["version"]
        self._tell(f"Someone else has saved version {version}. Your edit is still here.", "warn")
        with self._outcome:
            text(theirs["text"], "mono", "pre")
            with box("line"):
                button(f"Save mine over version {version}", partial(self._save, version))
                link_button("Start again from theirs", url_path("edit", name))


def _switches(place: ui.element, labels: Sequence[str], current: str, show: Any) -> None:
    place.clear()
    with place:
        for label in labels:
            made = text(label, tag="button").props("aria-current=true" * (label == current))
            made.on("click", with_error_notice(partial(show, label)))
