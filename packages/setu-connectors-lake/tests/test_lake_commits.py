"""Commits that meet a crash, a later run or another engine at the worst moment."""

import os
import shutil
from contextlib import contextmanager

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import setu
from setu_lake.write.store import LakeStore

SCHEMA = pa.schema({"id": pa.int64(), "v": pa.string()})


def upserts(ids, value):
    data = pa.record_batch([ids, [value] * len(ids)], SCHEMA)
    return setu.Batch(data, operations=pa.repeat(pa.scalar(1, pa.int8()), len(ids)))


def commit(writer, target, ids, value):
    writer.write(upserts(ids, value))
    writer.commit(setu.Checkpoint(target.scope, target.token, {"at": value.encode()}))


@contextmanager
def at_the_commit(lake, before=lambda: None, after=lambda: None):
    """Around the next commit that has files, when its intent is stored and they are in place."""
    kind, due = type(lake.table()), [True]

    def wrapped(table, change, real=kind.commit):
        if not (change.added and due and due.pop()):
            return real(table, change)
        before()
        real(table, change)
        return after()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "commit", wrapped)
        yield
    assert not due


def die():
    raise setu.FatalError("died")


@pytest.mark.parametrize(("moment", "value"), [("before", "a"), ("after", "b")])
def test_the_tables_commit_decides_which_checkpoint_holds(lake, moment, value):
    with lake.writing(SCHEMA) as (_, target, writer):
        commit(writer, target, [1], "a")
        with at_the_commit(lake, **{moment: die}), pytest.raises(setu.FatalError, match="died"):
            commit(writer, target, [1], "b")
    with lake.sink() as onlooker:
        assert onlooker.plugin.check_target(target) is None
    with lake.writing(SCHEMA) as (sink, target, _):
        assert sink.load([target.scope]) == {target.scope: {"at": value.encode()}}
    assert lake.rows() == [{"id": 1, "v": value}]
    assert len(lake.stored_files()) == (2 if moment == "after" else 1), "no orphan stays"


def test_a_commit_that_is_under_way_cannot_land_after_a_later_claim(lake):
    with lake.writing(SCHEMA) as (sink, target, writer):
        commit(writer, target, [1], "a")

        def take_over():
            sink.release([target.scope])
            with lake.writing(SCHEMA):
                pass

        with at_the_commit(lake, take_over), pytest.raises(setu.FencedError):
            commit(writer, target, [1, 2], "b")
    assert lake.rows() == [{"id": 1, "v": "a"}]


def test_two_copies_that_bring_one_key_at_once_leave_one_row(lake):
    def other():
        lake.copy(upserts([2], "other").data, ["id"], mode="upsert")

    with lake.writing(SCHEMA) as (_, target, writer), at_the_commit(lake, other):
        commit(writer, target, [1, 2], "a")
    assert lake.rows() == [{"id": 1, "v": "a"}, {"id": 2, "v": "a"}]


def tidy(path):
    """All that another engine's upkeep can do, with no grace at all."""
    table = DeltaTable(path)
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.optimize.compact()
    vacuum(path)
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).cleanup_metadata()


def vacuum(path):
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


@pytest.mark.parametrize("upkeep", [tidy, vacuum])
def test_upkeep_in_the_middle_of_a_commit_harms_nothing(delta, upkeep):
    with delta.writing(SCHEMA) as (sink, target, writer):
        commit(writer, target, [1, 2], "a")
        commit(writer, target, [3], "b")
        with at_the_commit(delta, lambda: upkeep(delta.root / "t")):
            commit(writer, target, [2, 4], "c")
        assert sink.check_target(target) is None
    assert [row["v"] for row in delta.rows()] == list("acbc")


def test_a_checkpoint_outlives_the_log_entry_that_committed_it(delta):
    with delta.writing(SCHEMA) as (_, target, writer):
        commit(writer, target, [1], "a")
        with at_the_commit(delta, after=die), pytest.raises(setu.FatalError):
            commit(writer, target, [2], "b")
    tidy(delta.root / "t")
    assert not (delta.root / "t/_delta_log" / f"{2:020}.json").exists()
    with delta.writing(SCHEMA) as (sink, target, _):
        assert sink.load([target.scope]) == {target.scope: {"at": b"b"}}
        assert sink.check_target(target) is None


def test_an_overwrite_also_replaces_what_came_while_it_was_committing(delta):
    delta.copy({"id": [1]})
    extra = pa.table({"id": [2]})
    with at_the_commit(delta, lambda: write_deltalake(delta.root / "t", extra, mode="append")):
        delta.copy({"id": [3]}, mode="overwrite")
    assert delta.ids() == [3]


@pytest.mark.parametrize("last", ["update", "delete"])
@pytest.mark.parametrize("way", ["restore", "older folder"])
def test_a_rollback_under_a_live_run_is_noticed_and_stays_so(delta, tmp_path, way, last):
    path = delta.root / "t"
    with delta.writing(SCHEMA) as (sink, target, writer):
        commit(writer, target, [1, 2], "a")
        shutil.copytree(path, tmp_path / "backup")
        operations = pa.array([setu.Operation[last.upper()]], pa.int8())
        writer.write(setu.Batch(upserts([1], "b").data, operations=operations))
        writer.commit(None)
        if way == "restore":
            DeltaTable(path).restore(1)
        else:
            shutil.rmtree(path)
            shutil.move(tmp_path / "backup", path)
        with pytest.raises(setu.TransientError, match="lacks|has rows again"):
            commit(writer, target, [3], "c")
        commit(writer, target, [3], "c")
        assert sink.check_target(target)


def test_a_busy_appender_does_not_make_a_commit_start_again(delta, monkeypatch):
    edits, real = [], LakeStore.commit_edit
    monkeypatch.setattr(LakeStore, "commit_edit", lambda *given: (edits.append(1), real(*given)))
    extra = pa.table(upserts([9], "other").data)
    with (
        delta.writing(SCHEMA) as (_, target, writer),
        at_the_commit(delta, lambda: write_deltalake(delta.root / "t", extra, mode="append")),
    ):
        commit(writer, target, [1], "a")
    assert (delta.ids(), len(edits)) == ([1, 9], 1)


def test_a_file_that_a_vacuum_took_is_put_back_after_a_crash_too(delta):
    with delta.writing(SCHEMA) as (_, target, writer):
        moments = at_the_commit(delta, lambda: os.unlink(*delta.stored_files()), die)
        with moments, pytest.raises(setu.FatalError, match="died"):
            commit(writer, target, [1], "a")
    assert not delta.stored_files()
    with delta.writing(SCHEMA):
        assert delta.ids() == [1]


def test_a_commit_with_no_entries_hides_no_loss(delta):
    with delta.writing(SCHEMA) as (sink, target, writer):
        for id in 1, 2:
            DeltaTable(delta.root / "t").delete()
            writer.write(upserts([id], "a"))
            writer.commit(setu.Checkpoint(target.scope, target.token, {}))
        assert sink.check_target(target) == "was emptied"


def test_a_restore_is_noticed_although_the_last_row_is_as_it_was(delta):
    with delta.writing(SCHEMA) as (sink, target, writer):
        commit(writer, target, [1, 2], "a")
        commit(writer, target, [1], "b")
        commit(writer, target, [2], "a")
        DeltaTable(delta.root / "t").restore(1)
        assert sink.check_target(target) == "lacks the commit that was last made to it"
        DeltaTable(delta.root / "t").restore(3)
        assert sink.check_target(target) is None


def test_a_deleted_float_key_is_not_taken_for_another_row(delta):
    schema = pa.schema({"id": pa.float64()})
    with delta.writing(schema) as (sink, target, writer):
        for ids, operation in ([1.5, 2.5], 1), ([1.5], 2):
            operations = pa.array([operation] * len(ids), pa.int8())
            writer.write(setu.Batch(pa.record_batch([ids], schema), operations=operations))
            writer.commit(None)
        write_deltalake(delta.root / "t", pa.table({"id": [9.5]}), mode="append")
        assert sink.check_target(target) is None
        write_deltalake(delta.root / "t", pa.table({"id": [1.5]}), mode="append")
        assert sink.check_target(target) == "has rows again that were deleted from it"
