"""One input for each kind of JSON Schema. None of them knows any plugin."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from nicegui import ui

from setu import parse_scalar
from setu_server.console.client import Json
from setu_server.console.widgets import box, sentence, text

Where = Sequence[str | int]

_LOOK = "outlined dense stack-label hide-bottom-space no-error-icon"
# What was typed into a list counts when the focus leaves, even without Enter.
_TYPED = "e => e.target.value && !e.relatedTarget?.closest('.q-menu') && emit(e.target.value)"
# Unless the arrows have chosen an option, Enter is not left to Quasar, which would take the text.
_ENTERED = """e => {
    if (!e.target.value || e.target.getAttribute("aria-activedescendant")) return;
    e.stopPropagation();
    e.preventDefault();
    emit([e.target.value, e.shiftKey]);
}"""


class Field(Protocol):
    def read(self) -> Any:
        """None if it was left blank."""

    def mark(self, where: Where, message: str | None) -> bool:
        """Show an error at `where` inside it, and say whether it could. None clears them all."""


@dataclass(frozen=True)
class Context:
    root: Json
    """The schema that holds `$defs`."""
    connections: Sequence[str] = ()
    columns: Sequence[str] = ()
    changed: Callable[[], object] = lambda: None
    """Called when any value in the form is changed."""

    def forms(self, schema: Any) -> Iterator[Json]:
        """The alternatives but null and `${NAME}`, each with the marks around it."""
        if not isinstance(schema, Mapping):
            yield {}
            return
        inner = schema.get("anyOf") or schema.get("oneOf")
        if "$ref" in schema:
            inner = [self.root["$defs"][schema["$ref"].rpartition("/")[2]]]
        elif isinstance(schema.get("type"), list):
            inner = [{"type": each} for each in schema["type"]]
        own = {k: v for k, v in schema.items() if k not in ("$ref", "anyOf", "oneOf")}
        if inner:
            yield from (own | form for each in inner for form in self.forms(each))
        elif own.get("type") != "null" and not own.get("pattern", "").startswith(r"\$"):
            yield own


def styled(control: Any, hint: str = "") -> Any:
    control.props(_LOOK)
    if hint:
        control.props["hint"] = hint
    return control


def choice(
    label: str, options: Sequence[Any], value: Any, *, free: bool = False, many: bool = False
) -> ui.select:
    """With `free`, typing searches. Text with no match, or Shift+Enter, is taken as typed."""
    known = list(dict.fromkeys([*options, *(value or [] if many else [value])]))
    with box() as around:
        made = ui.select(
            [each for each in known if each is not None],
            label=label or None,
            value=value,
            multiple=many,
            clearable=not many,
            with_input=free,
            new_value_mode="add-unique" if free else None,
        )

    def take(typed: str, literally: bool = False) -> None:
        if not literally and typed not in made.options:
            typed = _best_match(typed, [each for each in options if isinstance(each, str)])
        made.set_options(list(dict.fromkeys([*made.options, typed])))
        made.value = list(dict.fromkeys([*made.value, typed])) if many else typed
        made.run_method("updateInputValue", "" if many else typed, True)
        made.run_method("hidePopup")

    if free:
        around.on("focusout", lambda event: take(str(event.args)), js_handler=_TYPED)
        around.on("keydown.enter.capture", lambda event: take(*event.args), js_handler=_ENTERED)
        if many:  # or the search that found one would add another on leaving
            made.on_value_change(lambda: made.run_method("updateInputValue", "", True))
    styled(made).props("options-dense input-debounce=0 behavior=menu" + " use-chips" * many)
    return made


def _best_match(typed: str, options: Sequence[str]) -> str:
    """The option that it spells but for case, or else the first that the list shows for it."""
    found = [each for each in options if typed.casefold() in each.casefold()]
    return min(found, key=lambda each: len(each) != len(typed), default=typed)


class ValueField:
    """Text, a secret, a number, a switch, a choice, or a list of words."""

    def __init__(
        self, label: str, forms: list[Json], value: Any, context: Context, hint: str = ""
    ) -> None:
        def marked(mark: str) -> bool:
            return any(form.get(mark) for form in forms)

        self._many = forms[0].get("type") == "array"
        kinds = list(context.forms(forms[0].get("items"))) if self._many else forms
        self._types = {form.get("type") for form in kinds}
        self._first = value
        choices = [
            each for f in kinds for each in f.get("enum", [f["const"]] if "const" in f else [])
        ]
        self.control: Any
        if self._many:
            words = [value] if isinstance(value, str) else list(map(_as_text, value or []))
            names = forms[0].get("examples", context.columns if self._types == {"string"} else [])
            self.control = choice(label, choices or names, words, free=not choices, many=True)
        elif marked("x-setu-connection"):
            self.control = choice(label, context.connections, _as_text(value) or None, free=True)
        elif choices or self._types == {"boolean"}:
            self.control = choice(label, choices or ["true", "false"], _as_text(value) or None)
        elif forms[0].get("examples") and not marked("x-setu-secret"):
            examples = list(map(_as_text, forms[0]["examples"]))
            self.control = choice(label, examples, _as_text(value) or None, free=True)
        elif marked("x-setu-secret"):
            self.control = ui.input(
                label, value=_as_text(value), password=True, password_toggle_button=True
            )
            self.control.props("autocomplete=new-password")
        elif marked("x-setu-sql") or "\n" in _as_text(value):
            self.control = (
                ui.textarea(label, value=_as_text(value)).props("autogrow").classes("mono")
            )
        else:
            self.control = ui.input(label, value=_as_text(value))
        if (default := forms[0].get("default")) not in (None, "", [], {}):
            off = default is False and self._types != {"boolean"}
            hint = f"{hint} Default: {'off' if off else _as_text(default)}".strip()
        styled(self.control, hint).props("spellcheck=false")
        self.control.on_value_change(lambda: self.mark((), None)).on_value_change(context.changed)

    def read(self) -> Any:
        typed = self.control.value
        if self._many:
            first = self._first if isinstance(self._first, list) else []
            kept = {_as_text(each): each for each in first}
            return [kept.get(each, self._parsed(each)) for each in typed] or None
        if (typed or "") == _as_text(self._first):
            return self._first
        return self._parsed(typed) if typed else None

    def _parsed(self, typed: Any) -> Any:
        if self._types == {"string"} or not isinstance(typed, str):
            return typed
        if self._types & {None, "object"} and typed.startswith(("{", "[")):
            with suppress(ValueError):
                return json.loads(typed)
        return typed if (value := parse_scalar(typed.strip())) is None else value

    def mark(self, where: Where, message: str | None) -> bool:
        self.control.error = message and sentence(message)
        return True


class FieldGroup:
    """A titled group of inputs, with a line for an error about the whole."""

    def __init__(self, label: str, hint: str) -> None:
        with box("stack close", "fieldset") as group:
            if label:
                group.props["aria-label"] = label
                with box():
                    text(label, tag="h3")
                    text(hint, "muted small")
            self.place = box("stack close")
            self.error = text("", "reason").props("role=alert")
            self.error.set_visibility(False)
        self.group = group

    def complain(self, message: str | None) -> bool:
        self.error.set_text(sentence(message or "")).set_visibility(bool(message))
        return True


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
