"""Running a pipeline, or trying it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.validation import PipelineError, locate_errors
from setu_pipelines.lineage.records import row_tracer
from setu_pipelines.rejects.quarantine import StoredQuarantine
from setu_pipelines.runs.request import Attempt, Ends, RunRequest
from setu_pipelines.runs.runner import Runner, Watcher
from setu_pipelines.workspace import Workspace


def runner(workspace: Workspace) -> Runner:
    def lineage(attempt: Attempt) -> Iterator[Watcher]:
        if attempt.pipeline.document.openlineage:
            from setu_pipelines.lineage.openlineage import reporting  # noqa: PLC0415 (start-up time)

            key = workspace.environ.get("OPENLINEAGE_API_KEY")
            yield reporting(attempt, key, workspace.redact)
        if attempt.pipeline.options.trace:
            yield nullcontext(row_tracer(workspace.database))

    check = partial(workspace.hook.setu_check_connected, workspace=workspace)
    wrap = partial(workspace.hook.setu_wrap_run, workspace=workspace)
    return Runner(
        registry=workspace.registry,
        store=workspace.store,
        explain=workspace.explain,
        check_source=lambda pipeline, source: [*chain(*check(pipeline=pipeline, source=source))],
        guards=lambda pipeline, request: wrap(pipeline=pipeline, request=request),
        lineage=lineage,
        quarantine=partial(StoredQuarantine, workspace.store, workspace.registry),
    )


def run_pipeline(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest | None = None
) -> setu.Stats:
    """Copy, with history, quarantine and lineage. Returns and raises as `setu.copy` does."""
    request = request or RunRequest()
    taken = workspace.hook.setu_run(workspace=workspace, pipeline=pipeline, request=request)
    return taken or copy_pipeline(workspace, pipeline, request)


def copy_pipeline(workspace: Workspace, pipeline: Pipeline, request: RunRequest) -> setu.Stats:
    """As `run_pipeline`, but no extension can make it more than a copy."""
    return runner(workspace).run(pipeline, request)


def as_copy(workspace: Workspace, pipeline: Pipeline) -> Pipeline:
    """The pipeline, with the streams and targets that a run of it copies."""
    return workspace.hook.setu_as_copy(workspace=workspace, pipeline=pipeline) or pipeline


def run_part(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest, part: setu.host.PartJob
) -> None:
    """Copy a part that a run has delegated. One that cannot be planned here is left to the run."""
    runner(workspace).run_part(pipeline, request, part)


def connect(
    workspace: Workspace,
    pipeline: Pipeline,
    source: AbstractContextManager[setu.ConfiguredSource] | None = None,
) -> AbstractContextManager[Ends]:
    """Open the pipeline's source, or `source` in its place, and its destination.

    Raises `ConfigError` with all the pipeline's problems.
    """
    return runner(workspace).connect(pipeline, source)


def validate_pipeline(
    workspace: Workspace, pipeline: Pipeline, *, offline: bool = False
) -> list[setu.host.StreamPlan]:
    """Plan it, or raise `PipelineError` with every problem. `offline` checks only the document."""
    if not offline:
        return run_pipeline(workspace, pipeline, RunRequest(dry_run=True)).plans
    if pipeline.problems:
        raise PipelineError(pipeline.problems)
    return []


def preview_pipeline(
    workspace: Workspace, pipeline: Pipeline, rows: int = 10, streams: Sequence[str] = ()
) -> list[setu.host.Preview]:
    """Each stream's first rows after each step. It needs no destination."""
    with runner(workspace).open_source(pipeline) as source, locate_errors(pipeline, source):
        return setu.preview(source, pipeline.narrowed(source, streams), rows)


def pipeline_lineage(workspace: Workspace, pipeline: Pipeline) -> list[dict[str, Any]]:
    """For each stream, its target and each column's `sources` and `stages`. Reads no rows."""
    prefix, settings_of = pipeline.options.prefix, pipeline.settings_of
    return [
        {
            "stream": each.stream.qualified_name,
            "target": prefix + (settings_of(each.stream).to or each.stream.name),
            "columns": {name: vars(of) for name, of in each.lineage.items()},
        }
        for each in preview_pipeline(workspace, pipeline, 0)
    ]
