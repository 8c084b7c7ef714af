"""`setu verify` and `setu verifications`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

import setu
from setu_pipelines import store as stored
from setu_pipelines.api.pipelines import with_last_params
from setu_pipelines.api.verify import verify_pipeline
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import commas, json_option, paged
from setu_pipelines.cli.output import counted, say, show, show_json, show_more, show_table
from setu_pipelines.cli.signals import cancel_on_signal
from setu_pipelines.verify.excerpts import excerpt
from setu_pipelines.verify.results import StreamResult, VerifyRequest
from setu_pipelines.workspace import Workspace

_KINDS = "missing", "extra", "different"
_LONGEST_VALUE = 200


@click.command()
@flags.pipeline_arguments
@flags.mode_option("How the rows were written, if the copy has left no record.")
@click.option(
    "--ignore", multiple=True, metavar="COLS", callback=commas, help="Target columns to leave out."
)
@click.option("--repair", is_flag=True, help="Rewrite the rows that differ.")
@click.option("--allow-empty", is_flag=True, help="Let a repair from an empty source delete.")
@click.option(
    "--settle-seconds",
    type=click.FloatRange(0, 3600),
    default=VerifyRequest.settle_seconds,
    show_default=True,
    help="The wait before a difference is checked again.",
)
@click.option(
    "--samples",
    type=click.IntRange(0, 10_000),
    default=VerifyRequest.samples,
    show_default=True,
    help="Rows to show of each kind of difference.",
)
@json_option
@click.pass_obj
def verify(workspace: Workspace, /, as_json: bool, **given: Any) -> None:
    """Compare a source and a destination by value.

    Give them as to `setu copy`, or give a pipeline, whose rows are compared after its steps. The
    exit status is 1 if rows are missing, extra or different, and were not repaired, and 3 if some
    kept changing. A parameter that is not given has the value of the pipeline's last run.
    """

    def observe(result: StreamResult) -> None:
        for line in stream_lines(asdict(result) | {"repaired": result.repaired}):
            say(line)

    try:
        pipeline, streams = flags.pipeline_from_arguments(workspace, given)
        if (last := with_last_params(workspace, pipeline)) is not pipeline:
            workspace.hook.setu_check_caller(workspace=workspace, pipeline=(pipeline := last))
        request = VerifyRequest(
            streams=streams,
            sliced=bool(given["where"]) or given["limit"] is not None,
            observe=observe,
            notify=lambda notice: say(f"note: {notice.message}"),
            **{key: given[key] for key in ("ignore", "repair", "settle_seconds", "samples")},
        )
        with cancel_on_signal(request.cancel, orderly=lambda: False):
            found = verify_pipeline(workspace, pipeline, request)
    except setu.SetuError as error:
        if as_json:
            show_json({"status": "failed", "error": workspace.explain(error)})
        raise
    say(verdict(found.summary()))
    if found.total("set_aside") and found.status == "different":
        say("mend what sets rows aside; then `setu rejects replay` or --repair lands them")
    if found.total("remaining") > found.total("set_aside") and not request.repair:
        say(
            "run the copy for missing rows, or with --full-refresh for any others"
            if pipeline.document.new_files
            else "add --repair to rewrite the rows that differ"
        )
    if found.status == "changing":
        say("verify again with a longer --settle-seconds, or when the source is quiet")
    if as_json:
        show_json(found.summary())
    if not found.ok:
        raise click.exceptions.Exit(3 if found.status == "changing" else 1)


def _counts(each: Mapping[str, Any]) -> str:
    found = [f"{each[kind]:,} {kind}" for kind in _KINDS if each[kind]] or ["no differences"]
    if aside := each.get("set_aside"):
        found[-1] += f" ({aside:,} set aside)"
    found += (f"{each[n]:,} {n}" for n in ("quarantined", "changing", "repaired") if each[n])
    return f"{counted(each['rows_source'])}; {', '.join(found)}"


def verdict(found: Mapping[str, Any]) -> str:
    head = f"verification {found['id']} {found['status']} in {found['seconds']:.1f} s"
    params = ", ".join(f"{name}={value}" for name, value in found.get("params", {}).items())
    return f"{head}: {_counts(found)}" + (params and f"; with {params}")


def stream_lines(stream: Mapping[str, Any]) -> list[str]:
    def value(text: str | None, other: str | None = None) -> str:
        return "NULL" if text is None else repr(excerpt(text, other, _LONGEST_VALUE))

    lines = [f"{stream['stream']} -> {stream['target']}: {_counts(stream)}"]
    if columns := stream["columns"]:
        lines.append(f"  columns: {', '.join(f'{name} ({n:,})' for name, n in columns.items())}")
    for each in sorted(stream["samples"], key=lambda each: _KINDS.index(each["kind"])):
        key = ", ".join(f"{name}={value(text)}" for name, text in each["key"].items())
        cells = (
            f"{name} is {value(theirs, ours)}, not {value(ours, theirs)}"
            for name, ours in each["source"].items()
            for theirs in [each["target"][name]]
        )
        said = "; ".join([*cells, *each.get("reasons", ())])
        lines.append(f"  {each['kind']:<9} {key}{said and ': '}{said}")
    return lines + [f"  note: {notice}" for notice in stream["notices"]]


@click.group()
def verifications() -> None:
    """List past verifications, and show what they found."""


@verifications.command("list")
@click.option("--pipeline", metavar="NAME", help="Only this pipeline's.")
@paged
@json_option
@click.pass_obj
def list_(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """List verifications, newest first."""
    page = stored.verifications.list_verifications(workspace.database, **wanted)
    if as_json:
        show_json({"verifications": page.items, "next": page.next})
        return
    header = "id", "status", *_KINDS
    rows = (
        [*map(each.get, header), each["pipeline"] or f"{each['source']} -> {each['destination']}"]
        for each in page.items
    )
    show_table((*header, "pipeline"), rows)
    show_more(page.next)


@verifications.command("show")
@click.argument("id")
@json_option
@click.pass_obj
def show_(workspace: Workspace, id: str, as_json: bool) -> None:
    """Show what a verification found."""
    found = stored.verifications.get_verification(workspace.database, id)
    if as_json:
        show_json(found)
        return
    lines = [line for stream in found["streams"] for line in stream_lines(stream)]
    error = [f"error: {found['error']}"] if found["error"] else []
    show("\n".join([*lines, *error, verdict(found)]))
