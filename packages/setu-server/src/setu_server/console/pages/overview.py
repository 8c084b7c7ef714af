"""Every pipeline, with its health."""

from __future__ import annotations

from functools import partial

from setu_server.console.client import ApiClient, Json
from setu_server.console.graphs import run_charts
from setu_server.console.pages.health import health_cell, state_label
from setu_server.console.pages.migration import ask_migration
from setu_server.console.tables import Columns, Listing, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    duration,
    empty,
    heading,
    link_button,
    live,
    relative_time,
    tabs,
    text,
    tile,
)


def _name(pipeline: Json) -> None:
    with box("line badges tagged"):
        pipeline_link({"pipeline": pipeline["name"]})
        for tag in pipeline["tags"][:3]:
            text(tag, "badge")
    if pipeline["description"]:
        text(pipeline["description"], "muted small why").props["title"] = pipeline["description"]


_COLUMNS: Columns = {
    "Pipeline": _name,
    "Health": lambda each: health_cell(each["health"]),
    "Last run": lambda each: relative_time(each["last_run"] and each["last_run"]["started_at"]),
    ">Rows": lambda each: each["last_run"] and each["last_run"]["rows_written"],
    ">Duration": lambda each: each["last_run"] and duration(each["last_run"]["seconds"]),
    ">Next run": lambda each: relative_time(each["next_at"]),
}
_SORT = {
    "Pipeline": "name",
    "Health": "health.severity",
    "Last run": "last_run.started_at",
    "Rows": "last_run.rows_written",
    "Duration": "last_run.seconds",
    "Next run": "next_at",
}


async def overview(api: ApiClient) -> None:
    totals, wanted = await api.get("/overview"), api.given.get("health", "")
    with heading("Pipelines", "What is copied where, and how it is going."):
        if api.may("operator"):
            button("New migration", lambda: ask_migration(api), "moving")
        if api.may("operator") and totals["pipelines"]:
            link_button("New pipeline", "/new", "add", "primary")
    if not totals["pipelines"]:
        _first_steps(api, totals["connections"])
        return
    await live(partial(api.get, "/overview"), partial(_totals, wanted))
    only: Json = {"attention": True} if wanted == "attention" else {"health": wanted}
    none = partial(empty, "task_alt", "No pipeline is in this state", "This page follows them.")
    with card():
        listing = Listing(
            api,
            "/pipelines",
            _COLUMNS,
            none,
            sort=_SORT,
            order="-health.severity",
            live=True,
            **only,
        )
    await listing.load()
    await live(partial(api.get, "/runs", limit=40), lambda page: run_charts(page["items"]), 10)


def _totals(wanted: str, totals: Json) -> None:
    with box("columns narrow"):
        tile("Healthy", totals["states"]["healthy"], "good", "/?health=healthy")
        tone = "bad" if totals["failing"] else "warn"
        tile("Need attention", totals["attention"], tone, "/?health=attention")
        tile("Running or queued", totals["running"] + totals["queued"], "busy", "/runs")
        tile("Rows in quarantine", totals["rejects"], "warn", "/rejects")
    counts = {"": totals["pipelines"], "attention": totals["attention"], **totals["states"]}
    words = {"": "all", "attention": "need attention"}
    shown = [key for key, count in counts.items() if count or key == wanted]
    labels = {key: words.get(key, state_label(key)).capitalize() for key in shown}
    links = {label: f"/?health={key}" if key else "/" for key, label in labels.items()}
    tabs(links, labels.get(wanted, ""), {label: counts[key] for key, label in labels.items()})


def _first_steps(api: ApiClient, connections: int) -> None:
    about = (
        "A pipeline copies tables or files from one connection to another, with steps on the way. "
    )
    about += "Build your first one." if connections else "Start by connecting a database."
    with card(), empty("account_tree", "No pipelines yet", about), box("line"):
        if api.may("admin") and not connections:
            link_button("Add a connection", "/connections?add=1", "cable", "primary")
        if api.may("operator"):
            link_button("New pipeline", "/new", "add", "primary" if connections else "")
