"""`setu schedules`, `setu agents` and `setu audit`."""

from __future__ import annotations

from collections.abc import Mapping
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
    show,
    show_json,
    show_more,
    show_table,
)
from setu_server.access import agent_tokens
from setu_server.scheduler import schedules as stored
from setu_server.store.audit import Actor, list_audit


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def schedules(ctx: click.Context, as_json: bool) -> None:
    """List schedules, pause them, and reset their circuit breakers."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_schedules, as_json=as_json)


@schedules.command("list")
@paged
@json_option
@click.pass_obj
def list_schedules(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """List the saved pipelines that have a schedule."""
    page = stored.list_schedules(workspace, **wanted)
    if as_json:
        show_json({"schedules": page.items, "next": page.next})
    elif page.items:
        header = "pipeline", "when", "status", "next (UTC)", "last (UTC)", "failures", "skipped"
        rows = (
            (s.pipeline, s.when, s.status, _at(s.next_at), _at(s.fired_at), s.failures, s.skipped)
            for s in page.items
        )
        show_table(header, rows)
        for each in (each for each in page.items if each.error):
            say(f"{each.pipeline}: {each.error}")
        show_more(page.next)
    else:
        say("there are no schedules; save a pipeline that has one with `setu pipelines add FILE`")


def _change(name: stored.Change, about: str) -> None:
    @schedules.command(name, help=about)
    @click.argument("pipeline")
    @reason_option
    @json_option
    @click.pass_obj
    def command(workspace: Workspace, pipeline: str, reason: str, as_json: bool) -> None:
        found = stored.change_schedule(workspace, pipeline, name, Actor.local(), reason)
        hint = "; `setu schedules reset` closes its breaker" if found.status == "tripped" else ""
        say(f"the schedule of {pipeline} is {found.status}{hint}")
        if as_json:
            show_json(found)


_change("pause", "Stop a schedule from firing.")
_change("resume", "Let a paused schedule fire again.")
_change("reset", "Let a schedule that its failures stopped fire again.")


@click.group()
def agents() -> None:
    """Give and revoke the tokens that agents connect with."""


@agents.command("add")
@click.argument("name")
@reason_option
@click.pass_obj
def add_agent(workspace: Workspace, name: str, reason: str) -> None:
    """Print the token for a new agent."""
    show(agent_tokens.add_agent(workspace.database, name, Actor.local(), reason))
    say("it is not shown again; set it as SETU_AGENT_TOKEN where `setu agent` runs")


@agents.command("list")
@json_option
@click.pass_obj
def list_agents(workspace: Workspace, as_json: bool) -> None:
    """List the agents, and when each last called."""
    found = agent_tokens.list_agents(workspace.database)
    if as_json:
        show_json({"agents": found})
    else:
        rows = ((a.name, _at(a.created_at), _at(a.seen_at), _at(a.revoked_at)) for a in found)
        show_table(("name", "added (UTC)", "last seen", "revoked"), rows)


@agents.command()
@click.argument("name")
@reason_option
@removal_options
@click.pass_obj
def revoke(workspace: Workspace, /, name: str, reason: str, **asking: bool) -> None:
    """End an agent's token. The agent stops at its next call."""
    if agreed_to_remove(workspace, "agent", name, **asking):
        agent_tokens.revoke_agent(workspace.database, name, Actor.local(), reason)
        say(f"revoked {name}")


@click.command()
@click.argument("subject", required=False)
@click.option("--actor", help="Only what this user or token did.")
@click.option("--action", help="Only this action, such as breaker.reset.")
@paged
@json_option
@click.pass_obj
def audit(workspace: Workspace, /, as_json: bool, **wanted: Any) -> None:
    """Show who changed, started or reset what, newest first."""
    page = list_audit(workspace.database, **wanted)
    if as_json:
        show_json({"entries": page.items, "next": page.next})
        return
    rows = (
        (_at(e.at), e.actor, e.action, e.subject, e.reason, _pairs(e.details)) for e in page.items
    )
    show_table(("when (UTC)", "who", "action", "subject", "reason", "details"), rows)
    show_more(page.next)


def _at(moment: str | None) -> str | None:
    return moment and moment[:19]


def _pairs(details: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in details.items() if value)
