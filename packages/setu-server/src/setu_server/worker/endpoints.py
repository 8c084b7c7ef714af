"""A job's way to its source: direct, through blob storage, or through an agent."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import setu
from setu_pipelines import Pipeline, Workspace
from setu_pipelines.host import connect
from setu_server import environment
from setu_server.access.agent_tokens import require_agent
from setu_server.governance.settings import policy_of
from setu_server.store.jobs import Job
from setu_server.worker.agent.remote import AgentSource, connection_of
from setu_server.worker.staging import legacy
from setu_server.worker.staging.areas import StagingArea, remove
from setu_server.worker.staging.extraction import extract
from setu_server.worker.staging.staged_source import Extractor, StagedReader, StagedSource

Ends = tuple[setu.ConfiguredSource, setu.ConfiguredSink]


def legacy_folder(pipeline: Pipeline) -> str | None:
    url = environment.staging_url()
    return url and f"{url}/{legacy.folder_name(pipeline.options.name, pipeline.definition)}"


@contextmanager
def open_endpoints(
    workspace: Workspace, pipeline: Pipeline, job: Job, cancel: threading.Event
) -> Iterator[Ends]:
    registry, root = workspace.registry, environment.staging_url()

    def staged(
        origin: setu.ConfiguredSource, label: str, extractor: Extractor, most_direct: int | None
    ) -> StagedSource:
        area = StagingArea(workspace.database, job.parent or job.id, str(root))
        if job.kind == "backfill" and area.exists():  # the live run may have written since
            remove(area.folder)
        reader = StagedReader(
            registry,
            origin.plugin,
            extractor,
            area,
            cancel,
            most_direct=most_direct,
            # A cap stops the load, and should not find the whole source read by then.
            ahead=not policy_of(pipeline.document).has_caps,
            legacy_root=str(legacy_folder(pipeline)),
        )
        return StagedSource(origin.spec, origin.config, reader, origin, label, calls=origin.calls)

    @contextmanager
    def through_agent(agent: str, connection: str) -> Iterator[setu.ConfiguredSource]:
        require_agent(workspace.database, agent)
        if root is None:
            raise setu.ConfigError(
                "an agent hands rows over in blob storage; set SETU_STAGING_URL where jobs run"
            )
        remote: Any = AgentSource(workspace.database, job, agent, connection, cancel)
        with registry.source({"kind": "blob", "path": root}) as blobs:
            spec = replace(blobs.spec, kind=remote.kind)
        origin = setu.ConfiguredSource(spec, blobs.config, remote, lacks=remote.lacks)
        with staged(origin, f"{spec.kind} {connection} at {agent}", remote.extract, None) as source:
            yield source

    if agent := getattr(pipeline.document, "agent", None):
        with connect(workspace, pipeline, through_agent(agent, connection_of(pipeline))) as ends:
            yield ends
        return
    with connect(workspace, pipeline) as (origin, sink):
        keeps_track = origin.capability(setu.DropSource) or origin.capability(setu.BookmarkSource)
        if root is None or pipeline.options.cdc or keeps_track:
            yield origin, sink
            return
        most = environment.number("SETU_DIRECT_MAX_ROWS")
        with staged(origin, origin.identity, partial(extract, registry, origin), most) as source:
            yield source, sink
