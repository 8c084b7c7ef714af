"""Draw the saved timings as the charts in the docs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.jobs import ANALYTICS, HEADLINE
from benchmarks.results import Result
from benchmarks.rounds import Job

Saved = dict[tuple[str, str], Result]

# The charts have no background, and each of these can be read on white and on near black.
INK, BLUE, ORANGE, GREY, FAINT = "#747d88", "#2f81f7", "#d1701a", "#8b949e", "#8b949e66"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "setu",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "text.color": INK,
    "ytick.color": INK,
    "savefig.transparent": True,
}
WIDTH, LINE = 8, 0.22
TOOLS = {"setu": "Setu", "duckdb": "DuckDB", "dlt": "dlt", "sling": "Sling", "floor": "psql alone"}
# A label, the job, the tool, the tool whose time is the unit (None for peak MB), and the goal.
GOALS = (
    ("500 tables, over pg_dump | psql", "small-tables", "setu", "floor", 2),
    ("201 columns, over pg_dump | psql", "wide", "setu", "floor", 1.3),
    ("Upsert, over COPY and MERGE", "upsert", "setu", "floor", 1.3),
    ("Nested JSON to Parquet, over DuckDB", "json-parquet", "setu", "duckdb", 3),
    ("Four steps, over the plain copy", "pg-pg", "setu-steps", "setu", 1.2),
    ("Start-up, over two imports", "start-up", "setu", "floor", 1.7),
    ("A 50 MB value to Parquet", "large-value", "setu", None, 400),
    ("A 50 MB value, verified", "large-value", "setu-verify", None, 400),
)


def _bars(panel: Axes, bars: Sequence[tuple[str, float, str, str]], reach: float) -> None:
    """Each has a name, a length, a label and a colour."""
    names, lengths, labels, colours = zip(*bars, strict=True)
    panel.bar_label(panel.barh(names, lengths, 0.72, color=colours), labels, padding=4)
    panel.set(xlim=(0, reach), ylim=(len(bars) - 0.5, -0.5), xticks=[])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def seconds(saved: Saved, jobs: Sequence[Job]) -> Figure | None:
    """A row for each size and a column for each job. A row's bars share one scale."""
    sizes = []
    for suffix in "", "-x10":
        found = [[saved.get((job.name + suffix, tool)) for tool in TOOLS] for job in jobs]
        if present := [each for tools in found for each in tools if each]:
            sizes.append((suffix, present, [t for t in TOOLS if t in {r.tool for r in present}]))
    if not sizes:
        return None
    heights = [(len(tools) + 2.6) * LINE for *_, tools in sizes]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(sizes), squeeze=False, height_ratios=heights, hspace=0.1)
    for [row], (suffix, present, tools) in zip(rows, sizes, strict=True):
        row.suptitle(f"Seconds for {present[0].rows:,} rows", x=0.005, ha="left", weight="bold")
        reach = 1.25 * max(each.median for each in present)
        for job, panel in zip(jobs, row.subplots(1, len(jobs), sharey=True), strict=True):
            bars = []
            for tool in tools:
                time = each.median if (each := saved.get((job.name + suffix, tool))) else 0
                colour = {"setu": BLUE, "floor": FAINT}.get(tool, GREY)
                bars.append((TOOLS[tool], time, f"{time:#.3g}".rstrip(".") * (time > 0), colour))
            _bars(panel, bars, reach)
            panel.set_title(job.title, loc="left", fontsize="medium")
    return figure


def goals(saved: Saved) -> Figure | None:
    """Each bar is drawn as a share of its own goal."""
    bars = []
    for name, job, tool, unit, goal in GOALS:
        if (job, tool) in saved and (job, unit or tool) in saved:
            own = saved[job, tool]
            value = own.median / saved[job, unit].median if unit else own.peak
            label = f"{value:.2f}x, goal {goal}x" if unit else f"{value:.0f} MB, goal {goal} MB"
            bars.append((name, value / goal, label, BLUE if value <= goal else ORANGE))
    if not bars:
        return None
    figure = Figure(figsize=(WIDTH, (len(bars) + 1.6) * LINE * 1.15), layout="constrained")
    panel, end = figure.subplots(), max(1, *(share for _, share, *_ in bars))
    _bars(panel, [(name, share, "", colour) for name, share, _, colour in bars], end * 1.55)
    for line, (*_, label, _) in enumerate(bars):
        panel.text(end * 1.04, line, label, va="center")
    panel.axvline(1, color=INK, linewidth=1, linestyle="--")
    panel.text(1, -0.7, "goal", ha="center", weight="bold")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench -- chart", description=__doc__)
    parser.add_argument("--input", type=Path, default=results.FOLDER)
    parser.add_argument("--output", type=Path, default=Path("docs"), help="a folder")
    options = parser.parse_args()
    loaded = results.load("copies", options.input) + results.load("shapes", options.input)
    saved = {(each.job, each.tool): each for each in loaded if not each.fault}
    with matplotlib.rc_context(STYLE):
        for name, figure in {
            "benchmarks.svg": seconds(saved, HEADLINE),
            "benchmarks-analytics.svg": seconds(saved, ANALYTICS),
            "benchmarks-shapes.svg": goals(saved),
        }.items():
            if figure is None:
                print(f"{name} is not drawn: no timings are saved for it", file=sys.stderr)
            else:
                figure.savefig(options.output / name, metadata={"Date": None})


if __name__ == "__main__":
    main()
