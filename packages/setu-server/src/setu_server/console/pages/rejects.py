"""Quarantined rows, with their reasons and Replay."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.tables import Columns, Listing, data_table, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    empty,
    heading,
    link_button,
    note,
    text,
)


def _nothing() -> None:
    about = "A row that fails a step, or that the destination refuses, waits here with its reason."
    empty("task_alt", "No rows in quarantine", about)


async def quarantine(api: ApiClient) -> None:
    run_id = api.given.get("run_id")
    about = f"The open rejects of run {run_id}." if run_id else "Rows that could not be delivered."
    heading("Quarantine", about)
    if run_id:
        await rejected_rows(api, run_id=run_id)
        return

    def review(each: Json) -> None:
        with box("line"):
            if each["pipeline"]:
                link_button("Review", url_path("pipelines", each["pipeline"]) + "?tab=Quarantine")
            else:
                ui.link("Find its run", "/runs")

    columns: Columns = {
        "Pipeline": pipeline_link,
        "Stream": lambda each: each["stream"],
        ">Rows": lambda each: each["rows"],
        "": review,
    }
    with card():
        await Listing(api, "/rejects/counts", columns, _nothing).load()


async def rejected_rows(api: ApiClient, **whose: Any) -> None:
    async def replay() -> None:
        outcome.clear()
        try:
            done = await api.post("/rejects/replay", **whose)
        except ApiError as refusal:
            with outcome:
                note(refusal)
            return
        lines = [f"{counted(done['rows_written'])} landed."]
        lines += [f"{n:,} rejected again."] if (n := done["rows_quarantined"]) else []
        lines += [f"{n:,} no longer needed."] if (n := done["rows_superseded"]) else []
        lines += (f"{n:,} left: {reason}." for reason, n in done["left"].items())
        with outcome:
            undone = done["rows_quarantined"] or done["left"] or done["status"] == "partial"
            note(" ".join(lines), "warn" if undone else "good")
        await listing.search()

    async def discard() -> None:
        await api.post("/rejects/discard", **whose)
        await listing.search()

    outcome = box("stack")
    with card():
        listing = Listing(api, "/rejects", partial(_rows, api, replay, discard), _nothing, **whose)
    await listing.load()


def _rows(
    api: ApiClient,
    replay: Callable[[], Awaitable[None]],
    discard: Callable[[], Awaitable[None]],
    rejects: list[Json],
) -> None:
    with box("line"):
        text("Mend the row at its source, or the pipeline, and then replay.", "muted grow")
        if api.may("operator"):
            warning = "They are closed, on every page, and will not reach the destination."
            button("Discard", partial(confirm, "Discard these rows?", warning, "Discard", discard))
            button("Replay", replay, "replay", "primary")
    data_table(list(dict.fromkeys(name for each in rejects for name in each["row"])), rejects)
