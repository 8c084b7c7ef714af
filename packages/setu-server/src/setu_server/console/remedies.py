"""Setu's messages in the console's words: fields and pages, in place of flags and commands."""

from __future__ import annotations

import re

from setu_pipelines.host import Remedy, reworded

_LABELS = {
    "to": "Target",
    "replication": "Copy: Every change, as a replica",
    "new_files": "Copy: Each new file, once",
    "mask": "Masks",
    "keep_json": "Keep JSON",
}
_PLACES = {
    "rejects": "the Quarantine page",
    "runs": "the Runs page",
    "jobs": "the Runs page",
    "verifications": "the Verify page",
    "connections": "the Connections page",
    "alerts": "the Alerts page",
    "pipelines": "the Pipelines page",
    "rollouts": "the pipeline's page",
    "state": "the pipeline's Watermarks tab",
    **dict.fromkeys(("notifiers", "tokens", "allow", "agents"), "the Settings page"),
}
_THINGS = {
    "verify --repair": "“Repair” on the Verify page",
    "verify": "“Verify”",
    "jobs start": "“Run with options”",
    "jobs resume": "“Resume”",
    "jobs cancel": "cancel",
    "agents revoke": "revoke",
    "cdc remove": "“Remove” on its pipeline's page",
    "clearances set": "it a clearance under “Cleared for”, on the Connections page",
    "discover": "the builder's preview",
    "migrate --finish": "you press “Finish”",
    "copy": "a pipeline",
    "serve": "the server",
}
_FLAGS = {
    "finish": "“Finish”",
    "live": "“Migrate: Live”",
    "type": "“Migrate: Types”",
    "watermark": "“Watermark”",
}
# What no page can do keeps its command.
_COMMAND = re.compile(
    r"(?P<verb>with |give )?`setu (?!state purge|runs resume|tokens link)"
    rf"(?P<command>{'|'.join([*_THINGS, *_PLACES])})\b[^`]*`"
)
_FLAG = re.compile(rf"`[^`\n]*`|(?<![^\s(])--({'|'.join(_FLAGS)})(?: [A-Z.]+=[A-Z]+)?(?![\w=-])")


def label(remedy: Remedy) -> str:
    """As the form has it."""
    return _LABELS.get(remedy.key) or remedy.key.replace("_", " ").capitalize()


def in_console_words(message: str) -> str:
    def spell(remedy: Remedy) -> str:
        value = f": {remedy.value}" if remedy.value not in (None, "true", "cdc") else ""
        side = f" of the {remedy.place}" if remedy.place in ("source", "destination") else ""
        return f"“{label(remedy)}{value}”{side}"

    def command(found: re.Match[str]) -> str:
        if thing := _THINGS.get(found["command"]):
            return (found["verb"] or "") + thing
        return {"with ": "on ", "give ": "use "}.get(found["verb"], "") + _PLACES[found["command"]]

    worded = _FLAG.sub(lambda found: _FLAGS.get(found[1], found[0]), reworded(message, spell))
    worded = re.sub(r"\bgive(?= “Finish”)", "press", worded)
    worded = re.sub(r"\b(?:add|give)(?= (?:an? )?“)", "set", worded)
    return _COMMAND.sub(command, worded)


def help_text(description: str) -> str:
    """An option's description, as the line under its field."""
    return in_console_words(" ".join(description.split())).replace("`", "")
