"""The results of comparing sources with their copies."""

from __future__ import annotations

from functools import partial

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.tables import Columns, Listing, pipeline_link, table
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    duration,
    empty,
    heading,
    note,
    relative_time,
    status,
    text,
    tile,
)

_KINDS = "missing", "extra", "different"
_COLUMNS: Columns = {
    "Check": lambda each: ui.link(each["id"], url_path("verifications", each["id"])).classes(
        "mono"
    ),
    "Result": lambda each: status(each["status"]),
    "When": lambda each: relative_time(each["started_at"]),
    ">Rows": lambda each: each["rows_source"],
    ">Missing": lambda each: each["missing"],
    ">Extra": lambda each: each["extra"],
    ">Different": lambda each: each["different"],
}


async def verify(api: ApiClient, name: str, repair: bool = False) -> None:
    found = await api.post(url_path("pipelines", name, "verify"), repair=repair)
    ui.navigate.to(url_path("verifications", found["id"]))


async def results(api: ApiClient, pipeline: str | None = None) -> None:
    about = "Press Verify on a pipeline to compare its source and destination, value by value."
    columns = _COLUMNS if pipeline else {"Pipeline": pipeline_link, **_COLUMNS}
    nothing = partial(empty, "verified", "Nothing verified yet", about)
    with card():
        sort = {"Pipeline": "pipeline", "Result": "status", "When": "started_at"}
        await Listing(api, "/verifications", columns, nothing, sort=sort, pipeline=pipeline).load()


async def verifications(api: ApiClient) -> None:
    heading("Verify", "Proof that each copy matches its source.")
    await results(api)


async def verification(api: ApiClient) -> None:
    found = await api.get(url_path("verifications", api.given["id"]))
    name, about = found["pipeline"], f"Check {found['id']} · {duration(found['seconds'])}"
    with heading(name or "A one-off copy", about, found["status"]):
        if name and api.may("operator"):
            button("Verify again", partial(verify, api, name))
            if found["status"] == "different":
                warning = "Missing and different rows are rewritten, and extra rows are deleted."
                warning += " It uses the parameters of the last run." * bool(found["params"])
                asking = "Repair the destination?", warning, "Repair"
                repair = partial(confirm, *asking, partial(verify, api, name, True))
                button("Repair", repair, "build", "primary")
    if found["error"]:
        note(found["error"])
    elif found["status"] == "changing":
        note("Some rows were being written at every look, so they are not proved.", "warn")
    if found["params"]:
        with card("Parameters"):
            _values(found["params"])
    with box("columns narrow"):
        tile("Source rows", found["rows_source"])
        for kind in _KINDS:
            tile(kind.capitalize(), found[kind], "bad")
        tile("Repaired", found["repaired"], "good")
    for stream in found["streams"]:
        _stream(stream)


def _stream(stream: Json) -> None:
    counts = [f"{stream[k]:,} {k}" for k in (*_KINDS, "quarantined", "changing") if stream[k]]
    if not any(stream[kind] for kind in (*_KINDS, "changing")):
        counts.append("every other value matches" if counts else "every value matches")
    about = f"{counted(stream['rows_source'])}; {', '.join(counts)}"
    with card(f"{stream['stream']} → {stream['target']}", about):
        for notice in stream["notices"]:
            note(notice, "warn")
        if stream["samples"]:
            columns: Columns = {
                "Sample": lambda each: text(each["kind"].capitalize(), "badge bad"),
                "Row": lambda each: _values(each["key"]),
                "In the source": lambda each: _values(each["source"]),
                "In the destination": lambda each: _values(each["target"]),
            }
            if any(each["reasons"] for each in stream["samples"]):
                columns = {**columns, "Why": lambda each: "; ".join(each["reasons"])}
            table(stream["samples"], columns)


def _values(values: Json) -> None:
    for name, value in values.items():
        text(f"{name} = {'NULL' if value is None else repr(value[:200])}", "mono")
