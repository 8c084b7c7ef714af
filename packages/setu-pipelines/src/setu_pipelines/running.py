"""Running a pipeline: the one function behind the command line, schedules and workers."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import setu
import setu.host
from setu_pipelines.documents.checking import PipelineError, explained, require_sound
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.quarantine import StoredQuarantine
from setu_pipelines.recording import Recorder
from setu_pipelines.store.journal import FINISHED, OvertakenError
from setu_pipelines.store.lazy import LazyCheckpoints
from setu_pipelines.workspace import Workspace

Observer = Callable[[setu.Event], None]
Ends = tuple[setu.ConfiguredSource, setu.ConfiguredSink]


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What differs from one run of a pipeline to the next."""

    run_id: str | None = None
    restart: bool = False
    full_refresh: bool = False
    dry_run: bool = False
    follow: bool = False
    observe: Observer = lambda event: None
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set it to stop at a batch boundary; the run can then be resumed."""
    replay_of: str | None = None
    """Set by a replay of rejects, to the flow that they were rejected from."""
    delegate: Callable[[setu.host.PartJob], None] | None = None
    """Has parts copied elsewhere; see `setu.Host`."""
    connect: Callable[[Pipeline], AbstractContextManager[Ends]] | None = None
    """Opens the source and the destination, in place of `connect`."""
    track_state: bool = True
    """Whether `setu state show` lists the run's streams."""


@contextmanager
def connected(
    workspace: Workspace,
    pipeline: Pipeline,
    source: AbstractContextManager[setu.ConfiguredSource] | None = None,
) -> Iterator[Ends]:
    """The pipeline's source and destination. Raises `ConfigError` with all its problems."""
    unset = [each for each in pipeline.unset if each.where != ("source",)]
    endpoints = {key: each for key, each in pipeline.endpoints.items() if key != "source"}
    require_sound(
        workspace, replace(pipeline, unset=unset, endpoints=endpoints) if source else pipeline
    )
    if "destination" not in pipeline.endpoints:
        message = "there is no destination; add `destination:` with a URL or a path"
        raise setu.ConfigError(str(pipeline.definition.problem((), message)))
    with (
        source or workspace.registry.source(pipeline.endpoints["source"]) as opened,
        workspace.registry.sink(pipeline.endpoints["destination"]) as sink,
    ):
        require_allowed(workspace, pipeline, opened)
        yield opened, sink


def require_allowed(
    workspace: Workspace, pipeline: Pipeline, source: setu.ConfiguredSource
) -> None:
    """Raise what extensions hold against the pipeline, now that its source can be asked."""
    found = workspace.hook.setu_check_connected(
        workspace=workspace, pipeline=pipeline, source=source
    )
    if problems := [problem for some in found for problem in some]:
        raise PipelineError(problems)


def require_enabled(pipeline: Pipeline) -> None:
    if not pipeline.document.enabled:
        raise setu.ConfigError(f"{pipeline.name} is disabled; set `enabled: true` to run it")


def chosen_version(
    workspace: Workspace,
    definition: Definition,
    params: Mapping[str, str],
    request: RunRequest | None = None,
) -> Definition:
    """For a saved pipeline's latest version, the one in force, which a roll-out may hold back."""
    chosen = definition.saved_as and workspace.hook.setu_choose_version(
        workspace=workspace, definition=definition, params=params, request=request
    )
    return chosen or definition


@contextmanager
def unstarted(workspace: Workspace, pipeline: Pipeline, request: RunRequest) -> Iterator[None]:
    """Let the error of a run that could not connect pass through, so that the run is seen."""
    with ExitStack() as stack:
        stack.enter_context(Recorder(workspace, pipeline, request, "", "").recording())
        for wrapper in workspace.hook.setu_wrap_run(
            workspace=workspace, pipeline=pipeline, request=request
        ):
            stack.enter_context(wrapper)
        yield


def run_pipeline(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest | None = None
) -> setu.Stats:
    """Copy, with history, quarantine and lineage. Returns and raises as `setu.copy` does."""
    request = request or RunRequest()
    if not request.dry_run:
        require_enabled(pipeline)
    if request.run_id is not None and not re.fullmatch(r"[\w.:+@=-]{1,200}", request.run_id):
        raise setu.ConfigError("a run id is up to 200 letters, digits and marks of _.:+@=-")
    with ExitStack() as stack:
        try:
            source, sink = stack.enter_context(
                (request.connect or partial(connected, workspace))(pipeline)
            )
        except setu.SetuError:
            if not request.dry_run:
                stack.enter_context(unstarted(workspace, pipeline, request))
            raise
        with explained(pipeline, source):
            return run_between(workspace, pipeline, request, source, sink)


def run_options(pipeline: Pipeline, request: RunRequest) -> setu.Options:
    return replace(
        pipeline.options,
        run_id=request.run_id,
        restart=request.restart,
        full_refresh=request.full_refresh,
        dry_run=request.dry_run,
        follow=pipeline.document.poll_seconds if request.follow else None,
    )


def run_between(
    workspace: Workspace,
    pipeline: Pipeline,
    request: RunRequest,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
) -> setu.Stats:
    """As `run_pipeline`, for a caller that brings the source or the destination itself."""
    options = run_options(pipeline, request)
    host = setu.Host(cancel=request.cancel, checkpoints=LazyCheckpoints(workspace))
    if request.dry_run:
        return setu.copy(source, sink, options, host)
    quarantine = StoredQuarantine(workspace, pipeline, request, source, sink)
    recorder = Recorder(workspace, pipeline, request, source.identity, sink.identity)
    with ExitStack() as stack:
        observers: list[Observer] = [partial(_refuse_repeat, workspace, request), request.observe]
        observers.append(stack.enter_context(recorder.recording()))
        wrappers = workspace.hook.setu_wrap_run(
            workspace=workspace, pipeline=pipeline, request=request
        )
        observers += map(stack.enter_context, wrappers)
        if pipeline.document.openlineage:
            from setu_pipelines.openlineage import reporting

            report = reporting(workspace, pipeline, source.identity, sink.identity, request.observe)
            observers.append(stack.enter_context(report))
        if options.trace:
            from setu_pipelines.lineage import tracer

            observers.append(tracer(workspace))
        observers.append(stack.enter_context(quarantine.watching()))

        def observe(event: setu.Event) -> None:
            for each in observers:
                each(event)

        host = replace(host, observe=observe, quarantine=quarantine, delegate=request.delegate)
        try:
            return setu.copy(source, sink, options, host)
        except OvertakenError as error:
            error.stats = None  # nothing was touched
            raise


def _refuse_repeat(workspace: Workspace, request: RunRequest, event: setu.Event) -> None:
    """The destination forgets an unfinished run once a later one takes its place."""
    if not isinstance(event, setu.Started) or not request.run_id or request.restart:
        return
    appended = [plan for plan in event.stats.plans if plan.mode == "append" and not plan.cursor]
    if not appended or request.full_refresh or request.replay_of or not workspace.has_history:
        return
    from setu_pipelines.store.resuming import require_no_repeat
    from setu_pipelines.store.runs import named_runs

    for run in named_runs(workspace.database, request.run_id):
        same = not run.state_keys or any(plan.state_key in run.state_keys for plan in appended)
        if same and run.status not in FINISHED:
            require_no_repeat(workspace.database, run, appended)


def summary(stats: setu.Stats) -> dict[str, Any]:
    """What `--json` prints. The counts are this invocation's."""
    return {
        "run_id": stats.run_id,
        "status": stats.status,
        "resumed": stats.resumed,
        "seconds": round(stats.seconds, 3),
        "rows_read": stats.rows_read,
        "rows_written": stats.rows_written,
        "rows_quarantined": stats.rows_quarantined,
        "rows_set_aside": stats.rows_set_aside,
        "streams": [
            asdict(stream) | {"notices": list(plan.notices)}
            for stream, plan in zip(stats.streams, stats.plans, strict=True)
        ],
    }


def run_part(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest, part: setu.host.PartJob
) -> None:
    options = replace(run_options(pipeline, request), run_id=part.run_id, restart=False)
    if rate := options.max_rows_per_second:
        options = replace(options, max_rows_per_second=rate / options.parallel)
    host = setu.Host(
        observe=request.observe, cancel=request.cancel, checkpoints=LazyCheckpoints(workspace)
    )
    with ExitStack() as stack:
        try:
            opening = request.connect or partial(connected, workspace)
            source, sink = stack.enter_context(opening(pipeline))
            planned = setu.copy(source, sink, replace(options, dry_run=True, restart=True), host)
        except setu.ConfigError as error:  # the run could be planned, so this machine differs
            cause = workspace.explain(error)
            request.observe(setu.Notice(f"this worker leaves its part to the run: {cause}"))
            return
        quarantine = StoredQuarantine(workspace, pipeline, request, source, sink)
        with quarantine.watching() as observe:
            observe(setu.Started(planned))
            setu.copy_part(source, sink, options, replace(host, quarantine=quarantine), part)


connect = connected
version_in_force = chosen_version
