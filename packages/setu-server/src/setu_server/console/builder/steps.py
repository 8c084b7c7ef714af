"""A stream's steps as a graph, and the rows after each."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from setu_server.console.builder.draft import DEFAULTS, Draft, Place
from setu_server.console.builder.editing import Editing
from setu_server.console.builder.ends import end_label
from setu_server.console.client import ApiError, Json, url_path
from setu_server.console.fields import Context
from setu_server.console.forms import form_dialog
from setu_server.console.graphs import node
from setu_server.console.tables import data_table
from setu_server.console.widgets import box, button, icon_button, note, palette, text

_ROWS = 20
_SHOW_CHOSEN = """requestAnimationFrame(() => {
    const graph = document.querySelector(".graph");
    const chosen = graph?.querySelector("[aria-current]")?.getBoundingClientRect();
    const hidden = chosen && chosen.right + 48 - graph.getBoundingClientRect().right;
    if (hidden > 0) graph.scrollLeft += hidden;
})"""


class StepsPanel:
    def __init__(self, editing: Editing, owner: Place, stream: str | None, known: Json) -> None:
        """`stream` is the one to preview, and `known` what discovery found out about it."""
        self._editing, self._owner, self._stream, self._known = editing, owner, stream, known
        self._stages: list[Json] = []
        self._refusal: ApiError | None = None
        self._chosen, self._latest = -1, object()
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
        streams = [self._stream] if self._stream else []
        asked = self._editing.request(draft) | {"rows": _ROWS, "streams": streams}
        try:
            found = await self._editing.api.post("/preview", **asked)
        except ApiError as refusal:
            return [], refusal
        return next((each["stages"] for each in found["streams"]), []), None

    def _leading(self) -> int:
        """The stages before its own steps: the read, shorthands, masks and the defaults' steps."""
        draft = self._editing.draft
        given = draft.settings(DEFAULTS) | draft.settings(self._owner)
        shorthands = [
            given.get(key) not in (None, []) for key in ("where", "limit", "select", "names")
        ]
        inherited = [] if self._owner == DEFAULTS else draft.steps(DEFAULTS)
        return 1 + sum(shorthands) + bool(draft.data.get("mask")) + len(inherited)

    def _draw(self) -> None:
        draft, stages = self._editing.draft, self._stages
        kinds = [_split(each)[0] for each in draft.steps(self._owner)]
        shown = [each["stage"] for each in stages]
        before = shown[: self._leading()] or ["read"]
        names = [*before, *kinds, *shown[len(before) + len(kinds) :]]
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
                        name if index else self._stream or "Every stream",
                        len(stage["rows"]) if stage else None,
                        len(stage.get("rejects", ())),
                        choose=partial(choose, index),
                        chosen=index == chosen,
                        wrong=bool(self._problems(self._refusal, index - len(before))),
                    )
                label = end_label(draft.data.get("destination")) or "Not chosen"
                node("Destination", label, len(stages[-1]["rows"]) if stages else None)
            with box("line"):
                with box("lead"):
                    text(f"After {names[chosen]}" if chosen else "As read", tag="h2")
                    text(f"Of the first {_ROWS} source rows", "muted small")
                with box("line"):
                    self._actions(chosen - len(before), len(kinds), len(before))
            if self._refusal:
                note(self._refusal)
            elif stages:
                self._rows(chosen)
        self._place.client.run_javascript(_SHOW_CHOSEN)

    def _actions(self, index: int, count: int, first: int) -> None:
        async def rearrange(edit: Callable[[list[Any]], object], then: int, lost: str = "") -> None:
            self._editing.change(self._editing.draft.with_steps(self._owner, edit), lost)
            self._chosen = first + then
            await self.preview()

        def move(to: int) -> Awaitable[None]:
            return rearrange(lambda steps: steps.insert(to, steps.pop(index)), to)

        async def add() -> None:
            plugins = await self._editing.api.every("/plugins", role="operator")
            where = min(max(index + 1, 0), count)
            palette(
                "Add a step", plugins, lambda each: self._form(each["kind"], None, where, first)
            )

        if 0 <= index < count:
            kind, options = _split(self._editing.draft.steps(self._owner)[index])
            icon_button("west", "Move earlier", partial(move, index - 1)).set_enabled(index > 0)
            icon_button("east", "Move later", partial(move, index + 1)).set_enabled(
                index + 1 < count
            )
            remove = partial(
                rearrange,
                lambda steps: steps.pop(index),
                index - 1,
                f"The {kind} step was taken out.",
            )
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

            draft = editing.draft.with_steps(self._owner, edit)
            stages, refusal = await self._try(draft)
            if own := self._problems(refusal, index):
                raise ApiError(422, "", own)
            editing.change(draft)
            self._stages, self._refusal, self._latest = stages, refusal, object()
            self._chosen = first + index
            self._draw()

        context = Context(plugin["options"], [*editing.connections], columns)
        about = plugin["display_name"], plugin["description"], plugin["options"]
        form_dialog(*about, "Apply", apply, options or _first_row(plugin["options"]), context)

    def _problems(self, refusal: ApiError | None, index: int) -> list[Json]:
        """Those of one step, each with its place inside the step's options."""
        step = [*self._owner, "steps", index]
        problems = refusal.problems if refusal else ()
        return [
            each | {"where": each["where"][len(step) + 1 :]}
            for each in problems
            if each["where"][: len(step)] == step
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


def _first_row(schema: Json) -> Json:
    """A form that begins with a mapping has a blank row to type into."""
    name, form = next(iter(schema.get("properties", {}).items()), ("", dict[str, Any]()))
    return {name: {"": None}} if form.get("additionalProperties") else {}
