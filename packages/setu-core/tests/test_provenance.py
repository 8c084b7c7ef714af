"""State is trusted only while target, source and steps are what it was made with."""

import json
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import setu

EVERY = list(range(25))


def crash(world, step="before commit", nth=3, **options):
    world.fail(step, nth)
    with pytest.raises(setu.FatalError, match="crash"):
        world.copy(**options)
    world.sink.at = lambda step: None


def connect(world, name="one", instance="", url="memory://here"):
    world.source.identify = lambda: setu.SystemId(name, instance)
    source, sink = type(world).ends(world)
    world.ends = lambda: (replace(source, config=type(source.config)(url=url)), sink)


def add(world, *ids):
    world.source.tables["t"] += [{"id": n, "word": f"w{n}"} for n in ids]


def move_back(world, by):
    """As if every run had begun and stopped that much earlier."""
    for entries in world.sink.entries.values():
        for name in (name for name in entries if name.startswith(("run", "part/"))):
            record = json.loads(entries[name])
            for field in record.keys() & {"started_at", "finished_at", "saved_at"}:
                if record[field]:
                    record[field] = (datetime.now(UTC) - by).isoformat()
            entries[name] = json.dumps(record).encode()


@pytest.mark.parametrize("options", [{}, {"mode": "upsert"}, {"mode": "merge"}, {"cursor": "id"}])
def test_a_run_whose_target_was_emptied_starts_again(world, options):
    crash(world, **options)
    world.sink.tables["t"].clear()
    assert (world.copy(**options).rows_written, world.ids()) == (25, EVERY)


def test_an_append_that_lost_some_rows_stops_and_a_refresh_mends_it(world):
    crash(world, mode="append")
    del world.sink.tables["t"][4:]
    world.sink.check_target = lambda target: "lacks its last rows"
    with pytest.raises(setu.ConfigError, match="lacks its last rows, and 8 rows .* --full-refresh"):
        world.copy(mode="append")
    assert world.ids() == [0, 1, 2, 3]
    world.copy(mode="append", full_refresh=True)
    assert world.ids() == EVERY


def test_a_run_whose_source_table_was_made_again_starts_again(world):
    world.source.put("t", world.source.tables["t"], key=("id",), generation="1")
    crash(world, mode="merge")
    world.source.put("t", [{"id": n, "word": "new"} for n in EVERY], key=("id",), generation="2")
    world.copy(mode="merge")
    assert {row["word"] for row in world.sink.tables["t"]} == {"new"}


def test_an_emptied_landing_table_is_said_once(world):
    world.copy(mode="append", cursor="id")
    world.sink.tables["t"].clear()
    add(world, 25)
    with pytest.raises(setu.ConfigError, match="emptied.*--full-refresh.*--landing-table"):
        world.copy(mode="append", cursor="id")
    world.copy(mode="append", cursor="id", landing_table=True)
    assert world.ids() == [25]
    world.sink.tables["t"].clear()
    add(world, 26)
    world.copy(mode="append", cursor="id")
    assert world.ids() == [26]


def test_a_cursor_does_not_append_to_rows_that_it_has_no_record_of(world):
    world.source.put("t", world.source.tables["t"])
    world.copy()
    with pytest.raises(setu.ConfigError, match="already has rows"):
        world.copy(cursor="id")
    assert world.ids() == EVERY


def test_state_under_a_spelled_url_is_found_under_any_other(world):
    world.copy(mode="append", cursor="id")
    for number, url in enumerate(["memory://user:hunter2@here", "memory://there", "memory://x"]):
        connect(world, url=url)
        add(world, 25 + number)
        assert world.copy(mode="append", cursor="id").rows_written == 1
    assert world.ids() == list(range(28))


@pytest.mark.parametrize("name", [None, "named"])
def test_another_server_behind_the_same_url_stops_a_cursor_until_it_is_accepted(world, name):
    options = {"mode": "append", "cursor": "id", "name": name}
    connect(world)
    world.copy(**options)
    connect(world, "two")
    add(world, 25)
    with pytest.raises(setu.ConfigError, match="not the server.*state set --watermark 24"):
        world.copy(**options)
    setu.set_watermark(*world.ends(), setu.Options(**options), None, "24")
    world.copy(**options)
    assert world.ids() == list(range(26))


def test_a_restart_is_no_alarm_and_a_clone_does_not_share_a_watermark(world):
    connect(world, instance="monday")
    world.copy(cursor="id")
    connect(world, instance="tuesday")
    assert world.copy(cursor="id").rows_written == 0
    connect(world, instance="clone", url="memory://elsewhere")
    world.source.tables["t"].insert(0, {"id": -(10**9), "word": "its own"})
    with pytest.raises(setu.ConfigError, match="is a clone.*--name"):
        world.copy(mode="append", cursor="id")
    world.copy(cursor="id")
    assert world.ids() == [-(10**9), *EVERY]


def test_changed_steps_read_everything_again_or_stop_an_append(world, steps):
    options = {"cursor": "id", "name": "p"}
    world.copy(**options, steps=[steps.keep(lambda row: row["id"] > 20)])
    with pytest.raises(setu.ConfigError, match="steps changed"):
        world.copy(**options, mode="append")
    world.copy(**options)
    assert world.ids() == EVERY


@pytest.mark.parametrize("options", [{"cursor": "id"}, {"mode": "upsert"}, {"mode": "append"}])
def test_a_new_mask_stops_until_a_refresh_has_finished(world, steps, options):
    world.copy(**options)
    masked = options | {"steps": [steps.mask("word")]}
    crash(world, **masked, full_refresh=True)
    with pytest.raises(setu.ConfigError, match="masks changed.*--full-refresh"):
        world.copy(**masked, restart=True)
    world.copy(**masked, full_refresh=True)
    assert {row["word"][0] for row in world.sink.tables["t"]} == {"W"}
    assert world.copy(**masked).status == "succeeded"


@pytest.mark.parametrize("step", ["before commit", "after finalize"])
def test_a_resumed_cursor_also_brings_what_came_since(world, step):
    crash(world, step, 1 if "finalize" in step else 3, mode="append", cursor="id")
    add(world, *range(25, 40))
    assert (world.copy(mode="append", cursor="id").resumed, world.ids()) == (True, list(range(40)))


@pytest.mark.parametrize(("step", "nth"), [("before commit", 3), ("after finalize", 1)])
def test_what_a_run_copied_long_ago_is_copied_again(world, step, nth):
    crash(world, step, nth, mode="merge")
    world.source.tables["t"][0]["word"] = "since"
    move_back(world, timedelta(days=1))
    world.copy(mode="merge")
    assert {"id": 0, "word": "since"} in world.sink.tables["t"]


def test_rows_set_aside_before_a_crash_make_the_resumed_run_partial(world):
    world.sink.refuses = lambda row: row["id"] == 1
    crash(world, "after finalize", 1)
    stats = world.copy()
    assert (stats.status, stats.rows_quarantined, stats.rows_set_aside) == ("partial", 0, 1)


def test_rejects_that_were_asked_for_leave_a_run_whole(world, steps):
    check = steps.keep(lambda row: row["id"] != 1, reject=True)
    assert world.copy(mode="overwrite", steps=[check]).status == "partial"
    assert world.copy(mode="overwrite", steps=[check], max_rejects=1).status == "succeeded"
    asked = replace(check, spec=replace(check.spec, category="validate"))
    assert world.copy(mode="overwrite", steps=[asked]).status == "succeeded"


@pytest.mark.parametrize("side", ["source", "destination"])
def test_a_long_wait_is_told_and_a_cancel_ends_it(world, monkeypatch, side):
    monkeypatch.setattr("setu.execute.watchdog.QUIET_SECONDS", 0.1)
    monkeypatch.setattr("setu.execute.watchdog.GRACE_SECONDS", 0.1)
    ended, plugin = threading.Event(), world.source if side == "source" else world.sink

    def stall(at):
        if at in (8, "before finalize"):
            assert ended.wait(30)
            raise OSError("the socket was shut")

    def observe(event):
        if isinstance(event, setu.Notice) and f"waiting for the {side}" in event.message:
            world.host.cancel.set()

    plugin.before_batch = plugin.at = stall
    plugin.interrupt, world.host = ended.set, replace(world.host, observe=observe)
    assert (world.copy().status, ended.is_set()) == ("cancelled", True)


def test_a_purge_keeps_the_record_of_masks(world, steps):
    world.copy(mode="upsert")
    assert setu.purge_state(world.ends()[1], datetime.now(UTC)) == 0
    with pytest.raises(setu.ConfigError, match="masks changed"):
        world.copy(mode="upsert", steps=[steps.mask("word")])


@pytest.mark.parametrize("first_filtered", [False, True])
def test_an_edited_filter_does_not_append_the_same_rows_again(world, steps, first_filtered):
    low, options = steps.keep(lambda row: row["id"] < 5), {"mode": "append", "cursor": "id"}
    world.copy(**options, steps=[low] * first_filtered)
    edited = options | {"steps": [low] * (not first_filtered)}
    with pytest.raises(setu.ConfigError, match="under another filter.*--full-refresh.*--name"):
        world.copy(**edited)
    with pytest.raises(setu.ConfigError, match="masks changed"):
        world.copy(cursor="id", steps=[*edited["steps"], steps.mask("word")])
    world.copy(**edited, full_refresh=True)
    assert world.ids() == (EVERY if first_filtered else EVERY[:5])


def test_a_resumed_refresh_of_a_cursor_reads_on_to_the_present(world):
    options = {"cursor": "id", "full_refresh": True}
    crash(world, "after finalize", 1, **options)
    add(world, 25)
    world.copy(**options)
    assert world.ids() == list(range(26))


def test_a_column_that_left_is_remembered_through_an_edited_filter(world, steps):
    world.copy(mode="upsert")
    world.source.put("t", [{"id": n} for n in EVERY], key=("id",))
    world.copy(mode="upsert", steps=[steps.keep(lambda row: row["id"] == 3)])
    assert world.sink.tables["t"][-1] == {"id": 3, "word": None}


def test_a_staged_load_starts_again_if_one_of_its_columns_is_no_longer_planned(world):
    crash(world, mode="overwrite")
    world.source.put("t", [{"id": n} for n in EVERY], key=("id",))
    assert world.copy(mode="overwrite").rows_written == 25


def test_an_edited_filter_is_noticed_before_the_first_run_has_finished(world, steps):
    crash(world, mode="append", cursor="id")
    with pytest.raises(setu.ConfigError, match="under another filter"):
        world.copy(mode="append", cursor="id", steps=[steps.keep(lambda row: True)])
