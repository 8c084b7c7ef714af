"""Verifying a pipeline."""

from __future__ import annotations

from setu_pipelines.api.pipelines import with_last_params
from setu_pipelines.api.runs import as_copy, runner
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.verify.results import Verification, VerifyRequest
from setu_pipelines.verify.verifier import verify
from setu_pipelines.workspace import Workspace


def verify_pipeline(
    workspace: Workspace, pipeline: Pipeline, request: VerifyRequest | None = None
) -> Verification:
    """Compare each stream, through its steps, with its target, and keep the result in history.

    A parameter that the pipeline was not given has the value of its last run.
    Differences are a result and not an error. A `ConfigError` means that nothing was touched.
    """
    pipeline = as_copy(workspace, with_last_params(workspace, pipeline))
    return verify(runner(workspace), pipeline, request or VerifyRequest())
