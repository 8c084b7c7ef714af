"""Moving a whole database: its plan, its progress and its finish."""

from __future__ import annotations

import json
from functools import partial

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.fields import Context
from setu_server.console.forms import form_dialog
from setu_server.console.pages.replica import lag_history
from setu_server.console.remedies import in_console_words
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    keep_fresh,
    note,
    sentence,
    text,
    with_error_notice,
)
from setu_server.store.tables import OPEN

_END = {"type": "string", "x-setu-connection": True}
_NEW = {
    "required": ["name", "source", "destination"],
    "properties": {
        "name": {"type": "string"},
        "source": _END | {"description": "A saved connection, or a SQLite file."},
        "destination": _END | {"description": "An empty database."},
        "live": {
            "type": "boolean",
            "default": False,
            "description": "Follow the source's changes, so that its application runs meanwhile.",
        },
    },
}


async def ask_migration(api: ApiClient) -> None:
    async def save(values: Json) -> None:
        for key in (key for key in _NEW["required"] if key not in values):
            raise ApiError(422, "", [{"message": "it is required", "where": [key], "line": None}])
        lines = [
            f"{key}: {json.dumps(values[key], ensure_ascii=False)}"
            for key in ("source", "destination")
        ]
        lines.append(f"migrate: {{live: {json.dumps(values.get('live', False))}}}")
        path = url_path("pipelines", values["name"])
        await api.call("PUT", path, {"text": "\n".join(lines) + "\n"})
        ui.navigate.to(path)

    names = [each["name"] for each in await api.every("/connections")]
    about = (
        "Move a PostgreSQL, MySQL or SQLite database with its schema, and prove the copy. "
        "You see the plan before anything is changed."
    )
    form_dialog("New migration", about, _NEW, "Plan", save, None, Context(_NEW, connections=names))


async def migration(api: ApiClient, found: Json) -> None:
    view = _Migration(api, found["name"])
    await view.draw()


class _Migration:
    def __init__(self, api: ApiClient, name: str) -> None:
        self._api, self._name = api, name
        self._path = url_path("pipelines", name, "migration")
        self._plan: Json | None = None
        self._job: Json | None = None
        self._shown: object = None
        self._head, self._body = box("stack"), box("stack")
        self._written = _Written(api)
        self._charts, self._planned = box("stack"), box("stack")

    async def draw(self) -> None:
        keep_fresh(self._refresh, 1)
        await self._refresh()
        if self._api.may("operator"):  # the page does not wait, since a plan reads both catalogues
            with self._planned:
                text("Reading both databases for the plan…", "muted")
            ui.timer(0, with_error_notice(self._replan), once=True)

    async def _replan(self) -> None:
        try:
            self._plan = await self._api.post(f"{self._path}/plan")
        except ApiError as refusal:
            self._plan = None
            with self._planned.clear(), card("It cannot go ahead as it is"):
                note(refusal)
                with box("line"):
                    button("Plan again", self._replan, "refresh")
        else:
            with self._planned.clear():
                await _plan(self._api, self._plan or {})
        await self._refresh()

    async def _refresh(self) -> None:
        before = self._job
        jobs = (await self._api.get(f"{self._path}/jobs", limit=1))["items"]
        job = self._job = jobs[0] if jobs else None
        plan = self._plan and (self._plan["live"], self._plan["stage"])
        # Apart from the counts, so that a button stays put while they move.
        if (shown := (_phase(job), job and job["id"], plan)) != self._shown:
            self._shown = shown
            with self._head.clear():
                self._status(job, _phase(job))
        if job and not (before and all(job[k] == before[k] for k in ("status", "result", "error"))):
            with self._body.clear():
                await _progress(self._api, job)
            await self._written.show(job)
        if _phase(job) != "following":
            self._charts.clear()
        elif not self._charts.default_slot.children:
            with self._charts:
                await lag_history(self._api, self._name)

    async def _act(self, verb: str, **options: bool) -> None:
        await self._api.post(f"{self._path}/{verb}", **options)
        await self._refresh()

    async def _stop(self, job: Json) -> None:
        await self._api.post(url_path("runs", job["id"], "cancel"))
        await self._refresh()

    def _status(self, job: Json | None, phase: str) -> None:
        plan = self._plan or {}
        is_live = job["options"]["follow"] or job["options"]["finish"] if job else plan.get("live")
        if not job and plan.get("stage"):  # it was begun elsewhere, or its jobs have been purged
            phase = "finished" if plan["stage"] == "finished" else "stopped"
        title, about, step, tone = _PHASES[phase]
        step = "Proof" if job and job["options"]["finish"] else step
        with card():
            _steps(["Plan", "Copy", *["Follow"] * bool(is_live), "Proof"], step, tone)
            with box("line"):
                with box("wide"):
                    text(title, tag="h2")
                    text(about, "muted small", "p")
                if self._api.may("operator"):
                    self._actions(job, phase, bool(is_live))

    def _actions(self, job: Json | None, phase: str, is_live: bool) -> None:
        start = partial(self._act, "start")
        if phase == "planned" and self._plan:
            button("Start", start, "play_arrow", "primary")
        if job and job["status"] in OPEN and not job["cancelling"]:
            button("Stop", partial(self._stop, job), "stop_circle")
        if phase in ("stopped", "failed", "partial"):
            tables = counted(len(self._plan["tables"]), "table") if self._plan else "the tables"
            warning = f"It drops {tables} that it has made in the destination, with their rows."
            again = partial(self._act, "start", restart=True)
            button("Begin again", partial(confirm, "Begin again?", warning, "Begin again", again))
            button("Go on", start, "play_arrow", "" if is_live else "primary")
        if is_live and phase in ("following", "stopped", "failed"):
            warning = (
                "Stop the application's writes first. This applies the last changes, proves the "
                "copy, adds its triggers and frees the source's log."
            )
            asking = "Finish the migration?", warning, "Finish", partial(self._act, "finish")
            button("Finish", partial(confirm, *asking), "flag", "primary")


_PHASES = {
    "planned": (
        "Not started",
        "Nothing has been changed. Read the plan, then start.",
        "Plan",
        "busy",
    ),
    "copying": (
        "Copying",
        "It creates the tables, loads them, and builds their keys.",
        "Copy",
        "busy",
    ),
    "following": (
        "Caught up, and following",
        "The application may go on writing. Stop it when you are ready to move, and finish.",
        "Follow",
        "busy",
    ),
    "proving": ("Finishing", "It compares every value with the source.", "Proof", "busy"),
    "stopping": ("Stopping", "It stops at its next batch.", "Copy", "warn"),
    "stopped": ("Stopped", "It goes on from where it was.", "Copy", "warn"),
    "partial": ("Some rows were set aside", "Mend and replay them, then go on.", "Copy", "warn"),
    "failed": ("It did not finish", "Mend the cause, then go on from where it was.", "Copy", "bad"),
    "finished": (
        "Finished, and proved equal",
        "The application can move to the destination.",
        "Proof",
        "good",
    ),
}


def _phase(job: Json | None) -> str:
    if job is None:
        return "planned"
    result = job["result"] or {}
    if job["status"] not in OPEN:
        if (result.get("summary") or {}).get("status") == "equal":
            return "finished"
        return str(job["status"]) if job["status"] in ("failed", "partial") else "stopped"
    if job["cancelling"]:
        return "stopping"
    if job["options"]["finish"]:
        return "proving"
    return "following" if result.get("following") else "copying"


def _steps(names: list[str], current: str, tone: str) -> None:
    with box("steps", "ol"):
        for number, name in enumerate(names):
            look = tone if name == current else "good" * (number < names.index(current))
            text(name, look, "li").props("aria-current=step" * (name == current))


async def _progress(api: ApiClient, job: Json) -> None:
    result = job["result"] or {}
    summary = result.get("summary") or {}
    if job["status"] == "partial":
        with box("note warn line"):
            text(f"{counted(summary['rows_set_aside'])} could not be copied.")
            ui.link("See why", url_path("pipelines", job["pipeline"]) + "?tab=Quarantine")
    elif job["error"]:
        note(job["error"])
    if summary.get("verification"):
        with box(f"note line {'good' if summary['status'] == 'equal' else 'warn'}"):
            text(f"{counted(len(summary['tables']), 'table')} compared, value by value.")
            ui.link("Open the check", url_path("verifications", summary["verification"]))
    if summary.get("status") == "equal":
        await _left_out(api, "Left out, and yours to make by hand", summary["left_out"])


async def _left_out(api: ApiClient, title: str, objects: list[Json]) -> None:
    def why(each: Json) -> None:
        text(sentence(each["reason"]))
        if each["original"].strip():
            with box("small", "details"):
                text("Its definition", tag="summary")
                text(each["original"].strip(), "mono", "pre")

    if objects:
        with card(title, counted(len(objects), "object")):
            columns: Columns = {
                "Name": lambda each: text(each["name"], "strong"),
                "Kind": lambda each: each["kind"].capitalize(),
                "Why": why,
            }
            sort = {"Name": "name", "Kind": "kind", "Why": "reason"}
            await Listing(api, lambda: objects, columns, lambda: None, sort=sort).load()


async def _plan(api: ApiClient, plan: Json) -> None:
    if plan["stage"] != "finished":
        await _left_out(api, "It cannot carry these", plan["left_out"])
    with card("The plan", counted(len(plan["tables"]), "table")):
        for each in plan["notes"]:
            note(each, "busy")
        with box(tag="details"):
            text("The statements that it runs", tag="summary")
            text(plan["ddl"], "mono tall", "pre").props("tabindex=0")
        tables = [{"name": name} for name in plan["tables"]]
        columns: Columns = {"Table": lambda each: each["name"]}
        await Listing(api, lambda: tables, columns, lambda: None, sort={"Table": "name"}).load()


class _Written:
    """The rows of each table so far. It stays on the page, so that its filter does."""

    def __init__(self, api: ApiClient) -> None:
        self._tables: list[Json] = []
        columns: Columns = {"Table": lambda each: each["name"], ">Rows": lambda each: each["rows"]}
        sort = {"Table": "name", "Rows": "rows"}
        with card().set_visibility(False) as self._card:
            with box():
                self._total, self._line = text("", tag="h2"), text("", "muted small", "p")
            self._listing = Listing(api, lambda: self._tables, columns, lambda: None, sort=sort)

    async def show(self, job: Json) -> None:
        result = (job["status"] in OPEN and job["result"]) or {}
        tables, lines = result.get("tables", {}), result.get("lines") or [""]
        self._tables = [{"name": name, "rows": rows} for name, rows in reversed(tables.items())]
        self._card.set_visibility(bool(tables or lines[-1]))
        self._total.text = f"{counted(sum(tables.values()))} written"
        self._line.text = in_console_words(lines[-1])
        await self._listing.load(only_changes=True)
