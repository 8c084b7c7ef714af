"""Writing to a real replica set."""

import datetime as dt
import struct
import subprocess
import sys
from decimal import Decimal

import bson
import psycopg
import pytest
from bson import Binary, Code, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp
from bson.raw_bson import RawBSONDocument

import setu
from setu_nosql.mongodb.write import transaction

RAW = bson.CodecOptions(RawBSONDocument)


def raw(collection):
    return sorted(bytes(each.raw) for each in collection.with_options(RAW).find())


def values(collection, name):
    return sorted(each[name] for each in collection.find())


def awkward_documents():
    body = (
        b"\x10_id\0\x09\0\0\0"
        + b"\x0esymbol\0\2\0\0\0s\0"
        + b"\x06undefined\0"
        + b"\x0atwice\0" * 2
    )
    return [
        {"_id": 1, "a": 1, "b": None, "o": {"z": Int64(1), "y": [1.0, Decimal128("1.50")]}},
        {"_id": "1", "b": Int64(1), "a": "1", "dotted.name": {"$oid": "x"}},
        {"_id": ObjectId(), "a": float("nan"), "r": Regex("a", "i"), "t": Timestamp(1, 1)},
        {"_id": {"k": 1}, "a": -0.0, "c": Code("f", {"x": 1}), "u": Binary(b"u" * 16, 3)},
        {"_id": None, "m": MinKey(), "d": bson.DatetimeMS(2**62)},
        RawBSONDocument(struct.pack("<i", len(body) + 5) + body + b"\0"),
    ]


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert", "merge"])
def test_documents_arrive_byte_for_byte(copy, db, mongodb_url, other, other_url, mode):
    db.c.insert_many(awkward_documents())
    if mode != "append":
        stale = [{"_id": 1.0, "old": 1}, {"_id": "1", "old": 1}, {"_id": "gone"}]
        other.c.insert_many(stale[:2] if mode == "upsert" else stale)
    copy(mongodb_url, other_url, mode=mode)
    assert raw(other.c) == raw(db.c)
    assert sorted(other.list_collection_names()) == ["_setu_state", "c"]


def test_steps_keep_the_types_of_ids_and_fields(copy, registry, db, mongodb_url, other, other_url):
    kept = {"n": 1, "ref": ObjectId(), "o": {"at": dt.datetime(2020, 1, 1)}}
    db.c.insert_many({"_id": each, **kept, "email": "a@b.c"} for each in (1, "1", ObjectId()))
    copy(mongodb_url, other_url, steps=[registry.step("select", columns=["_id", *kept])])
    db.c.update_many({}, {"$unset": {"email": ""}})
    assert raw(other.c) == raw(db.c)


def test_refused_documents_have_reasons_and_the_rest_land(
    copy, pg, postgres_url, db, mongodb_url, rejects
):
    rule = {"$jsonSchema": {"properties": {"qty": {"minimum": 0}}}}
    db.create_collection("t", validator=rule).create_index("email", unique=True)
    pg.execute(
        """CREATE TABLE t AS SELECT n, CASE WHEN n % 3 = 0 THEN -1 ELSE 1 END AS qty,
            CASE n WHEN 2 THEN 1 ELSE n END || '@private' AS email,
            CASE n WHEN 4 THEN 1e35 + 1 ELSE 1 END AS wide,
            timestamp '2020-01-01' + (n = 5)::int * interval '1 microsecond' AS at
        FROM generate_series(1, 40) n"""
    )
    copy(postgres_url, mongodb_url, mode="append")
    assert values(db.t, "n") == [n for n in range(1, 41) if n % 3 and n not in (2, 4, 5)]
    by_row = {int(reject.row["n"]): reject.reasons[0] for reject in rejects}
    assert len(by_row) == 16
    assert by_row[2] == "email: a document with this key is already there"
    assert by_row[39] == "qty: the collection's validator refuses the document"
    assert by_row[4].startswith("wide: Decimal128 holds 34")
    assert "timestamps=text" in by_row[5]


def test_values_come_back_to_postgres_as_they_were(
    copy, pg, postgres_url, mongodb_url, new_postgres
):
    pg.execute(
        """CREATE TABLE t (id int PRIMARY KEY, naive timestamp, zoned timestamptz, day date,
            clock time, amount numeric(10, 2), ratio real, u uuid, j jsonb, unset int);
        INSERT INTO t VALUES (1, '2024-03-31 02:30:00.000001', '2024-01-01 00:00:00.123456+05:30',
            '0001-01-01', '23:59:59.999999', 1.10, 0.1, gen_random_uuid(), '{"a": [1.5, null]}'),
            (2, NULL, NULL, NULL, NULL, NULL, 'NaN', NULL, '"text"');
        CREATE TABLE empty (id int)"""
    )
    copy(postgres_url, {"kind": "mongodb", "url": mongodb_url, "timestamps": "text"})
    copy(mongodb_url, back := new_postgres())
    query = "SELECT (to_jsonb(t) - '_id')::text FROM t ORDER BY id"
    with psycopg.connect(back) as there:
        assert there.execute(query).fetchall() == pg.execute(query).fetchall()
        assert there.execute("SELECT id FROM empty").fetchall() == []


def test_chinook_goes_to_mongodb_and_back(
    copy, shared_data, pg, postgres_url, db, mongodb_url, new_postgres
):
    script = (shared_data / "chinook" / "Chinook_PostgreSql.sql").read_text("utf-8-sig")
    pg.execute(script[script.index("CREATE TABLE") :])
    assert copy(postgres_url, mongodb_url).rows_written == 15_607
    assert db.invoice.find_one({"invoice_id": 1})["total"].to_decimal() == Decimal("1.98")
    stats = copy(mongodb_url, back := new_postgres())
    assert (stats.rows_written, len(stats.streams)) == (15_607, 11)
    with psycopg.connect(back) as there:
        for table in (stream.name for stream in (plan.source for plan in stats.plans)):
            given = pg.execute(f"SELECT * FROM {table} ORDER BY 1, 2")
            names = ", ".join(column.name for column in given.description)
            found = there.execute(f"SELECT {names} FROM {table} ORDER BY 1, 2")
            assert found.fetchall() == given.fetchall()


def test_an_overwrite_keeps_indexes_validator_and_views(copy, db, mongodb_url, other, other_url):
    db.c.insert_many({"_id": n, "v": n} for n in (1, 2, -1))
    other.create_collection("c", validator={"v": {"$gt": 0}}).create_index("v", name="mine")
    other.create_collection("seen", viewOn="c", pipeline=[])
    other.c.insert_one({"v": 9})
    assert copy(mongodb_url, other_url, mode="overwrite").rows_quarantined == 1
    assert values(other.seen, "v") == [1, 2]
    assert "mine" in other.c.index_information()
    assert other.c.options()["validator"] == {"v": {"$gt": 0}}


def test_an_upsert_keeps_the_documents_own_id_and_fields(copy, pg, postgres_url, db, mongodb_url):
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'new')")
    db.t.insert_one({"_id": "mine", "id": 1.0, "v": "old", "note": 1})
    copy(postgres_url, mongodb_url, mode="upsert")
    assert list(db.t.find()) == [{"_id": "mine", "id": 1, "v": "new", "note": 1}]


def test_what_cannot_be_written_is_refused_at_planning(copy, db, mongodb_url, other, other_url):
    db.c.insert_one({"_id": 1})
    other.create_collection("ring", capped=True, size=4096)
    for options, cause in [
        ({"mode": "scd2"}, "cannot share an _id"),
        ({"to": "a$b"}, "cannot have a collection named"),
        ({"to": "ring"}, "is capped"),
    ]:
        with pytest.raises(setu.ConfigError, match=cause):
            copy(mongodb_url, other_url, **options)
    assert other.list_collection_names() == ["ring"]


def test_an_oversized_transaction_is_taken_back_if_it_never_commits(
    copy, pg, postgres_url, db, mongodb_url, monkeypatch
):
    monkeypatch.setattr(transaction, "CHUNK_BYTES", 1)
    pg.execute("CREATE TABLE t AS SELECT generate_series(1, 30) AS n")
    with monkeypatch.context() as patch:
        patch.setattr(transaction.Transaction, "commit", lambda *_: 1 / 0)
        with pytest.raises(setu.FatalError):
            copy(postgres_url, mongodb_url, mode="append", batch_rows=10)
    assert db.t.count_documents({}) == 30
    copy(postgres_url, mongodb_url, mode="append", batch_rows=10)
    assert values(db.t, "n") == list(range(1, 31))


def test_a_transaction_that_waited_too_long_is_sent_again(
    copy, db, mongodb_url, other, other_url, monkeypatch
):
    monkeypatch.setattr(transaction.Transaction, "_is_due", lambda _: False)
    monkeypatch.setattr(transaction, "CHUNK_SECONDS", 0)
    db.c.insert_many({"_id": n} for n in range(9))
    copy(mongodb_url, other_url, batch_rows=2)
    assert raw(other.c) == raw(db.c)


STALLS = """
import sys, threading, setu
def observe(event):
    if isinstance(event, setu.Progress) and event.stream.rows_written:
        print(flush=True)
        threading.Event().wait()
registry = setu.Registry.discover()
options, host = setu.Options(mode="upsert", batch_rows=5), setu.Host(observe=observe)
setu.copy(registry.source(sys.argv[1]), registry.sink(sys.argv[2]), options, host)
"""


def test_a_killed_run_holds_neither_its_claim_nor_its_locks(
    copy, db, mongodb_url, other, other_url
):
    db.c.insert_many({"_id": n} for n in range(20))
    command = [sys.executable, "-c", STALLS, mongodb_url, other_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            with pytest.raises(setu.AlreadyRunningError):
                copy(mongodb_url, other_url, mode="upsert")
        finally:
            process.kill()
    copy(mongodb_url, other_url, mode="upsert", retries=0)
    assert raw(other.c) == raw(db.c)
