"""Where each stream of a pipeline will next read from, and moving that."""

from __future__ import annotations

from functools import partial

from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.forms import form_dialog
from setu_server.console.tables import Columns, Listing
from setu_server.console.widgets import box, button, card, confirm, note, status, text

_REPEATS = "Where the mode is append, a row that is read again is written twice."


async def watermarks(api: ApiClient, found: Json) -> None:
    path = url_path("pipelines", found["name"], "watermarks")

    async def move(stream: str, values: Json) -> None:
        await api.post(path, stream=stream, **values)
        await listing.load()

    def ask_set(each: Json) -> None:
        first = f"The first value of {each['cursor'] or 'the cursor'} that the next run reads."
        members = {
            "watermark": {"type": "string", "description": first},
            "reason": {"type": "string", "description": "Why, for the audit log."},
        }
        form_dialog(
            f"Set the watermark of {each['stream']}",
            f"Rows before it are passed over, and an unfinished run is dropped. {_REPEATS}",
            {"properties": members, "required": ["watermark"]},
            "Set",
            partial(move, each["stream"]),
            {"watermark": each["watermark"]},
        )

    def actions(each: Json) -> None:
        warning = f"The next run reads every row, and the target's rows stay. {_REPEATS}"
        forget = partial(move, each["stream"], {"watermark": None})
        asking = f"Reset the watermark of {each['stream']}?", warning, "Reset", forget
        with box("line"):
            if each["watermark"]:
                button("Reset", partial(confirm, *asking))
            if each["cursor"]:
                button("Set", partial(ask_set, each))

    columns: Columns = {
        "Stream": lambda each: text(each["stream"], "strong"),
        "Cursor": lambda each: each["cursor"] or "None",
        "Watermark": lambda each: text(each["watermark"] or "—", "mono"),
        "Last read": lambda each: status(each["status"]),
        "": actions,
    }
    with card("Watermarks", "Each run reads the rows from its stream's watermark on."):
        nothing = partial(text, "It has no streams.", "muted")
        listing = Listing(
            api, path, columns, nothing, sort={"Stream": "stream", "Cursor": "cursor"}
        )
        try:
            await listing.load()
        except ApiError as refusal:
            note(refusal)
