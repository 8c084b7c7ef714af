"""What the server adds to the `setu` command. `setu --help` imports this, so it imports little."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from setu_pipelines.hooks import Migrations, hookimpl

if TYPE_CHECKING:
    import click

    import setu
    from setu_pipelines import Pipeline, RunRequest, Workspace

_COMMANDS = (
    ("serve", "services", "Run schedules and queued jobs, with the API and the console."),
    ("worker", "services", "Run queued jobs on one of many machines."),
    ("agent", "services", "Extract from a private network, only dialling out."),
    ("agents", "operations", "Give and revoke the tokens of agents."),
    ("schedules", "operations", "List and pause schedules, and reset their breakers."),
    ("jobs", "jobs", "Queue runs, and list, cancel or resume them."),
    ("backfill", "jobs", "Copy a past range of a cursor again, in windows."),
    ("staging", "jobs", "Delete staged files that no job needs."),
    ("audit", "operations", "Show who changed, started or reset what."),
)


@hookimpl
def setu_migrations() -> Migrations:
    folder = Path(__file__).parent / "migrations"
    return Migrations("server", folder, max(path.name[:4] for path in folder.glob("[0-9]*.py")))


@hookimpl
def setu_commands() -> Sequence[click.Command]:
    from setu_pipelines.cli import LazyCommand

    return [
        LazyCommand(name, f"setu_server.cli.{module}:{name}", line)
        for name, module, line in _COMMANDS
    ]


@hookimpl
def setu_document_keys() -> Mapping[str, Any]:
    from pydantic import Field

    from setu_server.scheduling.settings import schedule_model

    def name(about: str) -> Any:
        return Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$", description=about)]

    return {
        "schedule": schedule_model(),
        "workload": name("The class that its jobs are limited and routed by."),
        "agent": name("The agent that reads the source, which is then written as ${NAME}."),
    }


@hookimpl
def setu_check_pipeline(workspace: Workspace, pipeline: Pipeline) -> Sequence[str]:
    import setu
    from setu_server.agent.remote import connection_of
    from setu_server.agent.tokens import require_agent
    from setu_server.scheduling.scheduler import refusals

    found = refusals(workspace, pipeline)
    if agent := getattr(pipeline.document, "agent", None):
        try:
            connection_of(pipeline)
            require_agent(workspace.database, agent)
        except setu.ConfigError as error:
            found += error.args
    return found


@hookimpl
def setu_wrap_run(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest
) -> AbstractContextManager[Callable[[setu.Event], None]] | None:
    live = pipeline.options.name in (None, pipeline.name)
    if not (pipeline.name and live and any(pipeline.settings(s).cursor for s in pipeline.steps)):
        return None
    from setu_server.interlock import after_window

    return nullcontext(after_window(workspace, pipeline.name, request))


@hookimpl
def setu_changed(
    workspace: Workspace, action: str, subject: str, reason: str, details: Mapping[str, Any]
) -> None:
    from setu_server import audit

    audit.record(workspace.database, audit.Actor.local(), action, subject, reason, **details)
    if action == "pipeline.remove":
        from datetime import UTC, datetime

        from setu_server.jobs.leases import sweep

        sweep(workspace, datetime.now(UTC))
