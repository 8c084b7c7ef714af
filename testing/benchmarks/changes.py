"""Change capture from Postgres: draining a backlog, and lag under a steady load."""

import argparse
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
from typing import Any

import psycopg

from benchmarks import results
from benchmarks.results import Result
from benchmarks.timing import environment, program, timed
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
    home: Path

    @property
    def capture(self) -> list[str]:
        return [program(), "copy", self.source, self.target, "--cdc"]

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
        yield Pair(source, target, Path(home))


def drain(pair: Pair, changes: int, setu: Result, floor: Result) -> None:
    """pg_recvlogical reads a copy of Setu's slot, through the same plugin and publication."""
    columns = "id bigint PRIMARY KEY, customer int, amount numeric(12,2), at timestamptz, note text"
    _row(pair.source, f"CREATE TABLE orders ({columns})")
    timed(pair.capture, pair.home)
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
    reading += [f"--endpos={end}", f"--file={os.devnull}"]
    for result, command in (floor, reading), (setu, pair.capture):
        seconds, megabytes = timed(command, pair.home)
        result.seconds.append(seconds)
        result.megabytes.append(megabytes)
    pair.check("orders")


def follow(pair: Pair, rate: int, seconds: int) -> Result:
    """Lag is the age of the newest transaction that a query of the target can see."""
    pgbench, newest = _program("pgbench"), "SELECT max(mtime) FROM pgbench_history"
    subprocess.run([pgbench, "-i", "--scale=4", pair.source], check=True, capture_output=True)
    _row(pair.source, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    timed(pair.capture, pair.home)
    _row(pair.target, "CREATE INDEX ON pgbench_history (mtime)")
    load = [pgbench, "--no-vacuum", "--protocol=prepared", "--client=4", pair.source]
    subprocess.run([*load, "--transactions=1"], check=True, capture_output=True)
    age, lags = f"SELECT extract(epoch FROM localtimestamp - ({newest}))::float8", []
    with (
        subprocess.Popen([*pair.capture, "--follow"], env=environment(pair.home), stdout=2) as setu,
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
    return Result("lag", "setu", round(count / seconds), lags)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changes", description=__doc__)
    add = parser.add_argument
    add("--changes", type=int, default=1_000_000, help="the backlog, in transactions of 100")
    add("--rounds", type=int, default=3, help="how many backlogs")
    add("--rate", type=int, default=1000, help="pgbench's transactions a second")
    add("--seconds", type=int, default=60, help="how long pgbench runs")
    add("--output", type=Path, default=results.FOLDER)
    options = parser.parse_args()
    changes = options.changes // _CHANGES_EACH * _CHANGES_EACH
    backlog = [Result("backlog", tool, changes) for tool in ("setu", "floor")]
    with postgres.serve(durable=True) as server:
        for _ in range(options.rounds):
            with _pair(server.url) as pair:
                drain(pair, changes, *backlog)
            results.save("changes", backlog, options.output)
        with _pair(server.url) as pair:
            lag = follow(pair, options.rate, options.seconds)
    saved = results.save("changes", [lag], options.output)
    print(results.tables(saved, {"backlog": "A backlog of changes"}))
    print(results.lags({"Postgres": lag}))


if __name__ == "__main__":
    main()
