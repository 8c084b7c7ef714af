"""The record of alerts. A pipeline has at most one unresolved alert for each rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

import setu
from setu_pipelines.store import Database, Page, having, newest_first, timestamp
from setu_server.store import audit
from setu_server.store.audit import Actor
from setu_server.store.tables import alerts, notifiers

Verdicts = dict[str, str | None]
"""By rule: a message raises its alert, and None resolves it."""

UNRESOLVED = alerts.c.status.in_(("open", "acknowledged"))
SELECT_ALERTS = sa.select(*(column for column in alerts.c if column.name != "send_at"))


@dataclass(frozen=True)
class Alert:
    id: int
    pipeline: str
    rule: str
    """failure, breaker, reject_rate, duration, staleness, lag or rollout."""
    message: str
    run_id: str | None
    status: str
    """open, acknowledged, or resolved once its cause has gone."""
    raised_at: str
    acknowledged_at: str | None = None
    acknowledged_by: str | None = None
    resolved_at: str | None = None
    unsent: list[str] = field(default_factory=list)
    """The notifiers that have not taken it."""
    tries: int = 0
    error: str | None = None
    """Why they have not."""


def apply_verdicts(
    database: Database,
    pipeline: str,
    verdicts: Verdicts,
    notify: Sequence[str] | None,
    run_id: str | None,
) -> list[int]:
    """Raise and resolve, and return the new alerts. `notify` is None for the default notifiers."""
    unresolved = sa.and_(alerts.c.pipeline == pipeline, UNRESOLVED)

    def changes() -> Verdicts:
        raised = {row["rule"] for row in database.rows(sa.select(alerts.c.rule).where(unresolved))}
        return {rule: each for rule, each in verdicts.items() if bool(each) != (rule in raised)}

    if not verdicts or not changes():
        return []
    if notify is None:
        notify = [row["name"] for row in database.rows(notifiers.select()) if row["default"]]
    new, now = [], timestamp()
    with database.lock(f"alerts of {pipeline}", wait=True):
        for rule, message in changes().items():
            if message is None:
                ended = alerts.update().where(unresolved, alerts.c.rule == rule)
                database.change(ended.values(status="resolved", resolved_at=now))
                continue
            raising = alerts.insert().values(
                pipeline=pipeline,
                rule=rule,
                message=message.replace("\0", ""),
                run_id=run_id,
                status="open",
                raised_at=now,
                unsent=list(dict.fromkeys(notify)),
                tries=0,
                send_at=now if notify else None,
            )
            with database.write() as connection:
                new.append(connection.execute(raising.returning(alerts.c.id)).scalar_one())
    return new


def list_alerts(
    database: Database,
    *,
    pipeline: str | None = None,
    status: str | None = None,
    limit: int = 50,
    after: str | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[Alert]:
    """Newest first."""
    query = SELECT_ALERTS.where(*having(alerts, pipeline=pipeline, status=status))
    return newest_first(database, query, (alerts.c.id,), Alert, limit, after, search, sort)


def get_alert(database: Database, alert_id: int) -> Alert:
    if 0 < alert_id < 2**63 and (
        rows := database.rows(SELECT_ALERTS.where(alerts.c.id == alert_id))
    ):
        return Alert(**rows[0])
    raise setu.ConfigError(f"there is no alert {alert_id}; `setu alerts` shows those there are")


def acknowledge_alert(database: Database, alert_id: int, actor: Actor, reason: str = "") -> Alert:
    """Take an open alert off the open list. Any other is left as it is."""
    alert = get_alert(database, alert_id)
    taking = alerts.update().where(alerts.c.id == alert_id, alerts.c.status == "open")
    taking = taking.values(
        status="acknowledged", acknowledged_at=timestamp(), acknowledged_by=actor.name
    )
    with database.write() as connection:
        if connection.execute(taking).rowcount:
            about = {"alert": alert_id, "rule": alert.rule}
            entry = audit.entry(actor, "alert.acknowledge", alert.pipeline, reason, **about)
            connection.execute(entry)
    return get_alert(database, alert_id)
