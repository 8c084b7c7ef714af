"""`setu health` and `setu workers`."""

from __future__ import annotations

from datetime import UTC, datetime

import click

from setu_pipelines import Workspace
from setu_pipelines.cli import counted, json_option, say, show_json, show_table
from setu_pipelines.store.pipelines import get_version
from setu_server.governance.health.verdict import health_of
from setu_server.scheduler.ticks import sync
from setu_server.store.workers import list_workers


@click.command()
@click.argument("names", metavar="[PIPELINE]...", nargs=-1)
@click.option("--attention", is_flag=True, help="Only those that need attention.")
@json_option
@click.pass_obj
def health(workspace: Workspace, names: tuple[str, ...], attention: bool, as_json: bool) -> None:
    """Show how saved pipelines stand and why, the worst first."""
    for name in names:
        get_version(workspace.database, name)
    sync(workspace)
    every = sorted(health_of(workspace, names or None).values(), key=lambda each: -each.severity)
    found = [each for each in every if each.needs_attention or not attention]
    if as_json:
        show_json({"pipelines": found})
        return
    if found:
        rows = (
            (
                each.pipeline,
                each.state,
                f"next try {each.retry_at[:19]}" if each.retry_at else each.activity,
                each.lag_seconds,
                ". ".join(reason.message for reason in each.reasons),
            )
            for each in found
        )
        show_table(("pipeline", "health", "now (UTC)", "lag (s)", "why"), rows)
    needy = sum(each.needs_attention for each in every)
    say(f"{needy:,} of {counted(len(every), 'pipeline')} need{'s' * (needy == 1)} attention")


@click.command()
@json_option
@click.pass_obj
def workers(workspace: Workspace, as_json: bool) -> None:
    """List the servers and workers, whether they are alive, and what they run."""
    found = list_workers(workspace.database, datetime.now(UTC))
    if as_json:
        show_json({"workers": found})
    elif found:
        rows = (
            (
                w.name,
                w.role,
                w.status,
                w.seen_at[:19],
                w.slots,
                *map(", ".join, (w.workloads, w.jobs)),
            )
            for w in found
        )
        show_table(("name", "role", "status", "seen (UTC)", "slots", "workloads", "runs"), rows)
    else:
        say("none was seen in the last week; start one with `setu serve`")
