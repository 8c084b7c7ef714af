"""Keeping a verification. As a run does, it waits in a file until the history is next read."""

from __future__ import annotations

import json
import os

import setu
from setu_pipelines.verify.results import Verification
from setu_pipelines.workspace import Workspace

FOLDER, FORMAT = "verifications", 2
_MOST_FILES = 200


def record(workspace: Workspace, found: Verification) -> None:
    """The result is worth more than its record, so a failure here is only a notice."""
    try:
        if not workspace.state_url:
            folder = workspace.folder(FOLDER)
            aside = folder / f"{found.id}.tmp"
            aside.write_text(json.dumps({"format": FORMAT, "result": found.summary()}), "utf-8")
            aside.replace(aside.with_suffix(".json"))
            if len(os.listdir(folder)) <= _MOST_FILES:
                return
        from setu_pipelines.store.verifications import save_verifications

        save_verifications(workspace.database, found.summary())
    except (OSError, setu.SetuError) as error:
        if found.streams:
            found.streams[-1].notices.append(f"the result was not kept in the history: {error}")
