"""An incremental copy notices what its collection has lost, and only that."""

import pytest

import setu
from setu_conformance.memory import Checkpoints
from setu_nosql.mongodb.write import transaction
from testbed import mongodb

pytestmark = pytest.mark.slow


def documents(collection):
    return list(collection.find(sort=[("_id", 1)]))


def restore(collection, dump):
    collection.delete_many({})
    collection.insert_many(dump)


CHANGES = {
    "insert": lambda c: c.insert_one({"_id": 9, "v": 9}),
    "update": lambda c: c.update_one({"_id": 1}, {"$set": {"v": 9}}),
    "delete": lambda c: c.delete_one({"_id": 1}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_restored_mirror_is_copied_again(copy, db, mongodb_url, other, other_url, change):
    db.c.insert_many({"_id": n, "v": n} for n in range(3))
    copy(mongodb_url, other_url, cdc=True)
    dump = documents(other.c)
    CHANGES[change](db.c)
    copy(mongodb_url, other_url, cdc=True)
    assert copy(mongodb_url, other_url, cdc=True).rows_written == 0
    restore(other.c, dump)
    copy(mongodb_url, other_url, cdc=True)
    assert documents(other.c) == documents(db.c)
    assert copy(mongodb_url, other_url, cdc=True).rows_written == 0


def test_an_emptied_mirror_is_copied_again(copy, db, mongodb_url, other, other_url):
    db.c.insert_many({"_id": n} for n in range(3))
    copy(mongodb_url, other_url, cdc=True)
    other.c.delete_many({})
    copy(mongodb_url, other_url, cdc=True)
    assert documents(other.c) == documents(db.c)
    db.c.delete_many({})
    copy(mongodb_url, other_url, cdc=True)
    assert not copy(mongodb_url, other_url, cdc=True).plans[0].notices


@pytest.mark.parametrize("refresh", [False, True])
def test_an_append_stops_where_its_newest_documents_are_gone(
    copy, db, mongodb_url, other, other_url, refresh
):
    db.c.insert_many({"_id": -n, "v": n} for n in range(50))
    options = {"cursor": "v", "mode": "append"}
    copy(mongodb_url, other_url, full_refresh=refresh, **options)
    other.c.delete_many({"v": {"$gt": 47}})
    with pytest.raises(setu.ConfigError, match="last written.*--full-refresh"):
        copy(mongodb_url, other_url, **options)
    copy(mongodb_url, other_url, full_refresh=True, **options)
    assert copy(mongodb_url, other_url, **options).rows_written == 0


@pytest.mark.parametrize("mode", ["append", "upsert", "scd2"])
def test_retention_and_others_writes_are_no_loss(copy, pg, postgres_url, db, mongodb_url, mode):
    pg.execute("CREATE TABLE t AS SELECT n AS id, 100 - n AS v FROM generate_series(1, 90) n")
    pg.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    copy(postgres_url, mongodb_url, cursor="v", mode=mode)
    db.t.delete_many({"v": {"$lt": 99}})
    db.t.update_many({}, {"$set": {"own": 1}})
    db.t.insert_one({"id": 0})
    for v in 100, 101:
        pg.execute("UPDATE t SET v = %s WHERE id = 1", [v])
        assert copy(postgres_url, mongodb_url, cursor="v", mode=mode).rows_written == 1
    dump = documents(db.t)
    db.t.drop()
    db.t.insert_many(dump)
    assert copy(postgres_url, mongodb_url, cursor="v", mode=mode).rows_written == 0


def test_a_standalone_server_takes_back_what_a_failed_run_appended(
    copy, pg, postgres_url, standalone, monkeypatch
):
    pg.execute("CREATE TABLE t AS SELECT generate_series(1, 30) AS n")
    host = {"checkpoints": Checkpoints()}
    with monkeypatch.context() as patch:
        patch.setattr(transaction.Transaction, "commit", lambda *_: 1 / 0)
        with pytest.raises(setu.FatalError):
            copy(postgres_url, standalone.url, host, mode="append", batch_rows=10)
    copy(postgres_url, standalone.url, host, mode="append", batch_rows=10)
    with mongodb.connect(standalone.url) as client:
        assert sorted(each["n"] for each in client.get_database().t.find()) == list(range(1, 31))


def test_a_collection_emptied_during_its_load_does_not_end_well(
    copy, db, mongodb_url, other, other_url
):
    db.c.insert_many({"_id": n} for n in range(30))
    pending = [other.c]

    def observe(event):
        if isinstance(event, setu.Committed) and pending:
            pending.pop().delete_many({})

    options = {"mode": "upsert", "batch_rows": 10, "commit_seconds": 0}
    with pytest.raises(setu.FatalError, match="lost rows while they were being loaded"):
        copy(mongodb_url, other_url, {"observe": observe}, **options)
    copy(mongodb_url, other_url, **options)
    assert documents(other.c) == documents(db.c)
