"""`setu copy` and `setu run`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import click

import setu
import setu.host
from setu_pipelines.api.pipelines import build, find_definition, version_in_force
from setu_pipelines.api.runs import run_pipeline
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import param_option
from setu_pipelines.cli.output import counted, say, show_json, wording
from setu_pipelines.cli.progress import Display
from setu_pipelines.cli.signals import cancel_on_signal
from setu_pipelines.documents.keys import is_standard_stream
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.remedies import remedies_in
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.workspace import Workspace

EXIT_STATUS = {"partial": 3, "cancelled": 130}


@click.command()
@click.argument("source")
@click.argument("destination")
@flags.mode_option("How rows are written.")
@flags.cursor_option
@flags.cdc_option
@flags.new_files_option
@click.option("--rejects", metavar="DESTINATION", help="Also send rejected rows there.")
@flags.selection_options
@flags.name_option
@flags.run_options
@click.pass_obj
def copy(workspace: Workspace, /, source: str, destination: str, **given: Any) -> None:
    """Copy tables or files from a source to a destination.

    Each is a URL, a path whose suffix gives the format, - for standard input or output, or the
    name of a saved connection. After a crash, the same command resumes.
    """
    _run(workspace, build(workspace, flags.from_flags(source, destination, given)), given)


@click.command()
@click.argument("pipeline")
@param_option
@flags.run_options
@click.pass_obj
def run(workspace: Workspace, /, pipeline: str, params: dict[str, str], **given: Any) -> None:
    """Run a pipeline: a YAML or JSON file, or the name of a saved one."""
    if given["openlineage"] and "://" not in given["openlineage"]:
        given["openlineage"] = os.path.abspath(given["openlineage"])
    definition = find_definition(workspace, pipeline)
    if not given["dry_run"]:
        with with_progress(RunRequest()) as request:
            definition = version_in_force(workspace, definition, params, request)
    _run(workspace, build(workspace, flags.overridden(definition, given), params), given)


def _run(workspace: Workspace, pipeline: Pipeline, given: Mapping[str, Any]) -> None:
    keys = "run_id", "restart", "full_refresh", "dry_run", "follow"
    run_shown(
        workspace, pipeline, RunRequest(**{key: given[key] for key in keys}), given["as_json"]
    )


def run_shown(workspace: Workspace, pipeline: Pipeline, request: RunRequest, as_json: bool) -> None:
    """Run with progress, signals, a summary and the exit status that the command promises."""
    sinks = (pipeline.endpoints.get(key, {}) for key in ("destination", "rejects"))
    if as_json and any(map(is_standard_stream, sinks)):
        raise setu.ConfigError("--json and the data would share standard output; drop one")
    try:
        workspace.hook.setu_check_caller(workspace=workspace, pipeline=pipeline)
        with with_progress(request) as request:
            stats = run_pipeline(workspace, pipeline, request)
    except setu.SetuError as error:
        if error.stats:
            _summarize(error.stats, pipeline)
        if as_json:
            stats = error.stats or setu.Stats(request.run_id or "", "failed", [], [])
            message = workspace.explain(error)
            failure = {"error": wording()(message), "remedies": remedies_in(message)}
            show_json(_as_json(stats) | {"status": "failed", **failure})
        raise
    _summarize(stats, pipeline)
    if as_json:
        show_json(_as_json(stats))
    if code := EXIT_STATUS.get(stats.status):
        raise click.exceptions.Exit(code)


@contextmanager
def with_progress(request: RunRequest) -> Iterator[RunRequest]:
    """The request, with its progress shown, and with SIGINT and SIGTERM cancelling it."""
    display = Display()
    try:
        with cancel_on_signal(request.cancel, lambda: display.stats is not None, display.close):
            yield replace(request, observe=display.observe)
    finally:
        display.close()
        if display.retains_log:
            say("the source keeps its log for this capture until the next run or `setu cdc remove`")


def _as_json(stats: setu.Stats) -> dict[str, Any]:
    """The counts are this invocation's."""
    head = {"run_id": stats.run_id, "status": stats.status, "resumed": stats.resumed}
    counts = "rows_read", "rows_written", "rows_quarantined", "rows_set_aside"
    streams = [
        asdict(stream) | {"notices": list(plan.notices)}
        for stream, plan in zip(stats.streams, stats.plans, strict=True)
    ]
    totals = {name: getattr(stats, name) for name in counts}
    return head | {"seconds": round(stats.seconds, 3), **totals, "streams": streams}


def _summarize(stats: setu.Stats, pipeline: Pipeline) -> None:
    if stats.status == "planned":
        for plan in stats.plans:
            _show_plan(plan)
        say("dry run: nothing was written")
        return
    drop = any(plan.new_files for plan in stats.plans)
    skipped = all(each.status == "skipped" for each in stats.streams)
    if stats.status == "skipped" or (stats.status == "partial" and skipped and not drop):
        say(f"run {stats.run_id} had already finished; nothing was done")
    else:
        counts = f"{counted(stats.rows_read)} read, {stats.rows_written:,} written"
        quarantined = f", {stats.rows_quarantined:,} quarantined" if stats.rows_quarantined else ""
        say(f"run {stats.run_id} {stats.status} in {stats.seconds:.1f} s: {counts}{quarantined}")
    if stats.rows_quarantined:
        sink = pipeline.endpoints.get("rejects", {})
        also = f", or in {setu.redact(at)}" if (at := sink.get("url") or sink.get("path")) else ""
        say(f"see the quarantined rows with `setu rejects list --run {stats.run_id}`{also}")
    stages = (stage for stream in stats.streams for stage in stream.stages)
    files = sum(stage.rows_rejected for stage in stages if stage.stage == "file")
    if drop and skipped:  # with no table yet, there are only files to set aside
        files = stats.rows_set_aside
    if stats.status == "partial" and files:
        say(f"{counted(files, 'file')} set aside, and not in the destination; mend and copy again")
    if stats.status == "partial" and stats.rows_set_aside > files:
        say(set_aside(stats.rows_set_aside - files))
    if stats.status == "cancelled":
        say("give the same command again to resume")


def set_aside(count: int) -> str:
    return (
        f"{counted(count)} set aside, and not in the destination: `setu rejects list` says why; "
        "mend the cause and give `setu rejects replay`, or give up with `setu rejects discard`"
    )


def _show_plan(plan: setu.host.StreamPlan) -> None:
    rows, key = plan.source.estimated_rows, ", ".join(plan.target.key)
    facts = [
        plan.mode,
        key and f"key {key}",
        plan.new_files and "new files",
        plan.cursor and f"cursor {plan.cursor}",
        plan.incremental and not (plan.new_files or plan.cursor) and "from its last bookmark",
        counted(len(plan.target.schema) - sum(not c.lists[1:] for c in plan.children), "column"),
        rows is not None and f"about {counted(rows)}",
        plan.guarantee,
    ]
    said = "; ".join(fact for fact in facts if fact)
    say(f"{plan.source.qualified_name} -> {plan.location}: {said}")
    for child in plan.children:
        say(f"  child table {child.plan.name}: {counted(len(child.stream.schema), 'column')}")
    for notice in plan.notices:
        say(f"  note: {wording()(notice)}")
