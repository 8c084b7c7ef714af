"""`setu migrate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

import setu
from setu_migrate.report import MigrateRequest, Migration, left_out_lines
from setu_migrate.run import migrate_pipeline
from setu_pipelines import Pipeline, RunRequest, Workspace, build, find_definition
from setu_pipelines.cli import (
    EXIT_STATUS,
    counted,
    flags,
    json_option,
    pairs_option,
    param_option,
    say,
    show,
    show_json,
    stream_lines,
    verdict,
    with_progress,
)
from setu_pipelines.host import version_in_force

_VERDICT = {"equal": "proved equal", "live": "caught up", "different": "not proved"}
_NEXT_STEP = {
    "planned": "dry run: nothing was changed",
    "live": "give --live again to catch up, and --finish once the application has stopped writing",
    "cancelled": "give the same command again to resume",
    "partial": "choose a wider type, with --type and --restart; or mend the rows in the source, "
    "give `setu rejects replay`, and then the same command again",
}


@click.command()
@click.argument("subject", nargs=-1, metavar="(SOURCE DESTINATION | PIPELINE)")
@click.option("--stream", multiple=True, metavar="NAME", help="A table, a view or a wildcard.")
@pairs_option("--type", "types", help="The type for a column (table.column), or for a source type.")
@click.option("--live", is_flag=True, help="Also start change capture, and catch up.")
@click.option("--follow", is_flag=True, help="With --live, stay current until stopped.")
@click.option("--finish", is_flag=True, help="End a live migration, once nothing writes.")
@click.option("--dry-run", is_flag=True, help="Print the DDL, and change nothing.")
@click.option(
    "--restart", "--full-refresh", is_flag=True, help="Drop an unfinished one, and begin again."
)
@click.option("--parallel", type=int, metavar="N", help="Parts or indexes at once.  [default: 2]")
@click.option("--max-rows-per-second", type=float, metavar="N", help="A limit on the rate.")
@flags.source_option
@flags.destination_option
@param_option
@json_option
@click.pass_obj
def migrate(workspace: Workspace, /, subject: Sequence[str], as_json: bool, **given: Any) -> None:
    """Move a database between PostgreSQL, MySQL and SQLite, so that its application runs on it.

    It lists what it cannot carry, creates the tables, loads them, builds keys and indexes, sets
    sequences and verifies. After a crash, the same command resumes, from any machine.

    The exit status is 0 only if the destination is proved equal or, with --live, has caught up.
    """
    try:
        pipeline = _pipeline(workspace, subject, given)
        workspace.hook.setu_check_caller(workspace=workspace, pipeline=pipeline)
        asked = RunRequest(**{key: given[key] for key in ("dry_run", "follow", "restart")})
        with with_progress(asked) as run:
            run = _without_lag(run) if given["finish"] else run
            request = MigrateRequest(finish=given["finish"], run=run, tell=say)
            result = migrate_pipeline(workspace, pipeline, request)
    except setu.SetuError as error:
        if as_json:
            so_far = getattr(error, "migration", Migration())
            show_json(so_far.summary() | {"error": workspace.explain(error)})
        raise
    _report(result)
    if as_json:
        show_json(result.summary())
    elif result.ddl:
        show(result.ddl.rstrip())
    if not result.ok:
        raise click.exceptions.Exit(EXIT_STATUS.get(result.status, 1))


def _pipeline(workspace: Workspace, subject: Sequence[str], given: Mapping[str, Any]) -> Pipeline:
    match subject:
        case [source, destination]:
            definition = flags.from_flags(source, destination, given)
            written: Any = {}
        case [name]:
            if given["stream"] or given["source_option"] or given["destination_option"]:
                raise click.UsageError("a pipeline has its own streams and options; edit those")
            definition = find_definition(workspace, name)
            definition = version_in_force(workspace, definition, given["params"])
            definition = flags.overridden(definition, given)
            written = definition.data.get("migrate")
        case _:
            raise click.UsageError("give a source and a destination, or a pipeline")
    if "migrate" in definition.data or len(subject) == 2:
        settings = _with_flags({} if written in (None, True) else written, given)
        definition = replace(definition, data={**definition.data, "migrate": settings})
    return build(workspace, definition, given["params"])


def _with_flags(written: Any, given: Mapping[str, Any]) -> Any:
    """What is no mapping stays as it is, to be reported with its line."""
    if not (
        isinstance(written, Mapping) and isinstance(types := written.get("types", {}), Mapping)
    ):
        return written
    live = {"live": True} if given["live"] else {}
    return {**written, **live, "types": {**types, **given["types"]}}


def _without_lag(run: RunRequest) -> RunRequest:
    """The display would end by saying that the source keeps its log."""
    return replace(run, observe=lambda e: None if isinstance(e, setu.Lag) else run.observe(e))


def _report(result: Migration) -> None:
    if result.verification:
        summary = result.verification.summary()
        for stream in summary["streams"]:
            if stream["remaining"] or stream["changing"] or stream["notices"]:
                say("\n".join(stream_lines(stream)))
        say(verdict(summary))
    if result.removed:
        say(f"removed {', '.join(result.removed)}")
    if result.status not in ("planned", "cancelled"):
        for line in left_out_lines(result.left_out):
            say(line)
    if result.status != "planned":
        counts = counted(len(result.tables), "table"), f"{counted(result.rows_written)} written"
        left = f"{counted(len(result.left_out), 'object')} left out"
        seconds = sum(result.seconds.values())
        status = _VERDICT.get(result.status, result.status)
        say(f"migration {status} in {seconds:.1f} s: {', '.join(counts)}, {left}")
    if result.status == "partial":
        say(f"{counted(result.rows_set_aside)} set aside; `setu rejects list` says why")
    if advice := result.problem or _NEXT_STEP.get(result.status):
        say(advice)
