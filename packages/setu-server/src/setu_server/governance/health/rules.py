"""The alert rules. Each gives what is wrong, or None."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal

from setu_pipelines import Workspace, build
from setu_pipelines.host import saved_definition
from setu_server.governance.settings import Alerts, alerts_of

WINDOW_ROWS = 100
"""The fewest rows by which a continuous run's reject rate is judged."""
PARTIAL = "the run is partial"
"""How a failure's alert begins if its run finished, with rows set aside."""


def saved_rules(workspace: Workspace, name: str, version: int | None = None) -> Alerts:
    definition = saved_definition(workspace, name, version)
    if not definition.data.keys() & {"alerts", "policy"}:
        return Alerts()
    return alerts_of(build(workspace, definition).document)


def breaker(failures: int) -> str:
    runs = "a run" if failures == 1 else f"{failures} runs in a row"
    return f"its schedule is stopped, since {runs} failed; reset its breaker"


def far_behind(limit: timedelta) -> str:
    return f"the destination is more than {_format_seconds(limit.total_seconds())} behind"


def failure(error: str | None) -> str:
    return f"the run failed: {error or 'its process died'}"


def partial(rows_set_aside: int) -> str:
    rows = "1 row" if rows_set_aside == 1 else f"{rows_set_aside:,} rows"
    return f"{PARTIAL}, with {rows} set aside; see `setu rejects list`"


def reject_rate(limits: Alerts, read: int, rejected: int) -> str | None:
    if limits.reject_rate is False or rejected / read <= limits.reject_rate:
        return None
    share, limit = f"{rejected / read:.2%}", f"{limits.reject_rate * 100:g}%"
    return f"{rejected:,} of {read:,} rows were rejected ({share}); the limit is {limit}"


def duration(limits: Alerts, seconds: float) -> str | None:
    return _over(limits.duration, seconds, "the run has taken {}")


def staleness(limits: Alerts, seconds: float) -> str | None:
    return _over(limits.staleness, seconds, "no run has succeeded for {}")


def lag(limits: Alerts, seconds: float) -> str | None:
    return _over(limits.lag, seconds, "the destination is {} behind")


def _over(limit: timedelta | Literal[False], seconds: float, what: str) -> str | None:
    if limit is False or seconds <= limit.total_seconds():
        return None
    actual, most = map(_format_seconds, (seconds, limit.total_seconds()))
    return f"{what.format(actual)}; the limit is {most}"


def _format_seconds(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.4g} {unit}"
