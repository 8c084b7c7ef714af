"""Where a pipeline's streams stand, and moving their watermarks."""

from __future__ import annotations

from collections.abc import Sequence

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.api.runs import connect
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.workspace import Workspace


def read_states(
    workspace: Workspace, pipeline: Pipeline, streams: Sequence[str] = ()
) -> list[setu.host.StreamState]:
    """As the destination has them."""
    host = setu.Host(checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        return setu.read_state(source, sink, pipeline.narrowed(source, streams), host)


def move_watermark(
    workspace: Workspace, pipeline: Pipeline, streams: Sequence[str], value: str | None
) -> list[setu.host.StreamState]:
    """Have the next run read from `value`, or from the start if None. An unfinished one is lost."""
    events: list[setu.Event] = []
    host = setu.Host(observe=events.append, checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        setu.set_watermark(source, sink, pipeline.narrowed(source, streams), host, value)
        states = [each.state for each in events if isinstance(each, setu.Committed)]
        for each in states:
            stored.runs.save_state(workspace.database, each, pipeline.name, sink.identity)
    return states
