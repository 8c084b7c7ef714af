"""Reading a real replica set."""

import datetime as dt
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
from bson import Decimal128, MaxKey, MinKey, ObjectId

import setu

MIXED_IDS = [MinKey(), None, 1, 2.5, "1", "a", {"a": 1}, b"x", ObjectId(), True, MaxKey()]


def source(url, **options):
    return {"kind": "mongodb", "url": url, **options}


def rows(registry, options, selector="c", query=None, **request):
    with registry.source(options) as opened:
        [stream] = opened.streams([selector], query)
        batches = opened.plugin.read(setu.ReadRequest(stream=stream, **request))
        return [row for batch in batches for row in batch.data.to_pylist()]


def column_types(pg):
    columns = "SELECT column_name, udt_name FROM information_schema.columns WHERE table_name = 'c'"
    return dict(pg.execute(columns).fetchall())


def test_postgres_gets_typed_columns_and_json(copy, db, mongodb_url, pg, postgres_url):
    at, oid = dt.datetime(2024, 1, 2, 3, 4, 5, 6000, dt.UTC), ObjectId()
    price = Decimal("123456789012345678.0123456789")
    nested = {"tags": ["é", 2**53 + 1]}
    db.c.insert_one({"_id": oid, "n": 1, "price": Decimal128(price), "at": at, "o": nested})
    db.c.insert_many({"_id": ObjectId(), "mix": v, "none": None} for v in ([1], {"a": 2}, 3, None))
    for _ in range(2):
        copy(mongodb_url, postgres_url, mode="upsert")
        assert column_types(pg) == {
            "_id": "text",
            "n": "int8",
            "price": "numeric",
            "at": "timestamptz",
            "o": "jsonb",
            "mix": "jsonb",
            "none": "text",
        }
    first = pg.execute("SELECT _id, n, price, at, o FROM c WHERE n = 1").fetchall()
    assert first == [(str(oid), 1, price, at, nested)]
    mixed = pg.execute("SELECT mix FROM c WHERE n IS NULL ORDER BY _id").fetchall()
    assert mixed == [([1],), ({"a": 2},), (3,), (None,)]


def test_late_fields_and_types_are_kept(copy, db, mongodb_url, pg, postgres_url, rejects):
    documents = [{"_id": n, "v": n, "o": {"n": n}} for n in range(40)]
    documents[20] |= {"v": 1.5, "late": True}
    documents[30] |= {"v": "word", "o": "word"}
    documents[-1]["last"] = 1
    db.c.insert_many(documents)
    for _ in range(2):
        copy(source(mongodb_url, sample_documents=2), postgres_url, mode="upsert", batch_rows=7)
        assert rejects.reasons == []
        found = pg.execute("SELECT v, late, last FROM c ORDER BY _id").fetchall()
        assert found == [(str(d["v"]), d.get("late"), d.get("last")) for d in documents]
        assert pg.execute("SELECT o FROM c WHERE _id = 30").fetchone() == ("word",)


def test_strings_mixed_with_numbers_bring_a_warning_and_a_remedy(registry, db, mongodb_url):
    db.c.insert_many([{"_id": 1, "v": 1}, {"_id": 2, "v": "1"}])
    with registry.source(mongodb_url) as opened:
        assert "json_fields=v" in opened.streams(["c"])[0].warnings[0]
    assert [r["v"] for r in rows(registry, source(mongodb_url, json_fields="v"))] == ["1", '"1"']


@pytest.mark.parametrize("query", [None, 'c.find({"n": {"$gte": 0}})'])
def test_mixed_ids_arrive_once_through_interruptions(
    copy, db, mongodb_url, pg, postgres_url, query
):
    db.c.insert_many({"_id": each, "n": n} for n, each in enumerate(MIXED_IDS))
    settings = {"batch_rows": 2, "commit_seconds": 0, "query": query, "parallel": 1}
    statuses = []
    while "succeeded" not in statuses:
        cancel = threading.Event()

        def observe(event, cancel=cancel):
            if isinstance(event, setu.Committed):
                cancel.set()

        host = {"observe": observe, "cancel": cancel}
        stats = copy(source(mongodb_url, part_rows=4), postgres_url, host, **settings)
        statuses.append(stats.status)
    assert len(statuses) > 2
    assert [n for (n,) in pg.execute("SELECT n FROM c ORDER BY n")] == list(range(len(MIXED_IDS)))


@pytest.mark.parametrize(
    "options",
    [
        {"collation": {"locale": "en", "strength": 2}},
        {"clusteredIndex": {"key": {"_id": 1}, "unique": True}},
        {"capped": True, "size": 100_000},
    ],
)
def test_every_kind_of_collection_is_read_in_pages(registry, db, mongodb_url, options):
    names = ["b", "A", "c", "D", "é", "Z", 5]
    db.create_collection("c", **options).insert_many({"_id": n, "v": str(n)} for n in names)
    assert sorted(r["v"] for r in rows(registry, mongodb_url, batch_rows=2)) == sorted(
        map(str, names)
    )
    below = (setu.Comparison("v", "<", pa.scalar("a")),)
    assert {"A", "D", "Z"} <= {r["v"] for r in rows(registry, mongodb_url, where=below)}


def test_documents_that_fill_a_reply_are_all_read(registry, db, mongodb_url):
    db.c.insert_many({"_id": n, "v": bytes(9 << 20)} for n in range(3))
    assert [row["_id"] for row in rows(registry, mongodb_url)] == [0, 1, 2]


def test_a_collection_dropped_in_mid_read_is_an_error(registry, db, mongodb_url):
    db.c.insert_many({"_id": n} for n in range(20))
    with registry.source(mongodb_url) as opened:
        batches = opened.plugin.read(setu.ReadRequest(stream=opened.discover()[0], batch_rows=2))
        next(batches)
        db.c.drop()
        with pytest.raises(setu.SetuError, match="dropped"):
            list(batches)


def test_views_and_pipelines_are_read_when_named(registry, db, mongodb_url):
    db.c.insert_many({"_id": n, "g": n % 2} for n in range(5))
    db.create_collection("odd", viewOn="c", pipeline=[{"$match": {"g": 1}}])
    with registry.source(mongodb_url) as opened:
        assert [stream.name for stream in opened.streams()] == ["c"]
    assert [row["_id"] for row in rows(registry, mongodb_url, f"{db.name}.odd")] == [1, 3]
    query = 'db.c.aggregate([{"$group": {"_id": "$g", "n": {"$sum": 1}}}, {"$sort": {"n": 1}}])'
    assert rows(registry, mongodb_url, query=query) == [{"_id": 1, "n": 2}, {"_id": 0, "n": 3}]
    assert rows(registry, mongodb_url, query='c.find({"_id": 3}, {"_id": 0})') == [{"g": 1}]
    for query, advice in {
        "SELECT * FROM c": "orders.find",
        "c.find({g: 1})": "double quotes",
        'c.aggregate([{"$out": "x"}])': "only reads",
        'c.find({"g": {"$nope": 1}})': "refused.*nope",
        "cc.find()": "did you mean 'c'",
    }.items():
        with pytest.raises(setu.ConfigError, match=advice):
            rows(registry, mongodb_url, query=query)


@pytest.mark.parametrize("cursor", ["at", "_id", "price"])
def test_a_cursor_brings_each_document_once(copy, db, mongodb_url, pg, postgres_url, cursor):
    def add(n, day):
        at = dt.datetime(2020, 1, day)
        oid = ObjectId(ObjectId.from_datetime(at).binary[:-1] + bytes([n]))
        db.c.insert_one({"_id": oid, "n": n, "at": at, "price": Decimal128(f"{day}.50")})

    add(0, 1), add(1, 2)
    assert copy(mongodb_url, postgres_url, cursor=cursor, mode="append").rows_written == 2
    add(2, 2), add(3, 3), db.c.insert_one({"n": 4})
    for written in 3, 0:
        stats = copy(mongodb_url, postgres_url, cursor=cursor, mode="append")
        assert stats.rows_written == written
    assert [n for (n,) in pg.execute("SELECT n FROM c ORDER BY n")] == [0, 1, 2, 3, 4]


def test_a_url_must_name_a_database(registry):
    with pytest.raises(setu.ConfigError, match="name the server and the database"):
        registry.source("mongodb://127.0.0.1:1/?directConnection=true")


def test_a_document_that_appears_far_below_the_watermark_arrives(
    copy, db, mongodb_url, other, other_url
):
    db.c.insert_many({"_id": n, "v": n} for n in range(1, 2500))
    copy(mongodb_url, other_url, cursor="v")
    db.c.insert_one({"_id": 0, "v": 0})
    copy(mongodb_url, other_url, cursor="v")
    assert other.c.count_documents({}) == 2500
