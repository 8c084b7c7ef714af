"""Reading the gauges that runs keep up to date."""

from __future__ import annotations

import time

from setu_pipelines.store import Database
from setu_server.store.tables import samples

BEHIND_SINCE = "behind_since"
LAST_SUCCESS = "last_success_timestamp_seconds"


def last_successes(database: Database) -> dict[str, float]:
    rows = database.rows(samples.select().where(samples.c.name == LAST_SUCCESS))
    return {row["pipeline"]: row["value"] for row in rows}


def current_lags(database: Database) -> dict[str, float]:
    """By continuous pipeline, its lag in seconds, which rises while its run is silent."""
    rows = database.rows(samples.select().where(samples.c.name.in_(("lag_seconds", BEHIND_SINCE))))
    told = {row["pipeline"]: row["value"] for row in rows if row["name"] != BEHIND_SINCE}
    since = (row for row in rows if row["name"] == BEHIND_SINCE and row["value"])
    return {r["pipeline"]: max(told.get(r["pipeline"], 0), time.time() - r["value"]) for r in since}
