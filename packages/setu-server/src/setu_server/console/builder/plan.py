"""What a run of the draft would do, with the planner's notices."""

from __future__ import annotations

from nicegui import ui

from setu_server.console.builder.editing import Editing
from setu_server.console.client import ApiError, Json
from setu_server.console.widgets import box, card, note, text

NO_STREAMS = "No stream is chosen. Pick some, or tick All streams."


async def check(editing: Editing) -> None:
    try:
        plans = await _plans(editing)
    except ApiError as refusal:
        editing.tell(refusal)
        return
    with editing.cleared(), card():
        note("Ready to run.", "good")
        _draw(plans)


def follow(editing: Editing) -> None:
    """A card with the plan, which is made again once the draft has been left alone for a moment."""
    seen = planned = None

    async def refresh() -> None:
        nonlocal seen, planned
        draft = editing.draft
        if draft is not seen:
            seen = draft
            place.set_visibility(False)
        elif draft is not planned and all(map(draft.data.get, ("source", "destination"))):
            planned, plans, refusal = draft, [], None
            try:
                plans = await _plans(editing)
            except ApiError as error:
                refusal = error
            if editing.draft is draft and not (draft.awaits_streams or place.is_deleted):
                with place.clear().set_visibility(True):
                    text("What a run will do", tag="h2")
                    if refusal:
                        with box("plan"):
                            note(refusal)
                    else:
                        _draw(plans)

    place = card().set_visibility(False)
    ui.timer(0.5, refresh)


async def _plans(editing: Editing) -> list[Json]:
    if editing.draft.awaits_streams:
        raise ApiError(422, NO_STREAMS)
    return list((await editing.api.post("/validate", **editing.request()))["streams"])


def _draw(plans: list[Json]) -> None:
    """The streams that have notices come first."""
    with box("plan").props("tabindex=0 role=group aria-label=Plan"):
        for plan in sorted(plans, key=lambda each: not each["notices"]):
            with box():
                text("{stream} → {target}".format(**plan), "small strong")
                text("{mode}, {guarantee}".format(**plan), "muted small")
            for notice in plan["notices"]:
                note(notice, "warn")
