"""What runs add to the metrics. Totals are kept apart from history, so a purge never lowers one."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

import setu
from setu_pipelines.store import Database
from setu_server.governance.settings import Budget
from setu_server.store.gauges import BEHIND_SINCE, LAST_SUCCESS
from setu_server.store.tables import samples

BUCKETS = {
    "run_duration_seconds": (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, math.inf),
    "run_rows": (0, 100, 10**4, 10**5, 10**6, 10**7, 10**8, math.inf),
    "queue_wait_seconds": (0.1, 0.5, 1, 5, 15, 60, 300, 1800, math.inf),
}

Amounts = dict[tuple[str, str], float]
"""By metric and label. A histogram's labels are `sum` and the bounds of its buckets."""


def observation(histogram: str, value: float) -> Amounts:
    bound = next(bound for bound in BUCKETS[histogram] if value <= bound)
    return {(histogram, str(bound)): 1, (histogram, "sum"): value}


def add_samples(
    database: Database, pipeline: str, amounts: Amounts, gauges: Mapping[str, float] | None = None
) -> None:
    levels = {(name, ""): value for name, value in (gauges or {}).items()}
    with database.write() as connection:
        for (name, label), value in sorted((amounts | levels).items()):  # in order, or deadlock
            row = {"name": name, "pipeline": pipeline, "label": label, "value": value}
            total = value if (name, label) in levels else samples.c.value + value
            connection.execute(database.upsert(samples, row, value=total))


class RunMeter:
    """One attempt at a run. Each flush adds what has happened since the last that succeeded."""

    def __init__(self, pipeline: str, budget: Budget | None) -> None:
        self._pipeline, self._budget = pipeline, budget
        self._flushed: dict[str, float] = {}

    def flush(
        self,
        database: Database,
        stats: setu.Stats,
        status: str,
        seconds: float,
        lag: setu.Lag | None,
        fresh: bool,
        behind_since: float | None,
    ) -> None:
        """`fresh`: whether the destination has just been brought up to date.

        `behind_since`: for a continuous run, the time from which its lag goes on growing.
        """
        size = sum(stream.bytes_read for stream in stats.streams)
        totals = {
            "rows_read": stats.rows_read,
            "rows_written": stats.rows_written,
            "rows_quarantined": stats.rows_quarantined,
            "read_bytes": size,
        } | ({"cost": self._budget.cost(stats.rows_read, size, seconds)} if self._budget else {})
        highs = {name: max(total, self._flushed.get(name, 0)) for name, total in totals.items()}
        amounts = {(name, ""): high - self._flushed.get(name, 0) for name, high in highs.items()}
        if status != "running":
            amounts["runs", status] = 1
            amounts |= observation("run_duration_seconds", seconds)
            amounts |= observation("run_rows", stats.rows_written)
        gauges = {
            LAST_SUCCESS: time.time() if fresh else None,
            "lag_seconds": lag.seconds if lag else None,
            BEHIND_SINCE: (behind_since or 0.0) if lag or fresh else None,
            "retained_log_bytes": lag.retained_bytes if lag else None,
        }
        add_samples(
            database, self._pipeline, amounts, {k: v for k, v in gauges.items() if v is not None}
        )
        self._flushed = highs
