import contextlib
import itertools
import threading
from dataclasses import replace

import pyarrow as pa
import pytest

import setu

INSERT, UPDATE, DELETE, TRUNCATE = setu.Operation


@pytest.fixture
def world(world):
    """The world's source, with a log. A position counts its transactions."""

    class Logged(type(world.source)):
        def check_changes(self, request):
            gone = request.position and request.position.value < self.oldest
            return ["the position is gone; add --full-refresh"] if gone else []

        def start_changes(self, request):
            self.names.add(request.name)
            self.keys = {stream.name: stream.key for stream in request.streams}
            return request.position or setu.Position(len(self.log))

        def read_changes(self, request):
            at, end = request.position.value, len(self.log)
            schemas = {stream.name: stream.schema for stream in request.streams}
            while True:
                if at < len(self.log):
                    for n, (table, operation, row) in enumerate(self.log[at]):
                        if table in schemas:
                            yield setu.Batch(
                                setu.from_rows([row], schemas[table]),
                                operations=pa.array([operation], pa.int8()),
                                stream=table,
                                log_positions=pa.array([f"{at:03}/{n}"]),
                            )
                    at += 1
                yield setu.Boundary(setu.Position(at), at >= end, retained_bytes=7)

        def acknowledge(self, name, position):
            self.acknowledged = position.value

        def stop_changes(self, name):
            return [self.names.pop()] if name in self.names else []

        def change(self, *changes):
            self.log.append(changes)
            for table, operation, row in changes:
                rows = self.tables[table]
                rows[:] = [r for r in rows if operation != TRUNCATE and r["id"] != row["id"]]
                rows += [row] if operation < DELETE else []

    source = world.source
    source.__class__ = Logged
    source.log, source.names, source.oldest, source.acknowledged = [], set(), 0, None
    source.put("t", [{"id": n, "word": f"w{n}"} for n in range(3)], key=("id",))
    return world


def rows(tables, name="t"):
    return sorted((tuple(row.values()) for row in tables[name]), key=repr)


def test_changes_follow_the_snapshot_in_order(world):
    assert world.copy(cdc=True).rows_written == 3
    world.source.change(("t", UPDATE, {"id": 0, "word": "new"}), ("t", DELETE, {"id": 1}))
    world.source.change(("t", INSERT, {"id": 1, "word": "back"}), ("t", DELETE, {"id": 2}))
    assert world.copy(cdc=True).rows_read == 4
    assert rows(world.sink.tables) == [(0, "new"), (1, "back")]
    assert world.source.acknowledged == 2
    world.source.change(("t", TRUNCATE, {"id": None}), ("t", INSERT, {"id": 9, "word": "z"}))
    world.copy(cdc=True)
    assert rows(world.sink.tables) == [(9, "z")]


@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize("kind", [setu.FatalError, setu.TransientError])
@pytest.mark.parametrize("step", ["write", "before commit", "after commit", "after finalize"])
@pytest.mark.parametrize("nth", [1, 2, 3])
def test_a_crash_at_any_step_loses_and_repeats_nothing(world, mode, kind, step, nth):
    def attempt():
        try:
            return world.copy(cdc=True, mode=mode)
        except setu.FatalError:
            return world.copy(cdc=True, mode=mode)

    world.fail(step, nth, kind("crash"))
    attempt()
    for n in range(3, 6):
        world.source.change(("t", INSERT, {"id": n, "word": "x"}))
    attempt()
    assert world.ids() == list(range(6))


@pytest.fixture
def marking(world):
    """Its source can rewrite a table unlogged. A memo is a position and a count of rewrites."""

    class Marking(type(world.source)):
        rewrites = 0

        def mark_snapshots(self, request):
            mark = setu.SnapshotMark(f"{len(self.log):03}", [len(self.log), self.rewrites])
            return {stream.name: mark for stream in request.streams}

        def read_changes(self, request):
            at, rewrites = request.marks["t"].memo
            if rewrites != self.rewrites:
                yield setu.Resnapshot("t", "it was rewritten")
            for item in super().read_changes(request):
                early = getattr(item, "stream", "") == "t" and item.log_positions[0].as_py()
                if not early or early > f"{at:03}":
                    yield item

        def rewrite(self):
            self.rewrites += 1
            self.tables["t"] = [row | {"word": "new"} for row in self.tables["t"][1:]]

    world.source.__class__ = Marking
    world.source.put("t", [{"id": n, "word": "old"} for n in range(9)], key=("id",))
    world.source.put("u", [{"id": 0}], key=("id",))
    return world


def folded(lines):
    now = {}
    for line in sorted(lines, key=lambda line: line.get("_setu_position") or ""):
        now = {} if line.get("_setu_op") == "truncate" else now | {line["id"]: line["word"]}
    return now


@pytest.mark.parametrize("mode", ["merge", "append"])
@pytest.mark.parametrize("kind", [setu.FatalError, setu.TransientError])
def test_a_crash_at_any_step_of_a_new_copy_leaves_it_right(marking, mode, kind):
    world, source, save = marking, marking.source, marking.sink.save
    world.copy(cdc=True, mode=mode)

    def at(step):
        left[0] -= 1
        if left[0] == 0:
            raise kind("crash")

    def saving(checkpoints):
        at("before save")
        save(checkpoints)

    world.sink.at, world.sink.save = at, saving
    for nth in itertools.count(1):
        source.tables["t"] = [{"id": n, "word": "old"} for n in range(9)]
        source.change(("t", UPDATE, {"id": 5, "word": "old"}), ("u", INSERT, {"id": nth}))
        source.rewrite()
        left = [nth]
        with contextlib.suppress(setu.SetuError):
            world.copy(cdc=True, mode=mode)
        crashed, left[0] = left[0] <= 0, 0
        source.change(("t", UPDATE, {"id": 8, "word": f"later {nth}"}))
        world.copy(cdc=True, mode=mode)
        assert folded(world.sink.tables["t"]) == folded(source.tables["t"]), nth
        assert world.ids("u") == list(range(nth + 1))
        if not crashed:
            break
    assert nth > 15


def test_a_restarted_filtered_snapshot_keeps_no_row_that_the_source_has_deleted(marking, steps):
    options = {"cdc": True, "steps": [steps.keep(lambda row: row["id"] != 8)]}
    marking.fail("after commit", 1)
    with pytest.raises(setu.FatalError):
        marking.copy(**options)
    assert 1 in marking.ids()
    marking.source.change(("t", DELETE, {"id": 1}))
    marking.copy(restart=True, **options)
    assert marking.ids() == [0, *range(2, 8)]


def test_a_killed_snapshot_that_gets_a_filter_needs_a_full_refresh(marking, steps):
    marking.fail("after commit", 1)
    with pytest.raises(setu.FatalError):
        marking.copy(cdc=True, name="n")
    options = {"cdc": True, "name": "n", "steps": [steps.keep(lambda row: row["id"] != 1)]}
    with pytest.raises(setu.ConfigError, match="unfinished snapshot .* --full-refresh"):
        marking.copy(restart=True, **options)
    marking.copy(full_refresh=True, **options)
    assert marking.ids() == [0, *range(2, 9)]


def test_the_source_is_not_acknowledged_beyond_the_last_commit(world):
    world.copy(cdc=True)
    for n in range(3, 6):
        world.source.change(("t", INSERT, {"id": n, "word": "x"}))
    world.fail("before commit", 2)
    with pytest.raises(setu.FatalError):
        world.copy(cdc=True)
    assert (world.source.acknowledged, world.ids()) == (1, [0, 1, 2, 3])


def test_changes_made_during_the_snapshot_land_in_one_commit(world):
    def write(start):
        for n in range(3, 6):
            world.source.log.append([("t", INSERT, {"id": n, "word": "x"})])

    seen = []
    world.source.before_batch = write
    world.sink.at = lambda step: seen.append(len(world.ids())) if step == "after commit" else None
    world.copy(cdc=True)
    assert sorted(set(seen)) == [3, 6]


def test_a_table_added_later_gets_its_own_snapshot(world):
    world.copy(cdc=True)
    world.source.put("u", [{"id": 7}], key=("id",))
    world.source.change(("t", DELETE, {"id": 0}))
    stats = world.copy(cdc=True)
    assert [stream.rows_read for stream in stats.streams] == [1, 1]
    assert (world.ids(), world.ids("u")) == ([1, 2], [7])


def test_a_table_that_was_left_out_or_dropped_is_copied_again(world):
    world.source.put("u", [{"id": 7}], key=("id",))
    world.copy(cdc=True)
    world.source.change(("u", INSERT, {"id": 8}), ("u", DELETE, {"id": 7}))
    world.copy(cdc=True, streams=["t"])
    del world.sink.tables["t"]
    world.copy(cdc=True)
    assert (world.ids(), world.ids("u")) == ([0, 1, 2], [8])


def test_an_update_that_leaves_the_filter_deletes_the_row(world, steps):
    keep = [steps.keep(lambda row: row["word"] != "out")]
    world.copy(cdc=True, steps=keep)
    world.source.change(("t", UPDATE, {"id": 0, "word": "out"}), ("t", DELETE, {"id": 1}))
    world.copy(cdc=True, steps=keep)
    assert world.ids() == [2]


def test_a_delete_goes_through_the_steps_that_make_its_key_and_no_others(world, steps):
    chain = [steps.keep(lambda row: row["id"] is not None, reject=True), steps.mask("word")]
    world.copy(cdc=True, steps=chain, key=["word"])
    assert world.source.keys == {"t": ("word",)}
    world.source.log.append([("t", DELETE, {"id": None, "word": "w1"})])
    world.copy(cdc=True, steps=chain, key=["word"])
    assert rows(world.sink.tables) == [(0, "W0"), (2, "W2")]


def test_a_rejected_change_is_kept_once_through_a_crash(world, steps):
    check = [steps.keep(lambda row: row["word"] != "bad", reject=True)]
    world.copy(cdc=True, steps=check)
    world.source.change(("t", DELETE, {"id": 2}), ("t", UPDATE, {"id": 0, "word": "bad"}))
    world.fail("before commit", 1)
    with pytest.raises(setu.FatalError):
        world.copy(cdc=True, steps=check)
    assert world.copy(cdc=True, steps=check).rows_quarantined == 1
    assert [reject.row for reject in world.quarantine.rejects] == [{"id": "0", "word": "bad"}]
    assert rows(world.sink.tables) == [(0, "w0"), (1, "w1")]


def test_append_writes_a_log_with_operation_and_position(world):
    world.source.put("t", [{"id": 0, "word": "a"}], key=("id",))
    world.copy(cdc=True, mode="append")
    world.source.change(("t", UPDATE, {"id": 0, "word": "b"}), ("t", DELETE, {"id": 0}))
    world.copy(cdc=True, mode="append")
    assert [tuple(row.values()) for row in world.sink.tables["t"]] == [
        (0, "a", "snapshot", None),
        (0, "b", "update", "000/0"),
        (0, None, "delete", "000/1"),
    ]
    assert world.sink.targets[-1].stream.key == ()


def test_a_column_added_in_the_log_reaches_the_target(world):
    world.copy(cdc=True)
    world.source.log.append([("t", INSERT, {"id": 3, "word": "x"})])
    world.source.log.append([("t", INSERT, {"id": 4, "word": "y", "extra": 1})])
    assert world.copy(cdc=True).rows_written == 2
    assert world.sink.tables["t"][-1] == {"id": 4, "word": "y", "extra": 1}


def test_a_lost_position_is_refused_until_a_full_refresh(world):
    world.copy(cdc=True)
    world.source.change(("t", DELETE, {"id": 0}))
    world.source.oldest = 1
    with pytest.raises(setu.ConfigError, match="--full-refresh"):
        world.copy(cdc=True)
    world.copy(cdc=True, full_refresh=True)
    assert world.ids() == [1, 2]


def test_following_goes_on_until_cancelled_and_shows_lag(world):
    cancel, lags = threading.Event(), []

    def observe(event):
        if isinstance(event, setu.Lag):
            lags.append(event.retained_bytes)
            if not world.source.log:
                world.source.change(("t", DELETE, {"id": 0}))
            elif world.ids() == [1, 2]:
                cancel.set()

    world.host = replace(world.host, observe=observe, cancel=cancel)
    assert world.copy(cdc=True, follow=0).status == "cancelled"
    assert (world.ids(), set(lags)) == ([1, 2], {7})


def test_what_cannot_follow_a_log_is_refused_all_at_once(world, steps):
    with pytest.raises(setu.ConfigError) as caught:
        world.copy(cdc=True, mode="upsert", cursor="id", steps=[steps.limit(1)])
    assert len(caught.value.args) == 3
    assert not world.source.names


def test_another_mode_needs_a_full_refresh(world):
    world.copy(cdc=True)
    with pytest.raises(setu.ConfigError, match="mode or key changed"):
        world.copy(cdc=True, key=["word"])


def test_removing_frees_the_log_and_forgets_the_position(world):
    world.copy(cdc=True)
    options = setu.Options(cdc=True)
    assert setu.read_state(*world.ends(), options)[0].cursor == "(log)"
    assert len(setu.remove_changes(*world.ends(), options)) == 1
    assert not world.source.names
    assert world.copy(cdc=True).rows_read == 3


@pytest.fixture
def apart(world):
    """Its sink commits one table at a time, and has followed two tables since their snapshots."""
    opened, world.declared = world.sink.open, {"commits_apart": True}

    def open_one(request):
        assert len(request.targets) == 1
        return opened(request)

    world.sink.open = open_one
    world.source.put("u", [{"id": 0, "word": "w0"}], key=("id",))
    return world


@pytest.mark.parametrize("kind", [setu.FatalError, setu.TransientError])
@pytest.mark.parametrize("seconds", [0, 3600])
def test_tables_that_commit_apart_get_each_change_once_through_any_crash(apart, kind, seconds):
    world, save, left = apart, apart.sink.save, [0]
    options = {"cdc": True, "mode": "append", "commit_seconds": seconds}
    world.copy(**options)

    def at(step):
        left[0] -= 1
        if left[0] == 0:
            raise kind("crash")

    def saving(checkpoints):
        at("before save")
        save(checkpoints)

    world.sink.at, world.sink.save = at, saving
    world.sink.refuses = lambda row: row["word"] == "bad"
    ids = itertools.count(3)
    for nth in itertools.count(1):
        for _ in range(2):
            row = {"id": next(ids), "word": "x"}
            world.source.change(("t", INSERT, row), ("u", INSERT, row))
        world.source.log.append([("t", INSERT, {"id": -nth, "word": "bad"})])
        left[0] = nth
        with contextlib.suppress(setu.FatalError):
            assert world.copy(**options).rows_written == 4
        crashed, left[0] = left[0] <= 0, 0
        if world.source.acknowledged == len(world.source.log):
            assert world.ids("u")[-1] == row["id"]
        world.copy(**options)
        assert world.ids() == list(range(row["id"] + 1)), nth
        assert world.ids("u") == [0, *range(3, row["id"] + 1)], nth
        assert len(world.quarantine.rejects) == nth
        if not crashed:
            break
    assert nth > 10


def test_a_table_that_was_ahead_when_it_is_copied_again_ends_right(apart):
    apart.copy(cdc=True)
    apart.source.change(("t", DELETE, {"id": 0}), ("u", INSERT, {"id": 1, "word": "x"}))
    apart.fail("after commit", 1)
    with pytest.raises(setu.FatalError):
        apart.copy(cdc=True)
    assert (apart.ids(), apart.ids("u"), apart.source.acknowledged) == ([1, 2], [0], 0)
    del apart.sink.tables["t"]
    apart.copy(cdc=True)
    apart.source.change(("t", DELETE, {"id": 1}))
    apart.copy(cdc=True)
    assert (apart.ids(), apart.ids("u")) == ([2], [0, 1])
    assert len([each for each in apart.notices if "copied again" in each]) == 1


def test_a_table_that_was_put_back_with_its_checkpoint_is_copied_again(apart):
    scope = apart.copy(cdc=True).plans[0].scope
    older = list(apart.sink.tables["t"]), dict(apart.sink.entries[scope])
    apart.source.change(("t", DELETE, {"id": 0}))
    apart.copy(cdc=True)
    apart.sink.tables["t"], apart.sink.entries[scope] = older
    apart.copy(cdc=True)
    assert apart.ids() == [1, 2]
    assert "t was put back to an older version, so it is copied again" in apart.notices


def test_the_plan_says_once_that_tables_commit_apart(apart):
    plans = apart.copy(cdc=True, dry_run=True).plans
    said = [each for plan in plans for each in plan.notices]
    assert said == ["Memory commits each table alone, so they may be one commit apart"]


def test_a_destination_sets_the_pace_of_commits_unless_the_run_does(world):
    world.declared, steps = {"commit_seconds": 0}, []
    world.copy(cdc=True)
    world.sink.at = steps.append
    for seconds, commits in (None, 3), (3600, 1):
        steps.clear()
        for n in range(3):
            world.source.change(("t", INSERT, {"id": n, "word": "x"}))
        world.copy(cdc=True, commit_seconds=seconds)
        assert steps.count("after commit") == commits
