"""A pipeline's health as pages show it: its state, its reasons, and the way on from each."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import urlencode

from nicegui import ui

from setu_pipelines.host import Remedy
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.remedies import label
from setu_server.console.widgets import (
    box,
    button,
    duration,
    full_sentence,
    keep_fresh,
    link_button,
    live,
    relative_time,
    sentence,
    status,
    text,
)

_PREAMBLE = re.compile(r"^(the run failed|it is retrying after): (.{1,100}?, line \d+: (\S+: )?)?")
_RUN_OPTIONS = "full_refresh", "restart", "params"
_TONES = {"stopped": "bad", "failing": "bad"}


def state_label(state: str) -> str:
    return "never run" if state == "new" else state


def state_badge(state: str | None) -> None:
    if state:
        status(state_label(state))


def badges(health: Json) -> None:
    state_badge(health["state"])
    if health["activity"] and health["state"] != "retrying" and not health["retry_at"]:
        status(health["activity"])
    if health["lag_seconds"] is not None:
        text(f"{duration(health['lag_seconds'], 0)} behind", "badge", "span")


def cause(message: str) -> str:
    """For a list that already names the pipeline, and says that it fails."""
    return _PREAMBLE.sub("", message)


def offer_edit(api: ApiClient, pipeline: str, message: str) -> None:
    """For an error that is on a line of the document."""
    if api.may("operator") and re.search(rf"{re.escape(pipeline)}, line \d+: ", message):
        link_button("Edit the pipeline", url_path("edit", pipeline))


def health_cell(health: Json) -> None:
    with box("line badges"):
        badges(health)
    for reason in health["reasons"][:1]:
        why = text(sentence(cause(reason["message"])), "muted small why")
        why.props["title"] = "\n".join(sentence(each["message"]) for each in health["reasons"])


def next_try(at: str) -> None:
    with box():
        text("Next try: ", tag="span")
        relative_time(at, seconds=True)


def offer_remedies(api: ApiClient, pipeline: str, remedies: list[Json]) -> None:
    """For each setting that an error advises, the way to where it is set."""
    offers = {}
    for each in (Remedy(**each) for each in remedies if api.may("operator")):
        if each.place in ("source", "destination"):
            page, query, words = "edit", {"setting": str(each.place)}, f"Edit the {each.place}"
        elif each.place != "run":
            page, query, words = "edit", {"setting": each.key}, f"Set {label(each)}"
        elif each.key in _RUN_OPTIONS:
            page, query, words = "pipelines", {"run": each.key}, f"Run with {label(each)}"
        else:
            continue
        offers[words] = f"{url_path(page, pipeline)}?{urlencode(query)}"
    for words, target in offers.items():
        link_button(words, target)


def follow_health(api: ApiClient, first: Json, beside_title: ui.element) -> None:
    """Its badges there and its reasons here: apart, since the lag moves all the time."""
    name, shown = first["pipeline"], dict[str, object]()

    async def act(*path: str) -> None:
        await api.post(url_path(*path))
        await refresh()

    async def refresh() -> None:
        for health in (await api.get("/health", pipeline=name))["items"]:
            draw(health)

    def draw(health: Json) -> None:
        if health != shown.get("badges"):
            with beside_title.clear():
                badges(health)
        if (still := health | {"lag_seconds": None}) != shown.get("notes"):
            with notes.clear():
                _notes(api, health, act)
        shown.update(badges=health, notes=still)

    keep_fresh(refresh, 2)
    notes = box("stack close")
    draw(first)


async def breaker_note(api: ApiClient, name: str) -> None:
    """For a run's page, since a run that succeeds does not start a stopped schedule."""

    async def fetch() -> list[Json]:
        found = (await api.get("/health", pipeline=name))["items"]
        stopped = (each for each in found if each["state"] == "stopped")
        return [each | {"reasons": each["reasons"][:1], "lag_seconds": None} for each in stopped]

    def draw(found: list[Json]) -> None:
        for health in found:
            _notes(api, health, lambda *path: api.post(url_path(*path)))

    await live(fetch, draw, 1)


def _notes(api: ApiClient, health: Json, act: Callable[..., Awaitable[None]]) -> None:
    name, may = health["pipeline"], api.may("operator")
    for reason in health["reasons"]:
        with box(f"note line {_TONES.get(reason['state'], 'warn')}").props("role=status"):
            with box("title"):
                text(full_sentence(reason["message"]))
                if waits := reason["code"] == "retry" and health["retry_at"]:
                    next_try(waits)
            if reason["run_id"]:
                ui.link("Open the run", url_path("runs", reason["run_id"]))
            offer_remedies(api, name, reason["remedies"])
            if reason["run_id"] and not reason["remedies"]:
                offer_edit(api, name, reason["message"])
            if reason["code"] == "rejects" and api.given.get("tab") != "Quarantine":
                ui.link("Review them", f"{url_path('pipelines', name)}?tab=Quarantine")
            elif may and waits:
                button("Retry now", partial(act, "runs", reason["run_id"], "retry"), "replay")
            elif may and reason["code"] == "breaker":
                button("Reset breaker", partial(act, "schedules", name, "reset"), "restart_alt")
            elif may and reason["code"] in ("connection", "schedule"):
                link_button("Edit the pipeline", url_path("edit", name))
    if health["state"] == "paused":
        with box("note line busy"):
            text("Its schedule is paused.", "title")
            if may:
                button("Resume schedule", partial(act, "schedules", name, "resume"))
