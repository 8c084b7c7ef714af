"""Which document a keyed write replaces, and what it costs the server."""

from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import setu
from setu_conformance.memory import Checkpoints
from setu_nosql.mongodb.write import transaction, writer
from testbed import mongodb

CASE_BLIND = {"locale": "en", "strength": 2}


@pytest.mark.parametrize("replicated", [True, False])
def test_a_row_whose_cursor_went_back_replaces_the_stored_one(
    copy, pg, postgres_url, mongodb_url, standalone, replicated
):
    url, host = mongodb_url if replicated else standalone.url, {"checkpoints": Checkpoints()}
    pg.execute("CREATE TABLE t (id int PRIMARY KEY, at int, v text)")
    pg.execute("INSERT INTO t VALUES (1, 5, 'old'), (2, 5, 'old')")
    copy(postgres_url, url, host, cursor="at", lookback=3)
    pg.execute("UPDATE t SET v = 'new', at = CASE id WHEN 1 THEN 4 END")
    copy(postgres_url, url, host, cursor="at", lookback=3)
    with mongodb.connect(url) as client:
        assert [each["v"] for each in client.get_database().t.find()] == ["new", "new"]


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_a_key_may_change_case_under_a_case_blind_collation(
    copy, pg, postgres_url, db, mongodb_url, mode
):
    def names():
        return [each["name"] for each in db.t.find({"valid_to": None})]

    db.create_collection("t", collation=CASE_BLIND)
    pg.execute("CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES ('jose')")
    copy(postgres_url, mongodb_url, mode=mode)
    pg.execute("UPDATE t SET name = 'Jose'")
    assert copy(postgres_url, mongodb_url, mode=mode).rows_quarantined == 0
    assert names() == ["Jose"]
    pg.execute("INSERT INTO t VALUES ('JOSE')")
    assert copy(postgres_url, mongodb_url, mode=mode, batch_rows=1).rows_quarantined == 1
    assert len(names()) == 1


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
def test_a_parents_other_children_are_removed(registry, db, mongodb_url, mode):
    def write(children, parents, day):
        data = pa.record_batch({"id": [p for p, _ in children], "n": [n for _, n in children]})
        target = setu.Target(
            stream=setu.Stream("c", data.schema, key=("n", "id")),
            mode=mode,
            scope="0" * 24,
            started_at=datetime(2024, 1, day, tzinfo=UTC),
            parent_key=("id",),
        )
        with registry.sink(mongodb_url) as sink:
            sink.plugin.create_or_migrate_schema(target)
            with closing(sink.plugin.open(setu.WriteRequest(targets=(target,)))) as opened:
                opened.write(setu.Batch(data, parents=pa.record_batch({"id": parents})))
                opened.commit(None)

    write([(1, 0), (1, 1), (2, 0), (3, 0)], [1, 2, 3], 1)
    write([(1, 0)], [1, 2], 2)
    assert sorted((c["id"], c["n"]) for c in db.c.find({"valid_to": None})) == [(1, 0), (3, 0)]
    assert db.c.count_documents({}) == (4 if mode == "scd2" else 2)
    assert "COLLSCAN" not in str(db.c.find({"id": 1}).explain()["queryPlanner"]["winningPlan"])


@pytest.mark.parametrize(
    "options",
    [{"hidden": True}, {"partialFilterExpression": {"own": 1}}, {"collation": CASE_BLIND}],
)
def test_a_key_gets_an_index_that_its_queries_can_use(
    copy, pg, postgres_url, db, mongodb_url, options
):
    db.t.create_index("id", **options)
    pg.execute("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('a')")
    for _ in range(2):
        copy(postgres_url, mongodb_url, mode="upsert")
    assert "COLLSCAN" not in str(db.t.find({"id": "a"}).explain()["queryPlanner"]["winningPlan"])
    assert len(db.t.index_information()) == 3


@pytest.mark.parametrize("cause", ["validator", "duplicate"])
def test_many_refusals_take_few_requests(
    copy, pg, postgres_url, db, mongodb_url, rejects, monkeypatch, cause
):
    if cause == "validator":
        db.create_collection("t", validator={"$jsonSchema": {"properties": {"n": {"maximum": 3}}}})
    else:
        db.t.create_index("n", unique=True)
        db.t.insert_many({"n": n} for n in range(4, 3001))
    pg.execute("CREATE TABLE t AS SELECT generate_series(3000, 1, -1) AS n")
    requests, send = [], transaction.Transaction._send
    monkeypatch.setattr(
        transaction.Transaction, "_send", lambda *args: (requests.append(1), send(*args))
    )
    stats = copy(postgres_url, mongodb_url, mode="append", max_rejects=3000)
    assert (stats.rows_written, stats.rows_quarantined) == (3, 2997)
    assert {reason[:3] for reason in rejects.reasons} == {"n: "}
    assert len(requests) < 100
    assert sorted(db.list_collection_names()) == ["_setu_state", "t"]


def test_a_truncate_closes_every_version_in_steps(
    copy, registry, db, mongodb_url, other, other_url, monkeypatch
):
    monkeypatch.setattr(writer, "_REMOVALS_PER_STEP", 2)
    images = {"changeStreamPreAndPostImages": {"enabled": True}}
    db.create_collection("c", **images).insert_many({"_id": n} for n in range(5))
    options = {
        "cdc": True,
        "mode": "scd2",
        "steps": [registry.step("select", rename={"_id": "id"})],
    }
    copy(mongodb_url, other_url, **options)
    db.c.drop()
    db.create_collection("c", **images).insert_one({"_id": 9})
    copy(mongodb_url, other_url, **options)
    assert [each["id"] for each in other.c.find({"valid_to": None})] == [9]
    assert other.c.count_documents({}) == 6
