"""`setu runs`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

import setu
from setu_pipelines.api.pipelines import pipeline_of_run
from setu_pipelines.cli import flags
from setu_pipelines.cli.copy import run_shown, set_aside
from setu_pipelines.cli.options import json_option, paged
from setu_pipelines.cli.output import counted, say, show, show_json, show_more, show_table
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.store.journal import Run
from setu_pipelines.store.resumption import require_resumable
from setu_pipelines.store.runs import list_runs, only_run, purge_runs
from setu_pipelines.store.verifications import purge_verifications
from setu_pipelines.workspace import Workspace

_STATUSES = "running", "succeeded", "partial", "failed", "cancelled", "interrupted"


@click.group()
def runs() -> None:
    """List past runs, and resume unfinished ones."""


@runs.command("list")
@click.option("--pipeline", metavar="NAME", help="Only this pipeline's.")
@click.option("--status", type=click.Choice(_STATUSES), help="Only those with this status.")
@paged
@json_option
@click.pass_obj
def list_(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """List runs, newest first."""
    page = list_runs(workspace.database, **wanted)
    retrying = _retrying(workspace, page.items)
    # A failed attempt is not a failed run, if there will be another.
    hidden = retrying if wanted["status"] in ("failed", "interrupted") else ()
    found = [run for run in page.items if run.reference not in hidden]
    if as_json:
        shown = [vars(run) | {"retrying": run.reference in retrying} for run in found]
        show_json({"runs": shown, "next": page.next})
    else:
        show_runs(workspace, found)
        show_more(page.next)


def _retrying(workspace: Workspace, found: Sequence[Run]) -> set[str]:
    """Those that wait in a server's queue, or that go on by themselves after an error."""
    ended = [run.reference for run in found if run.status in ("failed", "interrupted")]
    waiting = ended and workspace.hook.setu_retrying(workspace=workspace, runs=ended)
    going = (run.reference for run in found if run.status == "running" and run.error)
    return {*(waiting or ()), *going}


def show_runs(workspace: Workspace, found: Sequence[Run]) -> None:
    retrying = _retrying(workspace, found)
    rows = (
        (
            run.reference,
            "retrying" if run.reference in retrying else run.status,
            run.started_at[:19],
            run.rows_written,
            run.rows_quarantined,
            _what(run),
        )
        for run in found
    )
    show_table(("run", "status", "started (UTC)", "written", "quarantined", "pipeline"), rows)


def _what(run: Run) -> str:
    version = f" version {run.version}" if run.version else ""
    return f"{run.pipeline}{version}" if run.pipeline else f"{run.source} -> {run.destination}"


@runs.command("show")
@click.argument("run_id", metavar="ID")
@json_option
@click.pass_obj
def show_(workspace: Workspace, run_id: str, as_json: bool) -> None:
    """Show a run's outcome, and the rows in, out and rejected at each stage."""
    run = only_run(workspace.database, run_id)
    retrying = bool(_retrying(workspace, [run]))
    if as_json:
        show_json(vars(run) | {"retrying": retrying})
        return
    show(f"run {run.reference} {'retrying' if retrying else run.status}: {_what(run)}")
    show(f"started {run.started_at[:19]} UTC; attempt {run.attempts} took {run.seconds:.1f} s")
    if run.error:
        show(f"error: {run.error}")
    for each in run.streams:
        mark = f", watermark {each['watermark']}" if each["watermark"] else ""
        how = f"{each['mode']}, {each['guarantee']}{mark}"
        show(f"\n{each['stream']} -> {each['target']}: {each['status']} ({how})")
        stages = (list(stage.values()) for stage in each["stages"])
        show_table(("stage", "in", "out", "rejected"), stages, indent=2)
    if run.status == "partial":
        say(set_aside(sum(each.get("rows_set_aside", 0) for each in run.streams)))
    elif run.status not in ("running", "succeeded") and not retrying:
        say(f"finish it with `setu runs resume {run_id}`")


@runs.command()
@click.argument("run_id", metavar="ID")
@flags.secret_options
@json_option
@click.pass_obj
def resume(workspace: Workspace, /, run_id: str, as_json: bool, **given: Any) -> None:
    """Finish a run, with the pipeline as it was when the run began."""
    run = only_run(workspace.database, run_id)
    if run.recipe["replay_of"]:
        raise setu.ConfigError(f"{run_id} is a replay; give `setu rejects replay` again")
    require_resumable(workspace.database, run)
    pipeline = pipeline_of_run(workspace, run, given["params"], flags.locations(given))
    same = {key: run.recipe[key] for key in ("full_refresh", "follow")}
    request = RunRequest(run_id=run.run_id, **same)
    run_shown(workspace, pipeline, request, as_json)


@runs.command()
@flags.older_than
@click.pass_obj
def purge(workspace: Workspace, before: datetime) -> None:
    """Forget old runs and verifications. Runs with rows still in quarantine stay."""
    purge_verifications(workspace.database, before)
    say(f"purged {counted(purge_runs(workspace.database, before), 'run')}")
