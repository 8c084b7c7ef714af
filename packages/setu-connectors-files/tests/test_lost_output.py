"""An incremental copy into files notices what they have lost, and only that."""

import gzip
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance.memory import Feed
from setu_files.write import staging

REGISTRY = setu.Registry.discover()


def run(path, top, sink=None, name="t", **options):
    """Copies the ids up to `top` that it has not yet copied."""
    source = Feed("t", [pa.record_batch({"id": list(range(1, top + 1))})])
    settings = {"mode": "append", "cursor": "id", "name": name, "retries": 0, **options}
    with REGISTRY.sink(str(path), **(sink or {})) as made:
        return setu.copy(source.configured(), made, setu.Options(**settings))


def ids(*paths):
    return [int(line) for path in paths for line in path.read_text().split()[1:]]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json", "jsonl.gz", "xlsx"])
def test_a_file_put_back_from_an_older_copy_stops_the_run(tmp_path, suffix):
    run(path := tmp_path / f"o.{suffix}", 2)
    older = path.read_bytes()
    run(path, 4)
    assert run(path, 5).rows_written == 1
    path.write_bytes(older)
    with pytest.raises(setu.ConfigError, match="not as it was last written.*--full-refresh"):
        run(path, 6)
    assert path.read_bytes() == older
    assert run(path, 6, full_refresh=True).rows_written == 6
    assert run(path, 7).rows_written == 1


def test_a_loss_is_still_noticed_after_another_copy_has_appended(tmp_path):
    run(path := tmp_path / "o.csv", 3)
    run(path, 2, name="other", cursor=None)
    path.write_text(path.read_text() + "9\n")
    run(path, 4)
    assert ids(path) == [1, 2, 3, 1, 2, 9, 4]
    path.write_text("id\n1\n")
    run(path, 2, name="other", cursor=None)
    with pytest.raises(setu.ConfigError, match="lost rows"):
        run(path, 5)


def test_overwriting_one_sheet_is_no_loss_to_another(tmp_path):
    run(path := tmp_path / "o.xlsx", 2)
    for _ in range(2):
        run(path, 1, name="other", cursor=None, mode="overwrite", to="other")
    assert run(path, 3).rows_written == 1


@pytest.mark.parametrize(("gone", "alarm"), [((1, 2), False), ((4,), True), ((2,), True)])
def test_of_numbered_files_only_the_oldest_may_go(tmp_path, gone, alarm):
    for top in 2, 4:
        run(path := tmp_path / "o.csv", top, {"max_rows": 1})
    for number in gone:
        (tmp_path / f"o.{number:05}.csv").unlink()
    if alarm:
        with pytest.raises(setu.ConfigError, match="--full-refresh"):
            run(path, 5, {"max_rows": 1})
    else:
        run(path, 5, {"max_rows": 1})
        assert ids(*sorted(tmp_path.glob("*.csv"))) == [3, 4, 5]


def test_a_folder_keeps_its_state_when_it_is_moved_or_linked(tmp_path):
    run(tmp_path / "a/o.csv", 2)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    run(tmp_path / "b/o.csv", 3)
    (tmp_path / "c").symlink_to("b")
    run(tmp_path / "c/o.csv", 4)
    assert ids(tmp_path / "b/o.csv") == [1, 2, 3, 4]


def test_an_object_put_back_stops_the_run(s3_bucket):
    path, key = f"{s3_bucket.url}/o.csv", f"{s3_bucket.name}/o.csv"
    run(path, 2)
    assert run(path, 3).rows_written == 1
    with s3_bucket.filesystem().open_output_stream(key) as file:
        file.write(b"id\n1\n2\n")
    with pytest.raises(setu.ConfigError, match="not as it was last written"):
        run(path, 4)


def test_an_append_waits_for_another_that_is_moving_its_object(s3_bucket, monkeypatch):
    path, move = f"{s3_bucket.url}/o.csv", staging.BucketStaging.move
    run(path, 1)

    def overtaken(*args):
        monkeypatch.setattr(staging.BucketStaging, "move", move)
        with suppress(setu.TransientError):
            run(path, 1, name="other", run_id="1")
        move(*args)

    monkeypatch.setattr(staging.BucketStaging, "move", overtaken)
    run(path, 2)
    run(path, 1, name="other", run_id="1")
    with s3_bucket.filesystem().open_input_stream(f"{s3_bucket.name}/o.csv") as file:
        assert file.read() == b"id\n1\n2\n1\n"


def batches(fails_at=None):
    return Feed("t", [pa.record_batch({"id": [n]}) for n in (1, 2, 3)], fails_at=fails_at)


def append(source, path, **sink):
    with REGISTRY.sink(str(path), **sink) as made:
        options = setu.Options(mode="append", name="t", commit_seconds=0, retries=0)
        return setu.copy(source.configured(), made, options)


def staged(folder):
    return [each for each in folder.glob(".setu/*/**/*") if each.is_file()]


def test_staged_rows_that_were_damaged_are_written_again(tmp_path):
    with pytest.raises(setu.SetuError):
        append(batches(fails_at=2), path := tmp_path / "o.csv")
    [piece] = staged(tmp_path)
    piece.write_bytes(piece.read_bytes().replace(b"1", b"7"))
    append(batches(), path)
    assert ids(path) == [1, 2, 3]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("id\n")])
def test_files_lost_just_before_they_were_published_are_written_again(
    tmp_path, monkeypatch, damage
):
    move = staging.DiskStaging.move

    def only_the_first(self, name, path):
        if not path.endswith("1.csv"):
            raise OSError("the disk went away")
        move(self, name, path)

    monkeypatch.setattr(staging.DiskStaging, "move", only_the_first)
    with pytest.raises(setu.FatalError):
        append(batches(), path := tmp_path / "o.csv", max_rows=1)
    monkeypatch.undo()
    damage(staged(tmp_path)[0])
    append(batches(), path, max_rows=1)
    assert ids(*sorted(tmp_path.glob("*.csv"))) == [1, 2, 3]


@pytest.mark.parametrize(("mode", "expected"), [("overwrite", [1, 2]), ("append", [9, 1, 2])])
def test_a_retry_after_a_failed_move_publishes_the_rows_once(tmp_path, monkeypatch, mode, expected):
    def fails_once(*args):
        monkeypatch.undo()
        raise setu.TransientError("the connection was lost")

    (path := tmp_path / "o.csv").write_text("id\n9\n")
    monkeypatch.setattr(staging.DiskStaging, "move", fails_once)
    run(path, 2, cursor=None, mode=mode, retries=1)
    assert ids(path) == expected


def test_an_object_copied_before_a_crash_is_known_after_another_append(s3_bucket, monkeypatch):
    async def crash(*args, **kwargs):
        raise setu.FatalError("the process dies here")

    path = f"{s3_bucket.url}/o.csv"
    with monkeypatch.context() as patch:
        patch.setattr("s3fs.S3FileSystem._rm_file", crash)
        with pytest.raises(setu.FatalError, match="dies"):
            run(path, 2)
    run(path, 1, name="other", cursor=None)
    run(path, 2)
    with s3_bucket.filesystem().open_input_stream(f"{s3_bucket.name}/o.csv") as file:
        assert file.read() == b"id\n1\n2\n1\n"


def test_a_sheet_that_another_copy_replaced_is_a_loss_only_to_its_own_copy(tmp_path):
    run(path := tmp_path / "o.xlsx", 3)
    run(path, 3, name="second", to="second")
    run(path, 2, name="other", cursor=None, mode="overwrite")
    assert run(path, 4, name="second", to="second").rows_written == 1
    with pytest.raises(setu.ConfigError, match="lost rows"):
        run(path, 4)


def rewrite(path, ids):
    """As another program would."""
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"id": ids}), path, compression="zstd")
    elif path.suffix == ".json":
        path.write_text(json.dumps([{"id": id} for id in ids], indent=2))
    else:
        path.write_bytes(gzip.compress("".join(f"{id}\n" for id in ["id", *ids]).encode()))


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "json"])
def test_a_file_may_be_rewritten_without_its_old_rows_but_not_its_new_ones(tmp_path, suffix):
    run(path := tmp_path / f"o.{suffix}", 4)
    rewrite(path, [3, 4, 99])
    assert run(path, 6).rows_written == 2
    rewrite(path, [3, 4, 99, 5])
    with pytest.raises(setu.ConfigError, match="not as it was last written"):
        run(path, 7)
