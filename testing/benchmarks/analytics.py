"""Change capture from Postgres to DuckDB, Delta and Iceberg: into a large table, and the lag."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import lineitem, results
from benchmarks.results import Result
from benchmarks.stores import load_postgres
from benchmarks.timing import environment, program, timed
from soak.replicas import Replica, replica
from testbed import postgres

KINDS = {"duckdb": "DuckDB", "delta": "Delta Lake", "iceberg": "Iceberg"}
_ORDERS_AT_SCALE_1 = 1_500_000
_LINEITEM = (
    "SELECT count(*) AS n, sum(l_quantity * (l_orderkey % 1009 + l_linenumber)) AS q FROM {}"
)
_ACCOUNTS = "SELECT count(*) AS n, sum(abalance::bigint * (aid % 1009)) AS q FROM {}"
_HISTORY = "SELECT count(*) AS n, sum(delta) AS q FROM {}"
# Of every ten changes, eight are updates, one is an insert and one a delete. TPC-H uses the first
# eight of every 32 order keys.
_CHANGES = """
WITH chosen AS (
    SELECT n %% 10 AS digit, (i >> 3 << 5) + (i & 7) AS key
    FROM generate_series(0, %(count)s - 1) n, LATERAL (SELECT %(last)s - n * %(step)s AS i) o
), updated AS (
    UPDATE lineitem SET l_quantity = l_quantity + 1 FROM chosen
    WHERE (l_orderkey, l_linenumber) = (key, 1) AND digit > 1 RETURNING 1
), deleted AS (
    DELETE FROM lineitem USING chosen
    WHERE (l_orderkey, l_linenumber) = (key, 1) AND digit = 1 RETURNING 1
), inserted AS (
    INSERT INTO lineitem SELECT {} FROM lineitem, chosen
    WHERE (l_orderkey, l_linenumber) = (key, 1) AND digit = 0 RETURNING 1
)
SELECT count(*) FROM (TABLE updated UNION ALL TABLE deleted UNION ALL TABLE inserted) changed
""".format(", ".join("%(line)s" if name == "l_linenumber" else name for name in lineitem.COLUMNS))


@dataclass(frozen=True)
class Capture:
    kind: str
    source: str
    target: Replica
    folder: Path

    @property
    def command(self) -> list[str]:
        return [program(), "copy", self.source, *self.target.arguments, "--cdc"]

    def timed(self, step: str = "", rows: int = 0) -> Result:
        """One run, which ends when the target has caught up."""
        seconds, megabytes = timed(self.command, self.folder)
        return Result(step, self.kind, rows, [seconds], [megabytes])

    def query(self, sql: str, table: str) -> tuple[Any, ...]:
        return self.target.query(sql.format(self.target.table(table)))[0]

    def check(self, sql: str, table: str, expected: tuple[Any, ...]) -> None:
        if self.query(sql, table) != expected:
            sys.exit(f"{self.kind} differs from the source in: {sql.format(table)}")


@contextmanager
def _capture(kind: str, source: str) -> Iterator[Capture]:
    with (
        tempfile.TemporaryDirectory(prefix="setu-bench-") as folder,
        replica(kind, Path(folder)) as target,
    ):
        yield Capture(kind, source, target, Path(folder))


def _row(url: str, sql: str, values: dict[str, int] | None = None) -> Any:
    with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor) as connection:
        cursor = connection.execute(sql, values)
        return cursor.fetchone() if cursor.description else None


def large(source: str, options: argparse.Namespace) -> Iterator[Result]:
    """The table is loaded once, and each destination follows it through a slot of its own."""
    load_postgres(source, options.scale)
    last, rows = int(_ORDERS_AT_SCALE_1 * options.scale), lineitem.rows(options.scale)
    with ExitStack() as stack:
        captures = [stack.enter_context(_capture(kind, source)) for kind in options.to]
        for step in "First load", "No changes":
            yield from (each.timed(step, rows) for each in captures)
        rounds = [(spread, count) for spread in options.spreads for count in options.changes]
        for line, (spread, count) in enumerate(rounds, 100):
            apart = max(1, last // count) if spread == "scattered" else 1
            values = {"count": count, "last": last, "step": apart, "line": line}
            [made] = _row(source, _CHANGES, values)
            last -= count if spread == "newest" else 1
            step = f"{made:,} changes, {spread}"
            yield from (each.timed(step, rows) for each in captures)
        expected = _row(source, _LINEITEM.format("lineitem"))
        for each in captures:
            each.check(_LINEITEM, "lineitem", expected)


def lag(capture: Capture, rate: int, seconds: int) -> Result:
    """Lag is the age of the newest transaction that a query of the target can see."""
    source, pgbench = capture.source, str(postgres.bin_folder() / "pgbench")
    subprocess.run([pgbench, "-i", "--scale=4", source], check=True, capture_output=True)
    _row(source, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    capture.timed()
    load = [pgbench, "--no-vacuum", "--protocol=prepared", "--client=4", source]
    subprocess.run([*load, "--transactions=1"], check=True, capture_output=True)
    newest, lags = "SELECT max(mtime) AS at FROM {}", []
    with subprocess.Popen(
        [*capture.command, "--follow"], env=environment(capture.folder), stdout=2
    ) as setu:
        try:
            deadline = time.monotonic() + 300
            while capture.query(newest, "pgbench_history") == (None,):  # start-up is not lag
                if setu.poll() is not None or time.monotonic() > deadline:
                    sys.exit("setu did not catch up")
                time.sleep(0.2)
            paced = [*load, f"--rate={rate}", f"--time={seconds}"]
            # Waiting for the disk at each commit would keep a small machine below the rate.
            hurried = {"PGOPTIONS": "-c synchronous_commit=off -c TimeZone=UTC"}
            with subprocess.Popen(paced, stdout=subprocess.DEVNULL, env=hurried) as writers:
                began = time.monotonic()
                while writers.poll() is None:
                    [seen] = capture.query(newest, "pgbench_history")
                    age = (datetime.now(UTC) - seen.replace(tzinfo=UTC)).total_seconds()
                    lags.append(min(age, time.monotonic() - began))
                    time.sleep(0.25)
        finally:
            setu.send_signal(signal.SIGTERM)
    if writers.returncode:
        sys.exit("pgbench failed")
    capture.timed()
    for sql, table in (_ACCOUNTS, "pgbench_accounts"), (_HISTORY, "pgbench_history"):
        capture.check(sql, table, made := _row(source, sql.format(table)))
    return Result(f"lag-{capture.kind}", capture.kind, round(made[0] / seconds), lags)


def _tables(saved: list[Result]) -> str:
    lags = {KINDS[each.tool]: each for each in saved if each.job.startswith("lag")}
    runs: dict[str, dict[str, str]] = {}
    for each in (each for each in saved if not each.job.startswith("lag")):
        step = f"{each.job} ({each.rows:,} rows)"
        runs.setdefault(step, {})[each.tool] = f"{each.median:.2f} s, {each.peak:.0f} MB"
    rows = [[step, *(cells.get(kind, "") for kind in KINDS)] for step, cells in runs.items()]
    return f"{results.markdown(['Run', *KINDS.values()], rows)}\n{results.lags(lags)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench -- analytics", description=__doc__)
    add, parts, spreads = parser.add_argument, ["large", "lag"], ["newest", "scattered"]
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--to", nargs="+", choices=KINDS, default=KINDS)
    add("--scale", type=float, default=2, help="of the large table; 2 is 11,997,996 rows")
    add("--changes", nargs="+", type=int, default=[1000, 100_000], help="the batches to apply")
    add("--spreads", nargs="+", choices=spreads, default=spreads, help="which rows they change")
    add("--rate", type=int, default=1000, help="pgbench's transactions a second")
    add("--seconds", type=int, default=60, help="how long pgbench runs")
    add("--output", type=Path, default=results.FOLDER)
    options = parser.parse_args()
    with postgres.serve(durable=True) as server:
        if "large" in options.parts:
            with postgres.database(server.url) as source:
                # Saved only after the check of the tables, which comes last.
                results.save("analytics", list(large(source, options)), options.output)
        for kind in options.to if "lag" in options.parts else ():
            with postgres.database(server.url) as source, _capture(kind, source) as capture:
                measured = lag(capture, options.rate, options.seconds)
                results.save("analytics", [measured], options.output)
    print(_tables(results.load("analytics", options.output)))


if __name__ == "__main__":
    main()
