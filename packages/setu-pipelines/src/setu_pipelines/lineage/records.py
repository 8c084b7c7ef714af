"""Where a target's columns came from and, with `record_lineage`, its rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import setu
from setu_pipelines import store as stored
from setu_pipelines.runs.request import Observer
from setu_pipelines.store.journal import Run


def run_lineage(run: Run) -> list[dict[str, Any]]:
    """Each stream's column lineage, from what a past run recorded."""
    return [
        {"stream": each["stream"], "target": each["target"], "columns": each["lineage"]}
        for each in run.streams
    ]


def row_lineage(
    database: stored.Database, run: Run, values: Mapping[str, str], limit: int = 100
) -> list[stored.traces.Trace]:
    """The source rows behind the run's target rows that have these values."""
    if not run.recipe["traced"]:
        raise setu.ConfigError(
            f"run {run.run_id} recorded no rows; set `record_lineage: true`, or add "
            "--record-lineage, and run it again"
        )
    columns = [name for each in run.streams for name in each["lineage"]]
    for name in values.keys() - columns:
        raise setu.ConfigError(f"no target has a column {name!r}; {setu.suggest(name, columns)}")
    return stored.traces.find_traces(database, run, values, limit)


def row_tracer(database: stored.Database) -> Observer:
    """Stores `Traced` events, with whatever comes from a sensitive column hidden."""
    stats = setu.Stats("", "planned", [], [])

    def observe(event: setu.Event) -> None:
        nonlocal stats
        if isinstance(event, setu.Started):
            stats = event.stats
        elif isinstance(event, setu.Traced):
            plan = next(p for p in stats.plans if p.source.qualified_name == event.stream)
            secret = (name for name, of in plan.lineage.items() if plan.sensitive & {*of.sources})
            hidden = dict.fromkeys(secret, setu.MASK)
            targets = (row | hidden for row in setu.text_rows(event.target))
            pairs = zip(setu.text_rows(event.source), targets, strict=True)
            stored.traces.keep_traces(database, stats.run_id, plan, pairs)

    return observe
