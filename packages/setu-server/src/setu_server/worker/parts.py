"""Spreading the parts of one table over several workers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import asdict

import setu
import setu.host
from setu_pipelines import Pipeline, RunRequest, Workspace
from setu_pipelines.host import run_part
from setu_server.governance.settings import policy_of
from setu_server.store.jobs import Job
from setu_server.worker.subjobs import run_subjob

OFFER_SECONDS = 2.0
"""How long a part is on offer before its run does it itself, so that no run waits for a worker."""


def may_distribute(pipeline: Pipeline) -> bool:
    """Not if something must see every batch: record lineage, a memory cap or a budget."""
    return not (pipeline.options.trace or policy_of(pipeline.document).has_caps)


def delegate(
    workspace: Workspace, pipeline: Pipeline, job: Job, request: RunRequest
) -> Callable[[setu.host.PartJob], None]:
    """The run's own process keeps busy with one part, and offers the others."""
    local_slot = threading.Lock()

    def give(part: setu.host.PartJob) -> None:
        if local_slot.acquire(blocking=False):
            try:
                return run_part(workspace, pipeline, request, part)
            finally:
                local_slot.release()
        options = {**job.options, "part": asdict(part)}
        done = run_subjob(
            workspace.database,
            job,
            "part",
            options,
            request.cancel,
            keep_waiting=lambda s: s < OFFER_SECONDS,
        )
        if done is None and not request.cancel.is_set():
            run_part(workspace, pipeline, request, part)
        return None

    return give
