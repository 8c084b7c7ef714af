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
from setu_server.agent.remote import AgentSource, Distant, connection_of
from setu_server.agent.tokens import require_agent
from setu_server.jobs.queue import Job
from setu_server.policies.settings import policy_of
from setu_server.staging import unsealed
from setu_server.staging.areas import Area, remove
from setu_server.staging.extracting import extract
from setu_server.staging.loading import Extractor, Staging

Ends = tuple[setu.ConfiguredSource, setu.ConfiguredSink]


def unsealed_folder(pipeline: Pipeline) -> str | None:
    url = environment.staging_url()
    return url and f"{url}/{unsealed.folder_name(pipeline.options.name, pipeline.definition)}"


@contextmanager
def opened(
    workspace: Workspace, pipeline: Pipeline, job: Job, cancel: threading.Event
) -> Iterator[Ends]:
    registry, root = workspace.registry, environment.staging_url()

    def staging(origin: Any, extractor: Extractor, most_direct: int | None) -> closing[Any]:
        area = Area(workspace.database, job.parent or job.id, str(root))
        if job.kind == "backfill" and area.exists():  # the live run may have written since
            remove(area.folder)
        return closing(
            Staging(
                registry,
                origin,
                extractor,
                area,
                cancel,
                most_direct=most_direct,
                # A cap stops the load, and should not find the whole source read by then.
                ahead=not policy_of(pipeline.document).has_caps,
                unsealed_root=str(unsealed_folder(pipeline)),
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
            yield Distant(spec, blobs.config, plugin, where, remote.place)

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
