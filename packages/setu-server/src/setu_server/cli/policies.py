"""`setu clearances`, `rollouts` and `metrics`."""

from __future__ import annotations

import threading

import click

from setu_pipelines import Workspace, build
from setu_pipelines.cli import (
    json_option,
    param_option,
    reason_option,
    say,
    show,
    show_json,
    show_table,
)
from setu_pipelines.host import saved_definition
from setu_pipelines.store.pipelines import get_version
from setu_server.governance.metrics.prometheus import render_metrics
from setu_server.governance.policies import clearances as stored
from setu_server.governance.policies.permissions import check_actor
from setu_server.governance.rollouts.samples import shown_trials
from setu_server.governance.rollouts.trials import try_version
from setu_server.governance.rollouts.versions import in_force, promote
from setu_server.store.audit import Actor


@click.group()
def clearances() -> None:
    """Say what class of data each saved connection may take."""


@clearances.command("set")
@click.argument("connection")
@click.argument("level")
@reason_option
@click.pass_obj
def set_clearance(workspace: Workspace, connection: str, level: str, reason: str) -> None:
    """Clear a connection for public, internal, confidential or restricted data, and all below."""
    stored.set_clearance(workspace.database, connection, level, Actor.local(), reason)
    say(f"{connection} is cleared for {level.strip().lower()} data")


@clearances.command("list")
@json_option
@click.pass_obj
def list_clearances(workspace: Workspace, as_json: bool) -> None:
    """List every saved connection with its level."""
    levels = stored.list_clearances(workspace.database)
    if as_json:
        show_json({"clearances": levels})
    else:
        show_table(("connection", "cleared for"), levels.items())


@click.group()
def rollouts() -> None:
    """Try a pipeline's new version, and put it in force."""


@rollouts.command("show")
@click.argument("name")
@json_option
@click.pass_obj
def show_rollout(workspace: Workspace, name: str, as_json: bool) -> None:
    """Show which version is in force, and how each trial went."""
    latest, current = get_version(workspace.database, name).version, in_force(workspace, name)
    trials = shown_trials(workspace, name)
    if as_json:
        show_json({"in_force": current.version, "latest": latest, "trials": trials})
        return
    show(f"version {current.version} of {name} is in force")
    if latest not in (current.version, *(each.version for each in trials)):
        show(f"version {latest} is tried by its next run, or by `setu rollouts try {name}`")
    if not trials:
        return
    rows = ((each.version, each.status, each.decided_at[:19], each.summary) for each in trials)
    show_table(("version", "status", "since (UTC)", "outcome"), rows)
    if samples := [
        (stream["stream"], each["kind"], *(_pairs(each[k]) for k in ("key", "source", "target")))
        for stream in trials[0].report.get("streams", ())
        for each in stream["samples"]
    ]:
        show()
        versions = (f"version {n}" for n in (trials[0].report["against"], trials[0].version))
        show_table(("stream", "row is", "key", *versions), samples)


def _pairs(values: dict[str, str | None]) -> str:
    return ", ".join(f"{key}={'NULL' if value is None else value}" for key, value in values.items())


@rollouts.command("try")
@click.argument("name")
@param_option
@json_option
@click.pass_context
def try_rollout(context: click.Context, name: str, params: dict[str, str], as_json: bool) -> None:
    """Try the latest version now, or again. The exit status is 1 if it fails."""
    workspace, actor = context.obj, Actor.local()
    latest = saved_definition(workspace, name)
    for definition in latest, in_force(workspace, name):  # a trial reads through both
        check_actor(workspace.database, build(workspace, definition, params), actor)
    with workspace.database.lock(f"trial of {name}", wait=True):
        trial = try_version(workspace, latest, params, actor, threading.Event())
    context.invoke(show_rollout, name=name, as_json=as_json)
    context.exit(int(trial.status == "failed"))


@rollouts.command("promote")
@click.argument("name")
@reason_option
@click.pass_obj
def promote_rollout(workspace: Workspace, name: str, reason: str) -> None:
    """Put the latest version in force, after a shadow or in spite of a failed trial."""
    for definition in saved_definition(workspace, name), in_force(workspace, name):
        check_actor(workspace.database, build(workspace, definition), Actor.local())
    trial = promote(workspace.database, name, Actor.local(), reason)
    say(f"version {trial.version} of {name} is in force")


@click.command()
@click.pass_obj
def metrics(workspace: Workspace) -> None:
    """Print the metrics that `setu serve` gives Prometheus."""
    click.echo(render_metrics(workspace), nl=False)
