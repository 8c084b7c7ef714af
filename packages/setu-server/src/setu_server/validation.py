"""What the server checks before a pipeline is saved, beyond the types of its keys."""

from __future__ import annotations

from collections.abc import Iterator

import setu
from setu_pipelines import Pipeline, Workspace
from setu_server.access.agent_tokens import require_agent
from setu_server.governance.alerts.delivery import find_notifier
from setu_server.governance.policies.clearances import clearance_problems
from setu_server.governance.rollouts.trials import incompatibilities
from setu_server.governance.settings import alerts_of, rollout_of
from setu_server.scheduler.ticks import schedule_problems
from setu_server.worker.agent.remote import connection_of


def reasons_to_refuse(workspace: Workspace, pipeline: Pipeline) -> Iterator[str]:
    database, document = workspace.database, pipeline.document
    yield from schedule_problems(workspace, pipeline)
    if agent := getattr(document, "agent", None):
        try:
            connection_of(pipeline)
            require_agent(database, agent)
        except setu.ConfigError as error:
            yield from error.args
    yield from (each.message for each in clearance_problems(database, pipeline))
    for name in alerts_of(document).notify or ():
        try:
            find_notifier(database, name)
        except setu.ConfigError as error:
            yield from error.args
    if (rollout := rollout_of(document)) and agent:
        yield "a roll-out cannot be tried through an agent; take `rollout` out"
    elif rollout and rollout.compatibility:
        yield from incompatibilities(workspace, pipeline)
