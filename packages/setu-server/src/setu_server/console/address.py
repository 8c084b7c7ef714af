"""A database's URL as separate fields, so that its password can be changed by itself."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

from nicegui import ui

import setu
from setu_server.console.client import Json
from setu_server.console.fields import Context, FieldGroup, ValueField, Where, styled
from setu_server.console.widgets import box, button, sentence

_URL = re.compile(
    r"(?s)(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<host>[^/?@]*?)(?::(?P<port>\d+|\$\{\w+\}))?(?:/(?P<database>[^?@]*))?"
    r"(?:\?(?P<parameters>[^@]*))?"
)
_AS_IT_IS = re.compile(rf"(\$\{{\w+\}}|^{re.escape(setu.MASK)}$)")
_ENCODED = "user", "password", "database"


def split_url(url: str) -> dict[str, str] | None:
    """None unless it is clear what its parts are."""
    if not (found := _URL.fullmatch(url)):
        return None
    parts = found.groupdict("")
    return parts | {key: unquote(parts[key]) for key in _ENCODED}


def join_url(parts: dict[str, str]) -> str:
    def encoded(key: str, safe: str = "") -> str:
        pieces = _AS_IT_IS.split(parts[key])
        return "".join(each if n % 2 else quote(each, safe) for n, each in enumerate(pieces))

    host, port = parts["host"].strip().replace("/", "%2F"), parts["port"].strip()
    if re.fullmatch(r"[\da-fA-F.]*(:[\da-fA-F.]*){2,}", host):
        host = f"[{host}]"
    login = encoded("user") + f":{encoded('password')}" * bool(parts["password"])
    query = parts["parameters"].strip().removeprefix("?")
    return (
        f"{parts['scheme']}://{f'{login}@' * bool(login)}{host}{f':{port}' * bool(port)}"
        f"/{encoded('database', '/')}{f'?{query}' * bool(query)}"
    )


class AddressField(FieldGroup):
    """Its labels and the usual port come from the example in the option's description."""

    def __init__(self, form: Json, schemes: Sequence[str], value: Any, context: Context) -> None:
        super().__init__("", "")
        self.group.classes("bare")
        written, _, about = form.get("description", "").replace("`", "").partition(", ")
        example = split_url(written.removesuffix(".")) or {}
        self._first, parts = value, split_url(value) if isinstance(value, str) else None
        self._scheme = example.get("scheme") or schemes[0]
        self._fields: dict[str, Any] = {}
        with self.place:
            with box("address") as self._separate:
                self._draw(example, schemes, sentence(about))
            self._whole = ValueField("URL *", [form], value, context, form.get("description", ""))
            with box():
                self._switch = button("", self._toggle, look="quiet")
        self._fill(parts or {})
        self._show(as_url=bool(value) and not parts)
        self._at_first = self._parts()
        for each in self._fields.values():
            each.on_value_change(lambda: self.mark((), None)).on_value_change(context.changed)

    def _draw(self, example: Json, schemes: Sequence[str], about: str) -> None:
        # Another spelling of the scheme is no choice; one with an ending, as for TLS, is.
        has_variants = any(
            each != self._scheme and each.startswith(self._scheme) for each in schemes
        )
        looks = {
            "host": (f"{example.get('host', 'host').capitalize()} *", "wide"),
            "port": ("Port", "slim"),
            "database": (example.get("database", "database").capitalize(), "whole"),
            "user": ("User", ""),
            "password": ("Password", ""),
            "parameters": ("Parameters", "wide" if has_variants else "whole"),
        }
        for key, (label, width) in looks.items():
            hidden = key == "password"
            self._fields[key] = ui.input(label, password=hidden, password_toggle_button=hidden)
            self._fields[key].classes(width).props("spellcheck=false autocomplete=off")
        self._fields["password"].props("autocomplete=new-password")
        self._fields["port"].props["placeholder"] = example.get("port", "")
        self._fields["parameters"].props.update(placeholder="name=value&…", hint=about or None)
        self._fields["scheme"] = ui.select([*schemes], label="Scheme").classes("slim")
        self._fields["scheme"].set_visibility(has_variants)
        for each in self._fields.values():
            styled(each)

    def _fill(self, parts: dict[str, str]) -> None:
        scheme, choices = parts.get("scheme", self._scheme), self._fields["scheme"]
        choices.set_options(list(dict.fromkeys([*choices.options, scheme])))
        for key, each in self._fields.items():
            each.value = scheme if key == "scheme" else parts.get(key, "")
        if parts.get("password") == setu.MASK:
            self._fields["password"].props["hint"] = "The saved one stays unless you replace it."

    def _parts(self) -> dict[str, str]:
        return {key: each.value or "" for key, each in self._fields.items()}

    def _show(self, *, as_url: bool) -> None:
        self._as_url = as_url
        self._separate.set_visibility(not as_url)
        self._whole.control.set_visibility(as_url)
        self._switch.text = "Use separate fields" if as_url else "Paste a URL instead"

    def _toggle(self) -> None:
        url = self.read() or ""
        if not self._as_url:
            self._whole.control.value = url
        elif url and not split_url(url):
            self._whole.mark((), "it is not clear what its parts are, so it stays one field")
            return
        else:
            self._fill(split_url(url) or {})
        self._show(as_url=not self._as_url)

    def read(self) -> Any:
        if self._as_url:
            return self._whole.read()
        parts = self._parts()
        if parts == self._at_first and (not self._first or split_url(self._first)):
            return self._first
        return join_url(parts) if any(v for k, v in parts.items() if k != "scheme") else None

    def mark(self, where: Where, message: str | None) -> bool:
        if self._as_url:
            return self._whole.mark(where, message)
        again = bool(message and setu.MASK in message and "again" in message)
        self._fields["password"].error = (
            "Type it again, since the address has changed" if again else None
        )
        self._fields["host"].error = (
            "This is needed" if message and not self._fields["host"].value else None
        )
        return self.complain(None if again or self._fields["host"].error else message)
