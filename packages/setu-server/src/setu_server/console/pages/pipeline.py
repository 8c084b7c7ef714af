"""One pipeline: its runs, quarantine, lineage, checks and versions."""

from __future__ import annotations

from functools import partial

from nicegui import ui
from pydantic import BaseModel

from setu_server.api.runs import RunOptions
from setu_server.api.schedules import Backfill
from setu_server.console.client import ApiClient, ApiError, Json, reference, url_path
from setu_server.console.forms import form_dialog
from setu_server.console.graphs import lineage_graph, run_charts
from setu_server.console.pages.health import follow_health
from setu_server.console.pages.migration import migration
from setu_server.console.pages.rejects import rejected_rows
from setu_server.console.pages.replica import replica
from setu_server.console.pages.runs import RUN_COLUMNS, RUN_SORT, no_runs
from setu_server.console.pages.schedules import ask_backfill
from setu_server.console.pages.verifications import ask_verify, results, verify
from setu_server.console.pages.versions import versions
from setu_server.console.pages.watermarks import watermarks
from setu_server.console.removal import ask_removal
from setu_server.console.tables import Listing
from setu_server.console.widgets import (
    box,
    button,
    card,
    empty,
    heading,
    icon_button,
    link_button,
    live,
    note,
    tabs,
    text,
    with_error_notice,
)


async def pipeline(api: ApiClient) -> None:
    name = api.given["name"]
    try:
        found = await api.get(url_path("pipelines", name))
    except ApiError as refusal:
        if refusal.status != 404 or not await _has_history(api, name):
            raise
        heading(name, "It is not saved here: it ran from the command line, or was removed.")
        await _tabs(api, {"name": name}, "Runs", "Quarantine", "Verify")
        return
    about = " · ".join(filter(None, (found["description"], f"Version {found['version']}")))
    with heading(found["name"], about, state := box("line")):
        if api.may("operator"):
            _actions(api, found)
    follow_health(api, found["health"], state)
    if found["in_force"] != found["version"]:
        await _held_back(api, found)
    await _tabs(api, found, *_tab_names(api, found))


def _tab_names(api: ApiClient, found: Json) -> list[str]:
    """The first is shown unless another is asked for."""
    names, by = ["Runs", "Quarantine", "Lineage", "Verify", "Versions"], found["follows_by"]
    if found["is_migration"] or by == "log":
        return ["Migration" if found["is_migration"] else "Replica", *names]
    return names + ["Follow"] * bool(by) + ["Watermarks"] * (by == "cursor" and api.may("operator"))


async def _has_history(api: ApiClient, name: str) -> bool:
    pages = [await api.get(path, pipeline=name, limit=1) for path in ("/runs", "/verifications")]
    return any(page["items"] for page in pages)


async def _tabs(api: ApiClient, found: Json, *names: str) -> None:
    parts = {
        "Runs": _runs,
        "Quarantine": lambda api, found: rejected_rows(api, pipeline=found["name"]),
        "Lineage": _lineage,
        "Verify": lambda api, found: results(api, found["name"]),
        "Versions": versions,
        "Replica": replica,
        "Follow": replica,
        "Migration": migration,
        "Watermarks": watermarks,
    }
    current = tab if (tab := api.given.get("tab", "")) in names else names[0]
    tabs({name: f"{url_path('pipelines', found['name'])}?tab={name}" for name in names}, current)
    await parts[current](api, found)


def _actions(api: ApiClient, found: Json) -> None:
    name = found["name"]

    async def start(values: Json) -> None:
        started = await api.post(url_path("pipelines", name, "runs"), **values)
        ui.navigate.to(url_path("runs", started["id"]))

    async def remove() -> None:
        path = url_path("pipelines", name)
        await ask_removal(api, "pipeline", name, path, lambda: ui.navigate.to("/"))

    params = found["params"]
    with_options = partial(form_dialog, f"Run {name}", "", _form(RunOptions, params), "Run", start)
    if advised := api.given.get("run"):  # by a failure's remedy
        with_options({advised: True} if advised in ("full_refresh", "restart") else None)
    with icon_button("more_horiz", "More actions"), ui.menu():
        ui.menu_item("Run with options", with_error_notice(with_options))
        ui.menu_item("Verify with options", partial(ask_verify, api, name))
        ui.menu_item(
            "Backfill",
            with_error_notice(partial(ask_backfill, api, name, _form(Backfill, params))),
        )
        ui.menu_item("Remove", with_error_notice(remove))
    button("Verify", partial(verify, api, name), "verified")
    link_button("Edit", url_path("edit", name), "edit")
    if not found["is_migration"]:  # which starts from its plan
        look = "primary" * (found["follows_by"] != "log")
        button("Run", with_options if params else partial(start, {}), "play_arrow", look)


def _form(model: type[BaseModel], params: Json) -> Json:
    """The model's schema, with a field for each of the pipeline's own parameters."""
    schema = model.model_json_schema()
    if params:
        members = {key: {"type": "string", "default": value} for key, value in params.items()}
        schema["properties"]["params"] = {"type": "object", "properties": members}
    else:
        del schema["properties"]["params"]
    return schema


async def _held_back(api: ApiClient, found: Json) -> None:
    async def promote() -> None:
        await api.post(f"{path}/promote")
        ui.navigate.reload()

    path = url_path("pipelines", found["name"])
    trials = (await api.get(f"{path}/trials", limit=1))["items"]
    tried = [each["summary"] for each in trials if each["version"] == found["version"]]
    outcome = f": {tried[0]}" if tried else " is tried with the next run."
    with box("note warn line"):
        text(f"Version {found['in_force']} runs. Version {found['version']}{outcome}", "grow")
        if tried and api.may("operator"):
            button("Promote", promote)


async def _runs(api: ApiClient, found: Json) -> None:
    own: Json = {"pipeline": found["name"]}
    await live(partial(api.get, "/runs", **own, limit=25), lambda page: run_charts(page["items"]))
    with card():
        await Listing(api, "/runs", RUN_COLUMNS, no_runs, sort=RUN_SORT, live=True, **own).load()


async def _lineage(api: ApiClient, found: Json) -> None:
    """From the pipeline as it is now; for one who may not ask its source, from its last run."""
    streams = []
    if api.may("operator"):
        try:
            streams = (await api.get(url_path("pipelines", found["name"], "lineage")))["streams"]
        except ApiError as refusal:
            note(refusal, "warn")
    if not streams and found["last_run"]:
        streams = (await api.get(url_path("runs", reference(found["last_run"]), "lineage")))[
            "streams"
        ]
    for stream in streams:
        lineage_graph(stream)
    if not streams:
        with card():
            empty("device_hub", "No lineage yet", "Each run records where its columns come from.")
