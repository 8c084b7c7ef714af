from dataclasses import replace

import pytest

import setu

OPTIONS = {"batch_rows": 4, "commit_seconds": 0, "parallel": 1}


def lead(world, delegate, **options):
    def work(job):
        host = setu.Host(quarantine=world.quarantine)
        setu.copy_part(*world.ends(), setu.Options(**OPTIONS, **options), host, job)

    world.host = replace(world.host, delegate=lambda job: delegate(job, work))
    return world.copy(**options)


@pytest.mark.parametrize(
    "options", [{}, {"mode": "overwrite"}, {"mode": "merge"}, {"cursor": "id"}]
)
def test_parts_done_elsewhere_count_in_the_leading_run(world, options):
    jobs = []
    stats = lead(world, lambda job, work: (jobs.append(job.index), work(job)), **options)
    assert (jobs, stats.rows_written, world.ids()) == ([0, 1, 2], 25, list(range(25)))
    assert len(world.source.requests) == 3


def test_a_lost_job_is_fenced_before_its_part_is_given_out_again(world):
    lost = []

    def delegate(job, work):
        if not lost:
            lost.append(job)
            raise setu.TransientError("the worker is gone")
        with pytest.raises(setu.FencedError):
            work(lost[0])
        work(job)

    lead(world, delegate)
    assert world.ids() == list(range(25))


def test_the_leader_finishes_a_part_that_meets_a_new_column(world):
    world.source.tables["t"][17]["late"] = 1
    assert lead(world, lambda job, work: work(job)).rows_written == 25
    assert [row["id"] for row in world.sink.tables["t"] if row.get("late")] == [17]
    assert world.ids() == list(range(25))


def test_a_worker_with_another_source_leaves_its_part_to_the_leader(world):
    rows, told = world.source.tables["t"], []
    world.source.identify = lambda: setu.SystemId("the leader's")

    def delegate(job, work):
        other = type(world.source)()
        other.put("t", [row | {"word": "other"} for row in rows], key=("id",))
        other.identify = lambda: setu.SystemId("another")
        source, sink = world.ends()
        options, host = setu.Options(**OPTIONS), setu.Host(observe=told.append)
        setu.copy_part(replace(source, plugin=other), sink, options, host, job)

    lead(world, delegate)
    assert world.sink.tables["t"] == rows
    assert ["are not those of the run" in each.message for each in told] == [True] * 3
