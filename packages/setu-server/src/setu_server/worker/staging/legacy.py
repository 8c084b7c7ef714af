"""Finishing a load that Setu 0.1.0 began. Its checkpoint points into files that are in clear."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

import setu
from setu_pipelines import Definition, Workspace
from setu_pipelines.host import saved_definition
from setu_pipelines.store import digest
from setu_server.store.tables import OPEN, jobs
from setu_server.worker.staging.encryption import load_rejects

POSITION = 1001
"""The version of a position in those files."""
_REJECTED = "_setu_rejected"


def folder_name(name: str | None, definition: Definition) -> str:
    return digest(name, definition.data.get("destination"))


def in_use(workspace: Workspace) -> set[str]:
    """The folders that jobs which have begun may still be loading."""
    begun = jobs.select().where(jobs.c.status.in_(OPEN), jobs.c.version.is_not(None))
    return {
        folder_name(job["pipeline"], saved_definition(workspace, job["pipeline"], job["version"]))
        for job in workspace.database.rows(begun.where(jobs.c.kind == "run"))
    }


def read(registry: setu.Registry, root: str, request: setu.ReadRequest) -> Iterator[setu.Batch]:
    assert request.position is not None
    name, start = request.position.value
    with registry.source({"kind": "blob", "path": f"{root}/{name}/"}) as blobs:
        try:
            blobs.test()
        except setu.ConfigError:
            raise setu.ConfigError(
                f"the files that Setu 0.1.0 staged for this run in {root} have expired or were "
                "deleted; extract again with `setu jobs start PIPELINE --restart`"
            ) from None
        inner = setu.ReadRequest(
            stream=blobs.discover()[0],
            position=setu.Position(*start) if start else None,
            batch_rows=request.batch_rows,
        )
        for batch in blobs.plugin.read(inner):
            at = batch.position and [batch.position.value, batch.position.version]
            yield _unpacked(batch, setu.Position([name, at], POSITION))


def _unpacked(batch: setu.Batch, position: setu.Position) -> setu.Batch:
    marks, data = batch.data[_REJECTED], batch.data.drop_columns([_REJECTED])
    found = load_rejects([json.loads(text) for text in marks.drop_null().to_pylist()])
    unfit = (
        replace(each, row={name: text for name, text in each.row.items() if name != _REJECTED})
        for each in batch.rejected
    )
    return setu.Batch(data.filter(marks.is_null()) if found else data, position, (*found, *unfit))
