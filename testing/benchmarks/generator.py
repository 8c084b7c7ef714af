"""Time a generator of flat dicts into Postgres, with Setu and with dlt, and check every value."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from benchmarks import tools
from benchmarks.__main__ import table
from benchmarks.generated_rows import EXPECTED, orders
from benchmarks.rounds import Result
from benchmarks.stores import Stores, psql
from testbed.server import HOST

TOOLS = "setu", "dlt-csv", "dlt-parquet", "generator"
"""The last only makes the rows, which is the floor."""


def _take_turn(stores: Stores, result: Result) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="setu-bench-") as folder,
        stores.target("postgres", 0, Path(folder)) as url,
        socket.socket() as never_listening,
    ):
        never_listening.bind((HOST, 0))
        trial = tools.Trial("", url, Path(folder), upsert=False)
        python = tools.dlt(trial)[0] if result.tool.startswith("dlt") else sys.executable
        script = [python, "-P", str(tools.HERE / "generated_rows.py")]
        os.sync()
        watch = subprocess.run(
            [
                sys.executable,
                "-IS",
                tools.HERE / "stopwatch.py",
                *script,
                result.tool,
                url,
                str(result.rows),
            ],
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
        elif result.tool != "generator":
            result.fault = _difference(url, result.rows)


def _difference(url: str, rows: int) -> str:
    copied, expected = (
        f"SELECT {', '.join(next(orders(1)))} FROM orders",
        EXPECTED.format(rows=rows),
    )
    either = f"({copied} EXCEPT ALL {expected}) UNION ALL ({expected} EXCEPT ALL {copied})"
    command = [*psql(url, f"SELECT count(*) FROM ({either}) AS differing"), "-At"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return "values unreadable"
    return f"{int(done.stdout):,} rows differ" if int(done.stdout) else ""


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s bench -- generator", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    options = parser.parse_args()
    results = [Result("generator", tool, options.rows) for tool in options.tools]
    with Stores() as stores:
        for turn in range(options.rounds):
            for result in Random(turn).sample(results, len(results)):
                if not result.fault:
                    _take_turn(stores, result)
    print(table(results))
    return any(result.fault for result in results if result.tool == "setu")


if __name__ == "__main__":
    sys.exit(main())
