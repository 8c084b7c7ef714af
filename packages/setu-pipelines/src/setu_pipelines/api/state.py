"""A pipeline's watermarks and checkpoints, where its destination keeps them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import setu
import setu.host
from setu_pipelines.api.connections import resolve_connection
from setu_pipelines.api.runs import connect
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.store.runs import save_state
from setu_pipelines.workspace import Workspace


def read_state(
    workspace: Workspace, pipeline: Pipeline, streams: Sequence[str] = ()
) -> list[setu.host.StreamState]:
    host = setu.Host(checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        return setu.read_state(source, sink, pipeline.narrowed(source, streams), host)


def set_watermark(
    workspace: Workspace, pipeline: Pipeline, value: str | None, streams: Sequence[str] = ()
) -> list[setu.host.StreamState]:
    """Drop any unfinished run, and have the next read from `value`, or from the start if None."""
    states = []

    def note(event: setu.Event) -> None:
        if isinstance(event, setu.Committed):
            states.append(event.state)

    host = setu.Host(observe=note, checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        setu.set_watermark(source, sink, pipeline.narrowed(source, streams), host, value)
        for state in states:
            save_state(workspace.database, state, pipeline.name, sink.identity)
    return states


def remove_changes(workspace: Workspace, pipeline: Pipeline) -> list[str]:
    """End its change capture, and name what was removed from the source."""
    host = setu.Host(checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        return setu.remove_changes(source, sink, pipeline.options, host)


def purge_checkpoints(workspace: Workspace, destination: Any, before: datetime) -> int:
    """Drop idle checkpoints and staging; with no destination, the host's own. Watermarks stay."""
    if destination is None:
        return workspace.store.checkpoints().purge(before, "watermark")
    with workspace.registry.sink(resolve_connection(workspace, "sink", destination)) as sink:
        return setu.purge_state(sink, before)
