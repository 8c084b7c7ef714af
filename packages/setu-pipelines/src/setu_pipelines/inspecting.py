"""Trying a pipeline out. Nothing here writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import setu
import setu.host
from setu_pipelines.documents.checking import PipelineError, explained, require_sound
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.running import RunRequest, require_allowed, run_pipeline
from setu_pipelines.workspace import Workspace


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
    require_sound(workspace, pipeline)
    source = workspace.registry.source(pipeline.endpoints["source"])
    with source:
        # With no destination, since only what the preview would show is in question.
        reading = replace(pipeline, endpoints={"source": pipeline.endpoints["source"]})
        require_allowed(workspace, reading, source)
        with explained(pipeline, source):
            return setu.preview(source, pipeline.narrowed(source, streams), rows)
