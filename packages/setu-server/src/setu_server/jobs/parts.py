"""Spreading the parts of one table over several workers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.quarantine import StoredQuarantine
from setu_pipelines.running import RunRequest, run_options
from setu_pipelines.store.lazy import LazyCheckpoints
from setu_pipelines.workspace import Workspace
from setu_server.jobs.pieces import hand_over
from setu_server.jobs.queue import Job
from setu_server.jobs.sources import opened
from setu_server.policies.settings import policy_of

PATIENCE = 2.0
"""How long a part is on offer before its run does it itself, so that no run waits for a worker."""


def may_spread(pipeline: Pipeline) -> bool:
    """Not if something must see every batch: record lineage, a memory cap or a budget."""
    return not (pipeline.options.trace or policy_of(pipeline.document).has_caps)


def delegate(
    workspace: Workspace, pipeline: Pipeline, job: Job, request: RunRequest
) -> Callable[[setu.host.PartJob], None]:
    """The run's own process keeps busy with one part, and offers the others."""
    at_home = threading.Lock()

    def give(part: setu.host.PartJob) -> None:
        if at_home.acquire(blocking=False):
            try:
                return do_part(workspace, pipeline, job, request, part)
            finally:
                at_home.release()
        options = {**job.options, "part": asdict(part)}
        done = hand_over(
            workspace.database, job, "part", options, request.cancel, patient=lambda s: s < PATIENCE
        )
        if done is None and not request.cancel.is_set():
            do_part(workspace, pipeline, job, request, part)
        return None

    return give


def do_part(
    workspace: Workspace, pipeline: Pipeline, job: Job, request: RunRequest, part: setu.host.PartJob
) -> None:
    options = replace(run_options(pipeline, request), run_id=part.run_id, restart=False)
    if rate := options.max_rows_per_second:
        options = replace(options, max_rows_per_second=rate / options.parallel)
    host = setu.Host(
        observe=request.observe, cancel=request.cancel, checkpoints=LazyCheckpoints(workspace)
    )
    with ExitStack() as stack:
        try:
            source, sink = stack.enter_context(opened(workspace, pipeline, job, request.cancel))
            planned = setu.copy(source, sink, replace(options, dry_run=True, restart=True), host)
        except setu.ConfigError as error:  # the run could be planned, so this machine differs
            cause = workspace.explain(error)
            request.observe(setu.Notice(f"this worker leaves its part to the run: {cause}"))
            return
        quarantine = StoredQuarantine(workspace, pipeline, request, source, sink)
        with quarantine.watching() as observe:
            observe(setu.Started(planned))
            setu.copy_part(source, sink, options, replace(host, quarantine=quarantine), part)
