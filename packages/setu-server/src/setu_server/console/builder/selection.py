"""Which streams are copied, and which of them is on show."""

from __future__ import annotations

from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.builder import dialogs
from setu_server.console.builder.draft import DEFAULTS, Place
from setu_server.console.builder.editing import Editing
from setu_server.console.builder.steps import StepsPanel
from setu_server.console.builder.streams import stream_settings
from setu_server.console.client import ApiError, Json, url_path
from setu_server.console.fields import choice
from setu_server.console.widgets import (
    box,
    button,
    card,
    empty,
    note,
    switches,
    text,
    with_error_notice,
)

_ALL = "*"


class Selection:
    def __init__(self, editing: Editing) -> None:
        self._editing, self._shown, self._latest = editing, "", object()
        self._found: list[Json] = []
        self._removed: dict[str, Json] = {}
        """The settings of streams that were taken out, for if they are chosen again."""
        self._takes_only_stream = "source" in editing.api.given

    def draw_picker(self) -> None:
        self._picker = box("stack")

    def draw_stream(self) -> None:
        self._stream = card()

    async def show(self) -> None:
        editing, source = self._editing, self._editing.draft.data.get("source")
        self._latest = asked = object()
        self._picker.clear()
        with self._stream.clear():
            if not source:
                about = "Its tables or files then appear here, with a preview of their rows."
                empty("table_chart", "Choose a source", about)
                return
            text("Asking the source for its streams…", "muted")
        found, refusal = [], None
        try:
            if not editing.draft.data.get("new_files"):  # its files together make one stream
                found = await editing.api.every("/discover", {"connection": source})
        except ApiError as error:
            refusal = error
        if asked is not self._latest:
            return
        self._found = found
        if self._takes_only_stream and len(found) == 1 and editing.draft.awaits_streams:
            editing.change(editing.draft.with_keys({"streams": {found[0]["stream"]: {}}}))
        self._takes_only_stream = False
        with self._picker, card().classes("selection"):
            if refusal:
                note(refusal, "warn" if editing.draft.streams else "bad")
            self._controls()
        await self._show_stream(self._shown)

    async def open_setting(self, key: str) -> None:
        """The dialog that has this key of the document."""
        editing, root = self._editing, await self._editing.api.get("/schema")
        if key in ("subset", "mask"):
            await (dialogs.subset if key == "subset" else dialogs.masks)(editing, self._found)
        elif key in root["$defs"]["StreamSettings"]["properties"]:
            known = self._sample(self._shown, []) if self._shown else {}
            await dialogs.stream_settings(editing, self._place, known, key)
        elif key == "schedule":
            await dialogs.schedule(editing)
        elif key in root["properties"]:
            await dialogs.settings(editing, key)

    @property
    def _place(self) -> Place:
        return ("streams", self._shown) if self._shown else DEFAULTS

    def _controls(self) -> None:
        editing = self._editing

        def state() -> tuple[list[str], bool]:
            chosen = editing.draft.streams
            is_all = _ALL in chosen or not (chosen or editing.draft.awaits_streams)
            return [name for name in chosen if name != _ALL], is_all

        async def use() -> None:
            if (picker.value, every.value) == (before := state()):
                return
            # The first stream that is picked narrows "all" down to it.
            narrowed = before == ([], True) and _ALL not in editing.draft.streams
            self._choose(picker.value, every.value and not narrowed)
            every.value = state()[1]
            picker.run_method("hidePopup")
            added = [name for name in picker.value if name not in before[0]]
            await self._show_stream(added[-1] if added else self._shown)

        names = [each["stream"] for each in self._found]
        picker = choice("Streams", names, state()[0], free=True, many=True)
        every = ui.checkbox("All streams, also new ones", value=state()[1])
        for control in picker, every.props("dense"):
            control.on_value_change(with_error_notice(use))
        with box("line"):
            for key, label, ask in (
                ("subset", "Subset", partial(dialogs.subset, editing, self._found)),
                ("mask", "Masks", partial(dialogs.masks, editing, self._found)),
                ("defaults", "Defaults", partial(dialogs.stream_settings, editing, DEFAULTS, {})),
            ):
                given = editing.draft.data.get(key)
                number = len(given) if isinstance(given, dict | list) else int(bool(given))
                button(label + f" ({number})" * bool(number), ask)

    def _choose(self, names: list[str], is_all: bool) -> None:
        draft, names = self._editing.draft, [*names, *[_ALL] * is_all]
        gone = {name: each for name, each in draft.streams.items() if name not in names}
        self._removed |= gone
        written = given if isinstance(given := draft.data.get("streams"), dict) else draft.streams
        streams = {name: each for name, each in written.items() if name in names}
        streams |= {name: self._removed.get(name, {}) for name in names if name not in streams}
        steps = sum(len(draft.steps(("streams", name))) for name in gone)
        lost = f", with {counted(steps, 'step')}" if steps else ""
        self._editing.change(
            draft.with_keys({"streams": None if streams == {_ALL: {}} else streams}),
            f"{', '.join(gone)} was taken out{lost}." if gone.keys() - {_ALL} or steps else "",
        )

    async def _show_stream(self, name: str) -> None:
        editing, modes = self._editing, await self._modes()
        chosen = [each for each in editing.draft.streams if not each.startswith("!")]
        self._shown = name if name in chosen else next(iter(chosen), "")
        place, known = self._place, self._sample(self._shown or _ALL, chosen)
        with self._stream.clear():
            if editing.draft.awaits_streams:
                empty("checklist", "Choose what to copy", "Pick streams, or tick All streams.")
                return
            if chosen[1:]:
                switches(box("tabs"), chosen, self._shown, self._show_stream)
            is_one = bool(self._shown) and _ALL not in self._shown
            if not is_one and known:
                text(f"For all of these streams. {known['stream']} is the example.", "muted small")
            stream_settings(editing, place, known if is_one else {}, modes, lambda: panel.preview())
            panel = StepsPanel(
                editing, place, self._shown if is_one else known.get("stream"), known
            )
        await panel.preview()

    def _sample(self, selector: str, chosen: list[str]) -> Json:
        """What discovery found out about the stream, or about one that a wildcard stands for."""
        for each in self._found:
            names = {each["stream"], each["name"]}
            by_wildcard = any(fnmatchcase(n, selector) for n in names) and names.isdisjoint(chosen)
            if selector in names or by_wildcard:
                return each
        return {}

    async def _modes(self) -> list[str]:
        """Those of the destination; none if that is not known."""
        end = self._editing.draft.data.get("destination")
        kind = end.get("kind") if isinstance(end, dict) else self._editing.connections.get(str(end))
        with suppress(ApiError):
            return list((await self._editing.api.get(url_path("plugins", "sink", kind)))["modes"])
        return []
