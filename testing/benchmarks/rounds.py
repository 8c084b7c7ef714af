"""Time the tools of one job in turns, and check what each wrote."""

import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import duckdb

from benchmarks import lineitem, tools
from benchmarks.jobs import DLT, EVERY_ROW, SLING, Job, Tool
from benchmarks.stores import Stores, read_back
from testbed.lakes import QueryError
from testbed.server import HOST


@dataclass
class Result:
    """One tool on one job. A tool with a `fault` takes no further turn and gets no ratio."""

    job: str
    tool: str
    rows: int
    seconds: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    fault: str = ""


def measure(job: Job, stores: Stores, scale: float, rounds: int, peer_rounds: int) -> list[Result]:
    scale *= job.size
    rows, _ = lineitem.expected_fingerprint(scale, EVERY_ROW)
    turns = [(tool, Result(job.name, tool.name, rows)) for tool in job.tools]
    for turn in range(rounds):
        # Shuffled, because a turn is slower after some tools than after others.
        for tool, result in Random(turn).sample(turns, len(turns)):
            if not result.fault and (turn < peer_rounds or tool not in (DLT, SLING)):
                _take_turn(job, tool, stores, scale, result)
                figures = f"{result.seconds[-1]:.2f} s, {result.megabytes[-1]:.0f} MB"
                print(f"{job.name}, {tool.name}: {figures} {result.fault}", file=sys.stderr)
    return [result for _, result in turns]


def _take_turn(job: Job, tool: Tool, stores: Stores, scale: float, result: Result) -> None:
    source = stores.source(job.source, scale)
    with (
        tempfile.TemporaryDirectory(prefix="setu-bench-") as folder,
        stores.target(job.target, scale, Path(folder)) as target,
        socket.socket() as never_listening,
    ):
        never_listening.bind((HOST, 0))
        trial = tools.Trial(source, target, Path(folder), upsert=job.target == "filled postgres")
        tool.prepare(trial)
        os.sync()
        watch = subprocess.run(
            [sys.executable, "-IS", tools.HERE / "stopwatch.py", *tool.command(trial)],
            env=tools.environment(trial, f"http://{HOST}:{never_listening.getsockname()[1]}"),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
        seconds, megabytes, status = map(float, watch.stdout.split())
        result.seconds.append(seconds)
        result.megabytes.append(megabytes)
        if status:
            print(watch.stderr[-2000:], file=sys.stderr)
            result.fault = f"exit status {status:.0f}"
        elif tool.expected:
            result.fault = _difference(job, trial, scale, tool.expected)
        else:
            result.fault = tool.judge(trial)


def _difference(job: Job, trial: tools.Trial, scale: float, expected: lineitem.Expected) -> str:
    rows, digest = lineitem.expected_fingerprint(scale, expected)
    try:
        copy = read_back(job.target, trial.target, trial.folder)
        copied_rows, copied_digest = lineitem.fingerprint(copy, expected)
    except (duckdb.Error, QueryError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return "values unreadable"
    if copied_rows != rows:
        return f"{copied_rows:,} rows, not {rows:,}"
    return "" if copied_digest == digest else "values differ"
