"""The admin's pages: tokens, allow-lists, agents and the audit log."""

from __future__ import annotations

import json
from functools import partial

from nicegui import ui
from pydantic import BaseModel

from setu_server.api.administration import NewAgent, NewAllowance, NewToken
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.forms import form_dialog
from setu_server.console.pages.notifiers import notifiers
from setu_server.console.removal import ask_removal
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    dialog,
    empty,
    heading,
    relative_time,
    status,
    text,
)

_USES = {
    "/tokens": "Sign in with it, or send it to the API as a bearer token.",
    "/agents": "Set SETU_AGENT_TOKEN to it on the agent's machine, and start setu agent there.",
}
_SORT = {title: title.lower() for title in ("Name", "Role", "Value", "Kind")}
_SORT |= {"Made": "created_at", "Last seen": "seen_at"}


def _state(each: Json) -> None:
    status("revoked" if each["revoked_at"] else "active")


async def settings(api: ApiClient) -> None:
    heading("Settings", "Who may use this server, and what it may reach.")
    about = "Viewers look, operators build and run, and admins manage connections and this page."
    await _section(
        api,
        "Tokens",
        about,
        "/tokens",
        "New token",
        NewToken,
        {
            "Name": lambda each: text(each["name"], "strong"),
            "Role": lambda each: each["role"].capitalize(),
            "Permissions": lambda each: ", ".join(each["permissions"]),
            "Made": lambda each: relative_time(each["created_at"]),
            "Status": _state,
        },
    )
    about = (
        f"Pipelines saved here may use {(await api.get('/me'))['folder']}, and these. "
        "An operator can read any variable that you allow."
    )
    await _section(
        api,
        "Allowed paths, programs and variables",
        about,
        "/allowed",
        "Allow",
        NewAllowance,
        {
            "Value": lambda each: text(each["value"], "mono"),
            "Kind": lambda each: each["kind"].capitalize(),
        },
    )
    await notifiers(api)
    about = "An agent reads inside a private network, and only dials out."
    await _section(
        api,
        "Agents",
        about,
        "/agents",
        "New agent",
        NewAgent,
        {
            "Name": lambda each: text(each["name"], "strong"),
            "Last seen": lambda each: (
                relative_time(each["seen_at"]) if each["seen_at"] else "Never"
            ),
            "Status": _state,
        },
    )


async def _section(
    api: ApiClient,
    title: str,
    about: str,
    path: str,
    label: str,
    model: type[BaseModel],
    columns: Columns,
) -> None:
    async def add(values: Json) -> None:
        made = await api.post(path, **values)
        await listing.load()
        if "token" in made:
            _show_once(made, _USES[path])

    async def revoke(target: str) -> None:
        await api.call("DELETE", target)
        await listing.load()

    def end(each: Json) -> None:
        name = each.get("value") or each["name"]
        ask, target = partial(ask_removal, api, then=listing.load), path + url_path(name)
        with box("line"):
            if "value" in each:
                button("Remove", partial(ask, each["kind"], name, path, query=each))
            elif each["revoked_at"]:
                return
            elif path == "/agents":
                button("Revoke", partial(ask, "agent", name, target, verb="Revoke"))
            elif name == api.token.name:
                text("You use this one", "muted small")
            else:
                asking = f"Revoke {name}?", "Whatever relies on it stops working.", "Revoke"
                button("Revoke", partial(confirm, *asking, partial(revoke, target)))

    with card():
        with box("line"):
            with box("wide"):
                text(title, tag="h2")
                text(about, "muted small", "p")
            button(
                label, partial(form_dialog, label, "", model.model_json_schema(), "Add", add), "add"
            )
        none = partial(text, "None yet.", "muted")
        listing = Listing(api, path, {**columns, "": end}, none, sort=_SORT)
    await listing.load()


def _show_once(made: Json, use: str) -> None:
    def copy() -> None:
        ui.clipboard.write(made["token"])
        copying.set_text("Copied")

    with dialog(f"The token for {made['name']}", "Copy it now. It is not shown again.") as opened:
        text(made["token"], "mono", "pre")
        text(use, "muted small", "p")
        with box("line justify-end"):
            copying = button("Copy", copy, "content_copy")
            button("Done", opened.close, look="primary")


async def audit(api: ApiClient) -> None:
    def details(entry: Json) -> None:
        if entry["reason"]:
            text(entry["reason"])
        given = (
            f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in entry["details"].items() if v
        )
        if pairs := " ".join(given):
            text(pairs, "mono muted")

    heading("Audit log", "Who changed, started or reset what, and why.")
    columns: Columns = {
        "When": lambda each: relative_time(each["at"]),
        "Who": lambda each: each["actor"],
        "Action": lambda each: text(each["action"], "badge"),
        "Subject": lambda each: text(each["subject"], "strong name"),
        "Details": details,
    }
    nothing = partial(empty, "history", "Nothing yet", "Every change is recorded here.")
    with card():
        sort = {"When": "at", "Who": "actor", "Action": "action", "Subject": "subject"}
        await Listing(api, "/audit", columns, nothing, sort=sort, live=True).load()
