"""A cursor's source must go on from what was read, and rows behind the watermark must arrive."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

import setu

T0 = datetime(2020, 1, 1, tzinfo=UTC)
SHAPES = [("append", ()), ("append", ("id",)), ("upsert", ("id",))]


def numbered(ids, word="old"):
    return [{"id": n, "word": f"{word} {n}"} for n in ids]


def landed(world):
    return sorted(world.sink.tables["t"], key=lambda row: row["id"])


@pytest.fixture(params=SHAPES, ids=str)
def sync(request, world):
    """Give the source these rows, run, and return how many were written."""
    mode, key = request.param
    schema = setu.from_rows(numbered([1])).schema

    def run(rows, generation=None, **options):
        declared = setu.from_rows(rows).schema if rows else schema
        made = {"generation": generation} if generation else {}
        world.source.put("t", rows, schema=declared, key=key, **made)
        return world.copy(**{"mode": mode, "cursor": "id", "batch_rows": 10} | options).rows_written

    run.mode, run.key = mode, key
    return run


@pytest.fixture
def short_reach(monkeypatch):
    """Twenty rows below the watermark are checked, so that a hundred make a large table."""
    monkeypatch.setattr("setu.incremental.digests._RECENT_ROWS", 20)


@pytest.mark.parametrize("word", ["old", "new"])
@pytest.mark.parametrize("emptied", [False, True])
def test_a_source_refilled_below_its_watermark_stops_the_run(world, sync, word, emptied):
    sync(numbered(range(1, 101)))
    if emptied:
        sync([])
    for _ in range(2):
        with pytest.raises(setu.ConfigError, match="id 100.*--full-refresh.*setu state set"):
            sync(numbered(range(1, 31), word))
    assert landed(world) == numbered(range(1, 101))
    assert sync(numbered(range(1, 31), word), full_refresh=True) == 30
    assert sync(numbered(range(1, 32), word)) == 1


def test_a_large_source_refilled_below_its_watermark_stops_the_run(world, sync, short_reach):
    sync(numbered(range(1, 101)))
    with pytest.raises(setu.ConfigError, match="ends below its watermark"):
        sync(numbered(range(1, 31), "new"))


@pytest.mark.parametrize(("watermark", "written"), [("100", [101]), ("31", [31, 101])])
def test_setting_the_watermark_accepts_the_source_as_it_is(world, sync, watermark, written):
    sync(numbered(range(1, 101)))
    world.source.put("t", numbered(range(1, 32), "new"), key=sync.key)
    setu.set_watermark(*world.ends(), setu.Options(cursor="id", mode=sync.mode), None, watermark)
    for more in [], [], [101]:
        sync(numbered([*range(1, 32), *more], "new"))
    assert [row["id"] for row in landed(world) if "new" in row["word"]] == written


def test_a_source_refilled_past_its_watermark_is_read_again_or_stops(world, sync, short_reach):
    sync(numbered(range(1, 101)))
    if sync.mode == "upsert":
        sync(numbered(range(1, 151), "new"))
        assert landed(world) == numbered(range(1, 151), "new")
        assert sync(numbered(range(1, 151), "new")) == 0
    else:
        with pytest.raises(setu.ConfigError, match="not those that were read"):
            sync(numbered(range(1, 151), "new"))


def test_a_remade_table_whose_newest_rows_are_others_is_read_again_or_stops(world, sync):
    sync(numbered(range(1, 101)), "first")
    restored = numbered(range(1, 81)) + numbered(range(81, 111), "new")
    if sync.mode == "upsert":
        sync(restored, "second")
        assert landed(world) == restored
    else:
        with pytest.raises(setu.ConfigError, match="not those that were read"):
            sync(restored, "second")


def test_ordinary_deletes_and_updates_are_no_alarm(world, sync):
    rows = numbered(range(1, 101))
    sync(rows, "first")
    assert sync(rows[:-1], "rewritten") == 0
    assert sync(rows[50:-1], "rewritten") == 0
    updated = rows[50:90] + numbered(range(91, 100), "new")
    assert sync(updated, "rewritten") == (9 if sync.mode == "upsert" else 0)
    assert [sync([]), sync(numbered([101, 102])), sync(numbered([103]))] == [0, 2, 1]
    assert world.ids() == list(range(1, 104))


def test_a_column_that_differs_in_every_read_is_no_alarm(world):
    world.source.put("t", numbered(range(30)), key=("id",))
    reads, read = count(), world.source.read

    def stamped(request):
        world.source.tables["t"] = numbered(range(30), str(next(reads)))
        return read(request)

    world.source.read = stamped
    assert [world.copy(mode="append", cursor="id").rows_written for _ in range(2)] == [30, 0]


def test_a_lower_id_that_commits_late_arrives(world, sync):
    sync(numbered([2, 3, 5, 10**9]))
    assert [sync(numbered([2, 3, 5, 10**9, 4, 1])) for _ in range(2)] == [2, 0]
    assert world.ids() == [1, 2, 3, 4, 5, 10**9]


def test_a_late_tie_in_a_keyless_table_is_told_from_an_update(world):
    world.source.put("t", rows := numbered([1, 2, 3]))
    world.copy(cursor="id")
    rows[0] = {"id": 1, "word": "updated"}
    rows.insert(0, {"id": 2, "word": "late"})
    assert [world.copy(cursor="id").rows_written for _ in range(2)] == [1, 0]
    assert world.sink.tables["t"][3:] == [rows[0]]


def test_a_row_far_behind_the_watermark_arrives_or_stops_the_run(world, sync, short_reach):
    for top in 100, 103, 160:
        sync(numbered(range(2, top)))
    if sync.mode == "upsert":
        sync(numbered(range(1, 160)))
        assert world.ids() == list(range(1, 160))
    else:
        with pytest.raises(setu.ConfigError, match="appeared far below.*--full-refresh"):
            sync(numbered(range(1, 160)))


@pytest.mark.parametrize("columns", [["id"], ["id", "label"]], ids=["dropped", "renamed"])
def test_a_column_that_is_dropped_or_renamed_repeats_no_appended_row(world, columns):
    world.source.put("t", numbered(range(9)))
    world.copy(cursor="id")
    world.source.put("t", [dict.fromkeys(columns, n) for n in range(10)])
    assert [world.copy(cursor="id").rows_written for _ in range(2)] == [1, 0]


def test_a_row_that_changes_back_under_a_limit_arrives(world, steps):
    for word in "a", "b", "a":
        world.source.put("t", numbered([1], word), key=("id",))
        world.copy(cursor="id", steps=[steps.limit(5)])
    assert landed(world) == numbered([1], "a")


def test_random_late_rows_and_crashes_deliver_each_row_once(world, sync, short_reach):
    dice, rows, waiting = random.Random(3), [], []
    for turn in range(12):
        fresh = numbered(range(6 * turn, 6 * turn + 6))
        late = [row for row in fresh if dice.random() < 0.3]
        rows += waiting + [row for row in fresh if row not in late]
        waiting = late
        step = dice.choice(["before commit", "after commit", "after finalize"])
        world.fail(step, dice.randint(1, 2 + turn))
        try:
            sync(rows)
        except setu.FatalError:
            sync(rows)
        world.sink.at = lambda step: None
        assert landed(world) == sorted(rows, key=lambda row: row["id"])
    assert not [notice for notice in world.notices if "read again" in notice]


def test_a_time_cursor_that_commits_after_the_lookback_arrives(world):
    rows = [{"id": n, "at": T0 + timedelta(hours=n)} for n in (1, 3, 2)]
    for due in rows[:2], rows:
        world.source.put("t", due, key=("id",))
        world.copy(cursor="at", mode="append")
    assert world.ids() == [1, 2, 3]


def test_a_source_that_says_what_is_new_is_asked_for_nothing_older(world):
    world.source.cursor_candidates = lambda stream: []
    top = setu.from_rows([{"id": 24}])["id"][0]
    world.source.horizon = lambda *_: replace(setu.Horizon(top, top), exact=True)
    assert [world.copy(cursor="id").rows_written for _ in range(2)] == [25, 0]
    assert world.source.requests[-1].window.low == top
