"""What holds for a job as a whole: its order, its last step, and what a small table costs."""

import threading
from dataclasses import replace

import pytest

import setu


def tables(world, *names):
    world.source.streams.clear()
    for name in names:
        world.source.put(name, [{"id": n} for n in range(3)], key=("id",))


def depend(world, **parents):
    plan = world.sink.plan_target
    world.sink.plan_target = lambda target: replace(
        plan(target), depends_on=tuple(parents.get(target.stream.name, ()))
    )


def finished(world):
    return [request.target.stream.name for request in world.sink.finalized]


def test_parents_finish_before_their_children_begin(world):
    tables(world, "items", "orders", "customers")
    depend(world, items=["orders", "absent"], orders=["customers"])
    create, begun = world.sink.create_or_migrate_schema, {}

    def record(target):
        begun[target.stream.name] = finished(world)
        create(target)

    world.sink.create_or_migrate_schema = record
    world.copy(parallel=3)
    assert begun == {"customers": [], "orders": ["customers"], "items": ["customers", "orders"]}


def test_independent_tables_load_at_the_same_time(world):
    tables(world, "a", "b", "child")
    depend(world, child=["a", "b"])
    both = threading.Barrier(2, timeout=30)
    create = world.sink.create_or_migrate_schema

    def meet(target):
        if target.stream.name != "child":
            both.wait()
        create(target)

    world.sink.create_or_migrate_schema = meet
    world.copy(parallel=2)
    assert finished(world)[-1] == "child"


def test_a_cycle_and_a_self_reference_still_load(world):
    tables(world, "a", "b", "c")
    depend(world, a=["b"], b=["a"], c=["c", "a"])
    world.copy(parallel=2)
    assert [world.ids(name) for name in "abc"] == [[0, 1, 2]] * 3
    assert finished(world).index("c") > finished(world).index("a")


def test_a_child_is_not_begun_after_its_parent_has_failed(world):
    tables(world, "child", "parent")
    depend(world, child=["parent"])
    world.fail("write", 1)
    with pytest.raises(setu.FatalError, match="parent.*crash"):
        world.copy(parallel=2)
    assert "child" not in world.sink.tables


def test_a_sink_finishes_the_job_after_every_table_and_again_after_a_crash(world):
    tables(world, "a", "b")
    calls = []

    def finalize_job(targets):
        calls.append(([target.stream.name for target in targets], finished(world)))
        if len(calls) == 1:
            raise setu.FatalError("crash")

    world.sink.finalize_job = finalize_job
    with pytest.raises(setu.FatalError, match="crash"):
        world.copy()
    assert world.copy().rows_written == 0
    assert calls == [(["a", "b"], ["a", "b"])] * 2
    assert world.ids("a") == [0, 1, 2]


def test_a_destination_is_described_once_for_all_new_tables(world):
    tables(world, "a", "b", "c")
    plan, create, asked = world.sink.plan_target, world.sink.create_or_migrate_schema, []
    world.sink.plan_target = lambda target: pytest.fail("asked about one target")
    world.sink.plan_targets = lambda targets: asked.append(len(targets)) or list(map(plan, targets))
    world.sink.create_or_migrate_schema = lambda target: create(target) or plan(target)
    assert world.copy().rows_written == 9
    assert asked == [3]


@pytest.fixture
def small(world):
    """One part, and a writer that can finalize. Returns the sink's commits, by name."""
    tables(world, "t")
    sink, commits, open_writer = world.sink, [], world.sink.open

    def finalizing(request):
        writer = open_writer(request)

        def finalize(request):
            sink.at("together")
            sink.save([setu.Checkpoint(request.checkpoint.scope, request.checkpoint.token, {})])
            type(writer).commit(writer, None)
            sink.finalize(request)
            commits.append("finalize")

        writer.finalize = finalize
        writer.commit = lambda each: commits.append("commit") or type(writer).commit(writer, each)
        return writer

    sink.open = finalizing
    return commits


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert", "merge"])
def test_a_small_table_and_its_state_land_in_one_commit(world, small, mode):
    stats = world.copy(mode=mode, commit_seconds=60)
    assert (stats.rows_written, world.ids(), small) == (3, [0, 1, 2], ["finalize"])
    [state] = setu.read_state(*world.ends(), setu.Options(mode=mode))
    assert (state.status, state.rows_written, state.parts) == ("finished", 3, 0)


@pytest.mark.parametrize("error", [setu.FatalError("crash"), setu.TransientError("lost")])
@pytest.mark.parametrize("step", ["write", "together", "after finalize"])
def test_a_small_table_arrives_once_whenever_its_run_fails(world, small, step, error):
    world.fail(step, 1, error)
    try:
        world.copy(mode="append", commit_seconds=60)
    except setu.FatalError:
        world.copy(mode="append", commit_seconds=60)
    assert world.ids() == [0, 1, 2]


def test_an_empty_source_does_not_empty_a_small_mirror(world, small):
    world.copy(mode="merge", commit_seconds=60)
    world.source.tables["t"] = []
    with pytest.raises(setu.FatalError, match="--allow-empty"):
        world.copy(mode="merge", commit_seconds=60)
    assert world.ids() == [0, 1, 2]


def test_a_stream_feeds_several_targets_and_each_resumes(world, steps):
    even = setu.StreamOptions(to="even", steps=[steps.keep(lambda row: row["id"] % 2 == 0)])
    ids = setu.StreamOptions(to="ids", steps=[steps.select("id")])
    world.fail("after commit", 10)
    with pytest.raises(setu.FatalError, match="crash"):
        world.copy(more_targets=[even, ids])
    stats = world.copy(more_targets=[even, ids])
    assert [each.target for each in stats.streams] == ["t", "even", "ids"]
    assert (world.ids(), world.ids("even")) == (list(range(25)), list(range(0, 25, 2)))
    assert world.sink.tables["ids"] == [{"id": n} for n in range(25)]


def test_two_targets_of_a_stream_need_two_names(world):
    with pytest.raises(setu.ConfigError, match="would both land in t"):
        world.copy(more_targets=[setu.StreamOptions()])


def test_a_source_that_is_read_once_feeds_one_target(world):
    source, sink = world.ends()
    once = replace(source, lacks=frozenset({setu.ResumePlanner}))
    with pytest.raises(setu.ConfigError, match="read once, feeds one target"):
        setu.copy(once, sink, setu.Options(more_targets=[setu.StreamOptions(to="other")]))
    assert not world.sink.tables
