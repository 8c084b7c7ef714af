"""Trying a document out, and column lineage. Nothing here writes."""

from __future__ import annotations

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
import setu.host
from setu_pipelines import Pipeline, build
from setu_pipelines.host import pipeline_lineage, preview_pipeline, run_lineage, validate_pipeline
from setu_pipelines.store.runs import get_run
from setu_server.api import documents
from setu_server.api.dependencies import Body, Caller, Operator, Viewer
from setu_server.api.errors import refused_as

router = APIRouter(tags=["pipelines"])
Row = dict[str, str | None]


class Draft(Body):
    text: str = Field(description="The document, in YAML or JSON.")
    name: str | None = Field(
        default=None, description="The pipeline that it is, or will be, saved as."
    )
    params: dict[str, str] = Field(default={}, description="Values for the document's parameters.")


class ValidateRequest(Draft):
    offline: bool = Field(
        default=False, description="Check the document alone, and connect to nothing."
    )


class Plan(BaseModel):
    stream: str
    target: str
    mode: str
    guarantee: str
    notices: list[str]


class ValidateReply(BaseModel):
    streams: list[Plan]


class PreviewRequest(Draft):
    rows: int = Field(
        default=20, ge=1, le=1000, description="Source rows to take from each stream."
    )
    streams: list[str] = Field(default=[], description="Only these of the pipeline's streams.")


class PreviewColumn(BaseModel):
    name: str
    type: str


class RejectedRow(BaseModel):
    row: Row
    reasons: list[str]


class Stage(BaseModel):
    stage: str
    columns: list[PreviewColumn]
    rows: list[Row]
    rejects: list[RejectedRow]


class StreamPreview(BaseModel):
    stream: str
    stages: list[Stage]


class Preview(BaseModel):
    streams: list[StreamPreview]


class StreamLineage(BaseModel):
    stream: str
    target: str
    columns: dict[str, setu.host.ColumnLineage]


class Lineage(BaseModel):
    streams: list[StreamLineage]


@router.post("/validate")
def validate(caller: Operator, draft: ValidateRequest) -> ValidateReply:
    """Plan the document. If it is wrong, the 422 reply has each problem with its line."""
    plans = validate_pipeline(caller.workspace, _built(caller, draft), offline=draft.offline)
    return ValidateReply(
        streams=[
            Plan(
                stream=plan.source.qualified_name,
                target=plan.location,
                mode=plan.mode,
                guarantee=plan.guarantee,
                notices=list(plan.notices),
            )
            for plan in plans
        ]
    )


@router.post("/preview")
def preview(caller: Operator, draft: PreviewRequest) -> Preview:
    """Each stream's first rows, and its rejects, after each step. Values are text."""
    found = preview_pipeline(caller.workspace, _built(caller, draft), draft.rows, draft.streams)
    return Preview(
        streams=[
            StreamPreview(stream=each.stream.qualified_name, stages=list(map(_stage, each.stages)))
            for each in found
        ]
    )


@router.get("/pipelines/{name}/lineage")
def get_lineage(caller: Operator, name: str) -> Lineage:
    """Where each target column comes from. It asks the source for its columns."""
    found = pipeline_lineage(caller.workspace, documents.saved_pipeline(caller, name))
    return Lineage.model_validate({"streams": found})


@router.get("/runs/{id}/lineage", tags=["runs"])
def get_run_lineage(caller: Viewer, id: str) -> Lineage:
    with refused_as(404):
        return Lineage.model_validate({"streams": run_lineage(get_run(caller.database, id))})


def _built(caller: Caller, draft: Draft) -> Pipeline:
    definition = documents.draft_definition(caller, draft.text, draft.name)
    if definition.saved_as and not definition.limited:
        return documents.saved_pipeline(caller, definition.saved_as, draft.params, latest=True)
    return caller.permitted(build(caller.workspace, definition, draft.params))


def _stage(stage: setu.host.StagePreview) -> Stage:
    return Stage(
        stage=stage.stage,
        columns=[
            PreviewColumn(name=each.name, type=setu.logical_type(each) or setu.type_name(each.type))
            for each in stage.data.schema
        ],
        rows=[row for batch in stage.data.to_batches() for row in setu.text_rows(batch)],
        rejects=[
            RejectedRow(row=dict(each.row), reasons=list(each.reasons)) for each in stage.rejects
        ],
    )
