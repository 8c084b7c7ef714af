"""Change capture on a real replica set."""

import datetime as dt
import random
import threading
from dataclasses import replace

import bson
import pytest
from bson import Decimal128, Int64, ObjectId
from bson.raw_bson import RawBSONDocument

import setu
from setu_nosql.mongodb.connection import Server

IMAGES = {"changeStreamPreAndPostImages": {"enabled": True}}


def raw(collection):
    found = collection.with_options(bson.CodecOptions(RawBSONDocument)).find()
    return sorted(bytes(each.raw) for each in found)


def test_a_mirror_stays_identical_under_concurrent_writes(copy, db, mongodb_url, other, other_url):
    ids, stop = [*range(20), *map(str, range(20)), ObjectId(), {"k": 1}], threading.Event()
    db.c.insert_many({"_id": each, "n": 0} for each in ids)

    def write(chance):
        while not stop.is_set():
            one, choice = {"_id": chance.choice(ids)}, chance.random()
            if choice < 0.2:
                db.c.delete_one(one)
            elif choice < 0.5:
                db.c.replace_one(one, {"z": None, "n": Int64(1)}, upsert=True)
            else:
                db.c.update_one(one, {"$inc": {"n": 1, f"f{chance.randrange(9)}": 0.5}})

    writer = threading.Thread(target=write, args=(random.Random(3),))
    writer.start()
    try:
        for _ in range(2):
            copy(mongodb_url, other_url, cdc=True, batch_rows=10)
    finally:
        stop.set()
        writer.join()
    copy(mongodb_url, other_url, cdc=True)
    assert raw(other.c) == raw(db.c)


def test_snapshot_and_log_give_postgres_the_same_values(copy, db, mongodb_url, pg, postgres_url):
    values = {"at": dt.datetime(2024, 1, 1), "d": Decimal128("1.50"), "o": {"a": [ObjectId()]}}
    db.c.insert_many([{"_id": 1, **values}, {"_id": 2}, {"_id": 3}])
    copy(mongodb_url, postgres_url, cdc=True)
    db.c.update_one({"_id": 2}, {"$set": values})
    db.c.insert_many([{"_id": 4, **values}, {"_id": 5, "gone": 1}, {"_id": 6, "late": 1.5}])
    db.c.update_one({"_id": 5}, {"$set": {"gone": 2}})
    db.c.delete_many({"_id": {"$in": [3, 5]}})
    copy(mongodb_url, postgres_url, cdc=True)
    found = pg.execute("SELECT _id, late, at, d, o FROM c ORDER BY _id").fetchall()
    assert [row[:2] for row in found] == [(1, None), (2, None), (4, None), (6, 1.5)]
    assert None not in found[0][2:]
    assert found[0][2:] == found[1][2:] == found[2][2:]


@pytest.mark.parametrize("ids", [["7", "a"], [7, 8]])
def test_an_empty_collection_can_be_followed(
    copy, db, mongodb_url, other, other_url, pg, postgres_url, ids
):
    db.create_collection("c")
    for target in other_url, postgres_url:
        copy(mongodb_url, target, cdc=True)
    db.c.insert_many({"_id": each} for each in ids)
    db.c.delete_many({})
    for target in other_url, postgres_url:
        copy(mongodb_url, target, cdc=True)
    db.c.insert_one({"_id": ids[0]})
    for target in other_url, postgres_url:
        copy(mongodb_url, target, cdc=True)
    assert raw(other.c) == raw(db.c)
    assert pg.execute("SELECT _id::text FROM c").fetchall() == [("7",)]


def test_a_dropped_or_replaced_collection_is_mirrored(copy, db, mongodb_url, other, other_url):
    db.c.insert_many({"_id": n} for n in range(3))
    copy(mongodb_url, other_url, cdc=True)
    for change in (
        db.c.drop,
        lambda: db.c.aggregate([{"$set": {"copied": True}}, {"$out": "c"}]),
        lambda: db.client.drop_database(db.name),
    ):
        change()
        db.c.insert_one({})
        copy(mongodb_url, other_url, cdc=True)
        assert raw(other.c) == raw(db.c)


def test_a_collection_that_takes_a_renamed_ones_name_is_copied(
    copy, db, mongodb_url, other, other_url
):
    db.c.insert_one({"_id": 1})
    copy(mongodb_url, other_url, cdc=True, streams=["c"])
    db.c.rename("old")
    with pytest.raises(setu.ConfigError, match="old"):
        copy(mongodb_url, other_url, cdc=True, streams=["c"])
    db.c.insert_one({"_id": 2})
    copy(mongodb_url, other_url, cdc=True, streams=["c"])
    assert list(other.c.find()) == [{"_id": 2}]
    assert copy(mongodb_url, other_url, cdc=True, streams=["c"]).rows_written == 0


@pytest.mark.parametrize("mode", ["scd2", "append"])
def test_a_history_needs_each_version_of_a_document(copy, db, mongodb_url, pg, postgres_url, mode):
    db.c.insert_one({"_id": 1, "v": 0})
    with pytest.raises(setu.ConfigError, match='each version.*collMod: "c"'):
        copy(mongodb_url, postgres_url, cdc=True, mode=mode)
    db.command("collMod", "c", **IMAGES)
    copy(mongodb_url, postgres_url, cdc=True, mode=mode)
    db.command("collMod", "c", changeStreamPreAndPostImages={"enabled": False})
    for v in 1, 2:
        db.c.update_one({}, {"$set": {"v": v}})
    db.command("collMod", "c", **IMAGES)
    copy(mongodb_url, postgres_url, cdc=True, mode=mode)
    assert pg.execute("SELECT v FROM c WHERE v IS NOT NULL ORDER BY v").fetchall() == [(0,), (2,)]


def test_another_key_needs_old_documents_and_then_follows_its_changes(
    copy, db, mongodb_url, pg, postgres_url
):
    db.c.insert_many([{"sku": "a"}, {"sku": "b"}])
    db.create_collection("v", viewOn="c", pipeline=[])
    with pytest.raises(setu.ConfigError, match='(?s)collMod: "c".*v is a view'):
        copy(mongodb_url, postgres_url, cdc=True, key=["sku"], streams=["c", "v"])
    db.command("collMod", "c", **IMAGES)
    copy(mongodb_url, postgres_url, cdc=True, key=["sku"])
    db.c.update_one({"sku": "a"}, {"$set": {"sku": "z"}})
    db.c.delete_one({"sku": "b"})
    copy(mongodb_url, postgres_url, cdc=True, key=["sku"])
    assert pg.execute("SELECT sku FROM c").fetchall() == [("z",)]


def test_history_has_a_version_for_each_commit(copy, registry, db, mongodb_url, other, other_url):
    db.create_collection("c", **IMAGES).insert_one({"_id": 1, "v": 0})
    steps = [registry.step("select", rename={"_id": "id"})]
    copy(mongodb_url, other_url, cdc=True, mode="scd2", steps=steps)
    for v in 1, 2:
        db.c.update_one({}, {"$set": {"v": v}})
        threading.Event().wait(0.002)  # a version lasts a millisecond at least
    db.c.delete_one({})
    copy(mongodb_url, other_url, cdc=True, mode="scd2", steps=steps)
    versions = list(other.c.find(sort=[("valid_from", 1)]))
    assert [each["v"] for each in versions] == [0, 1, 2]
    assert [each["valid_to"] for each in versions[:2]] == [e["valid_from"] for e in versions[1:]]
    assert versions[2]["valid_to"] > versions[2]["valid_from"]


def test_the_position_advances_while_only_other_collections_change(registry, db, mongodb_url):
    db.c.insert_one({})
    with registry.source(mongodb_url) as source:
        request = setu.ChangeRequest(name="0" * 24, streams=tuple(source.streams()))
        request = replace(request, position=source.plugin.start_changes(request))
        db.busy.insert_many({} for _ in range(50))
        db.busy.insert_one({})
        boundary = next(item for item in source.plugin.read_changes(request) if item.caught_up)
        assert boundary.position.value > request.position.value
        for foreign in [1, 1], [2**32 - 1, 1]:  # before this replica set began, and in its future
            asked = replace(request, position=setu.Position(foreign))
            assert "--full-refresh" in source.plugin.check_changes(asked)[0]


def test_ids_that_gain_a_type_are_not_taken_for_each_other(
    copy, db, mongodb_url, new_postgres, sql
):
    mirror, incremental = new_postgres(), new_postgres()
    db.c.insert_one({"_id": "1", "v": 1})
    copy(mongodb_url, mirror, cdc=True)
    copy(mongodb_url, incremental, cursor="v")
    db.c.insert_one({"_id": 1, "v": 2})
    copy(mongodb_url, mirror, cdc=True)
    assert sql(mirror, "SELECT _id, v FROM c ORDER BY v") == [('"1"', 1), ("1", 2)]
    with pytest.raises(setu.ConfigError, match="spelled; add --full-refresh"):
        copy(mongodb_url, incremental, cursor="v")


def test_no_boundary_comes_while_the_stream_stands_behind_the_primary(
    registry, db, mongodb_url, monkeypatch
):
    db.c.insert_one({})
    heads, hello = [], Server.hello

    def ahead(self):
        """As when the secondaries are down: the primary has a write that no stream shows."""
        heads.append(found := hello(self))
        found["lastWrite"]["opTime"]["ts"] = bson.Timestamp(2**31, 0)
        if len(heads) == 8:
            raise TimeoutError
        return found

    with registry.source(mongodb_url) as source:
        request = setu.ChangeRequest(name="0" * 24, streams=tuple(source.streams()))
        request = replace(request, position=source.plugin.start_changes(request))
        monkeypatch.setattr(Server, "hello", ahead)
        starts = []
        with pytest.raises(TimeoutError):
            starts += (tuple(b.position.value[:2]) for b in source.plugin.read_changes(request))
    assert len(starts) == len(set(starts)) > 0
