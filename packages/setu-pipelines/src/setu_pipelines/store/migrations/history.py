"""Hiding the passwords that Setu 0.1 left in its records of runs and verifications."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from setu_pipelines.redaction import scrubbed
from setu_pipelines.store.journal import RUNS, VERIFICATIONS, write_entry


def scrub_journal(home: Path) -> None:
    for folder, key, change in (RUNS, "run", scrub_run), (VERIFICATIONS, "result", _scrub_result):
        for path in (home / folder).glob("*.json"):
            with suppress(FileNotFoundError, ValueError, KeyError):  # gone, cut short, or newer
                entry = json.loads(path.read_text("utf-8"))
                if (record := entry[key] | change(entry[key])) != entry[key]:
                    write_entry(path, entry | {key: record})


def scrub_run(run: dict[str, Any]) -> dict[str, Any]:
    recipe = scrubbed(run["recipe"])
    if recipe != run["recipe"]:
        masked = _differences(run["recipe"]["data"], recipe["data"])
        recipe["hidden"] += [where for where in masked if where not in recipe["hidden"]]
    return _scrub_result(run) | {"recipe": recipe}


def _scrub_result(result: dict[str, Any]) -> dict[str, Any]:
    return {key: scrubbed(result[key]) for key in ("source", "destination", "error")}


def _differences(old: Any, new: Any) -> Iterator[list[Any]]:
    if isinstance(old, dict | list):
        for key in old if isinstance(old, dict) else range(len(old)):
            yield from ([key, *where] for where in _differences(old[key], new[key]))
    elif old != new:
        yield []
