"""Quarantined rows, with their reasons, and what has become of a run's."""

from __future__ import annotations

from functools import partial
from typing import Any
from urllib.parse import urlencode

from nicegui import ui

from setu_pipelines.cli import counted
from setu_pipelines.host import remedies_in
from setu_server.api.rejects import ReplayRequest
from setu_server.console.client import ApiClient, ApiError, Json, reference, url_path
from setu_server.console.fields import Context, styled
from setu_server.console.forms import form_dialog
from setu_server.console.tables import Columns, Listing, data_table, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    empty,
    heading,
    keep_fresh,
    link_button,
    note,
    text,
    tile,
    with_error_notice,
)

_ORDERS = {"": "Oldest first", "-id": "Newest first", "stream": "By stream", "stage": "By stage"}
_FATES = {
    "landed": "landed in a replay",
    "superseded": "read by another run too",
    "discarded": "discarded",
}


def _nothing() -> None:
    about = "A row that fails a step, or that the destination refuses, waits here with its reason."
    empty("task_alt", "No rows in quarantine", about)


async def quarantine(api: ApiClient) -> None:
    if run_id := api.given.get("run_id"):
        with heading("Quarantine", f"The rows of run {run_id} that have yet to arrive."):
            link_button("Open the run", url_path("runs", run_id))
        await rejected_rows(api, run_id=run_id)
        return
    if name := api.given.get("pipeline"):
        with heading("Quarantine", f"The rows of {name} that have yet to arrive."):
            link_button("Open pipeline", url_path("pipelines", name))
        await rejected_rows(api, pipeline=name)
        return

    def review(each: Json) -> None:
        with box("line"):
            if each["pipeline"]:
                link_button("Review", url_path("pipelines", each["pipeline"]) + "?tab=Quarantine")
            else:
                ui.link("Find its run", "/runs")

    heading("Quarantine", "Rows that could not be delivered.")
    columns: Columns = {
        "Pipeline": pipeline_link,
        "Stream": lambda each: each["stream"],
        ">Rows": lambda each: each["rows"],
        "": review,
    }
    sort = {"Pipeline": "pipeline", "Stream": "stream", "Rows": "rows"}
    with card():
        await Listing(api, "/rejects/counts", columns, _nothing, sort=sort, live=True).load()


def reject_tile(found: Json) -> None:
    """For a run's page."""
    if found["run"]["kind"] == "replay":
        tile("Rejected again", found["run"]["rows_quarantined"], "warn", _link(found))
    else:
        tile("In quarantine", found["rejects"]["open"], "warn", _link(found))


def reject_note(found: Json) -> None:
    """What has become of the rows that a run rejected."""
    totals = found["rejects"]
    if not totals["rows"] or found["run"]["kind"] == "replay":
        return
    fates = [f"{totals[key]:,} {words}" for key, words in _FATES.items() if totals[key]]
    fates += [f"{totals['open']:,} still in quarantine"] * bool(fates and totals["open"])
    said = f": {', '.join(fates)}." if fates else ", and did not reach the destination."
    verb = "was" if totals["rows"] == 1 else "were"
    with box(f"note line {'warn' if totals['open'] else 'good'}"):
        text(f"{counted(totals['rows'])} {verb} rejected{said}")
        if totals["open"]:
            ended = found["status"] in ("succeeded", "partial")
            ui.link("See why, and replay" if ended else "See why", _link(found))


def _link(found: Json) -> str:
    return "/rejects?" + urlencode({"run_id": reference(found["run"])})


async def rejected_rows(api: ApiClient, **whose: str) -> None:
    await _Review(api, whose).reload()


class _Review:
    """Acts on the rows that are ticked, or else on those that were counted when it was drawn.

    So the rows stay as they are until the user asks for those that have come since.
    """

    def __init__(self, api: ApiClient, whose: dict[str, Any]) -> None:
        self._api, self._whose = api, whose
        self._counts: list[Json] = []
        self._news: list[Json] = []
        self._ticked: set[int] = set()
        self._order = ""
        self._outcome, self._changed, self._advice = box("stack"), box("stack"), box("stack")
        keep_fresh(self._look_again)
        with card():
            self._listing = Listing(api, "/rejects", self._rows, _nothing, sort={}, **whose)

    async def reload(self) -> None:
        self._counts = self._news = await self._api.every("/rejects/counts", **self._whose)
        self._ticked.clear()
        self._changed.clear()
        with self._advice.clear():
            self._advise()
        await self._listing.search()

    async def _look_again(self) -> None:
        shown, found = self._counts, await self._api.every("/rejects/counts", **self._whose)
        if shown is not self._counts or found == self._news:
            return
        self._news = found
        if not shown:
            await self.reload()
            return
        with self._changed.clear(), box("note busy line").props("role=status"):
            text(f"The quarantine has changed, and now holds {counted(_total(found))}.", "grow")
            button("Show them", self.reload)

    def _advise(self) -> None:
        async def run_again() -> None:
            started = await self._api.post(url_path("pipelines", name, "runs"))
            ui.navigate.to(url_path("runs", started["id"]))

        if not (rows := _total(self._counts, "unfinished")):
            return
        name = self._counts[0]["pipeline"]
        with box("note warn line"):
            text(
                f"{counted(rows)} cannot be replayed, since their run has not reached its end. If "
                "it failed, mend them at the source or let the pipeline accept more rejects, and "
                "run it again: it goes on from its last commit.",
                "wide",
            )
            if name and self._api.may("operator"):
                link_button("Edit pipeline", url_path("edit", name))
                button("Run again", run_again, "play_arrow")

    def _chosen(self) -> tuple[Json, int, str]:
        """For the API, how many rows that is, and how to say it."""
        if self._ticked:
            rows = len(self._ticked)
            return {"ids": sorted(self._ticked)}, rows, f"{counted(rows)} chosen"
        if self._listing.filtered:
            ids = [each["id"] for each in self._listing.items]
            return {"ids": ids}, len(ids), f"The {counted(len(ids))} shown"
        through, rows = max((c["through"] for c in self._counts), default=0), _total(self._counts)
        return {"through": through}, rows, f"All {rows:,} rows" if rows != 1 else "1 row"

    async def _replay(self) -> None:
        self._outcome.clear()
        try:
            await self._send(self._chosen()[0])
        except ApiError as refusal:
            with self._outcome:
                note(refusal)

    async def _send(self, chosen: Json) -> None:
        names = list(dict.fromkeys(name for each in self._listing.items for name in each["row"]))
        done = await self._api.post("/rejects/replay", **self._whose, **chosen)
        lines = [f"{counted(done['rows_written'])} landed."]
        lines += [f"{n:,} rejected again."] if (n := done["rows_quarantined"]) else []
        lines += [f"{n:,} no longer needed."] if (n := done["rows_superseded"]) else []
        lines += (f"{n:,} left: {reason}." for reason, n in done["left"].items())
        undone = done["rows_quarantined"] or done["left"] or done["status"] == "partial"
        await self._ended(" ".join(lines), "warn" if undone else "good")
        if any(each.key == "key" for reason in done["left"] for each in remedies_in(reason)):
            with self._outcome, box("line"):
                button("Replay with a key", partial(self._ask_key, chosen, names), "key")

    def _ask_key(self, chosen: Json, names: list[str]) -> None:
        schema = ReplayRequest.model_json_schema()
        schema["properties"] = {"key": schema["properties"]["key"]}
        form_dialog(
            "Replay with a key",
            "Each row is looked for in the source by these columns.",
            schema,
            "Replay",
            lambda values: self._send(chosen | values),
            context=Context(schema, columns=names),
        )

    def _ask_discard(self) -> None:
        async def discard() -> None:
            done = await self._api.post("/rejects/discard", **self._whose, **chosen)
            await self._ended(f"{counted(done['rows'])} discarded.", "good")

        chosen, rows, _ = self._chosen()
        warning = "A discarded row never reaches the destination, unless a run reads it again."
        confirm(f"Discard {counted(rows)}?", warning, "Discard", discard)

    async def _ended(self, message: str, tone: str) -> None:
        await self.reload()
        with self._outcome.clear():
            note(message, tone)

    async def _sort(self, order: str) -> None:
        self._order = order
        await self._listing.search(sort=order)

    def _rows(self, rejects: list[Json]) -> None:
        def tick(id: int, ticked: bool) -> None:
            (self._ticked.add if ticked else self._ticked.discard)(id)
            scope.set_text(self._chosen()[2])

        def checkbox(each: Json) -> None:
            made = ui.checkbox(value=each["id"] in self._ticked).props("dense size=sm")
            made.props["aria-label"] = f"Choose reject {each['id']}"
            made.on_value_change(lambda event: tick(each["id"], bool(event.value)))

        acts = self._api.may("operator")
        with box("line"):
            with box("wide"):
                scope = text(self._chosen()[2], "strong").props("role=status")
                text("Mend the rows at their source, or the pipeline, and replay.", "muted small")
            order = styled(ui.select(_ORDERS, value=self._order)).props("aria-label=Order")
            order.on_value_change(with_error_notice(lambda: self._sort(order.value)))
            if acts:
                with box("line"):
                    button("Discard", self._ask_discard)
                    button("Replay", self._replay, "replay", "primary")
        names = list(dict.fromkeys(name for each in rejects for name in each["row"]))
        data_table(names, rejects, {"": checkbox} if acts else {})


def _total(counts: list[Json], key: str = "rows") -> int:
    return sum(each[key] for each in counts)
