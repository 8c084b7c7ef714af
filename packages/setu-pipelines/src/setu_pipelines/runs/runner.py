"""The one way to run a pipeline: for the command line, schedules, workers and replays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.documents.definition import Problem
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.validation import PipelineError, locate_errors, require_valid
from setu_pipelines.runs.recorder import Recorder
from setu_pipelines.runs.request import Attempt, Ends, Observer, RunRequest
from setu_pipelines.store.home import Store

Watcher = AbstractContextManager[Observer]
"""It is entered around a run, and gives an observer of its events."""


class Quarantine(setu.Quarantine, Protocol):
    def watching(self) -> Watcher: ...


@dataclass(frozen=True, kw_only=True)
class Runner:
    registry: setu.Registry
    store: Store
    explain: Callable[[BaseException], str]
    """Gives an error's message without secrets."""
    check_source: Callable[[Pipeline, setu.ConfiguredSource], Sequence[Problem]]
    guards: Callable[[Pipeline, RunRequest], Iterable[Watcher]]
    """Extensions' watchers, which also hear of a run that could not connect."""
    lineage: Callable[[Attempt], Iterable[Watcher]]
    quarantine: Callable[[Attempt], Quarantine]

    @contextmanager
    def open_source(self, pipeline: Pipeline) -> Iterator[setu.ConfiguredSource]:
        """For reading alone, so that extensions judge the pipeline without its destination."""
        require_valid(self.registry, pipeline)
        endpoint = pipeline.endpoints["source"]
        with self.registry.source(endpoint) as source:
            self._require_allowed(replace(pipeline, endpoints={"source": endpoint}), source)
            yield source

    @contextmanager
    def connect(
        self,
        pipeline: Pipeline,
        source: AbstractContextManager[setu.ConfiguredSource] | None = None,
    ) -> Iterator[Ends]:
        require_valid(self.registry, pipeline.without_source() if source else pipeline)
        for key in "subset", "mask":
            if source and getattr(pipeline.document, key):
                message = "it needs the source's foreign keys, so it cannot go through an agent"
                raise PipelineError([pipeline.definition.problem((key,), message)])
        if "destination" not in pipeline.endpoints:
            message = "there is no destination; add `destination:` with a URL or a path"
            raise setu.ConfigError(str(pipeline.definition.problem((), message)))
        with (
            source or self.registry.source(pipeline.endpoints["source"]) as opened,
            self.registry.sink(pipeline.endpoints["destination"]) as sink,
        ):
            self._require_allowed(pipeline, opened)
            yield opened, sink

    def _require_allowed(self, pipeline: Pipeline, source: setu.ConfiguredSource) -> None:
        if pipeline.masks and (unknown := pipeline.masks.problems(source, pipeline.options)):
            raise PipelineError([pipeline.definition.problem(("mask",), each) for each in unknown])
        if problems := self.check_source(pipeline, source):
            raise PipelineError(problems)

    def run(self, pipeline: Pipeline, request: RunRequest) -> setu.Stats:
        if not request.dry_run:
            pipeline.require_enabled()
        if request.run_id is not None and not re.fullmatch(r"[\w.:+@=-]{1,200}", request.run_id):
            raise setu.ConfigError("a run id is up to 200 letters, digits and marks of _.:+@=-")
        with ExitStack() as stack:
            try:
                source, sink = stack.enter_context((request.connect or self.connect)(pipeline))
            except setu.SetuError:
                if not request.dry_run:  # the history and the extensions hear of the failure
                    for watcher in self._watchers(pipeline, request, "", ""):
                        stack.enter_context(watcher)
                raise
            with locate_errors(pipeline, source):
                return self.copy(Attempt(pipeline, request, source, sink))

    def copy(self, attempt: Attempt) -> setu.Stats:
        """The rest of `run`, once the source and the destination are open."""
        pipeline, request = attempt.pipeline, attempt.request
        source, sink, options = attempt.source, attempt.sink, _options(pipeline, request)
        host = setu.Host(cancel=request.cancel, checkpoints=self.store.checkpoints())
        if request.dry_run:
            return setu.copy(source, sink, options, host)
        quarantine = self.quarantine(attempt)
        with ExitStack() as stack:
            observers: list[Observer] = [partial(self._refuse_repeat, request), request.observe]
            recorded = self._watchers(pipeline, request, source.identity, sink.identity)
            for watchers in recorded, self.lineage(attempt), [quarantine.watching()]:
                observers += map(stack.enter_context, watchers)

            def observe(event: setu.Event) -> None:
                for each in observers:
                    each(event)

            host = replace(host, observe=observe, quarantine=quarantine, delegate=request.delegate)
            try:
                return setu.copy(source, sink, options, host)
            except stored.OvertakenError as error:
                error.stats = None  # nothing was touched
                raise

    def run_part(self, pipeline: Pipeline, request: RunRequest, part: setu.host.PartJob) -> None:
        options = replace(_options(pipeline, request), run_id=part.run_id, restart=False)
        if rate := options.max_rows_per_second:
            options = replace(options, max_rows_per_second=rate / options.parallel)
        host = setu.Host(
            observe=request.observe, cancel=request.cancel, checkpoints=self.store.checkpoints()
        )
        with ExitStack() as stack:
            try:
                ends = stack.enter_context((request.connect or self.connect)(pipeline))
                planned = setu.copy(*ends, replace(options, dry_run=True, restart=True), host)
            except setu.ConfigError as error:  # the run could be planned, so this machine differs
                cause = self.explain(error)
                request.observe(setu.Notice(f"this worker leaves its part to the run: {cause}"))
                return
            quarantine = self.quarantine(Attempt(pipeline, request, *ends))
            stack.enter_context(quarantine.watching())(setu.Started(planned))
            setu.copy_part(*ends, options, replace(host, quarantine=quarantine), part)

    def _watchers(
        self, pipeline: Pipeline, request: RunRequest, source: str, destination: str
    ) -> Iterator[Watcher]:
        yield Recorder(self.store, self.explain, pipeline, request, source, destination).recording()
        yield from self.guards(pipeline, request)

    def _refuse_repeat(self, request: RunRequest, event: setu.Event) -> None:
        """The destination forgets an unfinished run once a later one takes its place."""
        if not isinstance(event, setu.Started) or not request.run_id or request.restart:
            return
        whole = (plan for plan in event.stats.plans if not plan.incremental)
        appended = [plan for plan in whole if plan.mode == "append"]
        if not appended or request.full_refresh or request.replay_of or not self.store.has_history:
            return
        for run in stored.runs.named_runs(self.store.database, request.run_id):
            same = not run.state_keys or any(plan.state_key in run.state_keys for plan in appended)
            if same and run.status not in stored.FINISHED:
                stored.require_no_repeat(self.store.database, run, appended)


def _options(pipeline: Pipeline, request: RunRequest) -> setu.Options:
    return replace(
        pipeline.options,
        run_id=request.run_id,
        restart=request.restart,
        full_refresh=request.full_refresh,
        dry_run=request.dry_run,
        follow=pipeline.document.poll_seconds if request.follow else None,
    )
