"""One stream in the builder: how it is written, its steps as a graph, and the rows after each."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol

from nicegui import ui

from setu_server.console.builder.draft import Draft
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.fields import Context, choice, styled
from setu_server.console.forms import form_dialog
from setu_server.console.graphs import node
from setu_server.console.tables import data_table
from setu_server.console.widgets import (
    box,
    button,
    icon_button,
    note,
    palette,
    sentence,
    text,
    with_error_notice,
)

_ROWS = 20
_MODES = {
    None: "With a cursor, rows are upserted. Without, only an empty target is filled.",
    "append": "Adds rows. Without a cursor, every run adds them all again.",
    "overwrite": "Replaces all rows at once. Best for small tables.",
    "upsert": "Keeps one row for each key. Deletes do not carry over.",
    "merge": "Upserts, and deletes rows that have left the source.",
    "scd2": "Keeps every version of a row, with the time it was valid.",
}


class Editing(Protocol):
    api: ApiClient
    draft: Draft
    connections: Sequence[str]

    def request(self, draft: Draft) -> Json: ...


class StreamPanel:
    def __init__(self, editing: Editing, name: str, known: Json, modes: Sequence[str]) -> None:
        """`known` is what discovery found out about the stream, if anything."""
        self._editing, self._name, self._known = editing, name, known
        self._stages: list[Json] = []
        self._refusal: ApiError | None = None
        self._chosen, self._latest = -1, object()
        self._settings(modes)
        self._place = box("stack")
        with self._place:
            text("Reading the first rows…", "muted")

    async def preview(self) -> None:
        self._latest = asked = object()
        stages, refusal = await self._try(self._editing.draft)
        if asked is self._latest and not self._place.is_deleted:
            self._stages, self._refusal = stages, refusal
            self._draw()

    async def _try(self, draft: Draft) -> tuple[list[Json], ApiError | None]:
        asked = self._editing.request(draft) | {"rows": _ROWS, "streams": [self._name]}
        try:
            found = await self._editing.api.post("/preview", **asked)
        except ApiError as refusal:
            return [], refusal
        return found["streams"][0]["stages"], None

    def _settings(self, modes: Sequence[str]) -> None:
        given, known = self._editing.draft.streams[self._name], self._known
        defaults = self._editing.draft.data.get("defaults")
        defaults = defaults if isinstance(defaults, dict) else {}
        columns = [each["name"] for each in known.get("columns", ())]
        advice = {each["column"]: each["advice"] for each in known.get("cursors", ())}

        def hints() -> None:
            mode.props["hint"] = _MODES.get(mode.value or defaults.get("mode"), "")
            some = f"To read only new rows, try {' or '.join(list(advice)[:2])}."
            about = some if advice else "A column that grows, to read only new rows."
            cursor.props["hint"] = sentence(advice.get(cursor.value, about))

        def change(key: str, control: Any) -> None:
            values = {key: control.value or None}
            self._editing.draft = self._editing.draft.with_keys(values, self._name)
            hints()

        with box("columns").style("--least: 200px"):
            mode = choice("Mode", modes, given.get("mode"))
            cursor = choice("Cursor", [*advice, *columns], given.get("cursor"))
            keys = [keys] if isinstance(keys := given.get("key") or [], str) else keys
            key = choice("Key", columns, keys, free=True, many=True)
            own = ", ".join(known.get("key", ()))
            styled(key, f"By default the source's: {own}." if own else "What identifies a row.")
            to = ui.input("Target", value=str(given.get("to") or ""))
            styled(to, f"By default {known.get('name', 'its own name')}.")
        landing = ui.checkbox(
            "Its readers empty the target on purpose (landing table)",
            value=given.get("landing_table") is True,
        )
        controls = {"mode": mode, "cursor": cursor, "key": key, "to": to, "landing_table": landing}
        for name, control in controls.items():
            control.on_value_change(with_error_notice(partial(change, name, control)))
        hints()

    def _draw(self) -> None:
        draft, stages = self._editing.draft, self._stages
        kinds = [_split(each)[0] for each in draft.steps(self._name)]
        # Before a stream's own steps come the read, its shorthands and the defaults' steps.
        before = [each["stage"] for each in stages[: len(stages) - len(kinds)]] or ["read"]
        names = [*before, *kinds]
        chosen = self._chosen if 0 <= self._chosen < len(names) else len(names) - 1

        def choose(index: int) -> None:
            self._chosen = index
            self._draw()

        self._place.clear()
        with self._place:
            with box("graph"):
                for index, name in enumerate(names):
                    stage = stages[index] if stages else {}
                    node(
                        "Step" if index else "Source",
                        name if index else self._name,
                        len(stage["rows"]) if stage else None,
                        len(stage.get("rejects", ())),
                        choose=partial(choose, index),
                        chosen=index == chosen,
                        wrong=bool(self._problems(self._refusal, index - len(before))),
                    )
                end = draft.data.get("destination") or "Not chosen"
                label = end.get("kind") or end.get("connection") if isinstance(end, dict) else end
                node("Destination", str(label or "…"), len(stages[-1]["rows"]) if stages else None)
            with box("line"):
                with box("grow"):
                    text(f"After {names[chosen]}" if chosen else "As read", tag="h2")
                    text(f"From the first {_ROWS} source rows. Nothing is written.", "muted small")
                self._actions(chosen - len(before), len(kinds), len(before))
            if self._refusal:
                note(self._refusal)
            else:
                self._rows(chosen)

    def _actions(self, index: int, count: int, first: int) -> None:
        async def rearrange(edit: Callable[[list[Any]], object], then: int) -> None:
            self._editing.draft = self._editing.draft.with_steps(self._name, edit)
            self._chosen = first + then
            await self.preview()

        def move(to: int) -> Awaitable[None]:
            return rearrange(lambda steps: steps.insert(to, steps.pop(index)), to)

        async def add() -> None:
            plugins = await self._editing.api.every("/plugins", role="operator")
            where = max(index + 1, 0)
            palette(
                "Add a step", plugins, lambda each: self._form(each["kind"], None, where, first)
            )

        if index >= 0:
            kind, options = _split(self._editing.draft.steps(self._name)[index])
            icon_button("west", "Move earlier", partial(move, index - 1)).set_enabled(index > 0)
            icon_button("east", "Move later", partial(move, index + 1)).set_enabled(
                index + 1 < count
            )
            remove = partial(rearrange, lambda steps: steps.pop(index), index - 1)
            icon_button("delete", "Remove step", remove)
            button("Edit step", partial(self._form, kind, options, index, first), "edit")
        button("Add step", add, "add")

    async def _form(self, kind: str, options: Json | None, index: int, first: int) -> None:
        """With no `options`, a new step goes in at `index`."""
        editing = self._editing
        plugin = await editing.api.get(url_path("plugins", "operator", kind))
        shape = self._stages[first + index - 1] if self._stages else self._known
        columns = [each["name"] for each in shape.get("columns", ())]

        async def apply(values: Json) -> None:
            def edit(steps: list[Any]) -> None:
                if options is None:
                    steps.insert(index, {kind: values})
                else:
                    steps[index] = {kind: values}

            draft = editing.draft.with_steps(self._name, edit)
            stages, refusal = await self._try(draft)
            if own := self._problems(refusal, index):
                raise ApiError(422, "", own)
            editing.draft, self._stages, self._refusal = draft, stages, refusal
            self._chosen = first + index
            self._draw()

        context = Context(plugin["options"], editing.connections, columns)
        about = plugin["display_name"], plugin["description"], plugin["options"]
        form_dialog(*about, "Apply", apply, options, context)

    def _problems(self, refusal: ApiError | None, index: int) -> list[Json]:
        """Those of one step, each with its place inside the step's options."""
        step = ["streams", self._name, "steps", index]
        problems = refusal.problems if refusal else ()
        return [
            each | {"where": each["where"][5:]} for each in problems if each["where"][:4] == step
        ]

    def _rows(self, index: int) -> None:
        stage = self._stages[index]
        with box("stack"):
            if rejects := stage["rejects"]:
                data_table(list(dict.fromkeys(n for each in rejects for n in each["row"])), rejects)
            data_table(
                [each["name"] for each in stage["columns"]], [{"row": r} for r in stage["rows"]]
            )


def _split(step: Any) -> tuple[str, Json]:
    kind, options = next(iter(step.items()), ("", {})) if isinstance(step, dict) else (step, {})
    return str(kind), options if isinstance(options, dict) else {}
