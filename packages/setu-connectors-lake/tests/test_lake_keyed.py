"""Changes by key, against a model in plain Python."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import setu
from setu import Operation
from setu_conformance.memory import Feed
from setu_lake.write import key_filter, sorting

SCHEMA = pa.schema({"id": pa.int64(), "part": pa.string(), "v": pa.int64()})
START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(sorting, "RUN_BYTES", 1200)
    monkeypatch.setattr(sorting, "BLOCK_BYTES", 300)
    monkeypatch.setattr(sorting, "MOST_RUNS", 3)
    monkeypatch.setattr(sorting, "_SPOOL_BYTES", 4000)
    monkeypatch.setattr(key_filter, "MOST_BYTES", 400)


def changes(rows, operations, times=None, **more):
    return setu.Batch(
        pa.RecordBatch.from_pylist(rows, SCHEMA),
        operations=pa.array([each.value for each in operations], pa.int8()),
        log_times=times and pa.array(times, pa.timestamp("us", "UTC")),
        stream="t",
        **more,
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_sorter_sorts_what_memory_cannot_hold(little_memory, tmp_path, seed):
    chance, sorter, rows = random.Random(seed), sorting.Sorter(["a", "b"], tmp_path), []
    for _ in range(30):
        some = [
            (chance.choice([None, *range(9)]), chance.random()) for _ in range(chance.randrange(40))
        ]
        sorter.add(
            pa.record_batch(
                list(zip(*some, strict=True)) or [[], []],
                pa.schema({"a": pa.int64(), "b": pa.float64()}),
            )
        )
        rows += some
    groups = list(sorting.whole_groups(sorter.sorted(), ["a"]))
    found = [tuple(row.values()) for data in groups for row in data.to_pylist()]
    assert found == sorted(rows, key=lambda row: (row[0] is None, row[0] or 0, row[1]))
    assert sum(len(data["a"].unique()) for data in groups) == 10
    assert len(groups) > 3


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
@pytest.mark.parametrize("parent_key", [(), ("part",)], ids=["rows", "children"])
@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_any_changes_give_the_rows_of_the_model(lake, little_memory, mode, parent_key, seed):
    chance, current, history, at = random.Random(seed), {}, [], START

    def row(part=None):
        part = part or chance.choice("abcd")
        return {"id": chance.randrange(14), "part": part, "v": chance.choice([None, 1, 2])}

    def transaction():
        if parent_key and chance.random() < 0.6:
            part = chance.choice("abcd")
            rows = [row(part) for _ in range(chance.randrange(4))]
            for id in [id for id, each in current.items() if each["part"] == part]:
                del current[id]
            current.update({each["id"]: each for each in rows})
            whole = {"parents": pa.record_batch({"part": [part]}), "parents_at": at}
            return changes(rows, [Operation.INSERT] * len(rows), [at] * len(rows) or None, **whole)
        operations = chance.choices(list(Operation), [10, 10, 8, 0.5], k=chance.randint(1, 5))
        rows = [row() for _ in operations]
        for operation, each in zip(operations, rows, strict=True):
            if operation == Operation.TRUNCATE:
                current.clear()
            elif operation == Operation.DELETE:
                current.pop(each["id"], None)
            else:
                current[each["id"]] = each
        return changes(rows, operations, [at] * len(rows))

    with lake.writing(SCHEMA, mode, parent_key=parent_key) as (_, _, writer):
        for _ in range(4):
            for _ in range(chance.choice([1, 4, 25])):
                before, at = dict(current), at + timedelta(seconds=1)
                writer.write(transaction())
                for version in (each for each in history if each["valid_to"] is None):
                    if current.get(version["id"]) != before[version["id"]]:
                        version["valid_to"] = at
                new = [each for id, each in current.items() if before.get(id) != each]
                history += [each | {"valid_from": at, "valid_to": None} for each in new]
            writer.commit(None)
            expected = history if mode == "scd2" else current.values()
            order = "ORDER BY id" + ", valid_from" * (mode == "scd2")
            assert lake.rows(order) == sorted(expected, key=lambda each: each["id"])


def test_no_version_starts_before_the_one_that_it_follows(lake):
    with lake.writing(SCHEMA, "scd2") as (_, _, writer):
        for value, seconds in (1, 10), (2, 20), (3, 5):
            at = START + timedelta(seconds=seconds)
            writer.write(changes([{"id": 1, "v": value}], [Operation.UPDATE], [at]))
            writer.commit(None)
    found = [(row["v"], row["valid_from"].second) for row in lake.rows("ORDER BY v")]
    assert found == [(1, 10), (3, 20)]


@pytest.mark.parametrize("keys", ["in order", "scattered"])
def test_a_few_changes_rewrite_only_the_files_that_have_their_keys(lake, keys):
    ids, lake.options = list(range(6000)), {"file_size": 16_000}
    if keys == "scattered":
        random.Random(0).shuffle(ids)
    lake.copy(pa.table([ids, ["a"] * len(ids), ids], SCHEMA), ["id"], mode="merge")
    before = set(lake.files())
    with lake.writing(SCHEMA) as (_, _, writer):
        rows = [{"id": ids[0], "v": -1}, {"id": ids[1]}, {"id": 9999}]
        writer.write(changes(rows, [Operation.UPDATE, Operation.DELETE, Operation.INSERT]))
        writer.commit(None)
    assert (len(before) > 3, len(before - set(lake.files()))) == (True, 1)
    assert lake.ids() == sorted({*ids, 9999} - {ids[1]})
    assert lake.ids("v = -1") == [ids[0]]


def test_a_merge_mends_repeated_and_null_keys_and_keeps_other_columns(lake):
    lake.copy({"id": [1, 1, 2, None, 3], "v": [1, 1, 2, 0, 3], "note": list("aabcd")})
    lake.copy({"id": [1, 2, 4], "v": [1, 20, 4]}, ["id"], mode="merge")
    assert [tuple(row.values()) for row in lake.rows()] == [(1, 1, "a"), (2, 20, "b"), (4, 4, None)]


def test_a_merge_spares_the_key_of_a_rejected_row(lake):
    def rows(ids, ticks):
        return {"id": ids, "at": pa.array(ticks, pa.timestamp("ns"))}

    lake.copy(rows([1, 2, 3], [0, 0, 0]), ["id"], mode="merge")
    lake.copy(rows([1, 2], [0, 1]), ["id"], mode="merge", max_rejects=1)
    assert lake.ids() == [1, 2]


def test_a_first_merge_resumes_from_its_staged_rows(lake):
    rows = pa.record_batch({"id": range(10)})
    settings = {"mode": "merge", "batch_rows": 2, "commit_seconds": 0}
    with pytest.raises(setu.FatalError):
        lake.copy(Feed("t", [rows], fails_at=6), **settings)
    assert lake.copy(Feed("t", [rows]), **settings).rows_read == 4
    assert lake.ids() == list(range(10))


def test_a_delete_of_a_key_that_was_rejected_is_no_error(lake):
    schema = pa.schema({"id": pa.timestamp("ns")})
    operations = pa.array([Operation.INSERT, Operation.INSERT, Operation.DELETE], pa.int8())
    with lake.writing(schema) as (_, _, writer):
        written = writer.write(
            setu.Batch(pa.record_batch([[0, 1, 1]], schema), operations=operations)
        )
        writer.commit(None)
    assert [refusal.index for refusal in written.refused] == [1]
    assert lake.ids() == [datetime(1970, 1, 1)]


def test_rows_that_a_killed_repair_staged_are_not_taken_for_the_runs(lake):
    rows = pa.record_batch({"id": range(10)})
    settings = {"mode": "merge", "batch_rows": 2, "commit_seconds": 0}
    with pytest.raises(setu.FatalError) as stop:
        lake.copy(Feed("t", [rows], fails_at=6), **settings)
    scope = stop.value.stats.plans[0].scope
    with lake.writing(rows.schema, "upsert", scope=scope, changes=False) as (_, target, writer):
        writer.write(setu.Batch(rows[:1]))
        writer.commit(setu.Checkpoint(scope, target.token, {}))
    assert lake.copy(Feed("t", [rows]), **settings).rows_read == 10
    assert lake.ids() == list(range(10))


def test_an_interrupt_ends_a_rewrite_and_changes_nothing(lake, monkeypatch):
    lake.copy({"id": [1, 2]})
    with lake.writing(SCHEMA) as (sink, _, writer):
        writer.write(changes([{"id": 1}], [Operation.DELETE]))
        monkeypatch.setattr(sorting.Sorter, "close", lambda _: sink.interrupt())
        with pytest.raises(setu.TransientError, match="interrupted"):
            writer.commit(None)
    assert lake.ids() == [1, 2]
