"""Keeping a run's metrics and alerts up to date, from the process that it runs in."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import setu
from setu_pipelines import Pipeline, RunRequest, Workspace
from setu_pipelines.host import Outage
from setu_server.governance.alerts.delivery import update_alerts
from setu_server.governance.alerts.monitor import judge_breaker
from setu_server.governance.health import rules
from setu_server.governance.health.verdict import health_of
from setu_server.governance.metrics.totals import RunMeter, add_samples, observation
from setu_server.governance.settings import Alerts, alerts_of, policy_of
from setu_server.governance.timer import periodically
from setu_server.store.alerts import Verdicts
from setu_server.store.jobs import ORDINARY, Job, find_job
from setu_server.store.lag import record_lag

_CHECK_SECONDS = 5.0


@contextmanager
def monitored(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest
) -> Iterator[Callable[[setu.Event], None]]:
    """Gives the run's observer. Nothing that goes wrong in here fails the run."""
    monitor = _RunMonitor(workspace, pipeline, request)
    try:
        with periodically(monitor.check, _CHECK_SECONDS):
            yield monitor.observe
    except setu.AlreadyRunningError:
        raise
    except Exception as error:
        monitor.check("failed", workspace.explain(error))
        raise
    monitor.check(monitor.stats.status)


def record_job(workspace: Workspace, job: Job) -> None:
    """Add the alert and the metrics of a job that has ended for good."""
    if job.kind in ORDINARY and job.status != "succeeded":
        limits = rules.saved_rules(workspace, job.pipeline)
        if limits.failure:
            partial = job.status == "partial" and f"{rules.PARTIAL}: {job.error}"
            verdicts: Verdicts = {"failure": partial or rules.failure(job.error)}
            update_alerts(workspace, job.pipeline, verdicts, limits.notify, job.id)
        for health in health_of(workspace, [job.pipeline]).values():
            judge_breaker(workspace, health, limits)
    if job.started_at:
        waited = datetime.fromisoformat(job.started_at) - datetime.fromisoformat(job.due_at)
        seconds = max(waited.total_seconds(), 0)
        add_samples(workspace.database, job.pipeline, observation("queue_wait_seconds", seconds))


class _RunMonitor:
    def __init__(self, workspace: Workspace, pipeline: Pipeline, request: RunRequest) -> None:
        self._workspace, self._request, self._name = workspace, request, pipeline.name or ""
        # A replay or a backfill has a state of its own, and says nothing of the live run.
        self._live = request.kind == "run" and pipeline.options.name in (None, pipeline.name)
        self._rules = alerts_of(pipeline.document) if self._live else None
        self._meter = RunMeter(self._name, policy_of(pipeline.document).budget)
        self._began = time.monotonic()
        self._lag: setu.Lag | None = None
        self._worst_lag: float | None = None
        self._reads_a_log = pipeline.options.cdc
        self._behind_since: float | None = None
        """For a continuous run: what the source held at this time is known to have arrived."""
        self._outage = Outage(self._reads_a_log)
        self._judged = 0, 0
        self._warned = False
        self.stats = setu.Stats(request.run_id or "", "planned", [], [])

    def observe(self, event: setu.Event) -> None:
        self._outage.observe(event)
        if isinstance(event, setu.Started):
            self.stats = event.stats
        elif isinstance(event, setu.Lag):
            self._lag, self._worst_lag = event, max(event.seconds, self._worst_lag or 0)
            if self._request.follow:  # a cursor's pass leaves nothing behind, however late it is
                self._behind_since = time.time() - (event.seconds if self._reads_a_log else 0)

    def check(self, status: str = "running", error: str | None = None) -> None:
        if status == "skipped":
            return
        seconds = time.monotonic() - self._began
        lag, self._worst_lag = self._worst_lag, None
        set_aside = self.stats.rows_set_aside
        troubled = error or set_aside or self._outage.cause
        committed = self._request.follow and lag is not None and not troubled
        fresh = self._live and (status == "succeeded" or committed)
        since = self._behind_since
        if lag is None and since and self._rules and rules.lag(self._rules, time.time() - since):
            lag = time.time() - since
        try:
            database = self._workspace.database
            self._meter.flush(database, self.stats, status, seconds, self._lag, fresh, since)
            self._chart(lag)
            if self._rules:
                verdicts = self._verdicts(self._rules, seconds, lag, status != "running")
                if status == "succeeded":
                    verdicts.setdefault("lag", None)
                if fresh:
                    verdicts |= {"failure": None, "staleness": None}
                if error and self._rules.failure and not self._is_job():
                    verdicts["failure"] = rules.failure(error)
                elif set_aside and not error and self._rules.failure:
                    verdicts["failure"] = rules.partial(set_aside)
                run_id, notify = self.stats.run_id or None, self._rules.notify
                for problem in update_alerts(self._workspace, self._name, verdicts, notify, run_id):
                    self._request.observe(setu.Notice(problem))
        except Exception as failure:
            if not self._warned:
                self._warned, cause = True, self._workspace.explain(failure)
                self._request.observe(setu.Notice(f"metrics and alerts are behind: {cause}"))

    def _chart(self, lag: float | None) -> None:
        """A run that has gone silent falls further behind by the clock."""
        now, since = time.time(), self._behind_since
        lag = now - since if lag is None and since else lag
        if self._live and self._lag and lag is not None:
            record_lag(self._workspace.database, self._name, now, lag, self._lag.retained_bytes)

    def _is_job(self) -> bool:
        """A job may yet be tried again, and is reported when it has failed for good."""
        job = find_job(self._workspace.database, self.stats.run_id)
        return job is not None and job.status == "running"

    def _verdicts(self, limits: Alerts, seconds: float, lag: float | None, ended: bool) -> Verdicts:
        verdicts: Verdicts = {}
        endless = self._request.follow
        if not endless and ((late := rules.duration(limits, seconds)) or ended):
            verdicts["duration"] = late
        if lag is not None:
            verdicts["lag"] = rules.lag(limits, lag)
        now = self.stats.rows_read, self.stats.rows_quarantined
        read, rejected = (a - b for a, b in zip(now, self._judged, strict=True))
        if read >= (1 if ended else rules.WINDOW_ROWS) and (ended or endless):
            verdicts["reject_rate"], self._judged = rules.reject_rate(limits, read, rejected), now
        return verdicts
