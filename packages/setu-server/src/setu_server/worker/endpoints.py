"""A job's way to its source: direct, through blob storage, or through an agent."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
from setu_server.worker.agent.remote import AgentSource, RemoteSource, connection_of
from setu_server.worker.staging import legacy
from setu_server.worker.staging.areas import StagingArea, remove
from setu_server.worker.staging.extraction import extract
from setu_server.worker.staging.staged_source import Extractor, StagedSource

Ends = tuple[setu.ConfiguredSource, setu.ConfiguredSink]


def legacy_folder(pipeline: Pipeline) -> str | None:
    url = environment.staging_url()
    return url and f"{url}/{legacy.folder_name(pipeline.options.name, pipeline.definition)}"


@contextmanager
def open_endpoints(
    workspace: Workspace, pipeline: Pipeline, job: Job, cancel: threading.Event
) -> Iterator[Ends]:
    registry, root = workspace.registry, environment.staging_url()

    def staging(origin: Any, extractor: Extractor, most_direct: int | None) -> closing[Any]:
        area = StagingArea(workspace.database, job.parent or job.id, str(root))
        if job.kind == "backfill" and area.exists():  # the live run may have written since
            remove(area.folder)
        return closing(
            StagedSource(
                registry,
                origin,
                extractor,
                area,
                cancel,
                most_direct=most_direct,
                # A cap stops the load, and should not find the whole source read by then.
                ahead=not policy_of(pipeline.document).has_caps,
                unsealed_root=str(legacy_folder(pipeline)),
            )
        )

    @contextmanager
    def through_agent(agent: str, connection: str) -> Iterator[setu.ConfiguredSource]:
        require_agent(workspace.database, agent)
        if root is None:
            raise setu.ConfigError(
                "an agent hands rows over in blob storage; set SETU_STAGING_URL where jobs run"
            )
        remote = AgentSource(workspace.database, job, agent, connection, cancel)
        with (
            staging(remote, remote.extract, None) as plugin,
            registry.source({"kind": "blob", "path": root}) as blobs,
        ):
            spec = replace(
                blobs.spec, kind=remote.kind, policies=("parts", "cursor"), datasets=True
            )
            where = f"{remote.kind} {connection} at {agent}"
            yield RemoteSource(spec, blobs.config, plugin, where, remote.place)

    agent = getattr(pipeline.document, "agent", None)
    if agent is None:
        with connect(workspace, pipeline) as (source, sink):
            if root is None or pipeline.options.cdc:
                yield source, sink
                return
            most = environment.number("SETU_DIRECT_MAX_ROWS")
            with staging(source.plugin, partial(extract, registry, source), most) as plugin:
                yield replace(source, plugin=plugin), sink
        return

    with connect(workspace, pipeline, through_agent(agent, connection_of(pipeline))) as ends:
        yield ends
