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
from setu_server.access.uploads import upload_problem
from setu_server.governance.policies.permissions import check_actor
from setu_server.governance.rollouts.trials import choose_version
from setu_server.store.audit import Actor
from setu_server.store.jobs import Job, is_leased
from setu_server.store.tables import jobs
from setu_server.worker import fingerprints, parts
from setu_server.worker.agent.remote import AgentOfflineError
from setu_server.worker.backfill.ranges import CursorRange
from setu_server.worker.backfill.runs import run_backfill
from setu_server.worker.endpoints import Ends, legacy_folder, open_endpoints
from setu_server.worker.migration import run_migration
from setu_server.worker.outcomes import Outcome, failure, finished
from setu_server.worker.staging.areas import try_remove
from setu_server.worker.verification import run_verification

log = logging.getLogger(__name__)

_TASKS = {"verify": run_verification, "migration": run_migration}


class _NotStarted(Exception):
    """The agent is offline. Not a `SetuError`, which would leave a failed run in the history."""


def execute(
    workspace: Workspace, job: Job, cancel: threading.Event, *, spread: bool = False
) -> Outcome:
    """Make one attempt at a claimed job. With `spread`, a run offers its parts to other workers."""
    try:
        pipeline = _pipeline_of(workspace, job)
        job = replace(job, version=pipeline.definition.version)
        if problem := upload_problem(workspace.database, pipeline):
            if job.kind == "part":  # its run has the file, and copies what no worker has
                return Outcome("succeeded")
            raise setu.ConfigError(problem)
        if task := _TASKS.get(job.kind):
            return task(workspace, pipeline, job, cancel)
        return _Attempt(workspace, job, cancel).run(pipeline, spread)
    except (AgentOfflineError, _NotStarted) as offline:
        return Outcome("retry", offline.args[0])
    except Exception as error:
        return failure(workspace, error)


def _pipeline_of(workspace: Workspace, job: Job) -> Pipeline:
    """The version that the job first started with."""
    definition = saved_definition(workspace, job.pipeline, job.version)
    actor = Actor(job.actor, None if job.permissions is None else frozenset(job.permissions))
    if job.version is None:
        tell = partial(log.info, extra={"job": job.id})
        definition = choose_version(
            workspace, definition, job.params, actor, threading.Event(), tell
        )
    pipeline = build(workspace, definition, job.params)
    if job.kind != "verify":
        pipeline.require_enabled()
    if job.version is None:
        if job.permissions is not None:  # another version may have come into force meanwhile
            check_actor(workspace.database, pipeline, actor)
        workspace.database.change(
            jobs.update().where(is_leased(job)).values(version=definition.version)
        )
    return pipeline


class _Attempt:
    """Runs a job through `run_pipeline`, and holds it to the copy that its first attempt made."""

    def __init__(self, workspace: Workspace, job: Job, cancel: threading.Event) -> None:
        self._workspace, self._job, self._cancel = workspace, job, cancel
        self._options, self._failures = dict(job.options), job.failures
        self._places: Mapping[str, fingerprints.Fingerprint] = {}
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
        if spread and parts.may_distribute(pipeline):
            request = replace(request, delegate=parts.delegate(workspace, pipeline, job, for_parts))
        stats = run_pipeline(workspace, pipeline, request)
        if stats.status == "cancelled":
            return Outcome("cancelled")
        return finished(stats.rows_set_aside, f"--run {stats.run_id}")

    def _backfill(self, pipeline: Pipeline, request: RunRequest) -> Outcome:
        span = CursorRange(**self._options["span"])
        count, done, aside = len(span.windows()), 0, 0
        windows = run_backfill(self._workspace, pipeline, span, request, self._pin)
        for done, (_, stats) in enumerate(windows, 1):
            aside += stats.rows_set_aside if stats else 0
            self._save(result={"windows": count, "done": done})
        return finished(aside, self._job.pipeline) if done == count else Outcome("cancelled")

    def _open(self, pipeline: Pipeline) -> AbstractContextManager[Ends]:
        return open_endpoints(self._workspace, pipeline, self._job, self._cancel)

    @contextmanager
    def _connect(self, pipeline: Pipeline) -> Iterator[Ends]:
        self._stats = None
        with ExitStack() as stack:
            try:
                source, sink = ends = stack.enter_context(self._open(pipeline))
                self._places = {
                    "source": fingerprints.fingerprint_of(source),
                    "destination": fingerprints.fingerprint_of(sink),
                }
                if pinned := self._options.get("proof"):
                    fingerprints.check_endpoints(pinned, self._places)
                    if self._job.kind == "run":
                        self._pin(self._fresh_plans(pipeline, ends))
            except AgentOfflineError as offline:
                raise _NotStarted(*offline.args) from None
            yield ends
        finished_run = self._stats and self._stats.status != "cancelled"
        if finished_run and (folder := legacy_folder(pipeline)):
            try_remove(folder)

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
        shapes = fingerprints.shapes_of(plans)
        if pinned := self._options.get("proof"):
            fingerprints.check_shapes(pinned, shapes)
        else:
            self._options["proof"] = {**self._places, "shapes": shapes}
            self._save()

    def _observe(self, event: setu.Event) -> None:
        _log_notice(self._job, event)
        if isinstance(event, setu.Started):
            self._stats = event.stats
            if self._job.error:  # that of the attempt before, which this one has got past
                self._save(error=None)
            if self._job.kind == "run":  # a backfill's windows each have one more step
                self._pin(event.stats.plans)
        if isinstance(event, setu.Committed) and self._options.pop("restart", False):
            self._save()  # the restart has taken effect, so a later attempt must resume
        if isinstance(event, setu.Lag) and self._failures:
            self._failures = 0  # only consecutive failures count against a continuous job
            self._save(failures=0)

    def _save(self, **columns: object) -> None:
        change = jobs.update().where(is_leased(self._job)).values(options=self._options, **columns)
        self._workspace.database.change(change)


def _log_notice(job: Job, event: setu.Event) -> None:
    if isinstance(event, setu.Notice):
        about = {"job": job.id, "pipeline": job.pipeline, "stream": event.stream}
        log.warning("%s", event.message, extra=about)
