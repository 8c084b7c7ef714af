"""Setu's messages in the console's words: fields and pages, in place of flags and commands."""

from __future__ import annotations

import re

from setu_pipelines.host import Remedy, reworded

_LABELS = {
    "to": "Target",
    "replication": "Copy: Every change, as a replica",
    "new_files": "Copy: Each new file, once",
    "mask": "Masks",
}
_PAGES = {
    "rejects": "the Quarantine page",
    "runs": "the Runs page",
    "jobs": "the Runs page",
    "verify": "Verify",
    "verifications": "the Verify page",
    "connections": "the Connections page",
    "alerts": "the Alerts page",
    "pipelines": "the Pipelines page",
    "state": "the pipeline's Watermarks",
    "cdc": "the pipeline's Replica tab",
    "discover": "the source's preview",
    "notifiers": "Settings",
    "tokens": "Settings",
    "allow": "Settings",
    "agents": "Settings",
}
_COMMAND = re.compile(rf"(with |give )?`setu ({'|'.join(_PAGES)})\b[^`]*`")


def label(remedy: Remedy) -> str:
    """As the form has it."""
    return _LABELS.get(remedy.key) or remedy.key.replace("_", " ").capitalize()


def in_console_words(message: str) -> str:
    def spell(remedy: Remedy) -> str:
        value = f": {remedy.value}" if remedy.value not in (None, "true", "cdc") else ""
        side = f" of the {remedy.place}" if remedy.place in ("source", "destination") else ""
        return f"“{label(remedy)}{value}”{side}"

    def page(found: re.Match[str]) -> str:
        return {"with ": "in ", "give ": "use "}.get(found[1], "") + _PAGES[found[2]]

    worded = re.sub(r"\b(?:add|give)(?= (?:an? )?“)", "set", reworded(message, spell))
    return _COMMAND.sub(page, worded)
