"""Where a pipeline's streams stand in its destination."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu.host
from setu_pipelines import Pipeline
from setu_pipelines.host import move_watermark, read_states, with_last_params
from setu_pipelines.store import Page
from setu_server.api import documents
from setu_server.api.dependencies import Browsing, Caller, Operator, WithReason

router = APIRouter(prefix="/pipelines/{name}/watermarks", tags=["pipelines"])


class Watermark(BaseModel):
    stream: str
    target: str
    status: str = Field(description="new, unfinished or finished.")
    cursor: str | None
    watermark: str | None
    window_start: str | None = Field(description="The watermark, less the look-back.")


class WatermarkEdit(WithReason):
    stream: str = Field(min_length=1)
    watermark: str | None = Field(
        description="The cursor value that the next run starts at; null has it read everything."
    )


@router.get("")
def list_watermarks(caller: Operator, paging: Browsing, name: str) -> Page[Watermark]:
    """Read from the destination, with the parameters of the last run."""
    pipeline = _pipeline(caller, name)
    found = (_shown(pipeline, each) for each in read_states(caller.workspace, pipeline))
    return paging.of(found, lambda each: each.stream)


@router.post("")
def set_watermark(caller: Operator, name: str, edit: WatermarkEdit) -> Page[Watermark]:
    """The stream's unfinished run is dropped, and the target's rows stay."""
    pipeline, streams = _pipeline(caller, name), [edit.stream]
    states = move_watermark(caller.workspace, pipeline, streams, edit.watermark)
    if edit.watermark is None:
        caller.record("state.reset", name, edit.reason, streams=streams)
    else:
        caller.record("state.set", name, edit.reason, to=edit.watermark, streams=streams)
    return Page([_shown(pipeline, each) for each in states])


def _pipeline(caller: Caller, name: str) -> Pipeline:
    pipeline = documents.saved_pipeline(caller, name)
    return caller.permitted(with_last_params(caller.workspace, pipeline))


def _shown(pipeline: Pipeline, state: setu.host.StreamState) -> Watermark:
    """The state names its cursor only once it has a watermark."""
    namespace, _, name = state.stream.rpartition(".")
    settings = pipeline.settings_of(setu.Stream(name, pa.schema([]), namespace or None))
    return Watermark(**vars(replace(state, cursor=state.cursor or settings.cursor)))
