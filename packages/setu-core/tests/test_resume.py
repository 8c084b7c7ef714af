from dataclasses import replace
from datetime import UTC, datetime

import pytest

import setu

ALL = list(range(25))
STEPS = [("write", 3), ("before commit", 4), ("after commit", 4), ("after commit", 11)]
STEPS += [("before finalize", 1), ("after finalize", 1)]


def crash(world, step="after commit", nth=2, **options):
    world.fail(step, nth)
    with pytest.raises(setu.FatalError, match="crash") as raised:
        world.copy(**options)
    return raised.value.stats


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert", "merge"])
@pytest.mark.parametrize(("step", "nth"), STEPS)
def test_the_same_command_finishes_a_crashed_run(world, mode, step, nth):
    world.sink.refuses = lambda row: row["id"] % 7 == 3
    first = crash(world, step, nth, mode=mode)
    second = world.copy(mode=mode)
    assert world.ids() == [n for n in ALL if n % 7 != 3]
    assert [r.row["id"] for r in world.quarantine.rejects] == ["3", "10", "17", "24"]
    assert (second.run_id, second.resumed) == (first.run_id, True)
    assert second.rows_read < 25


@pytest.mark.parametrize(("step", "nth"), STEPS)
def test_a_transient_error_goes_on_from_the_last_commit(world, step, nth):
    world.fail(step, nth, setu.TransientError("gone"))
    stats = world.copy()
    assert (world.ids(), stats.rows_read, stats.rows_written) == (ALL, 25, 25)
    assert world.notices == ["gone; trying again in 0.5 s"]


def test_retries_run_out(world):
    def at(step):
        raise setu.TransientError("gone")

    world.sink.at = at
    with pytest.raises(setu.TransientError):
        world.copy(retries=2)
    assert len(world.notices) == 2


def test_a_resumed_run_skips_its_finished_streams(world):
    world.source.put("u", [{"id": 1}])
    crash(world, "before finalize", 2)
    assert [each.status for each in world.copy().streams] == ["skipped", "succeeded"]
    assert (world.ids(), world.ids("u")) == (ALL, [1])
    assert world.copy(mode="append").rows_written == 26


def test_a_finished_run_id_is_a_no_op(world):
    statuses = [world.copy(mode="append", run_id=name).status for name in "abab"]
    assert statuses == ["succeeded", "succeeded", "skipped", "skipped"]
    assert len(world.ids()) == 50


@pytest.mark.parametrize("change", [{"mode": "upsert"}, {"key": ["word"]}])
def test_a_changed_command_is_refused_until_restarted(world, change):
    crash(world, mode="overwrite")
    options = {"mode": "overwrite"} | change
    with pytest.raises(setu.ConfigError, match=f"its {next(iter(change))} changed.*--restart"):
        world.copy(**options)
    assert world.copy(**options, restart=True).rows_read == 25
    assert world.ids() == ALL


def test_a_changed_source_file_is_refused_and_restart_counts_the_rows_that_stay(world):
    crash(world)
    world.source.streams["t"] = replace(world.source.streams["t"], fingerprint="new")
    with pytest.raises(setu.ConfigError, match="source file changed"):
        world.copy()
    world.copy(restart=True, mode="append")
    assert "8 appended rows" in world.notices[0]


def test_an_overwrite_whose_file_was_bad_works_once_it_is_mended(world):
    world.sink.tables["t"] = [{"id": -1}]
    world.source.streams["t"] = replace(world.source.streams["t"], fingerprint="bad")
    world.source.before_batch = lambda start: 1 / (start - 14)
    with pytest.raises(setu.FatalError):
        world.copy(mode="overwrite")
    assert world.ids() == [-1]
    world.source.streams["t"] = replace(world.source.streams["t"], fingerprint="good")
    world.source.before_batch = lambda start: None
    world.copy(mode="overwrite")
    assert world.ids() == ALL


@pytest.mark.parametrize(("mode", "lost"), [("append", "tables"), ("overwrite", "staged")])
def test_a_dropped_target_or_staging_starts_afresh(world, mode, lost):
    crash(world, mode=mode)
    getattr(world.sink, lost).clear()
    assert world.copy(mode=mode).rows_read == 25
    assert world.ids() == ALL


def test_a_second_copy_of_a_live_run_is_told_so(world):
    def again(step):
        world.sink.at = lambda step: None
        with pytest.raises(setu.AlreadyRunningError):
            world.copy()

    world.sink.at = again
    assert world.copy().rows_written == 25


def test_a_run_that_wakes_after_its_successor_cannot_write(world):
    def stall(step):
        world.sink.at = lambda step: None
        world.sink.held.clear()
        world.copy()
        raise setu.TransientError("connection cut")

    world.sink.at = stall
    with pytest.raises(setu.FencedError):
        world.copy()
    assert world.ids() == ALL


def test_a_checkpoint_apart_from_its_rows_repeats_them(world):
    world.local_store()
    world.sink.found = {"guarantee": "at-least-once"}
    crash(world)
    world.copy()
    assert world.ids() == sorted([*ALL, 4, 5, 6, 7])


def test_merge_spares_a_quarantined_key_and_deletes_a_missing_one(world):
    world.copy()
    del world.source.tables["t"][0]
    world.sink.refuses = lambda row: row["id"] == 5
    world.copy(mode="merge")
    assert world.ids() == ALL[1:]


def test_merge_needs_a_whole_read_and_a_flag_for_an_empty_one(world, steps):
    world.copy()
    with pytest.raises(setu.ConfigError, match="only after a whole read"):
        world.copy(mode="merge", steps=[steps.limit(3)])
    world.source.tables["t"].clear()
    with pytest.raises(setu.FatalError, match="--allow-empty"):
        world.copy(mode="merge")
    assert world.ids() == ALL
    world.copy(mode="merge", allow_empty=True)
    assert world.ids() == []


def test_a_null_key_is_rejected(world):
    world.source.tables["t"][3]["id"] = None
    world.copy(mode="upsert")
    assert [each.reasons for each in world.quarantine.rejects] == [("id: is NULL",)]


@pytest.mark.parametrize(("limit", "bad"), [(2, 3), ("10%", 3), (None, 25)])
def test_too_many_rejects_fail_an_overwrite_and_keep_the_old_rows(world, limit, bad):
    world.sink.tables["t"] = [{"id": -1}]
    world.sink.refuses = lambda row: row["id"] < bad
    with pytest.raises(setu.FatalError, match="rejected"):
        world.copy(mode="overwrite", max_rejects=limit)
    assert world.ids() == [-1]
    world.sink.refuses = lambda row: row["id"] < 2
    assert world.copy(mode="overwrite", max_rejects=limit).rows_written == 23


def test_state_can_be_read_and_purged(world):
    crash(world)
    [state] = setu.read_state(*world.ends(), setu.Options())
    assert (state.status, state.parts, state.rows_written) == ("unfinished", 3, 8)
    assert setu.purge_state(world.ends()[1], datetime.now(UTC)) == 1
    assert setu.read_state(*world.ends(), setu.Options())[0].status == "new"


def test_a_checkpoint_from_a_newer_release_is_refused(world):
    crash(world)
    [entries] = filter(None, world.sink.entries.values())
    entries["run"] = entries["run"].replace(b'"format":2', b'"format":3')
    with pytest.raises(setu.FatalError, match="newer Setu"):
        world.copy()


def test_a_killed_append_is_not_repeated_under_another_filter(world, steps):
    even = [steps.keep(lambda row: row["id"] % 2 == 0)]
    world.fail("after commit", 1)
    with pytest.raises(setu.FatalError, match="crash"):
        world.copy(mode="append")
    with pytest.raises(setu.ConfigError, match="appended 4 rows to t under another filter"):
        world.copy(mode="append", steps=even)
    assert (world.ids(), world.sink.held) == ([0, 1, 2, 3], set())
    world.copy(mode="append", steps=even, full_refresh=True)
    assert world.ids() == list(range(0, 25, 2))


def test_appends_under_two_filters_may_run_at_the_same_time(world, steps):
    def meanwhile(step):
        if step == "before finalize":
            world.sink.at = lambda step: None
            world.copy(mode="append", steps=[steps.keep(lambda row: row["id"] == 7)])

    world.sink.at = meanwhile
    assert world.copy(mode="append").status == "succeeded"
    assert world.ids() == sorted([*range(25), 7])
