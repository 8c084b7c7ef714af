"""`setu state`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import click

import setu
from setu_pipelines.api.connections import resolve_connection
from setu_pipelines.api.state import move_watermark, read_states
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
    if not given["subject"]:
        return _show(list_states(workspace.database), as_json)
    pipeline, streams = flags.pipeline_from_arguments(workspace, given)
    return _show(list(map(vars, read_states(workspace, pipeline, streams))), as_json)


@state.command("set")
@flags.pipeline_arguments
@click.option("--watermark", required=True, metavar="VALUE", help="The cursor value to start at.")
@reason_option
@json_option
@click.pass_obj
def set_(workspace: Workspace, /, watermark: str, **given: Any) -> None:
    """Have the next run read from a cursor value on. An unfinished run is dropped."""
    _move_watermark(workspace, "state.set", given, to=watermark)


@state.command()
@flags.pipeline_arguments
@reason_option
@json_option
@click.pass_obj
def reset(workspace: Workspace, /, **given: Any) -> None:
    """Forget the watermark and any unfinished run. The target's rows stay."""
    _move_watermark(workspace, "state.reset", given)
    say("the next run reads everything; to replace the target's rows, give it --full-refresh")


def _move_watermark(workspace: Workspace, action: str, given: Mapping[str, Any], **to: str) -> None:
    pipeline, streams = flags.pipeline_from_arguments(workspace, given)
    states = move_watermark(workspace, pipeline, streams, to.get("to"))
    _show(list(map(vars, states)), given["as_json"])
    flags.record_change(workspace, action, pipeline.name, given["reason"], **to, streams=streams)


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
    if destination:
        place = flags.endpoint(destination, destination_option)
        with workspace.registry.sink(resolve_connection(workspace, "sink", place)) as sink:
            purged = setu.purge_state(sink, before)
    else:
        purged = workspace.store.checkpoints().purge(before, "watermark")
    say(f"purged the state of {counted(purged, 'stream')}")


def _show(states: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        show_json({"streams": states})
        return
    keys = ["stream", "target", "status", "run_id", "rows_written", "cursor", "watermark"]
    if any("destination" in each for each in states):
        keys.append("destination")
    show_table([key.replace("_", " ") for key in keys], ([s[key] for key in keys] for s in states))
