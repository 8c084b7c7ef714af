"""`setu validate`, `setu preview` and `setu schema`."""

from __future__ import annotations

from collections.abc import Sequence

import click

import setu
import setu.host
from setu_pipelines.api.pipelines import build, document_schema, find_definition
from setu_pipelines.api.runs import preview_pipeline, validate_pipeline
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import json_option, param_option
from setu_pipelines.cli.output import counted, say, show, show_json, show_table
from setu_pipelines.workspace import Workspace


@click.command()
@click.argument("pipeline")
@param_option
@click.option("--offline", is_flag=True, help="Check only the document; connect to nothing.")
@json_option
@click.pass_obj
def validate(
    workspace: Workspace, pipeline: str, params: dict[str, str], offline: bool, as_json: bool
) -> None:
    """Check a pipeline against its source and destination, without moving data."""
    try:
        built = build(workspace, find_definition(workspace, pipeline), params)
        plans = validate_pipeline(workspace, built, offline=offline)
    except setu.ConfigError as error:
        if as_json:
            placed = getattr(error, "problems", [{"message": text} for text in error.args])
            show_json({"valid": False, "problems": placed})
        raise
    checked = "the document alone was checked" if offline else counted(len(plans), "stream")
    say(f"{pipeline} is valid: {checked}")
    if as_json:
        show_json({"valid": True, "problems": []})


@click.command()
@click.argument("pipeline")
@param_option
@flags.stream_option
@click.option(
    "--rows", "--limit", type=click.IntRange(1, 10_000), default=10, help="Source rows to take."
)
@json_option
@click.pass_obj
def preview(
    workspace: Workspace,
    pipeline: str,
    params: dict[str, str],
    stream: Sequence[str],
    rows: int,
    as_json: bool,
) -> None:
    """Show a pipeline's first rows, and its rejects, after each step. Nothing is written."""
    built = build(workspace, find_definition(workspace, pipeline), params)
    workspace.hook.setu_check_caller(workspace=workspace, pipeline=built)
    streams = [
        (each.stream.qualified_name, [(stage, _rows(stage)) for stage in each.stages])
        for each in preview_pipeline(workspace, built, rows, stream)
    ]
    if as_json:
        found = [
            {
                "stream": name,
                "stages": [{"stage": s.stage, "rows": r, "rejects": s.rejects} for s, r in stages],
            }
            for name, stages in streams
        ]
        show_json({"streams": found})
        return
    for name, stages in streams:
        for stage, texts in stages:
            rejected = f", {len(stage.rejects):,} rejected" if stage.rejects else ""
            show(f"{name} after {stage.stage}: {counted(len(texts))}{rejected}")
            cells = (["NULL" if v is None else v for v in row.values()] for row in texts)
            show_table(stage.data.schema.names, cells, indent=2)
            for reject in stage.rejects:
                show(f"  rejected: {'; '.join(reject.reasons)}: {setu.dump_json(reject.row)}")
            show()


def _rows(stage: setu.host.StagePreview) -> list[dict[str, str | None]]:
    return [row for batch in stage.data.to_batches() for row in setu.text_rows(batch)]


@click.command()
@click.pass_obj
def schema(workspace: Workspace) -> None:
    """Print the JSON Schema of pipeline documents, with every installed plugin, for editors."""
    show_json(document_schema(workspace))
