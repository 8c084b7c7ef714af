"""Charts of a continuous run's lag, and of the log that its source keeps for it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from setu_server.console.client import Json
from setu_server.console.widgets import box, card, duration, relative_time, size, text

_GAP_STEPS = 4
"""Where points are further apart, nothing ran, and the line is broken."""


def lag_charts(replica: Json, span: int) -> None:
    with box("columns"):
        _chart("Lag", replica, span, "seconds", duration)
        if any(each["retained_bytes"] is not None for each in replica["history"]):
            _chart("Log kept in the source", replica, span, "retained_bytes", size)


def _chart(title: str, replica: Json, span: int, key: str, show: Callable[[float], str]) -> None:
    until = datetime.fromisoformat(replica["until"])
    points = [
        ((datetime.fromisoformat(each["at"]) - until).total_seconds(), each[key])
        for each in replica["history"]
        if each[key] is not None
    ]
    worst = max(value for _, value in points)
    top = max(worst, 1)
    lines: list[list[tuple[float, float]]] = []
    for (at, value), before in zip(points, [None, *points], strict=False):
        if before is None or at - before[0] > _GAP_STEPS * replica["step_seconds"]:
            lines.append([])
        lines[-1].append((max(100 + 100 * at / span, 0), 100 - 100 * value / top))
    about = f"Last seen at {show(points[-1][1])}, and at most {show(worst)}"
    with card(title, about), box("chart"):
        with box("scale"):
            text(show(top))
            text("0")
        with box("plot", "svg").props("role=img preserveAspectRatio=none") as svg:
            svg.props.update({"viewBox": "0 0 100 100", "aria-label": f"{title}. {about}"})
            for line in lines:
                path = "L".join(f"{x:.2f} {y:.2f}" for x, y in (line[0], *line))
                box("area", "path").props["d"] = f"M{path}V100H{line[0][0]:.2f}Z"
                box("curve", "path").props["d"] = f"M{path}"
        with box("span"):
            relative_time((until - timedelta(seconds=span)).isoformat())
            text("Now")
