from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import setu
from setu_pipelines.store import timestamp
from setu_pipelines.store.tables import pipelines
from setu_server.scheduler import settings, triggers
from setu_server.scheduler.schedules import get_schedule
from setu_server.scheduler.ticks import fire, sync
from setu_server.store.audit import Actor
from setu_server.store.tables import jobs
from setu_server.worker import leases, queue
from setu_server.worker.outcomes import Outcome

START = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


@pytest.fixture
def scheduled(workspace, save):
    def saving(at=START, **schedule):
        save(schedule=schedule)
        workspace.database.change(pipelines.update().values(saved_at=timestamp(at)))
        sync(workspace)

    return saving


@pytest.fixture
def ticks(workspace):
    """The ticks that fire at a moment. Their jobs are taken as done."""

    def firing(now, watching=False):
        fired = fire(workspace, now, watching=watching)
        workspace.database.change(jobs.update().values(status="succeeded"))
        return [job.due_at[5:16] for job in fired]

    return firing


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # 02:30 does not come on 31 March, so it fires as the clocks jump.
        ("30 2 * * *", "2030-03-30T00:00Z", ["03-30T01:30", "03-31T01:00", "04-01T00:30"]),
        # It comes twice on 27 October, and fires once.
        ("30 2 * * *", "2030-10-26T00:00Z", ["10-26T00:30", "10-27T00:30", "10-28T01:30"]),
        ("0 * * * *", "2030-10-26T23:30Z", ["10-27T00:00", "10-27T01:00", "10-27T02:00"]),
        ("0 * * * *", "2030-03-30T23:30Z", ["03-31T00:00", "03-31T01:00", "03-31T02:00"]),
        ("30 2 * * *", "2030-10-27T01:10Z", ["10-28T01:30", "10-29T01:30", "10-30T01:30"]),
    ],
)
def test_cron_keeps_to_the_wall_clock_through_daylight_saving(
    workspace, scheduled, ticks, cron, start, expected
):
    scheduled(datetime.fromisoformat(start), cron=cron, timezone="europe/berlin")
    fired = []
    for _ in expected:
        due = datetime.fromisoformat(get_schedule(workspace, "p").next_at)
        assert ticks(due - timedelta(seconds=1)) == []
        fired += ticks(due)
    assert fired == expected


@pytest.mark.parametrize("when", [{"cron": "*/10 * * * *"}, {"every": "10m"}])
@pytest.mark.parametrize(("missed", "expected"), [("once", ["01-01T01:00"]), ("skip", [])])
def test_missed_ticks_run_once_or_not_at_all(scheduled, ticks, when, missed, expected):
    scheduled(**when, missed=missed)
    assert ticks(START + 65 * MINUTE) == expected
    assert ticks(START + 66 * MINUTE) == []
    assert ticks(START + 100.5 * MINUTE) == ["01-01T01:40"]


@pytest.mark.parametrize(("overlap", "waiting"), [("wait", 1), ("skip", 0)])
def test_at_most_one_run_waits_behind_a_running_one(workspace, scheduled, overlap, waiting):
    scheduled(cron="* * * * *", overlap=overlap)
    fire(workspace, START + MINUTE)
    assert leases.claim(workspace.database, "w")
    assert sum(len(fire(workspace, START + n * MINUTE)) for n in (2, 3, 4)) == waiting
    assert get_schedule(workspace, "p").skipped == 3 - waiting
    assert leases.claim(workspace.database, "w") is None


@pytest.mark.parametrize("workspace", ["sqlite", "postgres"], indirect=True)
def test_racing_schedulers_fire_each_tick_once(workspace, scheduled):
    scheduled(cron="* * * * *")
    with ThreadPoolExecutor(4) as pool:
        for minute in range(1, 6):
            fired = pool.map(fire, [workspace] * 4, [START + minute * MINUTE] * 4)
            assert sum(map(len, fired)) == 1
            workspace.database.change(jobs.update().values(status="succeeded"))
    assert get_schedule(workspace, "p").skipped == 0


def test_edits_pauses_and_removal_take_effect(workspace, scheduled, save, ticks, cli):
    scheduled(cron="@hourly")
    save(schedule={"cron": "@hourly"}, description="the same trigger")
    assert get_schedule(workspace, "p").next_at.startswith("2030-01-01T01:00")
    scheduled(every="5m")
    cli("schedules pause p --reason migration")
    assert ticks(START + 5 * MINUTE) == []
    cli("schedules resume p")
    assert ticks(START + 5 * MINUTE) == ["01-01T00:05"]
    save(schedule={"every": "5m"}, enabled=False)
    assert ticks(START + 10 * MINUTE) == []
    assert cli("schedules --json")["schedules"][0]["status"] == "disabled"
    cli("pipelines remove p --reason done")
    assert "no schedules" in cli("schedules list")
    assert [(e["action"], e["reason"]) for e in cli("audit p --json")["entries"]] == [
        ("pipeline.remove", "done"),
        ("schedule.resume", ""),
        ("schedule.pause", "migration"),
    ]


def test_the_breaker_stops_a_failing_schedule_until_it_is_reset(workspace, scheduled, cli):
    scheduled(cron="* * * * *", breaker=2)
    for minute, status in enumerate(["failed", "succeeded", "failed", "failed"], 1):
        assert fire(workspace, START + minute * MINUTE)
        leases.finish_attempt(workspace, leases.claim(workspace.database, "w"), Outcome(status))
    assert get_schedule(workspace, "p").status == "tripped"
    assert fire(workspace, START + 5 * MINUTE) == []
    assert "active" in cli("schedules reset p --reason mended")
    assert len(fire(workspace, START + 6 * MINUTE)) == 1
    assert [e["action"] for e in cli("audit --json")["entries"]] == [
        "breaker.reset",
        "breaker.trip",
    ]


@pytest.fixture
def looks(workspace, ticks):
    """Each call is a later look by the triggers that watch; it counts what fires."""
    moments = (datetime.now(UTC) + n * MINUTE for n in range(1, 100))
    return lambda: sync(workspace) or len(ticks(next(moments), watching=True))


def test_a_pipeline_fires_once_all_before_it_have_succeeded(workspace, save, work, looks):
    save("a", prefix="a")
    save("b", prefix="b")
    save(schedule={"after": ["a", "b"]})
    fired = []
    for name in "a", "a", "b", "b", "a":
        queue.enqueue(workspace, name, Actor("me"))
        assert work().status == "succeeded"
        fired.append(looks() + looks())
    assert fired == [0, 0, 1, 0, 1]


def test_a_file_fires_once_it_has_stopped_changing(save, looks):
    Path("drop").mkdir()
    save(schedule={"files": "drop"})
    assert looks() + looks() == 0
    Path("drop/a.csv").write_text("id\n")
    assert looks() == 0
    Path("drop/a.csv").write_text("id\n1\n")
    assert [looks(), looks(), looks()] == [0, 1, 0]
    Path("drop/a.csv").unlink()
    assert looks() + looks() == 0


def test_a_watched_folder_is_taken_literally(save, looks):
    for name in "in1", "in[1]":
        Path(name).mkdir()
    save(schedule={"files": "in[1]/"})
    for name, expected in ("in1", 0), ("in[1]", 1):
        Path(name, "a.csv").write_text("id\n1\n")
        assert looks() + looks() + looks() == expected


def test_a_file_in_a_bucket_fires(save, looks, s3_bucket):
    save(schedule={"files": f"{s3_bucket.url}/drop/*.csv"})
    for name, expected in ("a.txt", 0), ("a.csv", 1):
        with s3_bucket.filesystem().open_output_stream(f"{s3_bucket.name}/drop/{name}") as file:
            file.write(b"id\n1\n")
        assert looks() + looks() + looks() == expected


def test_a_plugin_adds_a_trigger(workspace, save, looks, monkeypatch):
    class Flag(triggers.Trigger):
        key = "flag"
        flag: str

        def look(self, look):
            value = Path(self.flag).read_text()
            return triggers.Seen(look.now, look.now if value != look.memory else None, value)

        def describe(self):
            return self.flag

    kinds = settings.trigger_kinds() | {"flag": Flag}
    monkeypatch.setattr(settings, "trigger_kinds", lambda: kinds)
    monkeypatch.setattr("setu_server.scheduler.ticks.trigger_kinds", lambda: kinds)
    monkeypatch.setattr(settings, "Schedule", settings.schedule_model())
    save(schedule={"flag": "up"})
    assert looks() == 0
    assert "FileNotFoundError" in get_schedule(workspace, "p").error
    Path("up").write_text("1")
    assert [looks(), looks()] == [1, 0]
    assert get_schedule(workspace, "p").status == "active"


def test_a_wrong_schedule_is_refused_on_saving(save):
    for schedule, message in [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "* * * * *", "timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"cron": "* * * * *", "timezone": "CEST"}, "as in Europe/Berlin"),
        ({"cron": "* * * * *", "timezone": "Europe"}, "no time zone"),
        ({"cron": "* * * * *", "every": "5m"}, "exactly one"),
        ({}, "exactly one"),
        ({"every": "5m", "timezone": "UTC"}, "timezone does not go with every"),
        ({"every": 5}, "with its unit"),
        ({"every": "0s"}, "at least 1s"),
        ({"every": "5m", "params": {"x": "1"}}, "no parameter is named 'x'"),
        ({"after": "nobody"}, "no saved pipeline is named 'nobody'"),
        ({"after": "p"}, "cycle"),
        ({"files": "ftp://host/x"}, "give a path"),
    ]:
        with pytest.raises(setu.ConfigError, match=message) as caught:
            save(schedule=schedule)
        assert len(caught.value.args) == 1


def test_a_longer_cycle_is_refused(save):
    save("a")
    save("b", schedule={"after": "a"})
    save("c", schedule={"after": "b"})
    with pytest.raises(setu.ConfigError, match="a after c after b after a"):
        save("a", schedule={"after": "c"})
