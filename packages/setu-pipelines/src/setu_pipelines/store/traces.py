"""Record lineage: the source row behind each row that was written."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

import setu
import setu.host
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import Run
from setu_pipelines.store.tables import traces

Row = Mapping[str, str | None]


@dataclass(frozen=True)
class Trace:
    stream: str
    target: Row
    source: Row


def keep_traces(
    database: Database, run_id: str, plan: setu.host.StreamPlan, pairs: Iterable[tuple[Row, Row]]
) -> None:
    shared = {"run_id": run_id, "stream": plan.source.qualified_name, "state_key": plan.state_key}
    rows = [shared | {"source": json.dumps(a), "target": json.dumps(b)} for a, b in pairs]
    if rows:
        with database.write() as connection:
            connection.execute(traces.insert(), rows)


def find_traces(database: Database, run: Run, values: Row, limit: int = 100) -> list[Trace]:
    """The run's target rows that have these values. An epoch done twice shows once."""
    query = sa.select(traces.c.stream, traces.c.source, traces.c.target).distinct()
    query = query.where(traces.c.state_key.is_(None) | traces.c.state_key.in_(run.state_keys))
    for name, value in values.items():
        member = json.dumps({name: value})[1:-1]
        query = query.where(traces.c.target.contains(member, autoescape=True))
    found = (
        Trace(row["stream"], json.loads(row["target"]), json.loads(row["source"]))
        for row in database.rows(query.where(traces.c.run_id == run.run_id).limit(limit))
    )
    return [trace for trace in found if values.items() <= trace.target.items()]
