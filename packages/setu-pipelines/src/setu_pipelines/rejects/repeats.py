"""Keeping a row that a backfill rejects once more in quarantine only once."""

from __future__ import annotations

from itertools import chain

import setu
import setu.host
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database
from setu_pipelines.store.runs import run_of_copy


def close_repeats(database: Database, pipeline: str | None, plan: setu.host.StreamPlan) -> None:
    """The earlier entry stays, since its own copy answers for it.

    Only a key that is in sight tells that two entries are of one row.
    """
    key = {name for n in plan.target.key if n in plan.lineage for name in plan.lineage[n].sources}
    if plan.mode not in setu.KEYED_MODES or not key or key & plan.sensitive:
        return
    own = {"pipeline": pipeline, "stream": plan.source.qualified_name, "status": "open"}
    groups = rejects.count_rejects(database, "flow", "run_id", **own, confirmed=True)
    others = [
        flow
        for flow, run_id in {each["flow"]: each["run_id"] for each in groups}.items()
        if flow != plan.state_key
        for stream in run_of_copy(database, run_id, flow).streams
        if stream.get("target_key") == plan.target_key
    ]
    if not others:
        return
    ours = chain.from_iterable(rejects.in_chunks(database, **own, flow=plan.state_key))
    ids = {frozenset(each.row.items()): each.id for each in ours if not each.raw}
    theirs = chain.from_iterable(rejects.in_chunks(database, **own, flow=others))
    repeated = (ids.get(frozenset(each.row.items())) for each in theirs)
    rejects.mark(database, list(filter(None, repeated)), status="superseded")
