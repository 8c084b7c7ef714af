"""What access control adds to the `setu` command, which imports this even for `--help`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from setu_pipelines.hooks import Limits, hookimpl

if TYPE_CHECKING:
    import click

    from setu_pipelines import Workspace


@hookimpl
def setu_commands() -> Sequence[click.Command]:
    from setu_server.cli import access

    return [access.tokens, access.allow]


@hookimpl
def setu_limits(workspace: Workspace) -> Limits:
    from setu_server.access import limits

    return limits.Limits(workspace)
