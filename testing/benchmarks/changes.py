"""Change capture from Postgres: draining a backlog, and lag under a steady load."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import psycopg

from benchmarks.tools import HERE, SETU
from testbed import postgres

_TABLES = "pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"
_FINGERPRINT = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} t"
# Of every ten changes, six are inserts, three are updates and one is a delete.
_TRANSACTION = """
INSERT INTO orders SELECT id, id %% 997, id * 0.01, now(), md5(id::text)
    FROM generate_series(%(n)s * 60, %(n)s * 60 + 59) id;
UPDATE orders SET amount = amount + 1 WHERE id BETWEEN %(n)s * 60 AND %(n)s * 60 + 29;
DELETE FROM orders WHERE id BETWEEN %(n)s * 60 + 50 AND %(n)s * 60 + 59
"""
_CHANGES_EACH = 100


@dataclass(frozen=True)
class Pair:
    source: str
    target: str
    environment: dict[str, str]

    @property
    def capture(self) -> list[str]:
        return [SETU, "copy", self.source, self.target, "--cdc"]

    def timed(self, command: list[str]) -> tuple[float, float]:
        """Seconds and peak megabytes."""
        watch = [sys.executable, "-IS", str(HERE / "stopwatch.py"), *command]
        done = subprocess.run(
            watch, env=self.environment, capture_output=True, text=True, check=True
        )
        seconds, megabytes, status = map(float, done.stdout.split())
        if status:
            sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
        return seconds, megabytes

    def check(self, *tables: str) -> None:
        for query in map(_FINGERPRINT.format, tables):
            if _row(self.source, query) != _row(self.target, query):
                sys.exit(f"the target differs from the source in: {query}")


def _row(url: str, sql: str) -> Any:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


def _program(name: str) -> str:
    return str(postgres.bin_folder() / name)


@contextmanager
def _pair(server: str) -> Iterator[Pair]:
    with (
        postgres.database(server) as source,
        postgres.database(server) as target,
        tempfile.TemporaryDirectory(prefix="setu-bench-") as home,
    ):
        yield Pair(source, target, {"PATH": os.defpath, "LANG": "C.UTF-8", "SETU_HOME": home})


def drain(pair: Pair, changes: int) -> dict[str, float]:
    """pg_recvlogical reads a copy of Setu's slot, through the same plugin and publication."""
    columns = "id bigint PRIMARY KEY, customer int, amount numeric(12,2), at timestamptz, note text"
    _row(pair.source, f"CREATE TABLE orders ({columns})")
    pair.timed(pair.capture)
    [name] = _row(pair.source, "SELECT pubname FROM pg_publication")
    _row(pair.source, f"SELECT pg_copy_logical_replication_slot('{name}', 'floor')")
    with psycopg.connect(pair.source, autocommit=True, cursor_factory=psycopg.ClientCursor) as load:
        load.execute("SET synchronous_commit = off")
        for n in range(changes // _CHANGES_EACH):
            load.execute(_TRANSACTION, {"n": n})
        load.execute("CHECKPOINT")
    [end] = _row(pair.source, "SELECT pg_current_wal_lsn()::text")
    reading = [_program("pg_recvlogical"), f"--dbname={pair.source}", "--slot=floor", "--start"]
    reading += ["--option=proto_version=1", f"--option=publication_names={name}", "--no-loop"]
    floor, _ = pair.timed([*reading, f"--endpos={end}", f"--file={os.devnull}"])
    seconds, megabytes = pair.timed(pair.capture)
    pair.check("orders")
    return {"setu_seconds": seconds, "pg_recvlogical_seconds": floor, "megabytes": megabytes}


def follow(pair: Pair, rate: int, seconds: int) -> dict[str, float]:
    """Lag is the age of the newest transaction that a query of the target can see."""
    pgbench, newest = _program("pgbench"), "SELECT max(mtime) FROM pgbench_history"
    subprocess.run([pgbench, "-i", "--scale=4", pair.source], check=True, capture_output=True)
    _row(pair.source, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    pair.timed(pair.capture)
    _row(pair.target, "CREATE INDEX ON pgbench_history (mtime)")
    load = [pgbench, "--no-vacuum", "--protocol=prepared", "--client=4", pair.source]
    subprocess.run([*load, "--transactions=1"], check=True, capture_output=True)
    age, lags = f"SELECT extract(epoch FROM localtimestamp - ({newest}))::float8", []
    with (
        subprocess.Popen([*pair.capture, "--follow"], env=pair.environment, stdout=2) as setu,
        psycopg.connect(pair.target, autocommit=True) as reader,
    ):

        def await_target() -> None:
            wanted, deadline = _row(pair.source, newest), time.monotonic() + 300
            while reader.execute(newest).fetchone() != wanted:
                if setu.poll() is not None or time.monotonic() > deadline:
                    sys.exit("setu did not catch up")
                time.sleep(0.02)

        try:
            await_target()  # so that start-up is not counted as lag
            paced = [*load, f"--rate={rate}", f"--time={seconds}"]
            # Waiting for the disk at each commit would keep a small machine below the rate.
            hurried = {"PGOPTIONS": "-c synchronous_commit=off"}
            with subprocess.Popen(paced, stdout=subprocess.DEVNULL, env=hurried) as writers:
                began = time.monotonic()
                while writers.poll() is None:
                    [(lag,)] = reader.execute(age)
                    lags.append(min(lag, time.monotonic() - began))
                    time.sleep(0.05)
            await_target()
        finally:
            setu.send_signal(signal.SIGTERM)
    if writers.returncode:
        sys.exit("pgbench failed")
    pair.check(*_TABLES)
    [count] = _row(pair.source, "SELECT count(*) FROM pgbench_history")
    return {
        "transactions_a_second": count / seconds,
        "median_lag": median(lags),
        "p99_lag": quantiles(lags, n=100, method="inclusive")[-1],
        "worst_lag": max(lags),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changes", description=__doc__)
    add = parser.add_argument
    add("--changes", type=int, default=1_000_000, help="the backlog, in transactions of 100")
    add("--rounds", type=int, default=3, help="how many backlogs")
    add("--rate", type=int, default=1000, help="pgbench's transactions a second")
    add("--seconds", type=int, default=60, help="how long pgbench runs")
    add("--output", type=Path, default=Path("build/benchmark-changes.json"))
    options = parser.parse_args()
    changes, rounds = options.changes // _CHANGES_EACH * _CHANGES_EACH, []
    with postgres.serve(durable=True) as server:
        for _ in range(options.rounds):
            with _pair(server.url) as pair:
                rounds.append(drain(pair, changes))
        ours, floor, megabytes = (median(each[name] for each in rounds) for name in rounds[0])
        print(
            f"{changes:,} changes: Setu applies them in {ours:.2f} s and {megabytes:.0f} MB, "
            f"pg_recvlogical reads them in {floor:.2f} s; ratio {ours / floor:.2f}",
            flush=True,
        )
        with _pair(server.url) as pair:
            lag = follow(pair, options.rate, options.seconds)
    print(
        "{transactions_a_second:.0f} transactions a second: median lag {median_lag:.2f} s, "
        "99th percentile {p99_lag:.2f} s, worst {worst_lag:.2f} s".format(**lag)
    )
    saved = {"version": 1, "cores": os.cpu_count(), "changes": changes}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(saved | {"drain": rounds, "follow": lag}, indent=2))


if __name__ == "__main__":
    main()
