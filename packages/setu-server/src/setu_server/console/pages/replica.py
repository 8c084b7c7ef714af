"""A pipeline that keeps following its source: starting it, stopping it, and its lag."""

from __future__ import annotations

from functools import partial
from urllib.parse import urlencode

from nicegui import ui

from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.lag_charts import lag_charts
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    empty,
    live,
    relative_time,
    tabs,
    text,
)

_SPANS = {"15 minutes": 900, "Hour": 3600, "Day": 86400, "Week": 7 * 86400}
_DOES = {
    "log": "It copies each table once, and then applies every change from the source's log.",
    "cursor": "It reads the rows past each watermark, again and again.",
    "files": "It loads each new file as it arrives.",
}
_KEEPS_LOG = "While it is stopped, a Postgres source keeps its log for it, and that log grows."


async def replica(api: ApiClient, found: Json) -> None:
    name, by = found["name"], found["follows_by"]

    async def fetch() -> Json | None:
        job = (await api.get(url_path("pipelines", name, "replica"), seconds=60))["job"]
        if job is None:
            return None
        retrying = (await api.get(url_path("runs", job["id"])))["retrying"]
        steady = {key: job[key] for key in ("id", "status", "cancelling", "started_at")}
        return steady | {"retrying": retrying}

    async def start() -> None:
        await api.post(url_path("pipelines", name, "runs"), follow=True)
        await refresh()

    async def stop(job: Json) -> None:
        await api.post(url_path("runs", job["id"], "cancel"))
        await refresh()

    def draw(job: Json | None) -> None:
        with card(), box("line"):
            with box("wide"):
                text(_state(job), tag="h2")
                text(_DOES[by], "muted small", "p")
                if job and job["started_at"]:
                    with box("line small"):
                        text("Since", "muted")
                        relative_time(job["started_at"])
                        ui.link("Open the run", url_path("runs", job["id"]))
            if api.may("operator") and not job:
                button("Start following", start, "play_arrow", "primary")
            elif api.may("operator") and job and not job["cancelling"]:
                warning = (
                    f"Started again, it goes on from where it is. {_KEEPS_LOG * (by == 'log')}"
                )
                asking = f"Stop {name}?", warning, "Stop", partial(stop, job)
                button("Stop following", partial(confirm, *asking), "stop_circle")

    refresh = await live(fetch, draw, 1)
    await lag_history(api, name)


def _state(job: Json | None) -> str:
    if job is None:
        return "Not following"
    if job["cancelling"]:
        return "Stopping"
    if job["retrying"]:
        return "Interrupted, and trying again"
    return "Following" if job["status"] == "running" else "Waiting to start"


async def lag_history(api: ApiClient, name: str) -> None:
    chosen = span if (span := api.given.get("span", "")) in _SPANS else "15 minutes"
    path, seconds = url_path("pipelines", name), _SPANS[chosen]
    tab = {"tab": api.given["tab"]} if "tab" in api.given else {}

    def draw(found: Json) -> None:
        if found["history"]:
            lag_charts(found, seconds)
            return
        with card():
            empty(
                "show_chart", "No lag to show", "It is measured every few seconds while following."
            )

    with box("stack spans"):
        tabs({label: f"{path}?{urlencode(tab | {'span': label})}" for label in _SPANS}, chosen)
    await live(partial(api.get, f"{path}/replica", seconds=seconds), draw, 5)
