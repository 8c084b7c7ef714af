"""Verifying a pipeline as a job, which tells its progress and keeps what differs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

import setu
from setu_pipelines import Pipeline, VerifyRequest, Workspace, build, verify_pipeline
from setu_pipelines.host import Sample
from setu_server.store.differences import forget_differences, keep_differences
from setu_server.store.jobs import Job
from setu_server.worker.outcomes import Outcome
from setu_server.worker.reports import reporting


def with_key(workspace: Workspace, pipeline: Pipeline, key: Sequence[str]) -> Pipeline:
    """The pipeline, with this key for each stream that the document gives none."""
    if not key:
        return pipeline
    data = pipeline.definition.data
    keyed = {**data, "defaults": {**(data.get("defaults") or {}), "key": list(key)}}
    return build(workspace, replace(pipeline.definition, data=keyed), pipeline.params)


def run_verification(
    workspace: Workspace, pipeline: Pipeline, job: Job, cancel: threading.Event
) -> Outcome:
    """Differences are a result, so the job succeeds. Someone waits, so it is not tried again."""
    database, options = workspace.database, job.options
    forget_differences(database, job.id)
    with reporting(database, job) as result:

        def keep(stream: str, samples: Iterator[Sample]) -> None:
            kept = result.get("kept", 0)
            result["kept"] = keep_differences(database, job.id, kept, stream, samples)

        request = VerifyRequest(
            id=job.id,
            cancel=cancel,
            progress=lambda progress: result.update(progress=vars(progress), notice=None),
            notify=lambda notice: result.update(notice=workspace.redact(notice.message)),
            listed=keep,
            **{name: options[name] for name in ("streams", "ignore", "repair", "agreed")},
        )
        try:
            found = verify_pipeline(
                workspace, with_key(workspace, pipeline, options["key"]), request
            )
        except (setu.TransientError, setu.AlreadyRunningError) as error:
            return Outcome("failed", workspace.explain(error))
    return Outcome("cancelled" if found.status == "cancelled" else "succeeded")
