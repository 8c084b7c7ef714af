"""The files of a table: their sizes, partitions and order, and what is left behind."""

import datetime as dt
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance.memory import Feed
from setu_lake.names import folder_name, stream_name


def scattered(count):
    chance = random.Random(0)
    return pa.record_batch(
        {"id": range(count), "v": [chance.getrandbits(60) for _ in range(count)]}
    )


def test_files_come_near_their_size_whatever_the_parts_and_commits(lake):
    feed = Feed("t", [scattered(12_000)], parts=12)
    lake.copy(feed, sink={"file_size": "40KB"}, batch_rows=500, commit_seconds=0)
    *full, _ = [file.size for file in lake.files()]
    assert len(full) > 2
    assert all(40_000 <= size < 55_000 for size in full)
    assert lake.ids() == list(range(12_000))
    assert not list(lake.root.glob(".setu/*/*")), "nothing stays staged"


def test_rows_are_sorted_across_the_files_of_each_partition(lake):
    data = scattered(6000).append_column("odd", pa.array([n % 2 for n in range(6000)]))
    lake.copy(data, sink={"file_size": "16KB", "partition_by": "odd", "sort_by": {"t": "v"}})
    found = {0: [], 1: []}
    for file in lake.files():
        rows = pq.ParquetFile(file.path).read()
        [odd] = rows["odd"].unique().to_pylist()
        found[odd] += rows["v"].to_pylist()
    assert len(lake.files()) > 4
    assert found == {odd: sorted(data["v"].to_pylist()[odd::2]) for odd in found}
    assert lake.ids("odd = 1") == list(range(1, 6000, 2))


def test_a_row_moves_to_another_partition(lake):
    lake.options = {"partition_by": "day, name"}
    days, names = [dt.date(2024, 1, 1), None, dt.date.max], ["a/b %41", "é" * 300, None]
    lake.copy({"id": [1, 2, 3], "day": days, "name": names}, ["id"], mode="upsert")
    lake.copy({"id": [1], "day": days[2:], "name": ["x=y"]}, ["id"], mode="upsert")
    expected = [(1, days[2], "x=y"), (2, None, names[1]), (3, days[2], None)]
    assert [tuple(row.values()) for row in lake.rows()] == expected
    assert lake.read_back().to_pylist() == lake.rows()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort_by": "idd"}, "sort_by: there is no column 'idd'; did you mean 'id'"),
        ({"partition_by": "idd"}, "'idd'"),
        ({"sort_by": "tags"}, "tags, which is nested"),
        ({"sort_by": {"other": "id"}}, "sort_by names the table 'other'"),
        ({"retention": "soon"}, "retention"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_made(lake, options, message):
    with pytest.raises(setu.ConfigError, match=message):
        lake.copy({"id": [1], "tags": [["a"]]}, sink=options)
    assert not (lake.root / "t").exists()


def test_another_partitioning_is_refused(lake):
    lake.copy({"id": [1], "v": [1]})
    with pytest.raises(setu.ConfigError, match="is partitioned by nothing"):
        lake.copy({"id": [2], "v": [1]}, mode="append", sink={"partition_by": "v"})


def test_a_long_run_compacts_its_small_files_and_expires_nothing(lake):
    with lake.writing(pa.schema({"id": pa.int64()})) as (sink, target, writer):
        for id in range(10):
            inserts = pa.array([setu.Operation.INSERT], pa.int8())
            writer.write(setu.Batch(pa.record_batch({"id": [id]}), operations=inserts))
            writer.commit(setu.Checkpoint(target.scope, target.token, {"at": b"%d" % id}))
        assert sink.check_target(target) is None
        assert sink.load([target.scope]) == {target.scope: {"at": b"9"}}
    assert (len(lake.files()), len(lake.stored_files())) == (3, 11)
    assert lake.ids() == list(range(10))


@pytest.mark.slow
def test_a_retention_removes_only_the_files_of_older_versions(lake):
    import time

    for id in 1, 2:
        lake.copy({"id": [id]}, mode="overwrite", sink={"retention": "1h"})
    old = lake.stored_files()
    assert len(old) == 2
    time.sleep(2.1)
    lake.copy({"id": [3]}, mode="overwrite", sink={"retention": "2s"})
    assert min(old) not in lake.stored_files()
    assert lake.ids() == [3]


def test_a_lake_that_was_moved_goes_on(delta, tmp_path):
    delta.copy({"id": [1, 2]}, mode="append", cursor="id")
    delta.root = shutil.move(delta.root, tmp_path / "moved")
    assert delta.copy({"id": [1, 2, 3]}, mode="append", cursor="id").rows_written == 1
    assert delta.ids() == [1, 2, 3]


@pytest.mark.parametrize("name", ["a/../b", ".setu", "50%41", "~2F", "a~b", "x?y#z*", "é s"])
def test_any_name_has_a_folder_of_its_own(delta, name):
    assert stream_name(folder_name(name)) == name
    delta.copy(Feed(name, [pa.record_batch({"id": [1]})]))
    assert {path.name for path in delta.root.iterdir()} == {".setu", folder_name(name)}
    with delta.registry.source(f"{delta.root}/", kind="delta") as source:
        assert [(each.name, each.estimated_rows) for each in source.discover()] == [(name, 1)]


def test_a_resumed_read_keeps_to_its_version(lake):
    lake.copy({"id": [1, 2, 3]})
    with lake.registry.source(f"{lake.root}/", kind=lake.kind) as source:
        [stream] = source.discover()
        first = next(source.plugin.read(setu.ReadRequest(stream=stream, batch_rows=1)))
        lake.copy({"id": [7, 8, 9]}, mode="overwrite")
        rest = source.plugin.read(setu.ReadRequest(stream=stream, position=first.position))
        assert [id for batch in rest for id in batch.data["id"].to_pylist()] == [2, 3]


def test_two_tables_never_share_a_folder(lake):
    lake.copy({"id": [1]})
    others = [("iceberg", {"namespace": "a.b"})] + [("delta", {})] * (lake.kind == "iceberg")
    own, before = lake.kind, lake.stored_files()
    for lake.kind, options in others:
        with pytest.raises(setu.ConfigError, match="a Delta table|holds the table default.t"):
            lake.copy({"id": [2]}, sink=options)
    lake.kind = own
    assert (lake.ids(), lake.stored_files()) == ([1], before)


def test_compaction_sorts_by_a_column_that_the_table_spells_otherwise(lake, monkeypatch):
    monkeypatch.setattr("setu_lake.write.compaction.FEWEST_FILES", 3)
    for id, name in enumerate(["Day", "day", "day"]):
        lake.copy({"id": [id], name: [9 - id]}, mode="append", sink={"sort_by": name})
    assert ([row["id"] for row in lake.rows("")], len(lake.files())) == ([2, 1, 0], 1)
