"""Comparing sources with their copies: as it goes, what it found, and Repair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.api.verifications import VerifyOptions
from setu_server.console.client import ApiClient, Json, url_path
from setu_server.console.comparisons import values
from setu_server.console.fields import Context
from setu_server.console.forms import form_dialog
from setu_server.console.tables import Columns, Listing, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    duration,
    empty,
    heading,
    keep_fresh,
    link_button,
    live,
    note,
    relative_time,
    status,
    text,
    tile,
)
from setu_server.store.tables import OPEN

_KINDS = "missing", "extra", "different"
_REPAIRS = {"missing": "add", "different": "overwrite", "extra": "delete"}
_CHOICES = "key", "streams", "ignore"


def _link(each: Json) -> object:
    return ui.link(each["id"], url_path("verifications", each["id"])).classes("mono text-no-wrap")


_COLUMNS: Columns = {
    "Check": _link,
    "Result": lambda each: status(each["status"]),
    "When": lambda each: relative_time(each["started_at"]),
    ">Rows": lambda each: each["rows_source"],
    ">Missing": lambda each: each["missing"],
    ">Extra": lambda each: each["extra"],
    ">Different": lambda each: each["different"],
}
_SORT = {"Pipeline": "pipeline", "Result": "status", "When": "started_at"}


async def verify(api: ApiClient, name: str, **options: Any) -> None:
    found = await api.post(url_path("pipelines", name, "verifications"), **options)
    ui.navigate.to(url_path("verifications", found["id"]))


def ask_verify(
    api: ApiClient, name: str, given: Mapping[str, Any] = {}, columns: Sequence[str] = ()
) -> None:
    schema = VerifyOptions.model_json_schema()
    schema["properties"] = {key: schema["properties"][key] for key in _CHOICES}
    kept = {"params": given.get("params", {})}
    about = "With a key, a changed row is shown beside its copy, and can be repaired by itself."
    form_dialog(
        f"Verify {name}",
        about,
        schema,
        "Verify",
        lambda chosen: verify(api, name, **kept, **chosen),
        {key: given[key] for key in _CHOICES if given.get(key)},
        Context(schema, columns=columns),
    )


async def results(api: ApiClient, pipeline: str | None = None) -> None:
    async def under_way() -> list[tuple[str, str]]:
        jobs = await api.get("/jobs", kind="verify", pipeline=pipeline)
        return [(each["id"], each["pipeline"]) for each in jobs["items"] if each["status"] in OPEN]

    def draw(jobs: list[tuple[str, str]]) -> None:
        for id, name in jobs:
            with box("note busy line"):
                text(f"{name} is being verified.")
                ui.link("See how far it is", url_path("verifications", id))

    await live(under_way, draw)
    about = "Press Verify on a pipeline to compare its source and destination, value by value."
    columns = _COLUMNS if pipeline else {"Pipeline": pipeline_link, **_COLUMNS}
    nothing = partial(empty, "verified", "Nothing verified yet", about)
    with card():
        await Listing(
            api, "/verifications", columns, nothing, sort=_SORT, live=True, pipeline=pipeline
        ).load()


async def verifications(api: ApiClient) -> None:
    heading("Verify", "Proof that each copy matches its source.")
    await results(api)


async def verification(api: ApiClient) -> None:
    path = url_path("verifications", api.given["id"])
    shown: Json = {}

    async def cancel() -> None:
        await api.post(f"{path}/cancel")
        await refresh()

    async def refresh() -> None:
        if shown and shown["found"]["status"] not in OPEN:
            return
        found = await api.get(path)
        if found == shown.get("found") or (shown and shown["found"]["status"] not in OPEN):
            return  # nothing has moved, or a later look has overtaken this one
        stopping = found["status"] in OPEN and found["job"]["cancelling"]
        state = "cancelling" if stopping else found["status"]
        if state != shown.get("state"):  # apart, so that Cancel stays put while the counts move
            with head.clear(), heading(found["pipeline"] or "A one-off copy", _about(found), state):
                if found["pipeline"]:
                    link_button("Open pipeline", url_path("pipelines", found["pipeline"]))
                if api.may("operator") and state in OPEN:
                    button("Cancel", cancel, "stop_circle")
                elif api.may("operator") and found["pipeline"] and not stopping:
                    _actions(api, found)
        shown.update(state=state, found=found)
        with body.clear():
            _progress(found["job"]) if found["status"] in OPEN else await _result(api, found)

    head, body = box("stack"), box("stack")
    await refresh()
    keep_fresh(refresh, 0.5)


def _about(found: Json) -> str:
    job = found["job"] or {"options": {}}
    words = [f"{'Repair' if job['options'].get('repair') else 'Check'} {found['id']}"]
    words += [duration(found["seconds"])] if found["seconds"] else []
    words += [f"started by {job['actor']}"] if found["job"] else []
    return " · ".join(words)


def _asked(found: Json) -> Json:
    """What has the same rows compared in the same way."""
    if job := found["job"]:
        return {key: job["options"][key] for key in _CHOICES} | {"params": job["params"]}
    return {"streams": [each["stream"] for each in found["streams"]]}


def _actions(api: ApiClient, found: Json) -> None:
    name, asked = found["pipeline"], _asked(found)
    button("Options", partial(ask_verify, api, name, asked), "tune")
    button("Verify again", partial(verify, api, name, **asked))
    # After a repair, the counts are of what it found, and no longer of what is left.
    if found["status"] == "different" and not found["repaired"]:
        acts = [
            f"{verb} {counted(found[k], f'{k} row')}" for k, verb in _REPAIRS.items() if found[k]
        ]
        said = " and ".join(filter(None, (", ".join(acts[:-1]), *acts[-1:])))
        warning = f"In the destination, this will {said}."
        warning += " It stops if by then there are more to overwrite or delete."
        warning += " It uses the parameters of the last run." * bool(found["params"])
        agreed = {each["stream"]: each["different"] + each["extra"] for each in found["streams"]}
        repair = partial(verify, api, name, **asked, repair=True, agreed=agreed)
        title = f"Repair {counted(_differences(found))}?"
        button("Repair", partial(confirm, title, warning, "Repair", repair), "build", "primary")


def _differences(found: Json) -> int:
    return sum(found[kind] for kind in _KINDS)


def _progress(job: Json) -> None:
    result = job["result"] or {}
    if not (now := result.get("progress")):
        title = "Waiting to start" if job["status"] == "queued" else "Connecting"
        with card():
            empty("hourglass_top", title, "This page follows the check by itself.")
    else:
        rows, expected = now["rows"], now["rows_expected"] or 0
        about = [f"Stream {now['number']:,} of {now['streams']:,}"]
        about += [counted(rows) + f" of about {expected:,}" * (expected > rows)] * bool(rows)
        with card(f"{now['phase'].capitalize()}: {now['stream']}", " · ".join(about)):
            bar = box(tag="progress").props("aria-label=Progress")
            if rows and expected >= rows:
                bar.props.update(value=rows, max=expected)
    if result.get("notice"):
        note(result["notice"], "warn")


async def _result(api: ApiClient, found: Json) -> None:
    if found["error"]:
        note(found["error"])
    elif found["status"] == "changing":
        note("Some rows were being written at every look, so they are not proved.", "warn")
    elif found["status"] == "cancelled":
        note("It was cancelled before its end, so the copy is not proved.", "warn")
    if found["params"]:
        with card("Parameters"), box():
            values(found["params"])
    if not found["streams"]:
        return
    with box("columns narrow"):
        tile("Source rows", found["rows_source"])
        for kind in _KINDS:
            tile(kind.capitalize(), found[kind], "bad")
        if found["repaired"]:
            tile("Repaired", found["repaired"], "good")
    if _differences(found) and api.may("operator"):
        _export(found)
    for stream in sorted(found["streams"], key=lambda each: not _differences(each)):
        await _stream(api, found, stream)


def _export(found: Json) -> None:
    job, rows = found["job"], _differences(found)
    kept = (job["result"] or {}).get("kept", 0) if job and job["status"] == "succeeded" else 0
    with box("line"):
        if not kept:
            text("Only these samples were kept. Verify again to export every difference.", "muted")
            return
        which = (
            "every difference" if kept >= rows else f"the first {kept:,} of {rows:,} differences"
        )
        text(f"The export has {which}, with whole values.", "muted wide")
        target = "/api" + url_path("verifications", found["id"], "differences.csv")
        link_button("Export CSV", target, "download")


async def _stream(api: ApiClient, found: Json, stream: Json) -> None:
    counts = [f"{stream[k]:,} {k}" for k in (*_KINDS, "quarantined", "changing") if stream[k]]
    if not any(stream[kind] for kind in (*_KINDS, "changing")):
        counts.append("every other value matches" if counts else "every value matches")
    about, samples = f"{counted(stream['rows_source'])}; {', '.join(counts)}", stream["samples"]
    if samples and len(samples) < _differences(stream):
        about += f". Below are {len(samples):,} of these {_differences(stream):,}."
    with card(f"{stream['stream']} → {stream['target']}", about).classes("samples"):
        for notice in stream["notices"]:
            note(notice, "warn")
        if samples and not stream["key"] and found["pipeline"] and api.may("operator"):
            asked = _asked(found) | {"streams": [stream["stream"]]}
            ask = partial(ask_verify, api, found["pipeline"], asked, list(samples[0]["key"]))
            with box("note busy line"):
                text("With no key, a changed row counts as one missing and one extra.", "wide")
                button("Choose a key", ask, "key")
        if samples:
            columns: dict[str, Any] = {
                "Sample": lambda each: text(each["kind"].capitalize(), "badge bad"),
                "Row": lambda each: values(each["key"]),
            }
            if any(each["source"] for each in samples):
                columns["In the source"] = lambda each: values(each["source"], each["target"])
                columns["In the destination"] = lambda each: values(each["target"], each["source"])
            if any(each["reasons"] for each in samples):
                columns["Why"] = lambda each: "; ".join(each["reasons"])
            path = url_path("verifications", found["id"], "samples")
            sort = {"Sample": "kind", "Row": "key"}
            await Listing(
                api, path, columns, lambda: None, sort=sort, stream=stream["stream"]
            ).load()
