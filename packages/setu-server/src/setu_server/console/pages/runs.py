"""The list of runs, and one run as it goes."""

from __future__ import annotations

from functools import partial
from typing import Any
from urllib.parse import urlencode

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, Json, reference, run_state, url_path
from setu_server.console.graphs import node
from setu_server.console.pages.health import breaker_note, offer_edit, offer_remedies
from setu_server.console.pages.jobs import job_details, waiting
from setu_server.console.pages.rejects import reject_note, reject_tile
from setu_server.console.remedies import in_console_words
from setu_server.console.tables import Columns, Listing, pipeline_link
from setu_server.console.widgets import (
    box,
    button,
    card,
    duration,
    empty,
    heading,
    keep_fresh,
    link_button,
    note,
    relative_time,
    sentence,
    status,
    tabs,
    text,
    tile,
)
from setu_server.store.tables import OPEN

_GRAPHS = 20


def run_link(id: str) -> ui.link:
    return ui.link(id, url_path("runs", id)).classes("mono text-no-wrap")


def _run_name(run: Json) -> None:
    with box("line badges"):
        run_link(reference(run))
        if run["kind"] != "run":
            text(run["kind"], "badge")


RUN_COLUMNS: Columns = {
    "Run": _run_name,
    "Status": lambda each: status(run_state(each)),
    "Started": lambda each: relative_time(each["started_at"]),
    ">Written": lambda each: each["rows_written"],
    ">In quarantine": lambda each: each["open_rejects"],
    ">Duration": lambda each: duration(each["seconds"]),
}
RUN_SORT = {
    "Pipeline": "pipeline",
    "Status": "status",
    "Started": "started_at",
    "Written": "rows_written",
    "Duration": "seconds",
}


def no_runs() -> None:
    empty("play_circle", "No runs to show", "Press Run on a pipeline, or give it a schedule.")


async def runs(api: ApiClient) -> None:
    wanted = api.given.get("status", "")
    heading("Runs", "Every copy, from the server or the command line.")
    words = "queued", "running", "failed", "partial", "succeeded", "cancelled", "interrupted"
    links = {word.capitalize(): f"/runs?status={word}" for word in words}
    tabs({"All": "/runs"} | links, wanted.capitalize() or "All")
    path, columns, sort = "/runs", RUN_COLUMNS, RUN_SORT
    if wanted == "queued":
        path, columns = (
            "/jobs",
            {
                "Run": lambda each: run_link(each["id"]),
                "Status": lambda each: status("retrying" if each["error"] else "queued"),
                "Queued": lambda each: relative_time(each["queued_at"]),
                "Next try": lambda e: relative_time(e["error"] and e["not_before"], seconds=True),
                "By": lambda each: each["actor"],
                "Workload": lambda each: each["workload"],
            },
        )
        sort = {
            "Pipeline": "pipeline",
            "Queued": "queued_at",
            "By": "actor",
            "Workload": "workload",
        }
    with card():
        columns = {"Pipeline": pipeline_link, **columns}
        listing = Listing(api, path, columns, no_runs, sort=sort, live=True, status=wanted)
    await listing.load()


async def run(api: ApiClient) -> None:
    path = url_path("runs", api.given["id"])
    first = await api.get(path)
    if (kind := (first["job"] or {}).get("kind")) == "verify":
        ui.navigate.to(url_path("verifications", first["id"]))
    elif kind == "migration":
        ui.navigate.to(url_path("pipelines", first["pipeline"]))
    head = box("stack")
    if name := first["pipeline"]:
        await breaker_note(api, name)
    body, more = box("stack"), box("stack")
    shown: dict[str, Any] = {}

    async def act(verb: str) -> None:
        await api.post(f"{path}/{verb}")
        await refresh()

    async def refresh() -> None:
        found = await api.get(path)
        job = found["job"] or {}
        going, may = found["status"] in OPEN, job and api.may("operator")
        state = "cancelling" if going and job.get("cancelling") else run_state(found)
        top = state, _about(found), bool(found["retry_at"])
        if top != shown.get("top"):  # apart, so that a button stays put while counts move
            head.clear()
            with head, heading(found["pipeline"] or "A one-off copy", _about(found), state):
                if found["pipeline"]:
                    link_button("Open pipeline", url_path("pipelines", found["pipeline"]))
                if may and going and state != "cancelling":
                    button("Cancel", lambda: act("cancel"), "stop_circle")
                if may and found["retry_at"]:
                    button("Retry now", lambda: act("retry"), "replay", "primary")
                if may and state in ("failed", "cancelled"):
                    button("Resume", lambda: act("resume"), "play_arrow", "primary")
        if found != shown.get("found"):
            body.clear()
            with body:
                _progress(api, found)
        shown.update(top=top, found=found)
        if found["run"] and found["run"]["streams"][_GRAPHS:] and not more.default_slot.children:
            with more:
                await _all_streams(api, path)

    async def refresh_if(going: bool) -> None:
        if (shown["found"]["status"] in OPEN) == going:
            await refresh()

    await refresh()
    if job := shown["found"]["job"]:
        await job_details(api, job)
    keep_fresh(partial(refresh_if, True), 0.5)
    keep_fresh(partial(refresh_if, False))  # someone else may resume it, or replay its rejects


def _about(found: Json) -> str:
    job, run = found["job"] or {}, found["run"] or {}
    words = [f"{(job or run)['kind'].capitalize()} {found['id']}"]
    words += [f"version {version}"] if (version := run.get("version")) else []
    words += [f"started by {job['actor']}"] if job else []
    return " · ".join(words)


def _progress(api: ApiClient, found: Json) -> None:
    run, job = found["run"], found["job"] or {}
    totals = found["rejects"]
    as_it_ended = found["status"] == "partial" and not (totals and totals["open"] < totals["rows"])
    if as_it_ended:
        _set_aside(found)
    elif found["retrying"] or found["status"] == "queued":
        waiting(found)
    elif found["error"] and found["status"] != "partial":
        _failure(api, found)
    elif found["status"] == "interrupted":
        note("Its process died. The same command goes on from the last commit.", "warn")
    if windows := (job.get("result") or {}).get("windows"):
        done = job["result"]["done"]
        span = "From {start} to {end}, in windows of {window}".format(**job["options"]["span"])
        with card(span, f"{done:,} of {windows:,} done. Each is a run of the pipeline."):
            box(tag="progress").props.update(value=done, max=windows)
    elif not run and found["status"] == "running" and not found["retrying"]:
        with card():
            empty("hourglass_top", "Starting", "This page follows the run by itself.")
    if not run or not run["streams"]:
        return
    with box("columns narrow"):
        tile("Rows read", run["rows_read"])
        tile("Rows written", run["rows_written"])
        reject_tile(found)
        tile("Duration", duration(run["seconds"]))
    if earlier := sum(each["rows_resumed"] for each in run["streams"]):
        also = "The other figures are for the latest attempt."
        note(f"Resumed: the rows written include {earlier:,} from earlier attempts. {also}", "busy")
    if not as_it_ended:
        reject_note(found)
    for stream in run["streams"][:_GRAPHS]:
        _stream(run, stream)


async def _all_streams(api: ApiClient, path: str) -> None:
    columns: Columns = {
        "Stream": lambda each: each["stream"],
        "Status": lambda each: status(each["status"]),
        ">Written": lambda each: each["rows_written"],
        ">Rejected": lambda each: each["rows_quarantined"],
    }
    sort = RUN_SORT | {"Stream": "stream", "Rejected": "rows_quarantined"}
    with card("All streams", f"The first {_GRAPHS} are drawn above."):
        await Listing(api, f"{path}/streams", columns, lambda: None, sort=sort, live=True).load()


def _set_aside(found: Json) -> None:
    """The rows may be an earlier run's, so the link is to all of the pipeline's."""
    streams = found["run"]["streams"] if found["run"] else ()
    rows = sum(each.get("rows_set_aside", 0) for each in streams)
    whose = {"pipeline": found["pipeline"]} if found["pipeline"] else {}
    with box("note warn line").props("role=alert"):
        text(f"It finished with {counted(rows) if rows else 'rows'} set aside.")
        ui.link("Open the quarantine", f"/rejects?{urlencode(whose)}")


def _failure(api: ApiClient, found: Json) -> None:
    """Setu's errors read `cause; next step`."""
    cause, _, step = found["error"].rpartition("; ")
    if not cause or "\n" in found["error"] or " " not in step:
        cause, step = found["error"], "mend the cause, then go on from the last commit"
    with box("note bad stack close").props("role=alert"):
        text("The run failed" if found["status"] == "failed" else "An attempt failed", tag="h2")
        text(in_console_words(cause), "mono")
        with box():
            text("Next step: ", "strong", "span")
            text(sentence(step), tag="span")
        with box("line"):
            if found["job"] and found["remedies"]:
                offer_remedies(api, found["pipeline"], found["remedies"])
            elif found["job"]:
                offer_edit(api, found["pipeline"], found["error"])
        if found["job"] and found["status"] == "failed":
            text("Resume keeps this run's version. After an edit, start a new run.", "muted small")


def _stream(run: Json, stream: Json) -> None:
    with card():
        with box("line"):
            text(stream["stream"], tag="h2")
            status(stream["status"])
            box("grow")
            facts = [stream["mode"], stream["guarantee"]]
            facts += [f"watermark {stream['watermark']}"] if stream["watermark"] else []
            text(" · ".join(facts), "muted small")
        if stream["status"] == "running" == run["status"]:
            bar = box(tag="progress")
            if stream["rows_expected"]:
                bar.props.update(value=stream["rows_read"], max=stream["rows_expected"])
        stages = {each["stage"]: each for each in stream["stages"]}
        ends = [stages.pop(name, {}).get("rows_rejected", 0) for name in ("read", "write")]
        with box("graph upright"):
            node("Source", run["source"].partition(" ")[0], stream["rows_read"], ends[0])
            for name, each in stages.items():
                node("Step", name, each["rows_out"], each["rows_rejected"])
            node("Destination", stream["target"], stream["rows_written"], ends[1])
