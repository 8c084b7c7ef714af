"""What the commands that remove something share: saying what depends on it, and asking."""

from __future__ import annotations

import sys

import click

from setu_pipelines.api.removal import plan_removal
from setu_pipelines.cli.options import together
from setu_pipelines.cli.output import say
from setu_pipelines.workspace import Workspace

removal_options = together(
    click.option("--dry-run", is_flag=True, help="Only say what depends on it, and what would go."),
    click.option("--yes", is_flag=True, help="Do not ask, even at a terminal."),
)


def agreed_to_remove(workspace: Workspace, kind: str, name: str, dry_run: bool, yes: bool) -> bool:
    """Says what the removal would do. At a terminal it asks, if that is more than the one thing."""
    lines = plan_removal(workspace, kind, name).lines()
    for line in lines or [f"nothing depends on {name}"] * dry_run:
        say(line)
    if lines and not (dry_run or yes) and sys.stdin.isatty():
        click.confirm(f"Remove {name}?", abort=True, err=True)
    return not dry_run
