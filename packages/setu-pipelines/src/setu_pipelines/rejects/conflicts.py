"""Keeping a replay off the rows that another copy may have written since."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, nullcontext

import pyarrow as pa
import pyarrow.compute as pc

import setu
import setu.host
from setu_pipelines.compare.columns import Columns, origins
from setu_pipelines.compare.targets import TargetReader
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.rejects.source_rows import Row
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import Run, wrote
from setu_pipelines.store.runs import runs_into

OVERWRITTEN = (
    "another copy may have written newer rows with their keys; copy again, or discard them"
)


def conflicting(
    database: Database,
    registry: setu.Registry,
    pipeline: Pipeline,
    expected: setu.host.ExpectedRows,
    run: Run,
    rows: Mapping[int, Row],
) -> list[int]:
    """Those of `rows` whose keys the target has, if another copy wrote there after `run` began.

    Yesterday's file still holds yesterday's row, though today's has brought a newer one.
    """
    plan = expected.plan
    if not (rows and expected.exists and _shared_since(database, expected, run)):
        return []
    endpoint, sink = pipeline.endpoints["destination"], expected.sink
    with TargetReader(registry, endpoint, sink, lambda *_: nullcontext()) as targets:
        target = targets.open(expected, exists=True)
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


def _shared_since(database: Database, expected: setu.host.ExpectedRows, run: Run) -> bool:
    plan = expected.plan
    for later in runs_into(database, plan.target_key, expected.sink.identity):
        if later.started_at <= run.started_at:
            return False
        for stream in () if later.recipe["replay_of"] else later.streams:
            into = stream.get("target_key") == plan.target_key and wrote(stream)
            if into and stream["state_key"] != plan.state_key:
                return True
    return False
