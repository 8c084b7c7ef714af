"""Looking at a connection: whether it works, and what it holds.

A connection is given as in a document: a URL, a path, a saved name or a mapping. A server gives
`within`, the folder where relative paths start, and its limits then hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import setu
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.resolving import Resolver, Side
from setu_pipelines.workspace import Workspace


def resolve(
    workspace: Workspace, side: Side, connection: Any, within: Path | None = None
) -> dict[str, Any]:
    """The kind and options to give the registry, secrets included."""
    resolver = Resolver(workspace, within or Path.cwd(), {}, limited=within is not None)
    found = resolver.endpoint(side, connection, ("source",))
    problems, unset = resolver.findings(Definition(data={}))
    if found is None or problems or unset:
        raise setu.ConfigError(*map(str, (*problems, *unset)))
    return found


def probe(
    workspace: Workspace, connection: Any, side: Side | None = None, within: Path | None = None
) -> dict[str, str]:
    """Reach the system, or raise. With no `side`: as a source, if it can be one."""
    registry = workspace.registry
    try:
        found = resolve(workspace, side or "source", connection, within)
        registry.configure(side or "source", found, {})
    except setu.ConfigError as error:
        try:
            found = resolve(workspace, side := side or "sink", connection, within)
            registry.configure(side, found, {})
        except setu.ConfigError:
            raise error from None
    with (registry.sink if side == "sink" else registry.source)(found) as opened:
        opened.test()
        return {"kind": opened.spec.kind, "role": opened.spec.role, "identity": opened.identity}


def describe_streams(
    workspace: Workspace,
    connection: Any,
    selectors: Sequence[str] = (),
    query: str | None = None,
    within: Path | None = None,
) -> list[dict[str, Any]]:
    with workspace.registry.source(resolve(workspace, "source", connection, within)) as source:
        streams = source.streams(selectors, query) if selectors or query else source.discover()
        return [_describe(source.plugin, stream) for stream in streams]


def _describe(source: setu.Source, stream: setu.Stream) -> dict[str, Any]:
    if isinstance(source, setu.IncrementalSource):
        cursors = source.cursor_candidates(stream)
    else:
        advice = "serves if it rises with every change; each run still reads the whole source"
        times = (each for each in stream.schema if str(each.type).startswith(("timestamp", "date")))
        cursors = [(each.name, advice) for each in times]
    return {
        "stream": stream.qualified_name,
        "name": stream.name,
        "namespace": stream.namespace,
        "type": stream.type,
        "key": list(stream.key),
        "estimated_rows": stream.estimated_rows,
        "columns": [
            {
                "name": each.name,
                "type": setu.logical_type(each) or str(each.type),
                "native_type": setu.native_type(each),
                "nullable": each.nullable,
            }
            for each in stream.schema
        ],
        "cursors": [{"column": name, "advice": advice} for name, advice in cursors],
        "notes": [*stream.warnings, *stream.notes],
    }


probe_connection = probe
