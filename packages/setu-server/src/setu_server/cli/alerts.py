"""`setu alerts` and `setu notifiers`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

import click

from setu_pipelines import Workspace
from setu_pipelines.cli import (
    agreed_to_remove,
    json_option,
    paged,
    reason_option,
    removal_options,
    say,
    show_json,
    show_more,
    show_table,
)
from setu_server.governance.alerts import delivery
from setu_server.governance.alerts.monitor import MissedRunMonitor
from setu_server.store import alerts as stored
from setu_server.store.audit import Actor


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def alerts(context: click.Context, as_json: bool) -> None:
    """List alerts, and acknowledge them."""
    if context.invoked_subcommand is None:
        context.invoke(list_alerts, as_json=as_json)
    elif as_json:
        raise click.UsageError(f"put --json after {context.invoked_subcommand}")


@alerts.command("list")
@click.option("--pipeline", metavar="NAME", help="Only this pipeline's.")
@click.option(
    "--status",
    type=click.Choice(["open", "acknowledged", "resolved", "all"], case_sensitive=False),
    default="open",
    show_default=True,
    help="Only those in this state.",
)
@paged
@json_option
@click.pass_obj
def list_alerts(workspace: Workspace, /, as_json: bool, status: str, **wanted: Any) -> None:
    """List alerts, newest first."""
    only = None if status == "all" else status
    page = stored.list_alerts(workspace.database, status=only, **wanted)
    if as_json:
        show_json({"alerts": page.items, "next": page.next})
    elif page.items:
        rows = (
            (str(a.id), a.raised_at[:19], a.pipeline, a.rule, a.status, a.message, a.error)
            for a in page.items
        )
        show_table(
            ("id", "raised (UTC)", "pipeline", "rule", "status", "message", "not sent"), rows
        )
        show_more(page.next)
    else:
        say(f"there are no {only + ' ' if only else ''}alerts")


@alerts.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=int)
@reason_option
@click.pass_obj
def ack(workspace: Workspace, ids: tuple[int, ...], reason: str) -> None:
    """Acknowledge alerts. Each stays quiet until its cause has gone and come back."""
    for found in [stored.get_alert(workspace.database, each) for each in ids]:
        alert = stored.acknowledge_alert(workspace.database, found.id, Actor.local(), reason)
        say(f"alert {alert.id} is {alert.status}")


@alerts.command()
@click.pass_obj
def check(workspace: Workspace) -> None:
    """Look for stale pipelines and dead runs, and send what is unsent, as `setu serve` does."""
    MissedRunMonitor()(workspace, datetime.now(UTC))
    click.get_current_context().invoke(list_alerts)


@click.group()
def notifiers() -> None:
    """Save the webhooks and e-mail addresses that alerts go to."""


@notifiers.command("add")
@click.argument("name")
@click.argument("url")
@click.option("--default", is_flag=True, help="Tell it for pipelines that name no notifiers.")
@click.pass_obj
def add_notifier(workspace: Workspace, name: str, url: str, default: bool) -> None:
    """Save or replace a notifier. Write each secret as ${NAME}, to be read from the environment.

    \b
      https://hooks.example.com/setu
      mailtos://USER:${PASSWORD}@smtp.example.com?from=setu@example.com&to=ops@example.com
    """
    delivery.save_notifier(workspace, delivery.SavedNotifier(name, url, default), Actor.local())
    say(f"saved {name}; try it with `setu notifiers test {name}`")


@notifiers.command("list")
@json_option
@click.pass_obj
def list_notifiers(workspace: Workspace, as_json: bool) -> None:
    """List the saved notifiers."""
    found = delivery.list_notifiers(workspace.database)
    if as_json:
        shown = ({"name": each.name, "url": each.shown, "default": each.default} for each in found)
        show_json({"notifiers": list(shown)})
    else:
        rows = ((each.name, "yes" if each.default else "no", each.shown) for each in found)
        show_table(("name", "default", "url"), rows)


@notifiers.command("test")
@click.argument("name")
@click.pass_obj
def test_notifier(workspace: Workspace, name: str) -> None:
    """Send it a test alert."""
    delivery.find_notifier(workspace.database, name)
    delivery.send_test(workspace, name)
    say(f"{name} took the test alert")


@notifiers.command("remove")
@click.argument("name")
@removal_options
@click.pass_obj
def remove_notifier(workspace: Workspace, /, name: str, **asking: bool) -> None:
    """Remove a notifier, and name the pipelines that send their alerts to it."""
    if agreed_to_remove(workspace, "notifier", name, **asking):
        delivery.remove_notifier(workspace.database, name, Actor.local())
        say(f"removed {name}")
