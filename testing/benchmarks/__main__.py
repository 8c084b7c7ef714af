"""Run the benchmark, print a Markdown table and save every figure as JSON."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from benchmarks.jobs import JOBS, SETU, Tool
from benchmarks.rounds import Result, measure
from benchmarks.stores import Stores


def table(results: list[Result]) -> str:
    setu = {r.job: median(r.seconds) for r in results if r.tool == "setu" and not r.fault}
    lines = [
        "| Job | Rows | Tool | Median seconds | Range | Time over Setu's | Peak MB |",
        "|---|--:|---|--:|--:|--:|--:|",
    ]
    for result in results:
        seconds = median(result.seconds)
        ratio = f"{seconds / setu[result.job]:.2f}" if result.job in setu else ""
        cells = [result.job, f"{result.rows:,}", result.tool, f"{seconds:.2f}"]
        cells += [f"{min(result.seconds):.2f} to {max(result.seconds):.2f}"]
        cells += [result.fault or ratio, f"{max(result.megabytes):.0f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    job_names = [job.name for job in JOBS]
    tool_names = sorted({tool.name for job in JOBS for tool in job.tools})
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=job_names, default=job_names)
    parser.add_argument("--tools", nargs="+", choices=tool_names, default=tool_names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, help="fewer rounds for dlt and Sling")
    parser.add_argument("--scale", type=float, default=0.2, help="0.2 is 1,199,969 rows")
    parser.add_argument("--output", type=Path, default=Path("build/benchmark.json"))
    parser.add_argument("--baseline", help="another version's `setu` program, to time beside this")
    options = parser.parse_args()
    baseline = Tool("baseline", lambda trial: [options.baseline, *SETU.command(trial)[1:]])

    setting = {"version": 1, "scale": options.scale, "cores": os.cpu_count()}
    setting |= {"system": platform.platform(), "python": platform.python_version()}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    with Stores() as stores:
        for job in JOBS:
            tools = tuple(tool for tool in job.tools if tool.name in options.tools)
            tools += (baseline,) if options.baseline else ()
            if job.name in options.jobs and tools:
                rounds = options.rounds, options.peer_rounds or options.rounds
                results += measure(replace(job, tools=tools), stores, options.scale, *rounds)
                saved = setting | {"results": [asdict(result) for result in results]}
                options.output.write_text(json.dumps(saved, indent=2))
    print(table(results))
    return any(result.fault for result in results if result.tool.startswith("setu"))


if __name__ == "__main__":
    sys.exit(main())
