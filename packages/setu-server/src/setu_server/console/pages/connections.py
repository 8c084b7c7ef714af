"""Saved connections, with each connector's form made from its JSON Schema."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from nicegui import ui

from setu_pipelines.host import CONNECTION_NAME
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.fields import Context, choice, styled
from setu_server.console.forms import Form
from setu_server.console.removal import ask_removal
from setu_server.console.tables import Listing
from setu_server.console.widgets import (
    box,
    button,
    card,
    dialog,
    dialog_buttons,
    empty,
    heading,
    icon_button,
    palette,
    relative_time,
    sentence,
    text,
    with_error_notice,
)
from setu_server.governance.policies.clearances import LEVELS

Saved = Callable[[str], Awaitable[object]]
_NAME_RULE = "Letters, digits, dashes and underscores, starting with a letter"


async def connections(api: ApiClient) -> None:
    names = {each["kind"]: each["display_name"] for each in await api.every("/plugins")}

    async def reload(name: str) -> None:
        await listing.load()

    async def test(name: str) -> None:
        role = (await api.post("/test", connection={"connection": name}))["role"]
        can = "read from" if role == "source" else "written to"
        ui.notify(f"{name} works: it can be {can}", color="green-9")

    def named(each: Json) -> None:
        text(each["name"], "strong")
        text(names.get(each["kind"], each["kind"]), "muted small")

    def actions(each: Json) -> None:
        name = each["name"]
        with box("line"):
            if api.may("operator"):
                button("Test", partial(test, name))
            if api.may("admin"):
                icon_button("edit", f"Edit {name}", partial(_edit, api, each["kind"], reload, each))
                asking = api, "connection", name, url_path("connections", name), listing.load
                icon_button("delete", f"Remove {name}", partial(ask_removal, *asking))

    add = partial(add_connection, api, reload)
    with heading("Connections", "Databases, files and APIs. Their secrets are never shown again."):
        if api.may("admin"):
            button("Add connection", add, "add", "primary")
    columns = {
        "Name": named,
        "Location": lambda e: text(e["options"].get("url") or e["options"].get("path", ""), "mono"),
        "Cleared for": lambda each: each["clearance"].capitalize(),
        "Saved": lambda each: relative_time(each["saved_at"]),
        "": actions,
    }
    about = "An admin adds a connection once, and pipelines then use it by name."
    with card():
        listing = Listing(
            api,
            "/connections",
            columns,
            lambda: empty("cable", "No connections yet", about),
            sort={"Name": "name", "Cleared for": "clearance", "Saved": "saved_at"},
        )
    await listing.load()
    if "add" in api.given and api.may("admin"):
        await add()


async def add_connection(api: ApiClient, saved: Saved, role: str | None = None) -> None:
    plugins = [
        each for each in await api.every("/plugins", role=role) if each["role"] != "operator"
    ]
    kinds = {each["kind"]: each for each in plugins}  # a source, which sorts last, stands for both
    palette(
        "Add a connection",
        [*kinds.values()],
        lambda each: _edit(api, each["kind"], saved, role=role),
    )


async def _edit(
    api: ApiClient, kind: str, saved: Saved, old: Json | None = None, role: str | None = None
) -> None:
    """The form shows one role's options at a time, and the connection keeps those of both."""
    plugins = {
        each["role"]: await api.get(url_path("plugins", each["role"], each["kind"]))
        for each in reversed(await api.every("/plugins"))
        if each["kind"] == kind and each["role"] != "operator"
    }
    if not plugins:
        raise ApiError(404, "its connector is not installed here, so it has no form")
    folder = (await api.get("/me"))["folder"]
    others = [each["name"] for each in await api.every("/connections")]
    first = next(iter(plugins.values()))
    given = {key: value for key, value in (old or {}).get("options", {}).items() if key != "kind"}
    if "url" in given and first["location"]:
        given[first["location"]] = given.pop("url")
    forms: list[Form] = []
    shown: set[str] = set()

    def read() -> Json:
        typed = forms[0].read() if forms else {}
        return {key: value for key, value in given.items() if key not in shown} | typed

    def draw() -> None:
        nonlocal given, shown
        given, schema = read(), _form_schema(plugins[side.value])
        shown = set(schema["properties"])
        fitting = {key: value for key, value in given.items() if key in shown}
        with place.clear():
            forms[:] = [Form(schema, fitting, Context(schema, others))]
            if kept := ", ".join(key.replace("_", " ") for key in given if key not in shown):
                other = "writing" if side.value == "source" else "reading"
                text(f"Also kept, for {other}: {kept}.", "muted small")

    async def test() -> None:
        try:
            options, kept = {"kind": kind, **read()}, old and old["name"]
            await api.post("/test", connection=options, side=side.value, replaces=kept)
        except ApiError as refusal:
            forms[0].refuse(refusal, first["location"])
        else:
            forms[0].tell("The connection works.")

    async def save() -> None:
        name.error = None if CONNECTION_NAME.fullmatch(name.value) else _NAME_RULE
        if name.error:
            return
        try:
            edit = {"options": {"kind": kind, **read()}, "replace": bool(old)}
            edit["clearance"] = level.value or "public"
            await api.call("PUT", url_path("connections", name.value), edit)
        except ApiError as refusal:
            if refusal.status == 409:
                name.error = sentence(refusal)
            else:
                forms[0].refuse(refusal, first["location"])
        else:
            await saved(name.value)
            opened.close()

    about = first["description"]
    if first["options"]["properties"].get(first["location"], {}).get("x-setu-path"):
        about += f" Relative paths start at {folder}."
    with dialog(first["display_name"], about) as opened:
        name = ui.input("Name *", value=old["name"] if old else "")
        styled(name, "What pipelines call it.").props("readonly" if old else "autofocus")
        name.on_value_change(lambda: setattr(name, "error", None))
        sides = {each: "Read from it" if each == "source" else "Write to it" for each in plugins}
        fits = (r for r in plugins if given.keys() <= plugins[r]["options"]["properties"].keys())
        with box("line"):
            text("Set up and test to", "muted small")
            side = ui.radio(
                sides, value=role or next(fits, first["role"]), on_change=with_error_notice(draw)
            ).props("inline dense")
        place = box("stack")
        draw()
        level = choice("Cleared for", LEVELS, old["clearance"] if old else "public")
        styled(level, "The highest classification of data that may be written to it.")
        with dialog_buttons(opened):
            button("Test", test)
            button("Save", save, look="primary submit")


def _form_schema(plugin: Json) -> Json:
    schema, location = plugin["options"], plugin["location"]
    url = schema["properties"].get(location, {})
    if plugin["category"] == "database" and plugin["schemes"] and url.get("x-setu-secret"):
        url["x-setu-address"] = plugin["schemes"]
    return dict(schema)
