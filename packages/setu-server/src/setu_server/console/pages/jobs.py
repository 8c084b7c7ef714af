"""Workers; and of one job, what it waits for, who ran it, and a backfill's windows."""

from __future__ import annotations

from functools import partial

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.pages.health import next_try
from setu_server.console.remedies import in_console_words
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import (
    box,
    card,
    empty,
    heading,
    relative_time,
    sentence,
    status,
    text,
)


async def workers(api: ApiClient) -> None:
    def running(worker: Json) -> None:
        for id in worker["jobs"]:
            with box():
                ui.link(id, url_path("runs", id)).classes("mono")

    heading("Workers", "The servers and workers that were seen in the last week.")
    columns: Columns = {
        "Name": lambda each: text(each["name"], "strong"),
        "Role": lambda each: each["role"].capitalize(),
        "Status": lambda each: status(each["status"]),
        "Takes": lambda each: ", ".join(each["workloads"]) or ("All" if each["slots"] else "None"),
        ">Slots": lambda each: each["slots"],
        "Running": running,
        "Last seen": lambda each: relative_time(each["seen_at"], seconds=True),
    }
    sort = {title: title.lower() for title in ("Name", "Role", "Status", "Slots")}
    none = partial(
        empty, "dns", "No workers yet", "Each server and worker shows here as it starts."
    )
    with card():
        sort["Last seen"] = "seen_at"
        await Listing(api, "/workers", columns, none, sort=sort, order="status", live=True).load()


def waiting(found: Json) -> None:
    """Why an open run is not getting on."""
    with box(f"note stack close {'warn' if found['retrying'] else 'busy'}").props("role=status"):
        if found["retrying"]:
            text("The last try failed, and it is retrying", tag="h2")
            text(in_console_words(found["error"]), "mono")
        else:
            text("Waiting to start", tag="h2")
        if found["waits_for"]:
            with box():
                text("A pipeline has one run at a time, and this one waits for ", tag="span")
                ui.link(found["waits_for"], url_path("runs", found["waits_for"])).classes("mono")
        elif found["retry_at"]:
            next_try(found["retry_at"])
        elif not found["retrying"]:
            with box():
                workload = found["job"]["workload"]
                text(
                    f"It starts when a worker has a slot for the workload {workload}. ", tag="span"
                )
                ui.link("See the workers", "/workers")


async def job_details(api: ApiClient, job: Json) -> None:
    if job["kind"] == "backfill":
        await _windows(api, job["id"])

    def outcome(attempt: Json) -> None:
        status("failed" if attempt["status"] == "retry" else attempt["status"])
        if attempt["error"]:
            why = text(sentence(attempt["error"]), "muted small why")
            why.props["title"] = why.text

    columns: Columns = {
        "Work": lambda each: each["part"] or f"Try {each['number']}",
        "Worker": lambda each: ui.link(each["worker"], "/workers"),
        "Outcome": outcome,
        "Started": lambda each: relative_time(each["started_at"], seconds=True),
    }
    with card("Who ran it", "A part that is not listed was copied by the worker of its try."):
        path, none = url_path("runs", job["id"], "attempts"), partial(text, "Nobody yet.", "muted")
        sort = {"Work": "part", "Worker": "worker", "Outcome": "status", "Started": "started_at"}
        await Listing(api, path, columns, none, sort=sort, live=True).load()


async def _windows(api: ApiClient, id: str) -> None:
    def bound(value: str | int) -> object:
        return str(value).removesuffix("T00:00:00Z").replace("T", " ").replace("Z", " UTC")

    def name(window: Json) -> object:
        if window["run_id"]:
            return ui.link(f"Window {window['number']:,}", url_path("runs", window["run_id"]))
        return f"Window {window['number']:,}"

    def rows(window: Json) -> object:
        if (written := window["rows_written"]) == 0 and window["status"] == "succeeded":
            return text("No rows", "warn toned")
        return None if written is None else counted(written)

    columns: Columns = {
        "Window": name,
        "From": lambda each: bound(each["start"]),
        "Before": lambda each: bound(each["end"]),
        "Status": lambda each: status(each["status"]),
        ">Written": rows,
    }
    sort = {"Window": "number", "Status": "status", "Written": "rows_written"}
    with card("Windows"):
        path = url_path("backfills", id, "windows")
        await Listing(api, path, columns, lambda: None, sort=sort, live=True).load()
