"""Keeping a replay off the rows that another copy may have written since."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, nullcontext

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.replay.recovering import Row
from setu_pipelines.store.journal import Run
from setu_pipelines.store.runs import runs_into
from setu_pipelines.verify.columns import Columns
from setu_pipelines.verify.judging import origins
from setu_pipelines.verify.records import wrote
from setu_pipelines.verify.targets import Targets
from setu_pipelines.workspace import Workspace

OVERWRITTEN = (
    "another copy may have written newer rows with their keys; copy again, or discard them"
)


def contested(
    workspace: Workspace,
    pipeline: Pipeline,
    rehearsal: setu.host.ExpectedRows,
    run: Run,
    rows: Mapping[int, Row],
) -> list[int]:
    """Those of `rows` whose keys the target has, if another copy wrote there after `run` began.

    Yesterday's file still holds yesterday's row, though today's has brought a newer one.
    """
    plan = rehearsal.plan
    if not (rows and rehearsal.exists and _shared_since(workspace, rehearsal, run)):
        return []
    endpoint, sink = pipeline.endpoints["destination"], rehearsal.sink
    with Targets(workspace.registry, endpoint, sink, lambda *_: nullcontext()) as targets:
        target = targets.open(rehearsal, exists=True)
        columns = Columns(plan.target.schema, target.stream.schema, plan.target.key, ())
        known = origins(plan, columns)
        if not set(columns.key) <= known.keys():
            return list(rows)
        keys = columns.from_text(list(rows.values()), {name: known[name] for name in columns.key})
        wanted, held = pa.array(keys, pa.string()), set()
        with closing(target.read(None)) as batches:
            for batch in batches:
                theirs = columns.keys(batch.data, False)
                held.update(theirs.filter(pc.is_in(theirs, wanted)).to_pylist())
    return [id for id, key in zip(rows, keys, strict=True) if key in held]


def _shared_since(workspace: Workspace, rehearsal: setu.host.ExpectedRows, run: Run) -> bool:
    plan = rehearsal.plan
    for later in runs_into(workspace.database, plan.target_key, rehearsal.sink.identity):
        if later.started_at <= run.started_at:
            return False
        for stream in () if later.recipe["replay_of"] else later.streams:
            into = stream.get("target_key") == plan.target_key and wrote(stream)
            if into and stream["state_key"] != plan.state_key:
                return True
    return False
