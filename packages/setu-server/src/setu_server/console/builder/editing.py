"""What the builder's parts share: the draft, its earlier states, and the messages about it."""

from __future__ import annotations

import json
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import urlencode

from nicegui import ui

from setu_server.console.builder.draft import Draft
from setu_server.console.client import ApiClient, ApiError, Json, url_path
from setu_server.console.widgets import box, button, link_button, note, relative_time, text


class Editing:
    """Every change goes to `drafts.js`, which has the server keep it."""

    def __init__(
        self,
        api: ApiClient,
        name: str,
        base: int,
        written: str,
        redraw: Callable[[], Awaitable[None]],
    ) -> None:
        """`base` is the version that the edit began from, and 0 for a new pipeline."""
        self.api, self.name, self.base, self.redraw = api, name, base, redraw
        self.draft, self._earlier = Draft(written), list[Draft]()
        self.connections: dict[str, str] = {}
        """The kind of each saved connection."""
        self._id, self._client = secrets.token_hex(8), ui.context.client
        self._is_typing = False

    def draw_undo(self) -> None:
        self._undo = button("Undo", self.undo, "undo", "quiet").set_enabled(False)

    async def open(self) -> None:
        """Take up the draft that the address names, and offer the others."""
        self._offers, self._outcome = box("stack close"), box("stack close")
        await self.read_connections()
        kept = await self.api.every("/drafts")
        for each in reversed(kept):
            if bool(each["base"]) != bool(self.base) or (self.base and each["name"] != self.name):
                continue
            if each["id"] == self.api.given.get("draft"):
                self._id, self.name, self.base = each["id"], each["name"], each["base"]
                self.draft = Draft(each["text"])
                with self.tell("Your unsaved edit is back.", "busy"):
                    button("Discard it", partial(self.leave, self._address))
            elif len(self._offers.default_slot.children) < 3:
                self._offer(each)
        self._call(
            "start", self._id, {"name": self.name, "base": self.base, "text": self.draft.text}
        )

    @property
    def _address(self) -> str:
        return url_path("edit", self.name) if self.base else "/new"

    def _offer(self, kept: Json) -> None:
        async def discard() -> None:
            await self.api.call("DELETE", url_path("drafts", kept["id"]))
            offer.delete()

        with self._offers, box("note busy line") as offer:
            with box("line lead"):
                text(f"You have an unsaved draft of {kept['name'] or 'a new pipeline'}.")
                relative_time(kept["saved_at"])
            link_button("Continue", f"{self._address}?{urlencode({'draft': kept['id']})}")
            button("Discard", discard, look="quiet")

    async def read_connections(self) -> None:
        self.connections = {
            each["name"]: each["kind"] for each in await self.api.every("/connections")
        }

    def change(self, draft: Draft, undoable: str = "") -> None:
        """`undoable` says what the change has taken away, beside a way back."""
        if draft.text != self.draft.text:
            self._step(draft)
            self._is_typing = False
            self._call("keep", {"text": draft.text})
        if undoable:
            with self.tell(undoable, "warn"):
                button("Bring it back", self.undo)

    def typed(self, written: str) -> None:
        """The editor has its own text kept. Typing is undone as one change."""
        self._step(Draft(written), joined=self._is_typing)
        self._is_typing = True

    def rename(self, name: str) -> None:
        self.name = name.strip()
        self._call("keep", {"name": self.name})

    def rebase(self, draft: Draft, base: int) -> None:
        """Earlier states lack what was merged in, and saving one would take that out again."""
        self.draft, self.base, self._earlier, self._is_typing = draft, base, [], False
        self._undo.set_enabled(False)
        self._call("keep", {"text": draft.text, "base": base})

    async def undo(self) -> None:
        if self._earlier:
            self.draft, self._is_typing = self._earlier.pop(), False
            self._changed()
            self._call("keep", {"text": self.draft.text})
            await self.redraw()

    def leave(self, address: str) -> None:
        """Discard the kept draft, and go there."""
        self._call("finish", address)

    def request(self, draft: Draft | None = None) -> Json:
        return {"text": (draft or self.draft).text, "name": self.name if self.base else None}

    async def problems(self, draft: Draft) -> list[Json]:
        """Those that the document alone shows."""
        try:
            await self.api.post("/validate", **self.request(draft), offline=True)
        except ApiError as refusal:
            return list(refusal.problems)
        return []

    def cleared(self) -> ui.element:
        """The place for a message, which goes with the next change."""
        return self._outcome.clear()

    def tell(self, message: object, tone: str = "bad") -> ui.element:
        """What is made inside it stands beside the message."""
        with self.cleared():
            if tone == "bad":
                return note(message)
            with box(f"note {tone} line").props("role=status") as made:
                text(message, "lead")
        return made

    def _step(self, draft: Draft, *, joined: bool = False) -> None:
        self._earlier += [] if joined else [self.draft]
        self.draft = draft
        self._changed()

    def _changed(self) -> None:
        self._undo.set_enabled(bool(self._earlier))
        self.cleared()

    def _call(self, function: str, *arguments: object) -> None:
        self._client.run_javascript(f"void drafts.{function}(...{json.dumps(arguments)})")
