"""`setu cdc`."""

from __future__ import annotations

from typing import Any

import click

from setu_pipelines.api.removal import end_capture
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import json_option, reason_option
from setu_pipelines.cli.output import say, show_json
from setu_pipelines.workspace import Workspace


@click.group()
def cdc() -> None:
    """End a change capture."""


@cdc.command()
@flags.pipeline_arguments
@reason_option
@json_option
@click.pass_obj
def remove(workspace: Workspace, /, reason: str, as_json: bool, **given: Any) -> None:
    """Forget a capture's position, and free the source's log.

    Name the pipeline, or give the source, destination, --name and --prefix of the copy.
    """
    pipeline = flags.pipeline_from_arguments(workspace, given)[0]
    removed = end_capture(workspace, pipeline)
    flags.record_change(workspace, "cdc.remove", pipeline.name, reason)
    if removed:
        say(f"removed {', '.join(removed)}")
    else:
        say("the source kept nothing for this copy")
        say("if you expected a slot, give the capture's own destination, --name and --prefix")
    if as_json:
        show_json({"removed": removed})
