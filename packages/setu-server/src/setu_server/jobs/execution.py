"""What a job's process does."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import setu
import setu.host
from setu_pipelines import Pipeline, RunRequest, Workspace, build, run_pipeline
from setu_pipelines.host import run_part, saved_definition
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


class _NotStarted(Exception):
    """The agent is offline. Not a `SetuError`, which would leave a failed run in the history."""


def execute(
    workspace: Workspace, job: Job, cancel: threading.Event, *, spread: bool = False
) -> Outcome:
    """Make one attempt at a claimed job. With `spread`, a run offers its parts to other workers."""
    try:
        pipeline = _pinned(workspace, job)
        job = replace(job, version=pipeline.definition.version)
        return _Attempt(workspace, job, cancel).run(pipeline, spread)
    except (AgentAway, _NotStarted) as offline:
        return Outcome("retry", offline.args[0])
    except Exception as error:
        return failure(workspace, error)


def _pinned(workspace: Workspace, job: Job) -> Pipeline:
    """The version that the job first started with."""
    definition = None
    if job.version is None:
        definition = server_hooks().setu_job_definition(workspace=workspace, job=job)
    definition = definition or saved_definition(workspace, job.pipeline, job.version)
    pipeline = build(workspace, definition, job.params)
    pipeline.require_enabled()
    if job.version is None:
        if job.permissions is not None:  # another version may have come into force meanwhile
            actor = Actor(job.actor, frozenset(job.permissions))
            server_hooks().setu_check_actor(workspace=workspace, pipeline=pipeline, actor=actor)
        workspace.database.change(jobs.update().where(held(job)).values(version=definition.version))
    return pipeline


class _Attempt:
    """Runs a job through `run_pipeline`, and holds it to the copy that its first attempt made."""

    def __init__(self, workspace: Workspace, job: Job, cancel: threading.Event) -> None:
        self._workspace, self._job, self._cancel = workspace, job, cancel
        self._options, self._failures = dict(job.options), job.failures
        self._places: Mapping[str, proofs.Place] = {}
        self._stats: setu.Stats | None = None

    def run(self, pipeline: Pipeline, spread: bool) -> Outcome:
        workspace, job = self._workspace, self._job
        flags = {key: job.options.get(key, False) for key in ("full_refresh", "follow", "restart")}
        for_parts = RunRequest(
            run_id=job.id,
            cancel=self._cancel,
            observe=partial(_log_notice, job),
            connect=self._open,
            **flags,
        )
        if job.kind == "part":
            run_part(workspace, pipeline, for_parts, setu.host.PartJob(**job.options["part"]))
            return Outcome("succeeded")
        request = replace(for_parts, observe=self._observe, connect=self._connect)
        if job.kind == "backfill":
            return self._backfill(pipeline, request)
        if spread and parts.may_spread(pipeline):
            request = replace(request, delegate=parts.delegate(workspace, pipeline, job, for_parts))
        stats = run_pipeline(workspace, pipeline, request)
        if stats.status == "cancelled":
            return Outcome("cancelled")
        return finished(stats.rows_set_aside, f"--run {stats.run_id}")

    def _backfill(self, pipeline: Pipeline, request: RunRequest) -> Outcome:
        span = backfill.Span(**self._options["span"])
        count, done, aside = len(span.windows()), 0, 0
        windows = backfill.run_backfill(self._workspace, pipeline, span, request, self._pin)
        for done, (_, stats) in enumerate(windows, 1):
            aside += stats.rows_set_aside if stats else 0
            self._save(result={"windows": count, "done": done})
        return finished(aside, self._job.pipeline) if done == count else Outcome("cancelled")

    def _open(self, pipeline: Pipeline) -> AbstractContextManager[Ends]:
        return opened(self._workspace, pipeline, self._job, self._cancel)

    @contextmanager
    def _connect(self, pipeline: Pipeline) -> Iterator[Ends]:
        self._stats = None
        with ExitStack() as stack:
            try:
                source, sink = ends = stack.enter_context(self._open(pipeline))
                self._places = {
                    "source": proofs.place_of(source),
                    "destination": proofs.place_of(sink),
                }
                if pinned := self._options.get("proof"):
                    proofs.check_places(pinned, self._places)
                    if self._job.kind == "run":
                        self._pin(self._fresh_plans(pipeline, ends))
            except AgentAway as offline:
                raise _NotStarted(*offline.args) from None
            yield ends
        finished_run = self._stats and self._stats.status != "cancelled"
        if finished_run and (folder := unsealed_folder(pipeline)):
            clear(folder)

    def _fresh_plans(self, pipeline: Pipeline, ends: Ends) -> list[setu.host.StreamPlan]:
        """Ignores stored state, since the run's own refusal of it would fail the job for good."""
        request = RunRequest(
            dry_run=True, restart=True, full_refresh=True, connect=lambda _: nullcontext(ends)
        )
        try:
            return run_pipeline(self._workspace, pipeline, request).plans
        except setu.ConfigError:  # the run raises it too
            return []

    def _pin(self, plans: list[setu.host.StreamPlan]) -> None:
        """Store what the first attempt copies, or check that this one copies the same."""
        shapes = proofs.shapes_of(plans)
        if pinned := self._options.get("proof"):
            proofs.check_shapes(pinned, shapes)
        else:
            self._options["proof"] = {**self._places, "shapes": shapes}
            self._save()

    def _observe(self, event: setu.Event) -> None:
        _log_notice(self._job, event)
        if isinstance(event, setu.Started):
            self._stats = event.stats
            if self._job.kind == "run":  # a backfill's windows each have one more step
                self._pin(event.stats.plans)
        if isinstance(event, setu.Committed) and self._options.pop("restart", False):
            self._save()  # the restart has taken effect, so a later attempt must resume
        if isinstance(event, setu.Lag) and self._failures:
            self._failures = 0  # only consecutive failures count against a continuous job
            self._save(failures=0)

    def _save(self, **columns: object) -> None:
        change = jobs.update().where(held(self._job)).values(options=self._options, **columns)
        self._workspace.database.change(change)


def _log_notice(job: Job, event: setu.Event) -> None:
    if isinstance(event, setu.Notice):
        about = {"job": job.id, "pipeline": job.pipeline, "stream": event.stream}
        log.warning("%s", event.message, extra=about)
