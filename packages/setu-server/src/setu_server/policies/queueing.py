"""Where policies, alerts, metrics and roll-outs join the queue. It imports little at first."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from setu_server.hooks import Periodic, hookimpl

if TYPE_CHECKING:
    from setu_pipelines import Definition, Pipeline, Workspace
    from setu_server.audit import Actor
    from setu_server.jobs.queue import Job


@hookimpl
def setu_periodic() -> Sequence[Periodic]:
    from setu_server.alerts.patrol import Patrol

    return [Periodic("alerts", 30, Patrol())]


@hookimpl
def setu_priority(pipeline: Pipeline) -> int | None:
    from setu_server.policies.settings import PRIORITIES, policy_of

    return PRIORITIES.get(policy_of(pipeline.document).tier or "")


@hookimpl
def setu_check_actor(workspace: Workspace, pipeline: Pipeline, actor: Actor) -> None:
    from setu_server.policies.permissions import check_actor

    check_actor(workspace, pipeline, actor)


@hookimpl
def setu_job_definition(workspace: Workspace, job: Job) -> Definition | None:
    import logging
    import threading

    from setu_pipelines.host import saved_definition
    from setu_server.audit import Actor

    latest = saved_definition(workspace, job.pipeline)
    if "rollout" not in latest.data:
        return None
    from setu_server.rollouts.trying import choose_version

    log = logging.LoggerAdapter(logging.getLogger(__name__), {"job": job.id})
    actor = Actor(job.actor, None if job.permissions is None else frozenset(job.permissions))
    return choose_version(workspace, latest, job.params, actor, threading.Event(), log.info)


@hookimpl
def setu_job_finished(workspace: Workspace, job: Job) -> None:
    from setu_server.alerts.patrol import report_job
    from setu_server.metrics.ledger import add, observation

    report_job(workspace, job)
    if job.started_at:
        waited = datetime.fromisoformat(job.started_at) - datetime.fromisoformat(job.due_at)
        seconds = max(waited.total_seconds(), 0)
        add(workspace.database, job.pipeline, observation("queue_wait_seconds", seconds))
