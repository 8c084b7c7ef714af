"""The text that Prometheus scrapes. Every server on one state store gives the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

import sqlalchemy as sa
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from setu_pipelines import Workspace
from setu_pipelines.store.tables import pipelines, rejects, runs, versions
from setu_server.governance.health.verdict import health_of
from setu_server.governance.metrics.totals import BUCKETS
from setu_server.store.alerts import UNRESOLVED
from setu_server.store.gauges import current_lags
from setu_server.store.tables import OPEN, alerts, jobs, samples, schedules

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_COUNTERS = {
    "runs": "Attempts at runs that have ended, by status.",
    "rows_read": "Rows read.",
    "rows_written": "Rows written.",
    "rows_quarantined": "Rows rejected.",
    "read_bytes": "Bytes read, as they are in memory.",
    "cost": "What runs have cost, at the prices of their budget.",
}
_GAUGES = {
    "last_success_timestamp_seconds": "When a run last succeeded, or a continuous one committed.",
    "lag_seconds": "How far a continuous run is behind. It rises while the run is silent.",
    "retained_log_bytes": "The log that the source keeps for a change capture.",
}
_HISTOGRAMS = {
    "run_duration_seconds": "How long attempts took.",
    "run_rows": "How many rows attempts wrote.",
    "queue_wait_seconds": "How long after they were due jobs started.",
}
_COUNTS = {
    "runs_running": ("Runs that are going on.", runs.c.status == "running", [runs.c.pipeline]),
    "jobs": ("Jobs that wait or run.", jobs.c.status.in_(OPEN), [jobs.c.workload, jobs.c.status]),
    "rejects_open": ("Rows in quarantine.", rejects.c.status == "open", [rejects.c.pipeline]),
    "alerts": (
        "Unresolved alerts.",
        UNRESOLVED,
        [alerts.c.pipeline, alerts.c.rule, alerts.c.status],
    ),
    "schedule_tripped": (
        "Schedules that their circuit breaker has stopped.",
        schedules.c.tripped_at.is_not(None),
        [schedules.c.pipeline],
    ),
}


def render_metrics(workspace: Workspace) -> bytes:
    return generate_latest(_Stored(workspace))


class _Stored(Collector):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._database = workspace, workspace.database

    def collect(self) -> Iterator[Metric]:
        yield from self._health()
        yield from self._totals()
        for name, (about, which, by) in _COUNTS.items():
            gauge = GaugeMetricFamily(f"setu_{name}", about, labels=[each.name for each in by])
            counting = sa.select(*by, sa.func.count()).where(which).group_by(*by)
            for *labels, count in (row.values() for row in self._database.rows(counting)):
                gauge.add_metric([label or "" for label in labels], count)
            yield gauge

    def _health(self) -> Iterator[Metric]:
        about = "1 for the state that each saved pipeline is in."
        states = GaugeMetricFamily("setu_health", about, labels=["pipeline", "state"])
        about = "Whether a saved pipeline needs attention."
        attention = GaugeMetricFamily("setu_needs_attention", about, labels=["pipeline"])
        for name, health in health_of(self._workspace).items():
            states.add_metric([name, health.state], 1)
            attention.add_metric([name], health.needs_attention)
        yield from (states, attention)

    def _totals(self) -> Iterator[Metric]:
        found: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for row in self._database.rows(samples.select().order_by(*samples.primary_key)):
            found[row["name"]][row["pipeline"]][row["label"]] = row["value"]
        removed = sa.select(versions.c.name).except_(sa.select(pipelines.c.name))
        gone = {row["name"] for row in self._database.rows(removed)}
        for pipeline, seconds in current_lags(self._database).items():
            if pipeline not in gone:
                found["lag_seconds"][pipeline][""] = seconds
        for name, about in (_COUNTERS | _GAUGES).items():
            kind = CounterMetricFamily if name in _COUNTERS else GaugeMetricFamily
            labels = ["pipeline", "status"] if name == "runs" else ["pipeline"]
            family = kind(f"setu_{name}", about, labels=labels)
            for pipeline, values in found[name].items():
                # A series that begins at 1 shows no increase, so a first failure would be missed.
                zeros = ("succeeded", "partial", "failed", "cancelled") if name == "runs" else ()
                for label, value in (dict.fromkeys(zeros, 0.0) | values).items():
                    family.add_metric([pipeline, label][: len(labels)], value)
            yield family
        for name, about in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"setu_{name}", about, labels=["pipeline"])
            for pipeline, values in found[name].items():
                counts = accumulate(values.get(str(bound), 0) for bound in BUCKETS[name])
                buckets = list(zip(map(floatToGoString, BUCKETS[name]), counts, strict=True))
                histogram.add_metric([pipeline], buckets, values["sum"])
            yield histogram
