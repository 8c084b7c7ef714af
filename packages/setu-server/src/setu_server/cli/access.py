"""`setu tokens` and `setu allow`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import click

from setu_pipelines import Workspace
from setu_pipelines.cli import (
    agreed_to_remove,
    json_option,
    reason_option,
    removal_options,
    say,
    show,
    show_json,
    show_table,
)
from setu_server.access import allowlists
from setu_server.access import tokens as stored
from setu_server.store.audit import Actor

_KIND = click.argument("kind", type=click.Choice(["path", "program", "variable"]))


@click.group()
def tokens() -> None:
    """Tokens for the API and the console."""


@tokens.command("add")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(stored.ROLES),
    default="viewer",
    show_default=True,
    help="What it may do.",
)
@click.option("--permission", multiple=True, help="One that pipelines may require; repeatable.")
@click.pass_obj
def add_token(workspace: Workspace, name: str, role: Any, permission: Sequence[str]) -> None:
    """Make a token, and print it this once."""
    show(stored.add_token(workspace.database, name, role, Actor.local(), permission))


@tokens.command("link")
@click.argument("name", default="admin")
@click.option(
    "--address",
    default="http://127.0.0.1:8470",
    show_default=True,
    metavar="URL",
    help="Where the browser reaches `setu serve`.",
)
@click.pass_obj
def add_link(workspace: Workspace, name: str, address: str) -> None:
    """Print a link that signs in to the console once, as that token; by default as admin."""
    first = stored.first_link(workspace.database) if name == "admin" else None
    show(stored.link_to(address, first or stored.add_link(workspace.database, name, Actor.local())))


@tokens.command("list")
@json_option
@click.pass_obj
def list_tokens(workspace: Workspace, as_json: bool) -> None:
    """List the tokens."""
    found = stored.list_tokens(workspace.database)
    if as_json:
        show_json({"tokens": found})
        return
    rows = (
        (t.name, t.role, ", ".join(t.permissions), "revoked" if t.revoked_at else "live")
        for t in found
    )
    show_table(("name", "role", "permissions", "status"), rows)


@tokens.command("revoke")
@click.argument("name")
@reason_option
@click.pass_obj
def revoke_token(workspace: Workspace, name: str, reason: str) -> None:
    """End a token, and the console sessions opened with it."""
    stored.revoke_token(workspace.database, name, Actor.local(), reason)
    say(f"revoked {name}")


@click.group()
def allow() -> None:
    """The paths and variables that the API and the console may use."""


@allow.command("add")
@_KIND
@click.argument("value")
@click.pass_obj
def add_allowance(workspace: Workspace, kind: Any, value: str) -> None:
    """Allow a path or s3://BUCKET/PREFIX, a program such as tap-github, or a variable (SHOP_*)."""
    allowed = allowlists.allow(workspace.store, kind, _whole(kind, value), Actor.local())
    say(f"allowed {allowed.value}")


@allow.command("list")
@json_option
@click.pass_obj
def list_allowed(workspace: Workspace, as_json: bool) -> None:
    """List what is allowed, beside the folder SETU_HOME/files."""
    found = allowlists.list_allowed(workspace.store)
    if as_json:
        show_json({"allowed": found})
    else:
        show_table(("kind", "value"), ((each.kind, each.value) for each in found))


@allow.command("remove")
@_KIND
@click.argument("value")
@removal_options
@click.pass_obj
def remove_allowance(workspace: Workspace, /, kind: Any, value: str, **asking: bool) -> None:
    """Take it off the list, and name the pipelines that fail without it."""
    if agreed_to_remove(workspace, kind, _whole(kind, value), **asking):
        allowlists.disallow(workspace.store, kind, _whole(kind, value), Actor.local())
        say(f"removed {value}")


def _whole(kind: str, value: str) -> str:
    return os.path.abspath(value) if kind == "path" and "://" not in value else value
