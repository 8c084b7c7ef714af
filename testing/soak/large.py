"""A large Postgres copy with default options, killed twice and finished by the same command."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

import psycopg

from soak.command import Attempt, SoakError
from testbed import postgres

MODES = ("append", "overwrite", "upsert")
# The target and whatever staging table Setu keeps beside it.
_ROW_TABLES = """
    SELECT attrelid::regclass::text FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE attname = 'note' AND relkind = 'r' AND relpersistence <> 't'
"""


def killed_twice(rows: int, random: Random) -> Iterator[str]:
    """A line of findings for each mode."""
    with postgres.serve() as server, postgres.database(server.url) as source:
        with psycopg.connect(source, autocommit=True) as connection:
            connection.execute(
                "CREATE TABLE items AS SELECT id::bigint, repeat(md5(id::text), 4) AS note,"
                " (id / 100.0)::numeric(12,2) AS price,"
                " timestamp '2020-01-01' + id * interval '1 s' AS changed_at"
                f" FROM generate_series(1, {rows}) AS id"
            )
            connection.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
            connection.execute("VACUUM ANALYZE items")
        expected = _fingerprint(source)
        for mode in MODES:
            with postgres.database(server.url) as target, tempfile.TemporaryDirectory() as folder:
                command = ["copy", source, target, "--stream", "items", "--mode", mode]
                first = _kill_after_a_commit(command, Path(folder), target, 0, random)
                second = _kill_after_a_commit(command, Path(folder), target, first, random)
                with Attempt(command, Path(folder)) as attempt:
                    read = attempt.report()["rows_read"]
                finding = f"{mode}: killed at {first:,} and {second:,} rows, then read {read:,}"
                if _fingerprint(target) != expected:
                    raise SoakError(f"{finding}; the copy differs from its source")
                if read != rows - second:
                    raise SoakError(f"{finding}, but {rows - second:,} were left")
                yield f"{finding}; the copy equals its source"


def _kill_after_a_commit(
    command: list[str], folder: Path, target: str, committed: int, random: Random
) -> int:
    with Attempt(command, folder) as attempt:
        attempt.run_until(lambda: _committed_rows(target) > committed, poll_seconds=0.3)
        attempt.run_for(random.uniform(0, 0.5))
        if not attempt.kill():
            attempt.report()
            raise SoakError("the copy ended before it could be killed; give more rows")
    with psycopg.connect(target, autocommit=True) as connection:
        # A commit sent just before the kill may still be landing.
        connection.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    return _committed_rows(target)


def _committed_rows(url: str) -> int:
    with psycopg.connect(url, autocommit=True) as connection:
        tables = [name for (name,) in connection.execute(_ROW_TABLES)]
        counts = (connection.execute(f"SELECT count(*) FROM {name}") for name in tables)
        return sum(count for result in counts for (count,) in result)


def _fingerprint(url: str) -> object:
    with psycopg.connect(url) as connection:
        query = "SELECT count(*), sum(hashtextextended(items::text, 0)) FROM items"
        return connection.execute(query).fetchone()
