"""Draw the timings that `python -m benchmarks` saved, as the chart in the docs."""

import argparse
import json
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

JOBS = {
    "pg-pg": "Postgres to Postgres",
    "csv-pg": "CSV to Postgres",
    "pg-parquet": "Postgres to Parquet",
}
TOOLS = {
    "floor": ("psql alone", "#b8bec6"),
    "setu": ("Setu", "#1f6feb"),
    "dlt": ("dlt", "#6e7781"),
    "sling": ("Sling", "#6e7781"),
}


def draw(seconds: dict[tuple[str, str], float]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    tools = {job: [tool for tool in TOOLS if (job, tool) in seconds] for job in JOBS}
    heights = [len(each) for each in tools.values()]
    panels = figure.subplots(len(JOBS), sharex=True, height_ratios=heights, squeeze=False)
    for (job, title), [panel] in zip(JOBS.items(), panels, strict=True):
        names, colours = zip(*(TOOLS[tool] for tool in tools[job]), strict=True)
        bars = panel.barh(names, [seconds[job, tool] for tool in tools[job]], color=colours)
        panel.bar_label(bars, fmt="%.1f s", padding=4)
        panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.margins(x=0.1)
        panel.tick_params(length=0, labelbottom=False)
        panel.spines[:].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--input", type=Path, default=Path("build/benchmark.json"))
    parser.add_argument("--output", type=Path, default=Path("docs/benchmarks.svg"))
    options = parser.parse_args()
    results = json.loads(options.input.read_text())["results"]
    seconds = {(r["job"], r["tool"]): median(r["seconds"]) for r in results if not r["fault"]}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "setu"}):
        draw(seconds).savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
