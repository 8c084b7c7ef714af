"""Every pipeline, with its health."""

from __future__ import annotations

from nicegui import ui

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.fields import styled
from setu_server.console.graphs import run_charts
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import (
    box,
    card,
    duration,
    empty,
    heading,
    link_button,
    relative_time,
    status,
    text,
    tile,
    with_error_notice,
)

_NAMED = 8


def health(pipeline: Json) -> str:
    if not pipeline["enabled"]:
        return "disabled"
    return str(pipeline["last_run"]["status"]) if pipeline["last_run"] else "never run"


def _name(pipeline: Json) -> None:
    ui.link(pipeline["name"], url_path("pipelines", pipeline["name"])).classes("strong")
    for tag in pipeline["tags"][:3]:
        text(tag, "badge q-ml-sm", "span")
    if pipeline["description"]:
        text(pipeline["description"], "muted small ellipsis")


_COLUMNS: Columns = {
    "Pipeline": _name,
    "Health": lambda each: status(health(each)),
    "Last run": lambda each: relative_time(each["last_run"] and each["last_run"]["started_at"]),
    ">Rows": lambda each: each["last_run"] and each["last_run"]["rows_written"],
    ">Duration": lambda each: each["last_run"] and duration(each["last_run"]["seconds"]),
    ">Next run": lambda each: relative_time(each["next_at"]),
}


async def overview(api: ApiClient) -> None:
    totals = await api.get("/overview")
    with heading("Pipelines", "What is copied where, and how it is going."):
        if api.may("operator") and totals["pipelines"]:
            link_button("New pipeline", "/new", "add", "primary")
    if not totals["pipelines"]:
        _first_steps(api, totals["connections"])
        return
    failing = totals["failing"]
    with box("columns narrow"):
        tile("Pipelines", totals["pipelines"])
        tile("Failing", len(failing), "bad", "/runs?status=failed")
        tile("Running or queued", totals["running"] + totals["queued"], "busy", "/runs")
        tile("Rows in quarantine", totals["rejects"], "warn", "/rejects")
    _named("The last run failed:", failing, "bad")
    _named("The last run left rows set aside:", totals["partial"], "warn")
    if runs := (await api.get("/runs", limit=40))["items"]:
        run_charts(runs)
    with card():
        with box("line"):
            text("All pipelines", "grow", "h2")
            search = styled(ui.input(placeholder="Search (press /)")).classes("search")
        listing = Listing(
            api,
            "/pipelines",
            _COLUMNS,
            lambda: empty("search", "No pipeline matches", "Names and descriptions are searched."),
        )
    search.props("debounce=200 aria-label=Search")
    search.on_value_change(with_error_notice(lambda: listing.search(search=search.value)))
    await listing.load()


def _named(words: str, names: list[str], tone: str) -> None:
    if names:
        with box(f"note {tone} line"):
            text(words)
            for name in names[:_NAMED]:
                ui.link(name, url_path("pipelines", name))
            text(f"and {len(names) - _NAMED:,} more" * (len(names) > _NAMED))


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
