"""Files from the user's own computer: sending, loading and removing them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from nicegui import ui

from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import (
    box,
    button,
    card,
    confirm,
    dialog,
    dialog_buttons,
    empty,
    heading,
    link_button,
    note,
    relative_time,
    size,
    text,
)

_CHOSEN = "({target: {files: [file]}}) => emit(file ? {name: file.name, size: file.size} : {})"
_LONGEST_SECONDS = 6 * 3600


async def files(api: ApiClient) -> None:
    async def ask_remove(name: str) -> None:
        async def remove() -> None:
            await api.call("DELETE", path)
            await listing.load()

        found = await api.get(path := url_path("uploads", name))
        warning = _readers(found, "will fail without it") or "No pipeline reads it."
        confirm(f"Remove {name}?", f"{warning} Rows that were loaded stay.", "Remove", remove)

    def actions(each: Json) -> None:
        name = re.sub(r"[^A-Za-z0-9]+", "-", each["name"].partition(".")[0]).strip("-")[:100]
        if api.may("operator"):
            with box("line"):
                button("Remove", partial(ask_remove, each["name"]), look="quiet")
                link_button("Load", "/new?" + urlencode({"source": each["path"], "name": name}))

    with heading("Files", "Files from your own computer, for pipelines to read."):
        if api.may("operator"):
            button(
                "Upload a file", lambda: upload(api, lambda _: listing.load()), "upload", "primary"
            )
    columns: Columns = {
        "File": lambda each: text(each["name"], "strong"),
        ">Size": lambda each: size(each["size"]),
        "Uploaded": lambda each: relative_time(each["uploaded_at"]),
        "By": lambda each: each["uploaded_by"],
        "": actions,
    }
    sort = {"File": "name", "Size": "size", "Uploaded": "uploaded_at", "By": "uploaded_by"}
    about = "Upload a CSV, JSON, Parquet or Excel file, and load it into any destination."
    with card():
        nothing = partial(empty, "upload_file", "No files yet", about)
        listing = Listing(api, "/uploads", columns, nothing, sort=sort, live=True)
    await listing.load()


def _readers(found: Json, fate: str) -> str:
    names = found["pipelines"]
    return f"The pipeline{'s' * (len(names) > 1)} {', '.join(names)} {fate}." if names else ""


async def upload(api: ApiClient, done: Callable[[str], Any]) -> None:
    """A dialog. `done` is awaited with what a pipeline gives as its source to read the file."""
    most = (await api.get("/uploads/limit"))["bytes"]
    chosen: Json = {}

    def say(message: object = "", tone: str = "bad") -> None:
        with outcome.clear():
            if message:
                note(message, tone)

    def choose(file: Json) -> None:
        chosen.clear()
        chosen.update(file)
        too_large = chosen.get("size", 0) > most
        say(too_large and f"It holds {size(chosen['size'])}; compress it, or choose a smaller one.")
        send_button.set_text("Upload").set_enabled(bool(chosen) and not too_large)

    async def is_free(path: str) -> bool:
        """Asked first, since a refusal would otherwise come only when all has been sent."""
        try:
            found = await api.get(path)
        except ApiError as refusal:
            if refusal.status != 404:
                raise
            return True
        taken = f"There is a file named {found['name']} already."
        say(f"{taken} {_readers(found, 'will read the new one')}".strip(), "warn")
        chosen["replace"] = True
        send_button.set_text("Replace")
        return False

    async def send() -> None:
        path, replace = url_path("uploads", chosen["name"]), chosen.get("replace")
        if not (replace or await is_free(path)):
            return
        say()
        bar.set_visibility(True)
        given = picker.html_id, bar.html_id, f"/api{path}{'?replace=true' * bool(replace)}"
        sent = await ui.run_javascript(
            f"setuUpload(...{json.dumps(given)})", timeout=_LONGEST_SECONDS
        )
        if sent["status"] == 201:
            opened.close()
            await done(sent["reply"]["path"])
        elif not opened.is_deleted:
            bar.set_visibility(False)
            error = (sent["reply"] or {}).get("error", {})
            say(
                error.get(
                    "message", "The file did not arrive; check the connection, and try again."
                )
            )

    about = f"CSV, JSON, Parquet or Excel, plain or compressed, of up to {size(most)}."
    with dialog("Upload a file", about) as opened:
        picker = box("picker", "input").props("type=file aria-label=File autofocus")
        picker.on("change", lambda event: choose(event.args), js_handler=_CHOSEN)
        bar = box(tag="progress").props("aria-label=Sent")
        bar.set_visibility(False)
        outcome = box("stack")
        with dialog_buttons(opened):
            send_button = button("Upload", send, look="primary")
            send_button.disable()
