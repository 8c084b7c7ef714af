"""A form from a JSON Schema. It keeps what was typed, and shows each error beside its field."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nicegui import ui

from setu_server.console.address import AddressField
from setu_server.console.client import ApiError, Json
from setu_server.console.fields import Context, Field, FieldGroup, ValueField, Where, choice, styled
from setu_server.console.remedies import help_text
from setu_server.console.widgets import box, button, dialog, dialog_buttons, icon_button, note, text

_UNFOLDED = 6
_REVEAL = """setTimeout(() => document.querySelector(".q-dialog :is(.q-field--error, .note)")
    ?.scrollIntoView({block: "nearest"}), 100)"""
_CAPITALS = re.compile(r"(?i)\b(url|json|id|mib|api|sql)\b")


def field(label: str, schema: Any, value: Any, context: Context, hint: str = "") -> Field:
    forms = list(context.forms(schema)) or [{}]
    if schemes := forms[0].get("x-setu-address"):
        return AddressField(forms[0], schemes, value, context)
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


class _RepeatedKeyError(ApiError):
    """Its field has marked itself."""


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
        asked = [name for name in dict.fromkeys(form.get("x-setu-upfront", ())) if name in members]
        upfront = asked + [n for n in names if n not in asked and (n in required or n in given)]
        upfront = names if len(names) <= _UNFOLDED else upfront or names[:3]
        self._order = list(given)
        self._folded = [name for name in names if name not in upfront]

        def draw(name: str) -> None:
            title = _CAPITALS.sub(lambda word: word[0].upper(), name.replace("_", " ").capitalize())
            about = help_text(members[name].get("description", ""))
            title = "" if members[name].get("x-setu-bare") else title + " *" * (name in required)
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
        values = {name: each for name, each in values.items() if each is not None} | self._others
        return {name: values[name] for name in (*self._order, *values) if name in values} or None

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
        self._names, self._rows = form.get("propertyNames", {}), list[tuple[Any, Field]]()
        self.group.classes("bare" * (not label))
        given = value.items() if isinstance(value, Mapping) else [("", v) for v in value or []]
        for key, item in given or [("", None)] * label.endswith("*"):
            self._add(key, item)
        with self.group, box():
            add = button("Add", partial(self._add, "", None), "add", "quiet")
            add.props["aria-label"] = f"Add to {label.rstrip(' *')}" if label else "Add"

    def _add(self, key: str, value: Any) -> None:
        def changed() -> object:
            self.mark((), None)
            return self._context.changed()

        def remove() -> object:
            self._rows.remove(entry)
            row.delete()
            return changed()

        schema = self._schema if isinstance(self._schema, Mapping) else {}
        title = self._names.get("title", "Name")
        with self.place, box("line top entry") as row:
            with box("name").set_visibility(self._keyed):
                if examples := self._names.get("examples"):
                    name: Any = choice(title, examples, key or None, free=True)
                else:
                    name = styled(ui.input(title, value=key, autocomplete=[*self._context.columns]))
            name.on_value_change(changed)
            with box("grow"):
                is_group = "properties" in schema and not self._keyed
                label = "" if is_group else schema.get("title", "Value") if self._names else "Value"
                entry = name, field(label, self._schema, value, self._context)
            icon_button("close", "Remove", remove)
        self._rows.append(entry)

    def read(self) -> Any:
        pairs = [(name.value or "", each.read()) for name, each in self._rows]
        if self._keyed:
            keys = [key for key, _ in pairs]
            for index, key in enumerate(keys):
                if key and key in keys[:index]:
                    self._rows[index][0].error = "It is already above"
                    raise _RepeatedKeyError(
                        422, f"{key} is given twice, and can have only one value"
                    )
            return {key: value for key, value in pairs if key or value is not None} or None
        return [value for _, value in pairs if value is not None] or None

    def mark(self, where: Where, message: str | None) -> bool:
        for index, (name, each) in enumerate(self._rows):
            if message is None:
                name.error = None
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
        context = context or Context(schema)

        def changed() -> object:
            self._outcome.clear()
            self._members.complain(None)
            return context.changed()

        self._outcome = box("stack")
        self._members = _ObjectField("", schema, value, replace(context, changed=changed))
        self._members.group.classes("bare")
        self._outcome.move()

    def read(self) -> Json:
        """Raises `ApiError` if that would lose a value that was typed."""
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
        if isinstance(refusal, _RepeatedKeyError):
            with self._outcome.clear():
                note(refusal)
            ui.run_javascript(_REVEAL)
            return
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
    outlook: Callable[[Json], Awaitable[Callable[[], object] | None]] | None = None,
) -> None:
    """A dialog that stays open, as typed, for as long as `submit` raises an `ApiError`.

    `outlook` hears of the values as they change, and gives what draws their effect, if anything.
    """

    async def send() -> None:
        try:
            await submit(form.read())
        except ApiError as refusal:
            if refusal.status == 401:
                raise
            form.refuse(refusal)
        else:
            opened.close()

    async def look() -> None:
        draw = None
        with suppress(ApiError):
            values = form.read()
            draw = await outlook(values) if outlook else None
            if effect.is_deleted or form.read() != values:
                return
        with effect.clear():
            if draw:
                draw()

    context = context or Context(schema)
    with dialog(title, about) as opened:
        form = Form(schema, value, replace(context, changed=look) if outlook else context)
        effect = box("stack")
        if outlook:
            ui.timer(0, look, once=True)
        with dialog_buttons(opened):
            button(label, send, look="primary submit")
