"""Postgres to Postgres on tables unlike lineitem, beside `pg_dump | psql`."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from statistics import median

import psycopg

from benchmarks.stores import psql
from benchmarks.tools import HERE, SETU
from testbed import postgres

_KINDS = ("n + {}", "(n * {} / 100.0)::numeric(12,2)", "left(md5((n + {})::text), 9)")
_WIDE = ", ".join(f"{_KINDS[place % 3].format(place)} AS c{place}" for place in range(200))
_DOCUMENTS = """
    gen_random_uuid() AS uuid, timestamptz '2020-01-01Z' + n * interval '1.5 s' AS at,
    (SELECT string_agg(md5((n + k)::text), E' "é",\\n') FROM generate_series(1, 20) k) AS body,
    jsonb_build_object('n', n, 'price', n / 100.0, 'tags', array_fill(md5(n::text), '{8}')) AS doc
"""
# Tables, rows in each, and the columns after the key.
SHAPES = {
    "wide": (1, 50_000, _WIDE),
    "text-json": (1, 100_000, _DOCUMENTS),
    "small-tables": (500, 100, "md5(n::text) AS note"),
}


def fill(url: str, tables: int, rows: int, columns: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        for table in range(tables):
            connection.execute(
                f"CREATE TABLE t{table} AS SELECT n, {columns} FROM generate_series(1, {rows}) n;"
                f"ALTER TABLE t{table} ADD PRIMARY KEY (n)"
            )
        connection.execute("VACUUM ANALYZE")


def fingerprint(url: str, tables: int) -> list[object]:
    query = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM t{} t"
    with psycopg.connect(url) as connection:
        return [connection.execute(query.format(table)).fetchone() for table in range(tables)]


def commands(source: str, target: str) -> dict[str, list[str]]:
    dump = shlex.join([str(postgres.bin_folder() / "pg_dump"), source])
    return {
        "setu": [SETU, "copy", source, target],
        "floor": ["sh", "-c", f"{dump} | {shlex.join(psql(target))}"],
    }


def timed(command: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="setu-bench-") as home:
        watch = [sys.executable, "-IS", str(HERE / "stopwatch.py"), *command]
        done = subprocess.run(
            watch, env={"SETU_HOME": home, "PATH": os.defpath}, capture_output=True, text=True
        )
    seconds, megabytes, status = map(float, done.stdout.split())
    if status:
        sys.exit(done.stderr[-2000:])
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Shape | Setu, seconds | Floor, seconds | Over the floor | Setu's peak MB |")
    print("|---|--:|--:|--:|--:|")
    with postgres.serve(durable=True) as server:
        for name in options.shapes:
            tables = SHAPES[name][0]
            turns: dict[str, list[tuple[float, float]]] = {"setu": [], "floor": []}
            with postgres.database(server.url) as source:
                fill(source, *SHAPES[name])
                expected = fingerprint(source, tables)
                for tool in [*turns] * options.rounds:
                    with postgres.database(server.url) as target:
                        turns[tool].append(timed(commands(source, target)[tool]))
                        if fingerprint(target, tables) != expected:
                            sys.exit(f"{name}: the copy by {tool} differs from its source")
            ours, floor = (median(seconds for seconds, _ in each) for each in turns.values())
            peak = max(megabytes for _, megabytes in turns["setu"])
            print(f"| {name} | {ours:.2f} | {floor:.2f} | {ours / floor:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
