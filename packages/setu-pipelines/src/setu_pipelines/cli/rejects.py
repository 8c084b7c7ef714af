"""`setu rejects`."""

from __future__ import annotations

from typing import Any

import click

import setu
from setu_pipelines.api.pipelines import find_definition, history_name, is_file
from setu_pipelines.api.rejects import replay_rejects
from setu_pipelines.cli import flags
from setu_pipelines.cli.copy import EXIT_STATUS, set_aside, with_progress
from setu_pipelines.cli.options import json_option, paged, reason_option, together
from setu_pipelines.cli.output import counted, say, show_json, show_more, show_table
from setu_pipelines.compare.scalars import with_clocks
from setu_pipelines.rejects.replay import Replay
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.store.rejects import discard_rejects, list_rejects
from setu_pipelines.store.runs import find_run, get_run, list_runs, only_run
from setu_pipelines.workspace import Workspace

_which = together(
    click.argument("pipeline", required=False),
    click.option("--run", "run_id", metavar="ID", help="Only this run's."),
    click.option("--stream", metavar="NAME", help="Only this stream's."),
)


def _wanted(workspace: Workspace, given: dict[str, Any]) -> dict[str, Any]:
    """A run's id may stand in the pipeline's place."""
    database, pipeline, run_id = workspace.database, given["pipeline"], given["run_id"]
    if pipeline and not run_id and find_run(database, pipeline):
        pipeline, run_id = None, pipeline
    elif run_id:
        get_run(database, run_id)
    name = pipeline and history_name(workspace, pipeline)
    if name and not is_file(pipeline) and not list_runs(database, pipeline=name, limit=1).items:
        find_definition(workspace, name)  # raises, unless it is saved and has yet to run
    return {"pipeline": name, "run_id": run_id, "stream": given["stream"]}


@click.group()
def rejects() -> None:
    """List quarantined rows, and replay them."""


@rejects.command("list")
@_which
@click.option(
    "--status",
    type=click.Choice(["open", "replayed", "superseded", "discarded"]),
    default="open",
    help="By default, those still open.",
)
@paged
@json_option
@click.pass_obj
def list_(workspace: Workspace, /, as_json: bool, **given: Any) -> None:
    """List quarantined rows with their reasons, oldest first."""
    paging = {key: given[key] for key in ("status", "limit", "after")}
    page = list_rejects(workspace.database, **_wanted(workspace, given), **paging)
    if as_json:
        show_json({"rejects": page.items, "next": page.next})
    elif page.items:
        rows = (
            (str(r.id), r.run_id, r.stream, r.stage, "; ".join(r.reasons), setu.dump_json(row))
            for r in page.items
            for row in [with_clocks(r.row)]
        )
        show_table(("id", "run", "stream", "stage", "reasons", "row"), rows)
        show_more(page.next)
    else:
        say(f"there are no {given['status']} rejects")


@rejects.command()
@_which
@flags.key_option
@flags.secret_options
@reason_option
@json_option
@click.pass_obj
def replay(workspace: Workspace, /, reason: str, as_json: bool, **given: Any) -> None:
    """Put open rejects through their pipeline, as it is now. Each lands once.

    A row with a key is read again from the source, so it can be mended there.
    """
    wanted = _wanted(workspace, given)
    named = wanted["pipeline"] and is_file(given["pipeline"])
    chosen = Replay(
        **wanted,
        definition=find_definition(workspace, given["pipeline"]) if named else None,
        params=given["params"],
        locations=flags.locations(given),
        key=given["key"],
        admit=lambda each: workspace.hook.setu_check_caller(workspace=workspace, pipeline=each),
    )
    with with_progress(RunRequest()) as request:
        done = replay_rejects(workspace, chosen, request)
    subject = wanted["pipeline"] or given["run_id"]
    flags.record_change(
        workspace, "rejects.replay", subject, reason, rows_written=done.rows_written
    )
    say(f"{counted(done.rows_written)} landed, {done.rows_quarantined:,} rejected again")
    if done.rows_superseded:
        say(f"{counted(done.rows_superseded)} had since been changed or deleted in the source")
    for cause, count in done.left.items():
        say(f"{counted(count)} not tried: {cause}")
    if done.status == "partial":
        say(set_aside(done.rows_set_aside))
    if as_json:
        show_json(vars(done))
    stuck = (done.left or done.rows_quarantined) and not done.rows_written
    if code := 1 if stuck and done.status != "cancelled" else EXIT_STATUS.get(done.status):
        raise click.exceptions.Exit(code)


@rejects.command()
@_which
@reason_option
@click.pass_obj
def discard(workspace: Workspace, /, reason: str, **given: Any) -> None:
    """Close a pipeline's or a run's open rejects without landing them."""
    if not (given["pipeline"] or given["run_id"]):
        raise click.UsageError("give a pipeline, or --run ID")
    wanted = _wanted(workspace, given)
    if not wanted["pipeline"]:
        only_run(workspace.database, wanted["run_id"])
    count = discard_rejects(workspace.database, **wanted)
    flags.record_change(
        workspace, "rejects.discard", wanted["pipeline"] or given["run_id"], reason, rows=count
    )
    say(f"discarded {counted(count)}")
