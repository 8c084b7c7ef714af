"""A form from a JSON Schema. It keeps what was typed, and shows each error beside its field."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from nicegui import ui

from setu_server.console.client import ApiError, Json
from setu_server.console.fields import Context, Field, FieldGroup, ValueField, Where, choice, styled
from setu_server.console.widgets import box, button, dialog, dialog_buttons, icon_button, note, text

_UNFOLDED = 6
_REVEAL = """setTimeout(() => document.querySelector(".q-dialog :is(.q-field--error, .note)")
    ?.scrollIntoView({block: "nearest"}), 100)"""
_CAPITALS = re.compile(r"(?i)\b(url|json|id|mib|api|sql)\b")


def field(label: str, schema: Any, value: Any, context: Context, hint: str = "") -> Field:
    forms = list(context.forms(schema)) or [{}]
    if not any(form.get("x-setu-connection") for form in forms):
        if "discriminator" in forms[0]:
            return _UnionField(label, forms, value, context, hint)
        objects = [form for form in forms if form.get("type") == "object"]
        others = [form for form in forms if form not in objects]
        if objects and others:
            return _ShortOrDetailedField(label, (others, objects), value, context, hint)
        if objects and "properties" in objects[0]:
            return _ObjectField(label, objects[0], value, context, hint)
        items = list(context.forms(forms[0].get("items")))
        long = any(each.get("x-setu-sql") or each.get("type") == "object" for each in items)
        if objects or long:
            return _RepeatedField(label, (objects or forms)[0], value, context, hint)
    return ValueField(label, forms, value, context, hint)


class _ObjectField(FieldGroup):
    """An object with named options. In a long one, those not in use are folded away."""

    def __init__(
        self, label: str, form: Json, value: Any, context: Context, hint: str = ""
    ) -> None:
        super().__init__(label, hint)
        given, members = value if isinstance(value, Mapping) else {}, form.get("properties", {})
        self._others = {key: each for key, each in given.items() if key not in members}
        self.fields: dict[str, Field] = {}
        required = form.get("required", [])
        names = sorted(members, key=lambda name: name not in required)
        upfront = [name for name in names if name in required or name in given]
        upfront = names if len(names) <= _UNFOLDED else upfront or names[:3]
        self._folded = [name for name in names if name not in upfront]

        def draw(name: str) -> None:
            title = _CAPITALS.sub(lambda word: word[0].upper(), name.replace("_", " ").capitalize())
            about = " ".join(members[name].get("description", "").replace("`", "").split())
            title += " *" * (name in required)
            self.fields[name] = field(title, members[name], given.get(name), context, about)

        with self.place.classes(remove="close" * (not label)):
            for name in upfront:
                draw(name)
            if self._folded:
                with box(tag="details") as self._more:
                    text(f"{len(self._folded)} more options", tag="summary")
                    with box("stack"):
                        for name in self._folded:
                            draw(name)

    def read(self) -> Any:
        values = {name: each.read() for name, each in self.fields.items()}
        return {
            name: each for name, each in values.items() if each is not None
        } | self._others or None

    def mark(self, where: Where, message: str | None) -> bool:
        if message is None:
            for each in self.fields.values():
                each.mark((), None)
        elif name := next((key for key in where if key in self.fields), None):
            if name in self._folded:
                self._more.props("open")
            return self.fields[str(name)].mark(where[where.index(name) + 1 :], message)
        return self.complain(message)


class _RepeatedField(FieldGroup):
    """A mapping with free keys, or a list of long items."""

    def __init__(self, label: str, form: Json, value: Any, context: Context, hint: str) -> None:
        super().__init__(label, hint)
        self._keyed, self._context = form.get("type") == "object", context
        self._schema = form.get("additionalProperties" if self._keyed else "items")
        self._rows: list[tuple[ui.input, Field]] = []
        given = value.items() if isinstance(value, Mapping) else [("", v) for v in value or []]
        for key, item in given or [("", None)] * label.endswith("*"):
            self._add(key, item)
        with self.group, box():
            add = button("Add", partial(self._add, "", None), "add", "quiet")
            add.props["aria-label"] = f"Add to {label.rstrip(' *')}"

    def _add(self, key: str, value: Any) -> None:
        def remove() -> None:
            self._rows.remove(entry)
            row.delete()

        with self.place, box("line top") as row:
            name = styled(ui.input("Name", value=key, autocomplete=list(self._context.columns)))
            name.style("width: 32%").set_visibility(self._keyed)
            with box("grow"):
                entry = name, field("Value", self._schema, value, self._context)
            icon_button("close", "Remove", remove)
        self._rows.append(entry)

    def read(self) -> Any:
        pairs = [(name.value, each.read()) for name, each in self._rows]
        if self._keyed:
            return {key: value for key, value in pairs if key or value is not None} or None
        return [value for _, value in pairs if value is not None] or None

    def mark(self, where: Where, message: str | None) -> bool:
        for index, (name, each) in enumerate(self._rows):
            if message is None:
                each.mark((), None)
            elif where and where[0] == (name.value if self._keyed else index):
                return each.mark(where[1:], message)
        return self.complain(message)


class _ShortOrDetailedField:
    """A value with a short form and a detailed one."""

    def __init__(
        self, label: str, forms: tuple[list[Json], ...], value: Any, context: Context, hint: str
    ) -> None:
        self._detailed = isinstance(value, Mapping)
        self._places, self._fields = [], []
        with box("line top"):
            for detailed, some in enumerate(forms):
                with box("grow") as place:
                    own = value if detailed == self._detailed else None
                    self._fields.append(field(label, {"anyOf": some}, own, context, hint))
                self._places.append(place.set_visibility(detailed == self._detailed))
            icon_button("tune", "Switch between the short and the detailed form", self._switch)

    def _switch(self) -> None:
        self._detailed = not self._detailed
        for place in self._places:
            place.set_visibility(not place.visible)

    def read(self) -> Any:
        return self._fields[self._detailed].read()

    def mark(self, where: Where, message: str | None) -> bool:
        return self._fields[self._detailed].mark(where, message)


class _UnionField(FieldGroup):
    """One of several objects, told apart by a key."""

    def __init__(
        self, label: str, forms: list[Json], value: Any, context: Context, hint: str
    ) -> None:
        super().__init__(label, hint)
        self._key, self._context = forms[0]["discriminator"]["propertyName"], context
        self._forms = {form["properties"][self._key]["const"]: form for form in forms}
        given = dict(value) if isinstance(value, Mapping) else {}
        with self.place:
            self._kind = choice(self._key.capitalize(), [*self._forms], given.pop(self._key, None))
            self._inner = box("stack")
        self._kind.on_value_change(lambda: self._draw({}))
        self._draw(given)

    def _draw(self, given: Json) -> None:
        form = self._forms.get(self._kind.value, {})
        members = {k: v for k, v in form.get("properties", {}).items() if k != self._key}
        self._inner.clear()
        with self._inner:
            self._members = _ObjectField("", form | {"properties": members}, given, self._context)
        self._members.group.classes("bare")

    def read(self) -> Any:
        return self._kind.value and {self._key: self._kind.value} | (self._members.read() or {})

    def mark(self, where: Where, message: str | None) -> bool:
        return self._members.mark(where, message)


class Form:
    def __init__(self, schema: Json, value: Any = None, context: Context | None = None) -> None:
        self._members = _ObjectField("", schema, value, context or Context(schema))
        self._members.group.classes("bare")
        self._outcome = box("stack")

    def read(self) -> Json:
        return self._members.read() or {}

    def tell(self, message: object = "", tone: str = "good") -> None:
        """Take away earlier errors and, if given, show this."""
        self._members.mark((), None)
        self._outcome.clear()
        if message:
            with self._outcome:
                note(message, tone)

    def refuse(self, refusal: ApiError, fallback: str | None = None) -> None:
        """A problem with no field of its own goes beside `fallback`, or else under the form."""
        fields, left = self._members.fields, []
        placed: dict[tuple[Any, ...], list[str]] = {}
        for problem in refusal.problems or [{"where": [], "message": str(refusal)}]:
            where = tuple(problem["where"] or [fallback])
            if where[0] in fields:
                placed.setdefault(where, []).append(
                    re.sub(r"^\S+ option \S+: ", "", problem["message"])
                )
            else:
                left.append(problem["message"])
        self.tell("\n".join(left), "bad")
        for where, messages in placed.items():
            self._members.mark(where, " ".join(messages))
        ui.run_javascript(_REVEAL)


def form_dialog(
    title: str,
    about: str,
    schema: Json,
    label: str,
    submit: Callable[[Json], Awaitable[Any]],
    value: Any = None,
    context: Context | None = None,
) -> None:
    """A dialog that stays open, as typed, for as long as `submit` raises an `ApiError`."""

    async def send() -> None:
        try:
            await submit(form.read())
        except ApiError as refusal:
            form.refuse(refusal)
        else:
            opened.close()

    with dialog(title, about) as opened:
        form = Form(schema, value, context)
        with dialog_buttons(opened):
            button(label, send, look="primary submit")
