"""Where policies, alerts, metrics and roll-outs join the `setu` command and the server.

`setu --help` and every copy import this, so each hook imports what it needs once it has work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from setu_pipelines.hooks import hookimpl

if TYPE_CHECKING:
    import click

    import setu
    from setu_pipelines import Definition, Document, Pipeline, Problem, RunRequest, Workspace


@hookimpl
def setu_commands() -> Sequence[click.Command]:
    from setu_server.cli import alerts, policies

    return [
        alerts.alerts,
        alerts.notifiers,
        policies.clearances,
        policies.rollouts,
        policies.metrics,
    ]


@hookimpl
def setu_document_keys() -> Mapping[str, Any]:
    from setu_server.policies.settings import Alerts, Policy, Rollout

    return {"policy": Policy, "alerts": Alerts, "rollout": Rollout}


@hookimpl
def setu_last_steps(workspace: Workspace, document: Document) -> Sequence[setu.Step]:
    if not (policy := getattr(document, "policy", None)):
        return []
    from setu_server.policies.masking import mask_steps

    return mask_steps(workspace.registry, policy.sensitive)


@hookimpl
def setu_check_pipeline(workspace: Workspace, pipeline: Pipeline) -> Sequence[str]:
    import setu
    from setu_server.alerts.delivery import find_notifier
    from setu_server.policies.clearances import clearance_problems
    from setu_server.policies.settings import alerts_of, policy_of, rollout_of

    document, reasons = pipeline.document, list[str]()
    if policy_of(document).classification:
        reasons += (each.message for each in clearance_problems(workspace.database, pipeline))
    for name in ((alerts := alerts_of(document)) and alerts.notify) or ():
        try:
            find_notifier(workspace.database, name)
        except setu.ConfigError as error:
            reasons += error.args
    if (rollout := rollout_of(document)) and getattr(document, "agent", None):
        reasons.append("a roll-out cannot be tried through an agent; take `rollout` out")
    elif rollout and rollout.compatibility:
        from setu_server.rollouts.trying import incompatibilities

        reasons += incompatibilities(workspace, pipeline)
    return reasons


@hookimpl
def setu_check_connected(
    workspace: Workspace, pipeline: Pipeline, source: setu.ConfiguredSource
) -> Sequence[Problem]:
    policy, problems = getattr(pipeline.document, "policy", None), []
    if policy and policy.classification:
        from setu_server.policies.clearances import clearance_problems

        problems += clearance_problems(workspace.database, pipeline)
    if policy and policy.sensitive:
        from setu_server.policies.leaks import masking_problems

        problems += masking_problems(workspace.registry, pipeline, source)
    return problems


@hookimpl
def setu_check_caller(workspace: Workspace, pipeline: Pipeline) -> None:
    if (policy := getattr(pipeline.document, "policy", None)) and policy.permissions:
        from setu_server.audit import Actor
        from setu_server.policies.permissions import check_actor

        check_actor(workspace, pipeline, Actor.local())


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
    from setu_server.audit import Actor
    from setu_server.rollouts.store import in_force
    from setu_server.rollouts.trying import choose_version

    if request is None:
        return in_force(workspace, definition.saved_as or "", definition.version)
    standing = in_force(workspace, definition.saved_as or "", definition.version)
    setu_check_caller(workspace, build(workspace, standing, params))
    observe = request.observe
    return choose_version(
        workspace,
        definition,
        params,
        Actor.local(),
        request.cancel,
        lambda line: observe(setu.Notice(line)),
    )


@hookimpl
def setu_wrap_run(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest
) -> AbstractContextManager[Callable[[setu.Event], None]] | None:
    governed = pipeline.definition.data.keys() & {"policy", "alerts"}
    return (
        _governed(workspace, pipeline, request)
        if governed or pipeline.definition.saved_as
        else None
    )


@contextmanager
def _governed(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest
) -> Iterator[Callable[[setu.Event], None]]:
    from setu_server.policies.settings import policy_of
    from setu_server.policies.supervision import supervised

    with ExitStack() as stack:
        observers = [stack.enter_context(supervised(workspace, pipeline, request))]
        if (policy := policy_of(pipeline.document)).has_caps:
            from setu_server.policies.caps import capped

            observers.append(stack.enter_context(capped(policy, request.cancel)))

        def observe(event: setu.Event) -> None:
            for each in observers:
                each(event)

        yield observe
