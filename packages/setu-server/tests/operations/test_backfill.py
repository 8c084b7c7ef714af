import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import setu
from setu_pipelines import RunRequest, build, run_pipeline
from setu_pipelines.host import saved_definition
from setu_server.worker.backfill.ranges import CursorRange
from setu_server.worker.backfill.runs import run_backfill


@pytest.fixture
def days(save, sql, postgres_url, monkeypatch):
    """Row n is from n January. The live run has copied all ten, and the target has lost them."""
    monkeypatch.setenv("SHOP", postgres_url)
    sql(
        postgres_url,
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, day date)",
        "INSERT INTO t SELECT n, '2023-12-31Z'::timestamptz + n * interval '1 day', "
        "'2023-12-31'::date + n FROM generate_series(1, 10) n",
    )
    return lambda **settings: save(source="${SHOP}", defaults=settings)


@pytest.mark.parametrize(
    ("cursor", "span"),
    [
        ("at", "--from 2024-01-02 --to 2024-01-07T01:00+01:00 --window 2d"),
        ("day", "--from 2024-01-02 --to 2024-01-07 --window 2d"),
        ("id", "--from 2 --to 7 --window 2"),
    ],
)
def test_a_backfill_copies_its_range_and_leaves_the_watermark(days, cli, sql, cursor, span):
    days(cursor=cursor)
    cli("run p")
    sql("out.db", "DELETE FROM t WHERE id < 7")
    before = cli("state show p --json"), cli("state show --json")
    done = cli(f"backfill p {span} --json")
    assert done == {"windows": 3, "done": 3, "done_before": 0, "rows_written": 5}
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(n,) for n in range(2, 11)]
    assert (cli("state show p --json"), cli("state show --json")) == before
    assert cli("run p --json")["rows_written"] == 0


def test_a_stopped_backfill_resumes_without_repeating_rows(workspace, days, cli, sql):
    days(cursor="id", mode="append")
    cli("state set p --watermark 10")
    request = RunRequest(cancel=threading.Event())
    pipeline = build(workspace, saved_definition(workspace, "p"))
    for _ in run_backfill(workspace, pipeline, CursorRange("1", "10", "3"), request):
        request.cancel.set()
    done = cli("backfill p --from 1 --to 10 --window 3 --json")
    assert (done["done_before"], done["rows_written"]) == (1, 6)
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(n,) for n in range(1, 10)]


def test_a_queued_backfill_reports_its_windows(days, cli, sql, work):
    days(cursor="id")
    cli("backfill p --from 1 --to 5 --window 2 --queue")
    assert work().status == "succeeded"
    assert "succeeded (2 of 2 windows)" in cli("jobs list")
    assert sql("out.db", "SELECT count(*) FROM t") == [(4,)]


def test_a_wrong_backfill_is_refused(days, cli):
    days(cursor="day")
    for span, message in [
        ("--from 2024-02-01 --to 2024-01-01 --window 1d", "after the start"),
        ("--from 01/02/2024 --to 2024-03-01 --window 1d", "such as 2024-01-31"),
        ("--from 1 --to 2024-01-01 --window 1d", "both as numbers"),
        ("--from 2024-01-01 --to 2024-02-01 --window 7", "a time such as 1d"),
        ("--from 2024-01-01 --to 2025-01-01 --window 1s", "widen the window"),
        ("--from 1 --to 5 --window 1", "whole days"),
    ]:
        assert message in cli(f"backfill p {span}", 2)
    for settings, message in (
        ({}, "no stream with a cursor"),
        ({"cursor": "id", "mode": "overwrite"}, "cannot write in mode"),
    ):
        days(**settings)
        assert message in cli("backfill p --from 1 --to 5 --window 1", 2)


def test_a_backfill_is_the_same_one_however_its_url_is_spelled(
    days, cli, sql, postgres_url, monkeypatch
):
    days(cursor="id", mode="append")
    cli("state set p --watermark 10")
    cli("backfill p --from 1 --to 5 --window 2")
    monkeypatch.setenv("SHOP", postgres_url + "?&"["?" in postgres_url] + "connect_timeout=9")
    assert cli("backfill p --from 1 --to 5 --window 2 --json")["done_before"] == 2
    assert sql("out.db", "SELECT count(*) FROM t") == [(4,)]


def test_a_backfill_refuses_another_mask_key_than_the_live_runs(days, cli, sql, monkeypatch):
    days(cursor="id", steps=[{"mask": {"columns": {"day": "hash"}}}])
    monkeypatch.setenv("SETU_MASK_KEY", "one")
    cli("run p")
    before = sql("out.db", "SELECT * FROM t")
    monkeypatch.setenv("SETU_MASK_KEY", "another")
    assert "mask key changed" in cli("backfill p --from 1 --to 5 --window 2", 2)
    assert sql("out.db", "SELECT * FROM t") == before


def test_a_window_leaves_a_newer_row_of_a_run_that_is_under_way(workspace, days, sql):
    def live(event):
        if isinstance(event, setu.Committed) and event.state.status == "finished":
            sql("out.db", "UPDATE t SET at = '2030-01-01 00:00:00+00:00', day = NULL WHERE id = 2")
            list(run_backfill(workspace, pipeline, span, RunRequest()))

    days(cursor="at")
    pipeline = build(workspace, saved_definition(workspace, "p"))
    span = CursorRange("2024-01-01", "2024-01-05", "9d")
    run_pipeline(workspace, pipeline, RunRequest(observe=live))
    assert sql("out.db", "SELECT id FROM t WHERE day IS NULL") == [(2,)]


def test_a_run_waits_for_a_window_which_then_replaces_any_row(workspace, days, cli, sql, until):
    def window(event):
        if isinstance(event, setu.Started):
            pool.submit(run_pipeline, workspace, pipeline, RunRequest(observe=heard.append))
            until(lambda: any("waiting for a backfill" in str(each) for each in heard), 20)

    days(cursor="at")
    cli("run p")
    sql("out.db", "UPDATE t SET at = '2030-01-01 00:00:00+00:00', day = NULL WHERE id = 2")
    pipeline, heard = build(workspace, saved_definition(workspace, "p")), []
    span = CursorRange("2024-01-01", "2024-01-05", "9d")
    with ThreadPoolExecutor(1) as pool:
        list(run_backfill(workspace, pipeline, span, RunRequest(observe=window)))
    assert any(isinstance(each, setu.Committed) for each in heard)
    assert sql("out.db", "SELECT id FROM t WHERE day IS NULL") == []


@pytest.mark.parametrize(
    ("cursor", "span", "beyond"),
    [
        ("id", "--from 2 --to 7 --window 2", "--from 2 --to 20 --window 9"),
        (
            "at",
            "--from 2024-01-02 --to 2024-01-07 --window 2d",
            "--from 2024-01-02 --to 2024-02-01 --window 9d",
        ),
    ],
)
def test_a_backfill_appends_no_row_twice_unless_told_to(days, cli, sql, cursor, span, beyond):
    days(cursor=cursor, mode="append")
    sql("out.db", "CREATE TABLE t (id INTEGER, at TEXT, day TEXT)")
    cli("run p")
    assert "already has rows in this range" in cli(f"backfill p {span}", 2)
    sql("out.db", "DELETE FROM t WHERE id BETWEEN 2 AND 6")
    assert "the live run will append" in cli(f"backfill p {beyond}", 2)
    cli(f"backfill p {span}")
    assert sql("out.db", "SELECT count(*), count(DISTINCT id) FROM t") == [(10, 10)]
    assert cli(f"backfill p {span} --run-id again --allow-repeats --json")["rows_written"] == 5


def test_an_append_backfill_ends_where_the_first_run_will_begin(days, cli, sql):
    days(cursor="id", mode="append")
    assert "has no watermark yet" in cli("backfill p --from 1 --to 5 --window 2", 2)
    cli("state set p --watermark 5")
    assert "the live run will append" in cli("backfill p --from 1 --to 6 --window 2", 2)
    cli("backfill p --from 1 --to 5 --window 2")
    cli("run p")
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(n,) for n in range(1, 11)]


def test_an_append_backfill_leaves_late_rows_in_the_lookback_to_the_live_run(
    days, cli, sql, postgres_url
):
    days(cursor="id", mode="append", lookback=3)
    sql(postgres_url, "DELETE FROM t WHERE id = 8")
    cli("run p")
    sql(postgres_url, "INSERT INTO t (id) VALUES (8)")
    assert "the live run will append" in cli("backfill p --from 8 --to 9 --window 1", 2)
    cli("run p")
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(n,) for n in range(1, 11)]


def test_a_backfill_does_not_count_on_windows_whose_rows_are_gone(days, cli, sql):
    days(cursor="id")
    cli("backfill p --from 1 --to 5 --window 2")
    sql("out.db", "DELETE FROM t")
    assert "gone from the target" in cli("backfill p --from 1 --to 5 --window 2", 2)
    assert cli("backfill p --from 1 --to 5 --window 2 --run-id new --json")["rows_written"] == 4
