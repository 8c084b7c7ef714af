"""`setu lineage`."""

from __future__ import annotations

import click

import setu
from setu_pipelines.api.pipelines import build, find_definition, history_name, is_file
from setu_pipelines.api.runs import pipeline_lineage
from setu_pipelines.cli.options import json_option, pairs_option, param_option
from setu_pipelines.cli.output import counted, say, show, show_json, show_table
from setu_pipelines.lineage.records import row_lineage, run_lineage
from setu_pipelines.store.journal import FINISHED, Run
from setu_pipelines.store.runs import find_run, get_run, list_runs, only_run
from setu_pipelines.workspace import Workspace


@click.command()
@click.argument("pipeline", required=False)
@click.option("--run", "run_id", metavar="ID", help="A past run, in place of a pipeline.")
@pairs_option("--row", help="Show the source rows behind target rows with this value.")
@param_option
@json_option
@click.pass_obj
def lineage(
    workspace: Workspace,
    pipeline: str | None,
    run_id: str | None,
    row: dict[str, str],
    params: dict[str, str],
    as_json: bool,
) -> None:
    """Show each target column's source columns and steps, for a pipeline or a past run.

    With --row, show where rows came from: in that run, or in the pipeline's latest.
    """
    if not (pipeline or run_id):
        raise click.UsageError("give a pipeline, or --run ID")
    run = only_run(workspace.database, run_id) if run_id else None
    if pipeline and not run and not is_file(pipeline):
        run = find_run(workspace.database, pipeline)
    if row:
        _rows(workspace, run or _latest(workspace, pipeline or ""), row, as_json)
        return
    if run:
        streams = run_lineage(run)
    else:
        built = build(workspace, find_definition(workspace, pipeline or ""), params)
        streams = pipeline_lineage(workspace, built)
    if as_json:
        show_json({"streams": streams})
        return
    for each in streams:
        show(f"{each['stream']} -> {each['target']}")
        rows = (
            (name, ", ".join([*of["sources"], *of.get("references", ())]), ", ".join(of["stages"]))
            for name, of in each["columns"].items()
        )
        show_table(("column", "from", "through"), rows, indent=2)
        show()


def _latest(workspace: Workspace, pipeline: str) -> Run:
    name = history_name(workspace, pipeline)
    for run in list_runs(workspace.database, pipeline=name, status=FINISHED, limit=1).items:
        return get_run(workspace.database, run.reference)
    raise setu.ConfigError(f"{name} has no finished run; give --run ID, from `setu runs list`")


def _rows(workspace: Workspace, run: Run, values: dict[str, str], as_json: bool) -> None:
    traces = row_lineage(workspace.database, run, values)
    if as_json:
        show_json({"run_id": run.run_id, "rows": traces})
        return
    for each in traces:
        show(f"{setu.dump_json(each.target)}\n  from {each.stream} {setu.dump_json(each.source)}")
    say(f"{counted(len(traces))} in run {run.run_id}")
