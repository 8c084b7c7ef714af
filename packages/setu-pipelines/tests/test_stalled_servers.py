"""A run says what it waits for, a signal ends the wait, and no statement outlives the run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import psycopg
import pytest

from testbed import mysql

pytestmark = pytest.mark.slow

IMPATIENT = """
import contextlib
with contextlib.suppress(ImportError):
    from setu.execute import watchdog
    watchdog.QUIET_SECONDS = 1
from setu_pipelines.cli import main
main()
"""
BUSY = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
)
NAP = "CREATE FUNCTION nap() RETURNS bool LANGUAGE sql AS 'SELECT pg_sleep(600) IS NOT NULL'"


def until(look):
    deadline = time.monotonic() + 40
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@contextmanager
def copying(folder, *arguments):
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-c", IMPATIENT, "copy", *arguments], stderr=log
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["source", "destination"])
def stalling(request, postgres_url, items, sql):
    """The side that a slow function holds up, and the arguments of that copy."""
    if request.param == "source":
        sql(postgres_url, NAP, "CREATE VIEW t AS SELECT nap()")
        return "source", [postgres_url, "sqlite:///out.db", "--stream=t"]
    sql(postgres_url, NAP, "CREATE TABLE items (id int CHECK (nap()), amount int, version int)")
    return "destination", ["sqlite:///in.db", postgres_url]


@pytest.mark.skipif("SETU_TEST_POSTGRES_URL" in os.environ, reason="it signals a backend")
def test_a_frozen_backend_is_named_and_sigterm_ends_the_run(stalling, postgres_url, sql, folder):
    side, arguments = stalling
    with copying(folder, *arguments) as process:
        [(backend,)] = until(lambda: sql(postgres_url, BUSY))
        os.kill(backend, signal.SIGSTOP)
        try:
            until(lambda: f"waiting for the {side}" in (folder / "log").read_text())
            process.terminate()
            assert process.wait(40) == 130
        finally:
            os.kill(backend, signal.SIGCONT)
    assert "give the same command again" in (folder / "log").read_text()


def test_a_killed_run_leaves_no_statement_running(stalling, postgres_url, sql, folder):
    with copying(folder, *stalling[1]):
        until(lambda: sql(postgres_url, BUSY))
    assert until(lambda: not sql(postgres_url, BUSY))


def test_sigterm_ends_a_wait_for_a_postgres_lock(postgres_url, items, sql, folder, cli):
    cli(f"copy sqlite:///in.db {postgres_url}")
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'items'::regclass"
    with psycopg.connect(postgres_url) as holder:
        holder.execute("LOCK TABLE items")
        with copying(folder, "sqlite:///in.db", postgres_url, "--mode=merge") as process:
            until(lambda: sql(postgres_url, waiting))
            until(lambda: "waiting for the destination" in (folder / "log").read_text())
            process.terminate()
            assert process.wait(40) == 130
        assert until(lambda: not sql(postgres_url, waiting))


def test_sigterm_ends_a_statement_in_mysql(mysql_url, items, folder):
    with closing(mysql.connect(mysql_url)) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE items (id bigint, amount bigint, version bigint)")
        cursor.execute(
            "CREATE TRIGGER slow BEFORE INSERT ON items FOR EACH ROW"
            " SET @x = BENCHMARK(100000000000, 1)"
        )
        busy = (
            "SELECT 1 FROM information_schema.processlist"
            " WHERE db = DATABASE() AND command = 'Query' AND time > 0 AND id <> CONNECTION_ID()"
        )
        with copying(folder, "sqlite:///in.db", mysql_url) as process:
            until(lambda: cursor.execute(busy))
            process.terminate()
            assert process.wait(40) == 130
        assert until(lambda: not cursor.execute(busy))
