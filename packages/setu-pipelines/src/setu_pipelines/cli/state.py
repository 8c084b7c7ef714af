"""`setu state`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from setu_pipelines.api.state import purge_checkpoints, read_state, set_watermark
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import json_option, reason_option
from setu_pipelines.cli.output import counted, say, show_json, show_table
from setu_pipelines.store.runs import list_states
from setu_pipelines.workspace import Workspace


@click.group()
def state() -> None:
    """Show and change watermarks and checkpoints.

    Name a pipeline, or give the source, destination and flags of a `setu copy`.
    """


@state.command()
@flags.pipeline_arguments
@json_option
@click.pass_obj
def show(workspace: Workspace, /, as_json: bool, **given: Any) -> None:
    """Show where each stream stands, as its destination has it.

    With no pipeline or copy, show the last state seen of every stream.
    """
    if given["subject"]:
        found = read_state(workspace, *flags.pipeline_from_arguments(workspace, given))
        _show([vars(each) for each in found], as_json)
    else:
        _show(list_states(workspace.database), as_json)


@state.command("set")
@flags.pipeline_arguments
@click.option("--watermark", required=True, metavar="VALUE", help="The cursor value to start at.")
@reason_option
@json_option
@click.pass_obj
def set_(workspace: Workspace, /, watermark: str, reason: str, as_json: bool, **given: Any) -> None:
    """Have the next run read from a cursor value on. An unfinished run is dropped."""
    pipeline, streams = flags.pipeline_from_arguments(workspace, given)
    _show([vars(s) for s in set_watermark(workspace, pipeline, watermark, streams)], as_json)
    flags.record_change(
        workspace, "state.set", pipeline.name, reason, to=watermark, streams=streams
    )


@state.command()
@flags.pipeline_arguments
@reason_option
@json_option
@click.pass_obj
def reset(workspace: Workspace, /, reason: str, as_json: bool, **given: Any) -> None:
    """Forget the watermark and any unfinished run. The target's rows stay."""
    pipeline, streams = flags.pipeline_from_arguments(workspace, given)
    _show([vars(s) for s in set_watermark(workspace, pipeline, None, streams)], as_json)
    flags.record_change(workspace, "state.reset", pipeline.name, reason, streams=streams)
    say("the next run reads everything; to replace the target's rows, give it --full-refresh")


@state.command()
@click.argument("destination", required=False)
@flags.destination_option
@flags.older_than
@click.pass_obj
def purge(
    workspace: Workspace,
    destination: str | None,
    destination_option: dict[str, str],
    before: datetime,
) -> None:
    """Drop old checkpoints and staged rows from a destination, or from Setu's own store.

    Watermarks stay.
    """
    place = flags.endpoint(destination, destination_option) if destination else None
    purged = purge_checkpoints(workspace, place, before)
    say(f"purged the state of {counted(purged, 'stream')}")


def _show(states: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        show_json({"streams": states})
        return
    keys = ["stream", "target", "status", "run_id", "rows_written", "cursor", "watermark"]
    if any("destination" in each for each in states):
        keys.append("destination")
    show_table([key.replace("_", " ") for key in keys], ([s[key] for key in keys] for s in states))
