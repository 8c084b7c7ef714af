"""The forms of the keys that have no field on the builder's page."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zoneinfo import available_timezones

from nicegui import ui

from setu_server.console.builder.draft import DEFAULTS, Place
from setu_server.console.builder.editing import Editing
from setu_server.console.client import ApiError, Json, url_path
from setu_server.console.fields import Context
from setu_server.console.forms import form_dialog
from setu_server.console.widgets import box, relative_time, text

_ELSEWHERE = {
    *("$schema", "version", "name", "source", "destination", "replication", "new_files"),
    *("streams", "defaults", "subset", "mask", "schedule"),
}
_ON_THE_PAGE = {"mode", "cursor", "key", "to", "nested"}
_ZONE = "Intl.DateTimeFormat().resolvedOptions().timeZone"


async def applied(editing: Editing, values: Json, place: Place = (), within: Place = ()) -> None:
    """Change those keys, or raise the problems that they have, placed from `within` on."""
    draft, depth = editing.draft.with_keys(values, place), len(place)
    own = [
        each | {"where": each["where"][len(within or place) :]}
        for each in await editing.problems(draft)
        if tuple(each["where"][:depth]) == place and values.keys() & each["where"][depth:][:1]
    ]
    if own:
        raise ApiError(422, "", own)
    editing.change(draft)
    await editing.redraw()


def _keys_dialog(
    editing: Editing, title: str, schema: Json, place: Place, context: Context
) -> None:
    async def apply(values: Json) -> None:
        await applied(editing, dict.fromkeys(keys) | values, place)

    keys, now = schema["properties"], editing.draft.settings(place)
    given = {key: now[key] for key in keys if key in now}
    form_dialog(title, "", schema, "Apply", apply, given, context)


async def settings(editing: Editing, first: str = "description") -> None:
    root = await editing.api.get("/schema")
    keys = {key: form for key, form in root["properties"].items() if key not in _ELSEWHERE}
    keys["rejects"] = {"x-setu-connection": True, "description": keys["rejects"]["description"]}
    notifiers = [each["name"] for each in await editing.api.every("/notifiers")]
    root["$defs"]["Alerts"]["properties"]["notify"]["examples"] = notifiers
    root["$defs"]["Alerts"]["x-setu-upfront"] = ["notify", "failure", "staleness"]
    schema = {"properties": keys, "x-setu-upfront": [first, "description", "tags", "alerts"]}
    _keys_dialog(editing, "Settings", schema, (), Context(root, [*editing.connections]))


async def stream_settings(editing: Editing, place: Place, known: Json, first: str = "mode") -> None:
    root = await editing.api.get("/schema")
    hidden = {"steps", *(() if place == DEFAULTS else _ON_THE_PAGE)}
    keys = {
        k: v for k, v in root["$defs"]["StreamSettings"]["properties"].items() if k not in hidden
    }
    schema = {
        "properties": keys,
        "x-setu-upfront": [first, "mode", "where", "select", "names", "nested"],
    }
    title = "Defaults for every stream" if place == DEFAULTS else f"Settings of {place[1]}"
    columns = [each["name"] for each in known.get("columns", ())]
    _keys_dialog(editing, title, schema, place, Context(root, columns=columns))


async def schedule(editing: Editing) -> None:
    api, zones = editing.api, sorted(available_timezones())
    root = await api.get("/schema")
    schema = next(Context(root).forms(root["properties"]["schedule"]))
    with suppress(TimeoutError):
        zones.insert(0, await ui.run_javascript(_ZONE, timeout=5))
    others = [
        each["name"] for each in await api.every("/pipelines") if each["name"] != editing.name
    ]
    schema["properties"]["timezone"]["examples"] = zones
    schema["properties"]["after"]["examples"] = others
    schema["x-setu-upfront"] = ["cron", "timezone", "every", "after"]

    async def apply(values: Json) -> None:
        await applied(editing, {"schedule": values or None}, within=("schedule",))

    async def coming(values: Json) -> Any:
        found = (await api.post("/schedule-preview", schedule=values))["coming"]

        def draw() -> None:
            with box("note busy stack close").props("role=status"):
                text("Coming runs, in your own time", "strong")
                with box("line coming"):
                    for each in found:
                        with box("badge"):
                            relative_time(each)

        return draw if found else None

    about = "Give one of Cron, Every and After. Leave all blank to run it only by hand."
    given = editing.draft.data.get("schedule")
    form_dialog("Schedule", about, schema, "Apply", apply, given, Context(root), coming)


async def subset(editing: Editing, streams: Sequence[Json]) -> None:
    async def apply(values: Json) -> None:
        rules = [f"{r.get('table', '')}:{r.get('rows', '')}" for r in values.get("subset", ())]
        await applied(editing, {"subset": rules or None})

    members = {
        "table": {"type": "string", "examples": [each["stream"] for each in streams]},
        "rows": {"type": "string", "description": "A share such as 5%, a condition, or all."},
    }
    rule = {"type": "object", "properties": members}
    given = editing.draft.data.get("subset") or []
    parts = (str(each).partition(":") for each in (given if isinstance(given, list) else [given]))
    value = {"subset": [{"table": table, "rows": rows} for table, _, rows in parts] or [{}]}
    about = "Copies these rows, those that belong to them, and all that these refer to."
    schema = {"properties": {"subset": {"type": "array", "items": rule, "x-setu-bare": True}}}
    form_dialog("Subset", about, schema, "Apply", apply, value)


async def masks(editing: Editing, streams: Sequence[Json]) -> None:
    async def apply(values: Json) -> None:
        await applied(editing, {"mask": values.get("mask")})

    root = (await editing.api.get(url_path("plugins", "operator", "mask")))["options"]
    names = [f"{each['name']}.{column['name']}" for each in streams for column in each["columns"]]
    form = {
        "type": "object",
        "propertyNames": {"title": "Column", "examples": names},
        "additionalProperties": root["properties"]["columns"]["additionalProperties"]
        | {"title": "Method"},
        "x-setu-bare": True,
    }
    value = {"mask": editing.draft.data.get("mask") or {"": None}}
    about = "The columns that foreign keys tie to a masked one are masked alike."
    form_dialog(
        "Masks", about, {"properties": {"mask": form}}, "Apply", apply, value, Context(root)
    )
