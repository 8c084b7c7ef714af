"""`setu jobs`, `setu backfill` and `setu staging`."""

from __future__ import annotations

from typing import Any

import click

import setu
from setu_pipelines import RunRequest, Workspace, build, find_definition
from setu_pipelines.cli import (
    EXIT_STATUS,
    counted,
    json_option,
    paged,
    param_option,
    reason_option,
    say,
    show_json,
    show_more,
    show_table,
    with_progress,
)
from setu_pipelines.host import version_in_force
from setu_server import environment
from setu_server.store import audit
from setu_server.store import jobs as stored
from setu_server.store.audit import Actor
from setu_server.store.tables import OPEN
from setu_server.store.workers import list_attempts
from setu_server.worker import queue
from setu_server.worker.backfill.ranges import CursorRange
from setu_server.worker.backfill.runs import queue_backfill, run_backfill
from setu_server.worker.staging import areas, legacy


@click.group()
def jobs() -> None:
    """Queue runs of saved pipelines, and list, cancel or resume them."""


@jobs.command()
@click.argument("name", metavar="PIPELINE")
@param_option
@click.option("--priority", type=click.IntRange(-1000, 1000), help="Higher goes first.")
@click.option("--full-refresh", is_flag=True, help="Forget the watermark and replace the rows.")
@click.option("--restart", is_flag=True, help="Drop an unfinished run's checkpoint first.")
@click.option("--follow", is_flag=True, help="Keep copying until it is cancelled.")
@reason_option
@json_option
@click.pass_obj
def start(workspace: Workspace, /, name: str, as_json: bool, **given: Any) -> None:
    """Queue one run of a saved pipeline."""
    _report(queue.enqueue(workspace, name, Actor.local(), **given), as_json)


@jobs.command("list")
@click.argument("pipeline", required=False)
@click.option("--status", type=click.Choice([*OPEN, *stored.ENDED]))
@paged
@json_option
@click.pass_obj
def list_jobs(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """List jobs, newest first."""
    page = stored.list_jobs(workspace.database, **wanted)
    if as_json:
        show_json({"jobs": page.items, "next": page.next})
        return
    rows = (
        (j.id, j.pipeline, _status(j), j.trigger, j.queued_at[:19], j.attempts, j.error)
        for j in page.items
    )
    show_table(("job", "pipeline", "status", "trigger", "queued (UTC)", "tries", "error"), rows)
    show_more(page.next)


@jobs.command()
@click.argument("job")
@reason_option
@json_option
@click.pass_obj
def cancel(workspace: Workspace, job: str, reason: str, as_json: bool) -> None:
    """Take a job out of the queue, or stop it at its next batch."""
    _report(queue.cancel_job(workspace.database, job, Actor.local(), reason), as_json)


@jobs.command()
@click.argument("job")
@reason_option
@json_option
@click.pass_obj
def resume(workspace: Workspace, job: str, reason: str, as_json: bool) -> None:
    """Queue a failed or cancelled job again, to go on from its last commit."""
    _report(queue.resume_job(workspace, job, Actor.local(), reason), as_json)


@jobs.command()
@click.argument("job")
@reason_option
@json_option
@click.pass_obj
def retry(workspace: Workspace, job: str, reason: str, as_json: bool) -> None:
    """Try a job now that waits for its next try."""
    _report(queue.retry_job(workspace.database, job, Actor.local(), reason), as_json)


@jobs.command()
@click.argument("job")
@json_option
@click.pass_obj
def attempts(workspace: Workspace, job: str, as_json: bool) -> None:
    """Show which worker made each try at a job, and took each part that it gave out."""
    found = list_attempts(workspace.database, stored.get_job(workspace.database, job).id)
    if as_json:
        show_json({"attempts": found})
        return
    rows = (
        (a.part or f"try {a.number}", a.worker, a.status, a.started_at[:19], a.error) for a in found
    )
    show_table(("work", "worker", "status", "started (UTC)", "error"), rows)


@jobs.command()
@click.argument("workload", required=False)
@click.argument("runs", required=False, type=click.IntRange(0, 100_000))
@click.option("--none", "lift", is_flag=True, help="Lift the limit.")
@reason_option
@json_option
@click.pass_obj
def limit(
    workspace: Workspace,
    workload: str | None,
    runs: int | None,
    lift: bool,
    reason: str,
    as_json: bool,
) -> None:
    """Show the workload classes, or limit how many RUNS of one go on at once."""
    if (runs is not None) + lift != (workload is not None):
        raise click.UsageError("give a workload with either a number of runs or --none")
    if workload is not None:
        stored.limit_workload(workspace.database, workload, runs, Actor.local(), reason)
    found = stored.list_workloads(workspace.database)
    if as_json:
        show_json({"workloads": found})
    else:
        show_table(("workload", "limit", "running", "queued"), ([*vars(w).values()] for w in found))


def _status(job: stored.Job) -> str:
    status = "stopping" if job.cancelling and job.status == "running" else job.status
    status = f"retrying at {job.retry_at[:19]}" if job.retry_at else status
    windows = job.result if job.kind == "backfill" else None
    return f"{status} ({windows['done']} of {windows['windows']} windows)" if windows else status


def _report(job: stored.Job, as_json: bool) -> None:
    hint = "; `setu serve` or a worker runs it" if job.status == "queued" else ""
    say(f"job {job.id} is {_status(job)}{hint}")
    if as_json:
        show_json(job)


@click.command()
@click.argument("name", metavar="PIPELINE")
@click.option("--from", "start", required=True, metavar="VALUE", help="The first cursor value.")
@click.option("--to", "end", required=True, metavar="VALUE", help="The value to stop before.")
@click.option("--window", required=True, metavar="SIZE", help="A time such as 1d, or a number.")
@param_option
@click.option("--run-id", metavar="ID", help="Give a new one to copy the same range again.")
@click.option("--allow-repeats", is_flag=True, help="Append rows that the target may have.")
@click.option("--queue", "queued", is_flag=True, help="Leave it to `setu serve` or a worker.")
@reason_option
@json_option
@click.pass_obj
def backfill(
    workspace: Workspace,
    /,
    name: str,
    params: dict[str, str],
    run_id: str | None,
    queued: bool,
    reason: str,
    as_json: bool,
    **ends: Any,
) -> None:
    """Copy a range of the cursor again, in windows. The live watermark stays as it is.

    Give the same command again to resume. A time with no offset is in UTC.
    """
    if queued:
        if run_id:
            raise click.UsageError("a queued backfill gets its own id; leave out --run-id")
        job = queue_backfill(workspace, name, Actor.local(), params=params, reason=reason, **ends)
        _report(job, as_json)
        return
    definition = version_in_force(workspace, find_definition(workspace, name), params)
    span, pipeline = CursorRange(**ends), build(workspace, definition, params)
    workspace.hook.setu_check_caller(workspace=workspace, pipeline=pipeline)
    counts = {"windows": len(span.windows()), "done": 0, "done_before": 0, "rows_written": 0}
    subject, aside = pipeline.name or name, 0
    audit.record(workspace.database, Actor.local(), "backfill.start", subject, reason, **ends)
    with with_progress(RunRequest(run_id=run_id)) as request:
        for (low, high), stats in run_backfill(workspace, pipeline, span, request):
            counts["done"] += 1
            if stats is None:
                counts["done_before"] += 1
                continue
            counts["rows_written"] += stats.rows_written
            aside += stats.rows_set_aside
            kept = f", {stats.rows_quarantined:,} quarantined" if stats.rows_quarantined else ""
            say(f"{low} to {high}: {counted(stats.rows_written)} written{kept}")
    before = f", {counts['done_before']} of them earlier" if counts["done_before"] else ""
    say(f"{counts['done']} of {counted(counts['windows'], 'window')} done{before}")
    if as_json:
        show_json(counts | ({"rows_set_aside": aside} if aside else {}))
    if counts["done"] < counts["windows"]:
        say("give the same command again to resume")
        raise click.exceptions.Exit(EXIT_STATUS["cancelled"])
    if aside:
        say(f"{counted(aside)} set aside; see `setu rejects list {subject}`")
        raise click.exceptions.Exit(EXIT_STATUS["partial"])


@click.group()
def staging() -> None:
    """Delete staged files that no job needs."""


@staging.command()
@reason_option
@json_option
@click.pass_obj
def purge(workspace: Workspace, reason: str, as_json: bool) -> None:
    """Delete what Setu has staged under SETU_STAGING_URL, but for the files of open jobs."""
    if (root := environment.staging_url()) is None:
        raise setu.ConfigError("set SETU_STAGING_URL to the folder or bucket that jobs stage in")
    count = areas.purge(workspace.database, root, legacy.in_use(workspace))
    audit.record(workspace.database, Actor.local(), "staging.purge", root, reason, folders=count)
    say(f"deleted {counted(count, 'folder')} of staged files")
    if as_json:
        show_json({"folders": count})
