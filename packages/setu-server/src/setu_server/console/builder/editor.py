"""The document as text, with completion and errors from the same schema as the forms."""

from __future__ import annotations

import asyncio
import re

from nicegui import ui

from setu_server.console.builder.draft import Draft
from setu_server.console.builder.editing import Editing
from setu_server.console.client import ApiError
from setu_server.console.widgets import box, note, sentence, text, with_error_notice

_PAUSE = 0.3


async def document_editor(editing: Editing) -> None:
    async def typed() -> None:
        editing.typed(now := editor.value)
        await asyncio.sleep(_PAUSE)
        if not editor.is_deleted and editor.value == now:
            await check()

    async def check() -> None:
        now, problems = editor.value, []
        try:
            await editing.api.post("/validate", **editing.request(Draft(now)), offline=True)
        except ApiError as refusal:
            line = re.search(r", line (\d+): ", str(refusal))
            whole = {
                "message": str(refusal)[line.end() if line else 0 :],
                "line": line and int(line[1]),
            }
            problems = list(refusal.problems) or [whole]
        if editor.is_deleted or editor.value != now:
            return
        lines = {
            each["line"] for each in problems if 0 < (each["line"] or 0) <= now.count("\n") + 1
        }
        editor.decorations = [{"kind": "line", "line": n, "class": "wrong"} for n in sorted(lines)]
        editor.line_tooltips = {
            p["line"]: sentence(p["message"]) for p in problems if p["line"] in lines
        }
        found.clear()
        with found:
            for each in problems:
                note(f"Line {each['line']}: " * bool(each["line"]) + sentence(each["message"]))
            if not problems:
                note("No problems in the document.", "good")

    editor = ui.codemirror(
        editing.draft.text, language="YAML", indent="  ", on_change=with_error_notice(typed)
    )
    text("Ctrl+Space completes. Esc, then Tab, leaves the editor.", "muted small")
    found = box("stack close")
    dark = await ui.run_javascript(
        f"import('/static/completion.js').then(each => each.attach({editor.id}));"
        "return Quasar.Dark.isActive",
        timeout=10,
    )
    editor.theme = "githubDark" if dark else "githubLight"
    await check()
