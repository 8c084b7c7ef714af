"""`setu discover` and `setu test`."""

from __future__ import annotations

from typing import Any

import click

from setu_pipelines.api.connections import describe_streams, probe_connection
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import json_option
from setu_pipelines.cli.output import counted, say, show, show_json, show_table
from setu_pipelines.workspace import Workspace


@click.command()
@click.argument("connection")
@flags.stream_option
@flags.query_option
@flags.source_option
@json_option
@click.pass_obj
def discover(workspace: Workspace, /, connection: str, as_json: bool, **given: Any) -> None:
    """Show a source's streams: columns, types, keys, row estimates and possible cursors."""
    source = flags.endpoint(connection, given["source_option"])
    streams = describe_streams(workspace, source, given["stream"], given["query"])
    if as_json:
        return show_json({"streams": streams})
    for stream in streams:
        rows = stream["estimated_rows"]
        size = "" if rows is None else f", about {counted(rows)}"
        show(f"{stream['stream']} ({stream['type']}{size})")
        columns = (
            (
                each["name"],
                each["type"],
                each["native_type"],
                "key" if each["name"] in stream["key"] else "" if each["nullable"] else "not null",
            )
            for each in stream["columns"]
        )
        show_table(("column", "type", "native type", ""), columns, indent=2)
        for each in stream["cursors"]:
            show(f"  --cursor {each['column']}: {each['advice']}")
        for note in stream["notes"]:
            show(f"  note: {note}")
        show()
    return say(counted(len(streams), "stream"))


@click.command()
@click.argument("connection")
@flags.source_option
@flags.destination_option
@click.option("--destination", is_flag=True, help="Test it as a destination.")
@json_option
@click.pass_obj
def test(workspace: Workspace, /, connection: str, as_json: bool, **given: Any) -> None:
    """Check that a connection works: as a source, unless it can only be a destination."""
    writing = given["destination"] or given["destination_option"]
    options = given["source_option"] | given["destination_option"]
    found = probe_connection(
        workspace, flags.endpoint(connection, options), "sink" if writing else None
    )
    say(f"ok: {found['identity']} works as a {found['role'].replace('sink', 'destination')}")
    if as_json:
        show_json({"status": "ok", **found})
