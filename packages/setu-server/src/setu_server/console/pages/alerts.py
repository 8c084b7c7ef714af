"""Alerts, and acknowledging them."""

from __future__ import annotations

from functools import partial

from nicegui import ui

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.pages.health import cause, state_badge
from setu_server.console.tables import Columns, Listing, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    empty,
    full_sentence,
    heading,
    relative_time,
    sentence,
    tabs,
    text,
)


def _message(alert: Json) -> None:
    text(f"{full_sentence(cause(alert['message']))} ", tag="span")
    if alert["run_id"]:
        ui.link("Open the run", url_path("runs", alert["run_id"])).classes("text-no-wrap")
    if alert["error"]:
        text(sentence(f"not sent: {alert['error']}"), "reason")


async def alerts(api: ApiClient) -> None:
    async def acknowledge(id: int) -> None:
        await api.post(url_path("alerts", id, "acknowledge"))
        await listing.load()

    def action(alert: Json) -> None:
        with box("line"):
            if alert["status"] == "open" and api.may("operator"):
                button("Acknowledge", partial(acknowledge, alert["id"]))
            elif alert["acknowledged_by"]:
                text(f"Seen by {alert['acknowledged_by']}", "muted small")

    wanted = api.given.get("status", "open")
    heading(
        "Alerts",
        "Failures, stopped schedules, and pipelines that are slow, stale or reject too much.",
    )
    words = "open", "acknowledged", "resolved"
    tabs({word.capitalize(): f"/alerts?status={word}" for word in words}, wanted.capitalize())
    columns: Columns = {
        "Pipeline": pipeline_link,
        "Health": lambda each: state_badge(each["health"]),
        "Rule": lambda each: each["rule"].replace("_", " ").capitalize(),
        "What happened": _message,
        "Raised": lambda each: relative_time(each["raised_at"]),
        "": action,
    }
    about = "A pipeline's rules are under Settings in its builder. An alert resolves by itself."
    nothing = partial(empty, "notifications", f"No {wanted} alerts", about)
    with card():
        sort = {"Pipeline": "pipeline", "Rule": "rule", "Raised": "raised_at"}
        listing = Listing(api, "/alerts", columns, nothing, sort=sort, live=True, status=wanted)
    await listing.load()
