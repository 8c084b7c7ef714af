"""The settings that a message advises, as data, so that each interface names them in its own way.

Setu and its plugins write a setting in a message as its flag. The message is stored with its run,
and is worded only when it is shown.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

Place = Literal["run", "pipeline", "stream", "source", "destination"]

_FLAGS: dict[Place, str] = {
    "run": "full-refresh restart follow run-id param allow-repeats",
    "pipeline": "name stream cdc new-files max-rejects subset mask prefix parallel",
    "stream": "to mode key cursor lookback query where limit select names nested allow-empty "
    "landing-table on-schema-change keep-json max-depth",
    "source": "source-option",
    "destination": "destination-option",
}
_PLACES = {flag: place for place, flags in _FLAGS.items() for flag in flags.split()}
_KEYS = {"stream": "streams", "param": "params", "cdc": "replication"}
_SWITCHES = "full-refresh", "restart", "follow", "allow-repeats", "new-files", "allow-empty"
_IMPLIED = {"cdc": "cdc"} | dict.fromkeys((*_SWITCHES, "landing-table"), "true")
# What is no English word, or is a mode, is the flag's value.
_VALUE = (
    r"(?:append|overwrite|upsert|merge|scd2|snake|tables)\b|'[^'\n]*'"
    r"|\d[\d.]*\b%?|[A-Z]{4,}\b(?!=)|[^\s,;()]+[=:][^\s,;()]+"
)
_ADVICE = (  # compiled on first use, as most runs give no advice
    r"`[^`\n]*`|\n  +[^\n]*"  # a whole command, and another program's log, stay as they are
    rf"|(?<![^\s(])--(?P<flag>(?P<bare>{'|'.join(_IMPLIED)})|{'|'.join(_PLACES)})(?![\w=-])"
    rf"(?(bare)|(?: (?P<value>{_VALUE}))?)"
)


@dataclass(frozen=True)
class Remedy:
    place: Place
    """Where it is set: for one run, at the top of the document, for a stream, or on either end."""
    key: str
    value: str | None
    flag: str


def remedies_in(message: str | None) -> list[Remedy]:
    """The settings that its next steps name. Those in its causes are what the user has set."""
    steps = "\n".join(_next_step(line) for line in (message or "").split("\n"))
    found = (_remedy(each) for each in re.finditer(_ADVICE, steps) if each["flag"])
    return list(dict.fromkeys(found))


def _next_step(line: str) -> str:
    return "" if line.startswith(" ") else re.split(r"; |\. (?=[A-Z])", line, maxsplit=1)[-1]


def reworded(message: str, spell: Callable[[Remedy], str | None]) -> str:
    """The message with each setting as `spell` gives it; None leaves the flag."""
    return re.sub(_ADVICE, lambda each: (each["flag"] and spell(_remedy(each))) or each[0], message)


def with_document_keys(message: str, flags: Collection[str] = ()) -> str:
    """For someone who edits a document, and gives a command that has only these flags."""

    def spell(remedy: Remedy) -> str | None:
        if remedy.flag in flags or remedy.place == "run":
            return None
        pair = f"{remedy.key}: {remedy.value}" if remedy.value else remedy.key
        is_option = remedy.place in ("source", "destination") and remedy.key != remedy.place
        return f"`{pair}` under `{remedy.place}`" if is_option else f"`{pair}`"

    return reworded(message, spell)


def _remedy(found: re.Match[str]) -> Remedy:
    flag, value = found["flag"], found["value"]
    place, key = _PLACES[flag], _KEYS.get(flag, flag.replace("-", "_"))
    if place in ("source", "destination"):
        key, _, value = (value or place).partition("=")
    return Remedy(place, key, _IMPLIED.get(flag) or value or None, f"--{flag}")
