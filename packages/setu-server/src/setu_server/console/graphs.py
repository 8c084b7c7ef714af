"""Bar charts of runs, the stages of a stream, and column lineage."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nicegui import ui

from setu_pipelines.cli import counted
from setu_server.console.client import Json, reference, run_state, url_path
from setu_server.console.widgets import (
    Action,
    box,
    card,
    duration,
    relative_time,
    text,
    with_error_notice,
)

_PITCH = 36  # the height of a `.port`, with its margin

_TONES = {"failed": "bad", "interrupted": "bad", "partial": "warn", "retrying": "warn"}


def run_charts(runs: Sequence[Json]) -> None:
    """`runs` has the newest first."""
    if len(runs) < 2:
        return
    with box("columns"):
        _bars("Rows written", runs[::-1], "rows_written", lambda rows: f"{rows:,.0f}")
        _bars("Duration", runs[::-1], "seconds", duration)


def _bars(title: str, runs: Sequence[Json], key: str, show: Callable[[float], str]) -> None:
    top = max(1, *(run[key] for run in runs))
    about = f"The last {len(runs)} runs; red is failed, amber partial or retrying"
    with card(title, about), box("chart"):
        with box("scale"):
            text(show(top))
            text("0")
        with box("bars"):
            for run in runs:
                bar = ui.link(target=url_path("runs", reference(run))).classes(
                    _TONES.get(run_state(run), "busy")
                )
                about = f"{run['pipeline'] or 'copy'}: {show(run[key])}, {run_state(run)}"
                bar.style(f"height: {run[key] / top:.1%}").props.update(title=about, tabindex=-1)
        with box("span").style(f"max-width: {31 * len(runs)}px"):
            for run in (runs[0], runs[-1]) if len(runs) >= 5 else runs[:1]:
                relative_time(run["started_at"])


def node(
    role: str,
    name: str,
    rows: int | None,
    rejected: int = 0,
    *,
    choose: Action | None = None,
    chosen: bool = False,
    wrong: bool = False,
) -> None:
    """One stage, inside `box("graph")`. Its rejects hang below it."""
    with box():
        with box(f"node {'bad' * wrong}", "button" if choose else "div") as made:
            text(role, "muted small")
            text(name, "strong")
            count = "" if rows is None else counted(rows)
            text("Has a problem" if wrong else count, f"small {'toned' if wrong else 'muted'}")
        if choose:
            made.props("aria-current=step" * chosen).on("click", with_error_notice(choose))
        if rejected:
            text(f"{rejected:,} rejected", "badge bad")


def lineage_graph(stream: Json) -> None:
    columns: Json = stream["columns"]
    inputs = {name: [*of["sources"], *of.get("references", ())] for name, of in columns.items()}
    own = list(dict.fromkeys(name for each in columns.values() for name in each["sources"]))
    sources = list(dict.fromkeys([*own, *(name for each in inputs.values() for name in each)]))
    height = _PITCH * max(len(sources), len(columns))
    with card(), box("lineage"):
        text(f"From {stream['stream']}", tag="h3")
        box()
        text(f"To {stream['target']}", tag="h3")
        with box():
            for name in sources:
                with box("port" if name in own else "port reference") as port:
                    port.props["title"] = name
                    text(name, "mono grow ellipsis")
                    if name not in own:
                        text("reference", "badge")
        with box(tag="svg").style(f"height: {height}px") as svg:
            svg.props.update(viewBox=f"0 0 100 {height}", preserveAspectRatio="none")
            for row, column in enumerate(columns):
                for name in inputs[column]:
                    a, b = (_PITCH * index + 15 for index in (sources.index(name), row))
                    curve = box("" if columns[column]["unchanged"] else "busy", "path")
                    curve.props["d"] = f"M0 {a}C50 {a} 50 {b} 100 {b}"
        with box():
            for name, of in columns.items():
                with box("port") as port:
                    port.props["title"] = f"{name}, from {', '.join(inputs[name]) or 'no column'}"
                    text(name, "mono grow ellipsis")
                    if of["stages"]:
                        text(", ".join(of["stages"]), "badge busy ellipsis")
