"""A job that sets rows aside has finished, but has not succeeded."""

from datetime import UTC, datetime, timedelta

import pytest

from setu_server.scheduler.ticks import fire, sync


@pytest.fixture(autouse=True)
def _strict(workspace, sql):
    sql("in.db", "CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    sql("out.db", "CREATE TABLE t (id INTEGER PRIMARY KEY CHECK (id <> 2))")


def test_it_is_not_retried_and_neither_trips_a_breaker_nor_fires_a_follower(
    workspace, save, work, cli
):
    schedule = {"every": "1h", "breaker": 1}
    save(source="sqlite:///in.db", defaults={"mode": "upsert"}, schedule=schedule)
    save("next", schedule={"after": "p"})
    sync(workspace)
    later = datetime.now(UTC) + timedelta(minutes=61)
    fire(workspace, later)
    job = work()
    assert (job.status, job.attempts, job.error[:18]) == ("partial", 1, "1 row is set aside")
    assert fire(workspace, later, watching=True) == []
    assert [each["id"] for each in cli("jobs list --status partial --json")["jobs"]] == [job.id]
    assert {each["status"] for each in cli("schedules --json")["schedules"]} == {"active"}
    assert "this one is partial" in cli(f"jobs resume {job.id}", 2)


def test_a_backfill_stays_partial_until_its_rejects_are_met(save, cli, sql):
    save(source="sqlite:///in.db", defaults={"cursor": "id"})
    backfill = "backfill p --from 1 --to 5 --window 2 --json"
    assert [cli(backfill, 3)["rows_written"] for _ in range(2)] == [2, 0]
    cli("rejects discard p")
    assert cli(backfill)["rows_written"] == 0


def test_a_queued_backfill_does_every_window_and_ends_partial(save, cli, sql, work):
    save(source="sqlite:///in.db", defaults={"cursor": "id"})
    cli("backfill p --from 1 --to 5 --window 2 --queue")
    assert (work().status, sql("out.db", "SELECT id FROM t")) == ("partial", [(1,), (3,)])
