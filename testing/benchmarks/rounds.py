"""Time the tools of each job in turns, check what each wrote, and save the timings."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import duckdb
import psycopg

from benchmarks import results, timing
from benchmarks.results import Result
from benchmarks.stores import Source, Stores, Target
from benchmarks.timing import timed
from testbed.lakes import QueryError

FULL_SCALE = 0.2


@dataclass(frozen=True)
class Trial:
    """One turn: a loaded source, a new target and an empty folder."""

    source: str
    target: str
    kind: Target
    folder: Path
    scale: float
    stores: Stores


Check = Callable[[Trial], str]
"""What is wrong with the outcome; empty if nothing is."""


@dataclass(frozen=True)
class Tool:
    """Only `command` is timed, less the seconds that `excluded` finds afterwards."""

    name: str
    command: Callable[[Trial], list[str]]
    check: Check | None = None
    """In place of the job's."""
    prepare: Callable[[Trial], object] = lambda trial: None
    excluded: Callable[[Trial], float] = lambda trial: 0


@dataclass(frozen=True)
class Job:
    """`rows` takes the scale, which `size` multiplies. `repeats` multiplies the rounds."""

    name: str
    title: str
    source: Source
    target: Target
    tools: tuple[Tool, ...]
    check: Check
    rows: Callable[[float], int]
    size: float = 1
    repeats: int = 1


def writes_nothing(trial: Trial) -> str:
    """The check of a floor that only reads, for which the exit status says all."""
    return ""


def scaled(rows: int) -> Callable[[float], int]:
    """`rows` at the default scale."""
    return lambda scale: max(1, round(rows * scale / FULL_SCALE))


def main(
    benchmark: str,
    description: str | None,
    jobs: Sequence[Job],
    tables: Callable[[Sequence[Result], dict[str, str]], str] = results.tables,
) -> int:
    """Prints all that is saved of `benchmark`. Returns 1 if Setu had a fault in this run."""
    options, failed = _options(description, jobs), False
    with Stores() as stores:
        for job in (job for job in jobs if job.name in options.jobs):
            tools = [tool for tool in job.tools if tool.name in options.tools]
            tools += [_baseline(job, options.baseline)] if options.baseline else []
            for result in _measure(job, tools, stores, options):
                results.save(benchmark, [result], options.output)
                failed |= bool(result.fault) and result.tool.startswith("setu")
    titles = {job.name: job.title for job in jobs}
    print(tables(results.load(benchmark, options.output), titles))
    return int(failed)


def _options(description: str | None, jobs: Sequence[Job]) -> argparse.Namespace:
    names = [job.name for job in jobs]
    tools = sorted({tool.name for job in jobs for tool in job.tools})
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=names, default=names)
    add("--tools", nargs="+", choices=tools, default=tools)
    add("--rounds", type=int, default=3, help="0 only prints the saved timings")
    add("--peer-rounds", type=int, default=sys.maxsize, help="fewer rounds for dlt and Sling")
    add("--scale", type=float, default=FULL_SCALE, help="TPC-H's; other data shrinks in step")
    add("--output", type=Path, default=results.FOLDER, help="the folder of the saved timings")
    add("--baseline", help="another version's `setu` program, to time beside this")
    return parser.parse_args()


def _baseline(job: Job, program: str) -> Tool:
    [setu] = (tool for tool in job.tools if tool.name == "setu")
    return Tool(
        "baseline",
        lambda trial: [part.replace(timing.program(), program) for part in setu.command(trial)],
        excluded=setu.excluded,
    )


def _measure(
    job: Job, tools: Sequence[Tool], stores: Stores, options: argparse.Namespace
) -> Iterator[Result]:
    """A tool's result after each of its turns."""
    if not (tools and options.rounds):
        return
    scale = options.scale * job.size
    turns = [(tool, Result(job.name, tool.name, job.rows(scale))) for tool in tools]
    for turn in range(options.rounds * job.repeats):
        # Shuffled, because a turn is slower after some tools than after others.
        for tool, result in Random(turn).sample(turns, len(turns)):
            rests = turn >= options.peer_rounds and tool.name.startswith(("dlt", "sling"))
            if not (result.fault or rests):
                _take_turn(job, tool, stores, scale, result)
                figures = result.fault or f"{result.seconds[-1]:.2f} s, {result.peak:.0f} MB"
                print(f"{job.name}, {tool.name}: {figures}", file=sys.stderr)
                yield result


def _take_turn(job: Job, tool: Tool, stores: Stores, scale: float, result: Result) -> None:
    source = job.source(stores, scale)
    with (
        tempfile.TemporaryDirectory(prefix="setu-bench-") as folder,
        stores.target(job.target, scale, Path(folder)) as target,
    ):
        trial = Trial(source, target, job.target, Path(folder), scale, stores)
        try:
            tool.prepare(trial)
            command = tool.command(trial)
            os.sync()
            seconds, megabytes = timed(command, trial.folder)
            result.excluded.append(tool.excluded(trial))
            result.seconds.append(seconds - result.excluded[-1])
            result.megabytes.append(megabytes)
            result.fault = (tool.check or job.check)(trial)
        except subprocess.CalledProcessError as error:
            result.fault = f"exit status {error.returncode}"
        except (duckdb.Error, psycopg.Error, QueryError) as error:
            print(error, file=sys.stderr)
            result.fault = "values unreadable"
