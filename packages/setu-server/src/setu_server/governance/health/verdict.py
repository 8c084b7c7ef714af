"""From the facts of a pipeline to its health."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

from setu_pipelines import Workspace, build
from setu_pipelines.cli import counted
from setu_pipelines.host import Remedy, remedies_in, saved_definition
from setu_server.governance.health import rules
from setu_server.governance.health.facts import Facts, Row, gather
from setu_server.governance.settings import alerts_of

State = Literal["disabled", "new", "healthy", "paused", "warning", "retrying", "failing", "stopped"]
STATES: tuple[State, ...] = get_args(State)
"""From the least to the most severe."""
LAG_LIMIT = timedelta(minutes=15)
"""Beyond the wait between its passes, for a pipeline whose alerts set no limit."""


@dataclass(frozen=True)
class Reason:
    code: str
    """breaker, failure, retry, partial, connection, schedule, rejects, lag, or an alert's rule."""
    state: State
    message: str
    run_id: str | None = None
    remedies: Sequence[Remedy] = ()
    """The settings that the message advises."""


@dataclass(frozen=True, kw_only=True)
class Health:
    pipeline: str
    state: State
    """Its first reason's. With none: healthy, paused, new (no run has ended yet) or disabled."""
    severity: int
    """The state as a number that rises with it, to sort by."""
    needs_attention: bool
    reasons: Sequence[Reason]
    activity: Literal["running", "queued"] | None
    run_id: str | None
    """The run that is running or queued."""
    retry_at: str | None
    """When that run is tried again, if it waits for that."""
    lag_seconds: float | None
    rejects: int
    """Rows in quarantine."""


def health_of(workspace: Workspace, names: Sequence[str] | None = None) -> dict[str, Health]:
    """Of these saved pipelines, or of all; by name."""
    return {each.name: _judge(workspace, each) for each in gather(workspace.database, names)}


def _judge(workspace: Workspace, facts: Facts) -> Health:
    reasons = list(_reasons(workspace, facts)) if facts.enabled else []
    state: State = "healthy" if facts.ended or facts.succeeded_at else "new"
    if reasons or not facts.enabled:
        state = reasons[0].state if reasons else "disabled"
    elif facts.schedule and facts.schedule["paused"]:
        state = "paused"
    going = min(facts.going, key=lambda each: each["status"] != "running", default={})
    return Health(
        pipeline=facts.name,
        state=state,
        severity=STATES.index(state),
        needs_attention=bool(reasons),
        reasons=reasons,
        activity=going.get("status"),
        run_id=going.get("run_id"),
        retry_at=going.get("retry_at") if going.get("error") else None,
        lag_seconds=facts.lag_seconds and round(facts.lag_seconds, 1),
        rejects=facts.rejects,
    )


def _reasons(workspace: Workspace, facts: Facts) -> Iterator[Reason]:
    """The one that decides the state comes first."""
    schedule, raised = facts.schedule or {}, {each["rule"]: each for each in facts.alerts}
    if schedule.get("tripped_at"):
        yield Reason("breaker", "stopped", rules.breaker(schedule["failures"]))
    outcome = _outcome(facts, raised.pop("failure", None))
    if outcome and outcome.state == "failing":
        yield outcome
    for each in [each for each in facts.going if each["error"]][-1:]:
        yield Reason("retry", "retrying", f"it is retrying after: {each['error']}", each["run_id"])
    if outcome and outcome.state == "warning":
        yield outcome
    for name in facts.lost_connections:
        yield Reason("connection", "warning", f"its connection {name} was removed")
    if schedule.get("error"):
        yield Reason("schedule", "warning", f"its schedule cannot fire: {schedule['error']}")
    for rule, alert in raised.items():
        if rule != "breaker":
            yield Reason(rule, "warning", alert["message"], alert["run_id"])
    if facts.lag_seconds and "lag" not in raised:
        document = build(workspace, saved_definition(workspace, facts.name)).document
        limit = alerts_of(document).lag or LAG_LIMIT + timedelta(seconds=document.poll_seconds)
        if facts.lag_seconds > limit.total_seconds():
            yield Reason("lag", "warning", rules.far_behind(limit))
    if facts.rejects:
        yield Reason("rejects", "warning", f"it has {counted(facts.rejects)} in quarantine")


def _outcome(facts: Facts, alert: Row | None) -> Reason | None:
    """A run that is resumed has no outcome meanwhile, so its alert stands for it."""
    if facts.ended and facts.ended["status"] != "succeeded":
        run_id, message = facts.ended["run_id"], rules.failure(facts.ended["error"])
        partial = facts.ended["status"] == "partial"
    elif alert:
        run_id, message = alert["run_id"], alert["message"]
        partial = message.startswith(rules.PARTIAL)
    else:
        return None
    if partial:
        return Reason("partial", "warning", "the last run left rows set aside", run_id)
    return Reason("failure", "failing", message, run_id, remedies_in(message))
