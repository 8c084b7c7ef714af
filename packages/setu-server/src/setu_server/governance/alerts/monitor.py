"""The alerts that no run can raise for itself: it never came, or its process died."""

from __future__ import annotations

from datetime import datetime

import sqlalchemy as sa

from setu_pipelines import Workspace
from setu_pipelines.store import timestamp
from setu_pipelines.store.tables import pipelines, versions
from setu_server.governance.alerts.delivery import deliver_due, update_alerts
from setu_server.governance.health import rules
from setu_server.governance.health.verdict import Health, health_of
from setu_server.governance.settings import Alerts
from setu_server.store.alerts import UNRESOLVED, Verdicts
from setu_server.store.gauges import last_successes
from setu_server.store.tables import alerts


def judge_breaker(workspace: Workspace, health: Health, limits: Alerts) -> None:
    """Raise or resolve the alert of a pipeline's breaker, as its health has it."""
    tripped = (each.message for each in health.reasons if each.code == "breaker" and limits.breaker)
    update_alerts(workspace, health.pipeline, {"breaker": next(tripped, None)}, limits.notify)


class MissedRunMonitor:
    """Call it now and then. It reads each version of a document only once."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, int], Alerts] = {}

    def __call__(self, workspace: Workspace, now: datetime) -> None:
        database, known = workspace.database, self._rules
        saved = {(row["name"], row["version"]): row for row in database.rows(_saved())}
        self._rules = {
            key: known.get(key) or rules.saved_rules(workspace, *key)
            for key, row in saved.items()
            if row["has_rules"]
        }
        successes, healths = last_successes(database), health_of(workspace)
        alerted = sa.select(alerts.c.pipeline).where(UNRESOLVED)
        raised = {row["pipeline"] for row in database.rows(alerted)}
        for key, row in saved.items():
            name, limits = row["name"], self._rules.get(key) or Alerts()
            health = healths.get(name)
            if not (health and (health.needs_attention or limits.staleness or name in raised)):
                continue
            since = successes.get(name) or datetime.fromisoformat(row["since"]).timestamp()
            stale = row["enabled"] and rules.staleness(limits, now.timestamp() - since)
            verdicts: Verdicts = {"staleness": stale or None}
            unwatched = row["enabled"] and health.activity != "running"
            if unwatched and (behind := rules.lag(limits, health.lag_seconds or 0)):
                verdicts["lag"] = behind
            update_alerts(workspace, name, verdicts, limits.notify)
            judge_breaker(workspace, health, limits)
            for each in health.reasons if limits.failure else ():
                if each.code == "failure" and each.message == rules.failure(None):
                    died: Verdicts = {"failure": each.message}
                    update_alerts(workspace, name, died, limits.notify, each.run_id)
        # Only this ends them, if their pipeline is gone.
        orphans = alerts.update().where(
            UNRESOLVED,
            alerts.c.rule.in_(("staleness", "breaker")),
            alerts.c.pipeline.not_in(sa.select(pipelines.c.name)),
        )
        database.change(orphans.values(status="resolved", resolved_at=timestamp(now)))
        deliver_due(workspace, now)


def _saved() -> sa.Executable:
    first, text = versions.alias(), versions.c.text
    since = sa.select(sa.func.min(first.c.saved_at)).where(first.c.name == pipelines.c.name)
    return sa.select(
        *pipelines.c["name", "version", "enabled"],
        since.scalar_subquery().label("since"),
        sa.or_(text.contains("alerts"), text.contains("tier")).label("has_rules"),
    ).where(versions.c.name == pipelines.c.name, versions.c.version == pipelines.c.version)
