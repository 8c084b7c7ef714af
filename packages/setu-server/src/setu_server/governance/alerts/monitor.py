"""The alerts that no run can raise for itself: it never came, or its process died."""

from __future__ import annotations

from datetime import datetime

import sqlalchemy as sa

from setu_pipelines import Workspace, build
from setu_pipelines.host import saved_definition
from setu_pipelines.store import refresh_runs, timestamp
from setu_pipelines.store.tables import pipelines, runs, versions
from setu_server.governance.alerts import rules
from setu_server.governance.alerts.delivery import deliver_due, update_alerts
from setu_server.governance.metrics.totals import last_successes
from setu_server.governance.settings import Alerts, alerts_of
from setu_server.store.alerts import UNRESOLVED, Verdicts
from setu_server.store.jobs import find_job
from setu_server.store.tables import alerts


def saved_rules(workspace: Workspace, name: str, version: int | None = None) -> Alerts | None:
    return alerts_of(build(workspace, saved_definition(workspace, name, version)).document)


class MissedRunMonitor:
    """Call it now and then. It reads each version of a document only once."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, int], Alerts | None] = {}

    def __call__(self, workspace: Workspace, now: datetime) -> None:
        database = workspace.database
        refresh_runs(database)
        watched = database.rows(_watched())
        keys = [(row["name"], row["version"]) for row in watched]
        known = self._rules
        self._rules = {k: known[k] if k in known else saved_rules(workspace, *k) for k in keys}
        successes = last_successes(database)
        for row in watched:
            name = row["name"]
            if limits := self._rules[name, row["version"]]:
                since = successes.get(name) or datetime.fromisoformat(row["since"]).timestamp()
                stale = row["enabled"] and rules.staleness(limits, now.timestamp() - since)
                update_alerts(workspace, name, {"staleness": stale or None}, limits.notify)
                if limits.failure and row["died"] and not find_job(database, row["died"]):
                    died: Verdicts = {"failure": rules.failure(None)}
                    update_alerts(workspace, name, died, limits.notify, row["died"])
        # Only this raises them, so only this can end those of a pipeline that is watched no more.
        names = [name for (name, _), limits in self._rules.items() if limits]
        stale_ones = alerts.update().where(UNRESOLVED, alerts.c.rule == "staleness")
        orphans = stale_ones.where(alerts.c.pipeline.not_in(names))
        database.change(orphans.values(status="resolved", resolved_at=timestamp(now)))
        deliver_due(workspace, now)


def _watched() -> sa.Executable:
    """The saved pipelines that may have rules, each with its last run if that one died."""
    first = versions.alias()
    since = sa.select(sa.func.min(first.c.saved_at)).where(first.c.name == pipelines.c.name)
    died = sa.select(sa.case((runs.c.status == "interrupted", runs.c.run_id)))
    died = died.where(runs.c.pipeline == pipelines.c.name)
    died = died.order_by(runs.c.started_at.desc(), runs.c.run_id.desc()).limit(1)
    return sa.select(
        pipelines.c.name,
        pipelines.c.version,
        pipelines.c.enabled,
        since.scalar_subquery().label("since"),
        died.scalar_subquery().label("died"),
    ).where(
        versions.c.name == pipelines.c.name,
        versions.c.version == pipelines.c.version,
        sa.or_(versions.c.text.contains("alerts"), versions.c.text.contains("tier")),
    )
