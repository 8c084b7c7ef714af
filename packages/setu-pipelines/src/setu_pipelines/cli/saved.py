"""`setu pipelines` and `setu connections`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from setu_pipelines.api import removal
from setu_pipelines.api.connections import save_connection
from setu_pipelines.api.pipelines import save_pipeline
from setu_pipelines.cli import flags
from setu_pipelines.cli.options import json_option, paged, pairs_option, reason_option
from setu_pipelines.cli.output import say, show, show_json, show_more, show_table
from setu_pipelines.cli.removal import agreed_to_remove, removal_options
from setu_pipelines.cli.runs import show_runs
from setu_pipelines.documents.definition import read_definition
from setu_pipelines.store import connections as stored_connections
from setu_pipelines.store import pipelines as stored
from setu_pipelines.store.runs import list_runs
from setu_pipelines.workspace import Workspace


@click.group()
def pipelines() -> None:
    """Save pipelines, and look through them."""


@pipelines.command("add")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", help="By default the document's name, or else the file's.")
@reason_option
@json_option
@click.pass_obj
def add_pipeline(
    workspace: Workspace, file: Path, name: str | None, reason: str, as_json: bool
) -> None:
    """Save a pipeline, or a new version of it."""
    name, version, new = save_pipeline(workspace, read_definition(file), name)
    if new:
        flags.record_change(workspace, "pipeline.save", name, reason, version=version)
    say(f"{name} is {'saved as' if new else 'unchanged at'} version {version}")
    if as_json:
        show_json({"name": name, "version": version, "new": new})


@pipelines.command("list")
@click.option("--tag", multiple=True, help="Only those with this tag.")
@click.option("--category", help="Only those in this category.")
@click.option(
    "--search", metavar="TEXT", help="Only those with this in name, description or a tag."
)
@paged
@json_option
@click.pass_obj
def list_pipelines(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """List the saved pipelines, each with its last run and its health."""
    page = stored.list_pipelines(workspace.database, **wanted)
    names = [each.name for each in page.items]
    health = workspace.hook.setu_health(workspace=workspace, names=names) or {}
    if as_json:
        shown = [vars(each) | {"health": health.get(each.name)} for each in page.items]
        show_json({"pipelines": shown, "next": page.next})
        return
    rows = (
        (
            each.name + ("" if each.enabled else " (disabled)"),
            each.version,
            ", ".join(each.tags),
            each.last_run and f"{each.last_run.status} {each.last_run.started_at[:19]}",
            health.get(each.name),
            each.description,
        )
        for each in page.items
    )
    show_table(("name", "version", "tags", "last run (UTC)", "health", "description"), rows)
    show_more(page.next)


@pipelines.command("show")
@click.argument("name")
@click.option("--version", type=click.IntRange(1, 10**9), help="Print only this version's text.")
@json_option
@click.pass_obj
def show_pipeline(workspace: Workspace, name: str, version: int | None, as_json: bool) -> None:
    """Show a saved pipeline's document, versions and latest runs."""
    database = workspace.database
    found = stored.get_version(database, name, version)
    versions = [(v.version, v.saved_at, v.author) for v in stored.list_versions(database, name)]
    runs = list_runs(database, pipeline=name, limit=10).items
    if as_json:
        history = [{"version": n, "saved_at": at, "author": by} for n, at, by in versions]
        show_json(vars(found) | {"versions": history, "runs": runs})
        return
    click.echo(found.text.rstrip("\n"))
    if version is None:
        show()
        show_table(("version", "saved (UTC)", "by"), ((n, at[:19], by) for n, at, by in versions))
        if runs:
            show()
            show_runs(workspace, runs)


@pipelines.command("remove")
@click.argument("name")
@click.option("--force", is_flag=True, help="Remove it even if its change capture cannot be ended.")
@removal_options
@reason_option
@click.pass_obj
def remove_pipeline(
    workspace: Workspace, /, name: str, force: bool, reason: str, **asking: bool
) -> None:
    """Remove a saved pipeline, stop its jobs and end its change capture.

    Its runs, watermarks and target stay.
    """
    if agreed_to_remove(workspace, "pipeline", name, **asking):
        lines = removal.remove_pipeline(workspace, name, force=force)
        flags.record_change(workspace, "pipeline.remove", name, reason)
        say("\n".join([*lines, f"removed {name}"]))


@click.group()
def connections() -> None:
    """Save connections under short names."""


@connections.command("add")
@click.argument("name")
@click.argument("location")
@pairs_option("--option", "options", help="An option of the connector.")
@click.option("--replace", is_flag=True, help="Replace the connection of that name.")
@reason_option
@click.pass_obj
def add_connection(
    workspace: Workspace,
    name: str,
    location: str,
    options: dict[str, str],
    replace: bool,
    reason: str,
) -> None:
    """Save a URL or path. Write each secret as ${NAME}, to be read from the environment."""
    save_connection(workspace, name, flags.endpoint(location, options), replace=replace)
    flags.record_change(workspace, "connection.save", name, reason)
    say(f"saved {name}; try it with `setu test {name}`")


@connections.command("list")
@json_option
@click.pass_obj
def list_connections(workspace: Workspace, as_json: bool) -> None:
    """List the saved connections."""
    found = stored_connections.list_connections(workspace.database)
    if as_json:
        shown = ({k: v for k, v in vars(each).items() if k != "sealed"} for each in found)
        show_json({"connections": list(shown)})
        return
    rows = (
        (
            each.name,
            each.options.get("url"),
            " ".join(f"{key}={value}" for key, value in each.options.items() if key != "url"),
        )
        for each in found
    )
    show_table(("name", "location", "options"), rows)


@connections.command("remove")
@click.argument("name")
@removal_options
@reason_option
@click.pass_obj
def remove_connection(workspace: Workspace, /, name: str, reason: str, **asking: bool) -> None:
    """Remove a saved connection, and name the pipelines that use it."""
    if agreed_to_remove(workspace, "connection", name, **asking):
        removal.remove_connection(workspace, name)
        flags.record_change(workspace, "connection.remove", name, reason)
        say(f"removed {name}")
