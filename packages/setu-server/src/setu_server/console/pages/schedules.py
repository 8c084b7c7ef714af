"""Schedules with their breakers, and backfills."""

from __future__ import annotations

from functools import partial

from nicegui import ui

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.forms import form_dialog
from setu_server.console.pages.runs import run_link
from setu_server.console.tables import Columns, Listing, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    empty,
    heading,
    relative_time,
    sentence,
    status,
    text,
)
from setu_server.store.tables import OPEN

_ACTIONS = {
    "active": ("Pause", "pause"),
    "paused": ("Resume", "resume"),
    "tripped": ("Reset breaker", "reset"),
}
_SORT = {
    "Pipeline": "pipeline",
    "When": "when",
    "Status": "status",
    "Last fired": "fired_at",
    "Next": "next_at",
    "Failures": "failures",
    "Queued": "queued_at",
}


def _state(schedule: Json) -> None:
    status("stopped" if schedule["status"] == "tripped" else schedule["status"])
    if schedule["error"]:
        text(sentence(schedule["error"]), "reason")


async def schedules(api: ApiClient) -> None:
    async def change(name: str, verb: str) -> None:
        await api.post(url_path("schedules", name, verb))
        await listing.load()

    def action(each: Json) -> None:
        if api.may("operator") and each["status"] in _ACTIONS:
            label, verb = _ACTIONS[each["status"]]
            with box("line"):
                button(label, partial(change, each["pipeline"], verb))

    heading("Schedules", "Repeated failures trip a schedule's breaker, which stops it.")
    columns: Columns = {
        "Pipeline": pipeline_link,
        "When": lambda each: text(each["when"], "small"),
        "Status": _state,
        "Last fired": lambda each: relative_time(each["fired_at"]),
        "Next": lambda each: relative_time(each["next_at"]),
        ">Failures": lambda each: each["failures"],
        "": action,
    }
    about = "Edit a pipeline and press Schedule, to run it by the clock or after another."
    with card():
        nothing = partial(empty, "schedule", "No schedules yet", about)
        listing = Listing(api, "/schedules", columns, nothing, sort=_SORT, live=True)
    await listing.load()
    columns = {
        "Pipeline": pipeline_link,
        "Backfill": lambda each: run_link(each["id"]),
        "Status": lambda e: status(
            "retrying" if e["error"] and e["status"] in OPEN else e["status"]
        ),
        "Queued": lambda each: relative_time(each["queued_at"]),
        ">Windows done": lambda e: e["result"] and "{done:,} of {windows:,}".format(**e["result"]),
    }
    none = partial(text, "None yet. Start one from a pipeline's page.", "muted")
    with card("Backfills", "A past range of a cursor, copied window by window."):
        await Listing(api, "/backfills", columns, none, sort=_SORT, live=True).load()


def ask_backfill(api: ApiClient, name: str, schema: Json) -> None:
    async def start(values: Json) -> None:
        job = await api.post(url_path("pipelines", name, "backfills"), **values)
        ui.navigate.to(url_path("runs", job["id"]))

    about = "Copies a range of the cursor again, and leaves the live watermark alone."
    form_dialog(f"Backfill {name}", about, schema, "Start", start)
