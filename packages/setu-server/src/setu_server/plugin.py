"""Every hook that the server implements.

`setu --help` and every copy import this, so a hook imports what it needs only once it has work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pluggy

from setu_pipelines.cli import LazyCommand
from setu_pipelines.hooks import Limits, Migrations, hookimpl

if TYPE_CHECKING:
    import setu
    from setu_pipelines import Definition, Document, Pipeline, Problem, RunRequest, Workspace
    from setu_server.hooks import Notifier, Trigger

_server_hookimpl = pluggy.HookimplMarker("setu.server")

_COMMANDS = (
    ("serve", "services", "Run schedules and queued jobs, with the API and the console."),
    ("worker", "services", "Run queued jobs on one of many machines."),
    ("agent", "services", "Extract from a private network, only dialling out."),
    ("agents", "operations", "Give and revoke the tokens of agents."),
    ("workers", "health", "List the servers and workers, and whether they are alive."),
    ("health", "health", "Show how saved pipelines stand, and which need attention."),
    ("schedules", "operations", "List and pause schedules, and reset their breakers."),
    ("jobs", "jobs", "Queue runs, and list, cancel or resume them."),
    ("backfill", "jobs", "Copy a past range of a cursor again, in windows."),
    ("staging", "jobs", "Delete staged files that no job needs."),
    ("audit", "operations", "Show who changed, started or reset what."),
    ("alerts", "alerts", "List alerts, and acknowledge them."),
    ("notifiers", "alerts", "Save the webhooks and e-mail addresses that alerts go to."),
    ("clearances", "policies", "Say what class of data each saved connection may take."),
    ("rollouts", "policies", "Try a pipeline's new version, and put it in force."),
    ("metrics", "policies", "Print the metrics that `setu serve` gives Prometheus."),
    ("tokens", "access", "Tokens for the API and the console."),
    ("allow", "access", "The paths and variables that the API and the console may use."),
)


@hookimpl
def setu_commands() -> Sequence[LazyCommand]:
    return [
        LazyCommand(name, f"setu_server.cli.{module}:{name}", line)
        for name, module, line in _COMMANDS
    ]


@hookimpl
def setu_migrations() -> Migrations:
    folder = Path(__file__).parent / "store" / "migrations"
    return Migrations("server", folder, max(path.name[:4] for path in folder.glob("[0-9]*.py")))


@hookimpl
def setu_document_keys() -> Mapping[str, Any]:
    return {
        "policy": "setu_server.governance.settings:Policy",
        "alerts": "setu_server.governance.settings:Alerts",
        "rollout": "setu_server.governance.settings:Rollout",
        "schedule": "setu_server.scheduler.settings:Schedule",
        "workload": "setu_server.governance.settings:WorkloadName",
        "agent": "setu_server.governance.settings:AgentName",
    }


@hookimpl
def setu_limits(workspace: Workspace) -> Limits:
    from setu_server.access.allowlists import AllowLists

    return AllowLists(workspace.store, workspace.environ)


@hookimpl
def setu_limits_without(workspace: Workspace, kind: str, name: str) -> Limits | None:
    from setu_server.access.allowlists import AllowLists, Kind

    is_allowance = kind in get_args(Kind)
    return AllowLists(workspace.store, workspace.environ, (kind, name)) if is_allowance else None


@hookimpl
def setu_last_steps(workspace: Workspace, document: Document) -> Sequence[setu.Step]:
    if not (policy := getattr(document, "policy", None)):
        return []
    from setu_server.governance.policies.masks import mask_steps

    return mask_steps(workspace.registry, policy.sensitive)


@hookimpl
def setu_check_pipeline(workspace: Workspace, pipeline: Pipeline) -> Sequence[str]:
    from setu_server.validation import reasons_to_refuse

    return list(reasons_to_refuse(workspace, pipeline))


@hookimpl
def setu_check_connected(
    workspace: Workspace, pipeline: Pipeline, source: setu.ConfiguredSource
) -> Sequence[Problem]:
    policy, problems = getattr(pipeline.document, "policy", None), []
    if policy and policy.classification:
        from setu_server.governance.policies.clearances import clearance_problems

        problems += clearance_problems(workspace.database, pipeline)
    if policy and policy.sensitive:
        from setu_server.governance.policies.leaks import masking_problems

        problems += masking_problems(workspace.registry, pipeline, source)
    return problems


@hookimpl
def setu_check_caller(workspace: Workspace, pipeline: Pipeline) -> None:
    if (policy := getattr(pipeline.document, "policy", None)) and policy.permissions:
        from setu_server.governance.policies.permissions import check_actor
        from setu_server.store.audit import Actor

        check_actor(workspace.database, pipeline, Actor.local())


@hookimpl
def setu_choose_version(
    workspace: Workspace,
    definition: Definition,
    params: Mapping[str, str],
    request: RunRequest | None,
) -> Definition | None:
    if "rollout" not in definition.data:
        return None
    import setu
    from setu_pipelines import build
    from setu_server.governance.rollouts import trials, versions
    from setu_server.store.audit import Actor

    current = versions.in_force(workspace, definition.saved_as or "", definition.version)
    if request is None:
        return current
    setu_check_caller(workspace, build(workspace, current, params))
    return trials.choose_version(
        workspace,
        definition,
        params,
        Actor.local(),
        request.cancel,
        lambda line: request.observe(setu.Notice(line)),
    )


@hookimpl
@contextmanager
def setu_wrap_run(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest
) -> Iterator[Callable[[setu.Event], None]]:
    observers: list[Callable[[setu.Event], None]] = []

    def observe(event: setu.Event) -> None:
        for each in observers:
            each(event)

    with ExitStack() as stack:
        live = pipeline.options.name in (None, pipeline.name)
        if pipeline.name and live and any(pipeline.settings(s).cursor for s in pipeline.steps):
            from setu_server.worker.backfill.lock import wait_for_window

            observers.append(wait_for_window(workspace.store, pipeline.name, request))
        if pipeline.definition.saved_as or pipeline.definition.data.keys() & {"policy", "alerts"}:
            from setu_server.governance.run_monitor import monitored

            observers.append(stack.enter_context(monitored(workspace, pipeline, request)))
        if (policy := getattr(pipeline.document, "policy", None)) and policy.has_caps:
            from setu_server.governance.policies.caps import capped

            observers.append(stack.enter_context(capped(policy, request.cancel)))
        yield observe


@hookimpl
def setu_changed(
    workspace: Workspace, action: str, subject: str, reason: str, details: Mapping[str, Any]
) -> None:
    from setu_server.store import audit

    audit.record(workspace.database, audit.Actor.local(), action, subject, reason, **details)


@hookimpl
def setu_references(definition: Definition) -> Sequence[tuple[str, str, str]]:
    from setu_server.worker.removal import references

    return list(references(definition.data))


@hookimpl
def setu_removal_effects(workspace: Workspace, kind: str, name: str) -> Sequence[str]:
    from setu_server.worker.removal import effects

    return list(effects(workspace.database, name)) if kind == "pipeline" else []


@hookimpl
def setu_wrap_removal(
    workspace: Workspace, kind: str, name: str, wait: bool
) -> AbstractContextManager[None]:
    from setu_server.worker.removal import removing_connection, removing_pipeline

    if kind == "pipeline":
        return removing_pipeline(workspace.database, name, wait=wait)
    return removing_connection(workspace.database, name)


@hookimpl
def setu_health(workspace: Workspace, names: Sequence[str]) -> Mapping[str, str]:
    from setu_server.governance.health.verdict import health_of

    return {name: each.state for name, each in health_of(workspace, names).items()}


@hookimpl
def setu_retrying(workspace: Workspace, runs: Sequence[str]) -> Sequence[str]:
    from setu_server.store.jobs import find_jobs

    return [id for id, job in find_jobs(workspace.database, runs).items() if job.retry_at]


@_server_hookimpl
def setu_triggers() -> Sequence[type[Trigger]]:
    from setu_server.scheduler.triggers import After, Cron, Every, Files

    return [Cron, Every, After, Files]


@_server_hookimpl(trylast=True)
def setu_notifiers() -> Sequence[Notifier]:
    from setu_server.governance.alerts.notifiers import post_webhook, send_mail
    from setu_server.hooks import Notifier

    return [Notifier(("http", "https"), post_webhook), Notifier(("mailto", "mailtos"), send_mail)]
