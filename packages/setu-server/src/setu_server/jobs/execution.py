"""What a job's process does."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import setu
import setu.host
from setu_pipelines.documents.checking import explained
from setu_pipelines.documents.pipeline import Pipeline, build, saved_definition
from setu_pipelines.running import RunRequest, require_enabled, run_between, unstarted
from setu_pipelines.workspace import Workspace
from setu_server import backfill
from setu_server.agent.remote import AgentAway
from setu_server.audit import Actor
from setu_server.hooks import server_hooks
from setu_server.jobs import parts, proofs
from setu_server.jobs.leases import held
from setu_server.jobs.outcomes import Outcome, failure, finished
from setu_server.jobs.queue import Job
from setu_server.jobs.sources import Ends, opened, unsealed_folder
from setu_server.staging.areas import clear
from setu_server.tables import jobs

log = logging.getLogger(__name__)


def execute(
    workspace: Workspace, job: Job, cancel: threading.Event, *, spread: bool = False
) -> Outcome:
    """Make one attempt at a claimed job. With `spread`, a run offers its parts to other workers."""
    try:
        pipeline = _pinned(workspace, job)
        job = replace(job, version=pipeline.definition.version)
        request = RunRequest(
            run_id=job.id,
            cancel=cancel,
            observe=partial(_log_notice, job),
            full_refresh=job.options.get("full_refresh", False),
            follow=job.options.get("follow", False),
            restart=job.options.get("restart", False),
        )
        if job.kind == "part":
            parts.do_part(
                workspace, pipeline, job, request, setu.host.PartJob(**job.options["part"])
            )
            return Outcome("succeeded")
        if job.kind == "backfill":
            return _backfill(workspace, pipeline, job, request)
        if spread and parts.may_spread(pipeline):
            request = replace(request, delegate=parts.delegate(workspace, pipeline, job, request))
        stats = _Attempt(workspace, job, cancel).run(pipeline, request)
        if stats.status == "cancelled":
            return Outcome("cancelled")
        return finished(stats.rows_set_aside, f"--run {stats.run_id}")
    except AgentAway as away:
        return Outcome("retry", away.args[0])
    except Exception as error:
        return failure(workspace, error)


def _pinned(workspace: Workspace, job: Job) -> Pipeline:
    """The version that the job first started with."""
    definition = None
    if job.version is None:
        definition = server_hooks().setu_job_definition(workspace=workspace, job=job)
    definition = definition or saved_definition(workspace, job.pipeline, job.version)
    pipeline = build(workspace, definition, job.params)
    require_enabled(pipeline)
    if job.version is None:
        if job.permissions is not None:  # another version may have come into force meanwhile
            actor = Actor(job.actor, frozenset(job.permissions))
            server_hooks().setu_check_actor(workspace=workspace, pipeline=pipeline, actor=actor)
        workspace.database.change(jobs.update().where(held(job)).values(version=definition.version))
    return pipeline


class _Attempt:
    """The runs of one attempt: one, or one for each window of a backfill."""

    def __init__(self, workspace: Workspace, job: Job, cancel: threading.Event) -> None:
        self._workspace, self._job, self._cancel = workspace, job, cancel
        self._options, self._failures = dict(job.options), job.failures

    def connect(self, pipeline: Pipeline) -> AbstractContextManager[Ends]:
        return opened(self._workspace, pipeline, self._job, self._cancel)

    def run(self, pipeline: Pipeline, request: RunRequest) -> setu.Stats:
        workspace = self._workspace

        def observe(event: setu.Event) -> None:
            request.observe(event)
            if isinstance(event, setu.Started) and self._job.kind == "run":
                self._prove(places, event.stats.plans)
            if isinstance(event, setu.Committed) and self._options.pop("restart", False):
                self._save()  # it has taken effect, so a later attempt must resume
            if isinstance(event, setu.Lag) and self._failures:
                self._failures = 0  # a job without end is judged by its failures in a row
                self._save(failures=0)

        with ExitStack() as stack:
            try:
                source, sink = stack.enter_context(self.connect(pipeline))
                places = {"source": proofs.place_of(source), "destination": proofs.place_of(sink)}
                if pinned := self._options.get("proof"):
                    proofs.check_places(pinned, places)
                    if self._job.kind == "run":
                        proofs.check_shapes(pinned, _shapes(workspace, pipeline, source, sink))
            except AgentAway:
                raise
            except setu.SetuError:
                if not request.dry_run:  # so that a run that cannot start is seen in the history
                    stack.enter_context(unstarted(workspace, pipeline, request))
                raise
            with explained(pipeline, source):
                watched = replace(request, observe=observe)
                stats = run_between(workspace, pipeline, watched, source, sink)
        if request.dry_run:  # a backfill's plan, whose windows each have a step more
            self._prove(places, stats.plans)
        elif stats.status != "cancelled" and (folder := unsealed_folder(pipeline)):
            clear(folder)
        return stats

    def _prove(self, places: Mapping[str, proofs.Place], plans: list[setu.host.StreamPlan]) -> None:
        shapes, pinned = proofs.shapes_of(plans), self._options.get("proof")
        proofs.check_shapes(pinned or {}, shapes)
        if pinned is None:
            self._options["proof"] = {**places, "shapes": shapes}
            self._save()

    def _save(self, **more: int) -> None:
        change = jobs.update().where(held(self._job)).values(options=self._options, **more)
        self._workspace.database.change(change)


def _shapes(
    workspace: Workspace,
    pipeline: Pipeline,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
) -> dict[str, str]:
    """Planned as if afresh, since the run's own refusal of its state would end the job."""
    afresh = RunRequest(dry_run=True, restart=True, full_refresh=True)
    try:
        return proofs.shapes_of(run_between(workspace, pipeline, afresh, source, sink).plans)
    except setu.ConfigError:  # the run meets it too, and tells it better
        return {}


def _backfill(workspace: Workspace, pipeline: Pipeline, job: Job, request: RunRequest) -> Outcome:
    span, attempt = backfill.Span(**job.options["span"]), _Attempt(workspace, job, request.cancel)
    count, done, aside = len(span.windows()), 0, 0
    windows = backfill.run_backfill(
        workspace, pipeline, span, request, attempt.run, attempt.connect
    )
    for done, (_, stats) in enumerate(windows, 1):
        aside += stats.rows_set_aside if stats else 0
        progress = {"windows": count, "done": done}
        workspace.database.change(jobs.update().where(held(job)).values(result=progress))
    return finished(aside, job.pipeline) if done == count else Outcome("cancelled")


def _log_notice(job: Job, event: setu.Event) -> None:
    if isinstance(event, setu.Notice):
        about = {"job": job.id, "pipeline": job.pipeline, "stream": event.stream}
        log.warning("%s", event.message, extra=about)
