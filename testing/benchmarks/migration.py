"""`setu migrate` of the whole TPC-H schema, with its keys and indexes, beside `pg_dump | psql`."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psycopg

from benchmarks import tpch
from benchmarks.stores import psql
from benchmarks.tools import HERE, SETU
from testbed import mysql, postgres

_DUMP = "`pg_dump \\| psql`"
_AFTERWARDS = "verify", "complete"
_OBJECTS = """
SELECT count(*) FILTER (WHERE contype = 'p'),
    count(*) FILTER (WHERE contype = 'f' AND convalidated),
    (SELECT count(*) FROM pg_indexes WHERE schemaname = 'public' AND tablename !~ '^_setu')
FROM pg_constraint WHERE conrelid::regclass::text = ANY(%s)
"""


def timed(command: str, folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    script = f"set -o pipefail; {command}"
    watch = [sys.executable, "-IS", str(HERE / "stopwatch.py"), "bash", "-c", script]
    environment = os.environ | {"SETU_HOME": str(folder / "home")}
    done = subprocess.run(watch, env=environment, cwd=folder, capture_output=True, text=True)
    seconds, megabytes, status = map(float, done.stdout.split())
    if status:
        sys.exit(f"the migration failed:\n{done.stderr[-2000:]}")
    return seconds, megabytes


def with_dump(source: str, target: str, folder: Path) -> tuple[float, float, float]:
    dump = shlex.join([str(postgres.bin_folder() / "pg_dump"), source])
    seconds, megabytes = timed(f"{dump} | {shlex.join(psql(target))}", folder)
    return seconds, seconds, megabytes


def with_setu(source: str, target: str, folder: Path) -> tuple[float, float, float]:
    """Seconds up to the verification, start-up and exit included; seconds in all; megabytes."""
    command = shlex.join([SETU, "migrate", source, target, "--json"])
    seconds, megabytes = timed(f"{command} > report.json", folder)
    stages = json.loads((folder / "report.json").read_text())["seconds"]
    return seconds - sum(stages[each] for each in _AFTERWARDS), seconds, megabytes


def contents(url: str) -> list[object]:
    """A hash of each table, and how many keys and indexes there are."""
    with psycopg.connect(url) as connection:
        query = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} t"
        hashes = [connection.execute(query.format(name)).fetchone() for name in tpch.TABLES]
        return [*hashes, connection.execute(_OBJECTS, [list(tpch.TABLES)]).fetchone()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench -- migration", description=__doc__)
    parser.add_argument("--scale", type=float, default=0.2, help="TPC-H's scale factor")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    results = defaultdict(list)
    with ExitStack() as stack:
        server = stack.enter_context(postgres.serve(durable=True)).url
        from_postgres = stack.enter_context(postgres.database(server))
        mysql_server = stack.enter_context(mysql.serve(durable=True)).url
        from_mysql = stack.enter_context(mysql.database(mysql_server))
        tpch.load_postgres(from_postgres, options.scale)
        rows = tpch.load_mysql(from_mysql, options.scale)
        expected = contents(from_postgres)
        jobs = [
            (_DUMP, with_dump, from_postgres),
            ("Setu, from Postgres", with_setu, from_postgres),
            ("Setu, from MySQL", with_setu, from_mysql),
        ]
        for name, move, source in jobs * options.rounds:
            with postgres.database(server) as target, tempfile.TemporaryDirectory() as folder:
                subprocess.run(psql(target, "CHECKPOINT"), check=True)
                results[name].append(move(source, target, Path(folder)))
                if (found := contents(target)) != expected:
                    sys.exit(f"{name}: the destination has {found}, and the source {expected}")
    print(f"TPC-H into Postgres, {rows:,} rows; medians of {options.rounds} rounds:\n")
    print(f"| Tool | Seconds before the verification | Over {_DUMP} | Seconds in all | Peak MB |")
    print("|---|--:|--:|--:|--:|")
    floor = median(before for before, *_ in results[_DUMP])
    for name, rounds in results.items():
        before, whole, megabytes = zip(*rounds, strict=True)
        times = f"{median(before):.2f} | {median(before) / floor:.2f} | {median(whole):.2f}"
        print(f"| {name} | {times} | {max(megabytes):.0f} |")


if __name__ == "__main__":
    main()
