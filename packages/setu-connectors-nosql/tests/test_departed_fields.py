"""A field that leaves the source becomes NULL, and one outside the sample is never lost."""

import json

import pytest

import setu
from testbed import mysql


def small_sample(url):
    return {"kind": "mongodb", "url": url, "sample_documents": 1}


@pytest.mark.parametrize("options", [{"cdc": True}, {"mode": "merge"}, {"mode": "upsert"}])
def test_an_unset_field_becomes_null(copy, db, mongodb_url, pg, postgres_url, options):
    db.c.insert_one({"_id": 1, "banned": True})
    copy(mongodb_url, postgres_url, **options)
    pg.execute("ALTER TABLE c ADD own int DEFAULT 7")
    db.c.update_one({"_id": 1}, {"$unset": {"banned": ""}})
    copy(mongodb_url, postgres_url, **options)
    assert pg.execute("SELECT _id, banned, own FROM c").fetchall() == [(1, None, 7)]


@pytest.mark.parametrize("options", [{"cdc": True}, {"mode": "merge"}, {"cursor": "at"}])
def test_a_field_that_only_unsampled_documents_keep(
    copy, db, mongodb_url, pg, postgres_url, options
):
    db.c.insert_many(
        {"_id": n, "at": n} | ({"banned": True} if 0 < n < 3 else {}) for n in range(4)
    )
    copy(small_sample(mongodb_url), postgres_url, batch_rows=1, **options)
    db.c.update_one({"_id": 1}, {"$unset": {"banned": ""}, "$set": {"at": 9}})
    copy(small_sample(mongodb_url), postgres_url, batch_rows=1, **options)
    found = pg.execute("SELECT banned FROM c ORDER BY _id").fetchall()
    assert found == [(None,), (None,), (True,), (None,)]


def test_a_field_outside_the_sample_passes_a_step_that_replaces_another(
    copy, registry, db, mongodb_url, pg, postgres_url
):
    db.c.insert_many([{"_id": 0, "x": 0}, {"_id": 1, "x": 0, "rare": 5}, {"_id": 2}])
    steps = [registry.step("compute", columns={"x": "1"})]
    copy(small_sample(mongodb_url), postgres_url, steps=steps)
    assert pg.execute("SELECT _id, rare FROM c ORDER BY 1").fetchall() == [
        (0, None),
        (1, 5),
        (2, None),
    ]


@pytest.mark.parametrize("system", ["postgres", "mysql", "sqlite", "mongodb"])
@pytest.mark.parametrize("mode", ["upsert", "scd2"])
def test_a_key_that_left_a_json_file(copy, request, sql, tmp_path, system, mode):
    url = (
        f"sqlite:///{tmp_path}/o.db"
        if system == "sqlite"
        else request.getfixturevalue(f"{system}_url")
    )
    for record in {"id": 1, "n": 5, "tags": [1]}, {"id": 1}:
        (tmp_path / "t.json").write_text(json.dumps([record]))
        copy(str(tmp_path / "t.json"), url, mode=mode, key=["id"])
    query = "SELECT id, n, tags FROM t" + " WHERE valid_to IS NULL" * (mode == "scd2")
    if system == "mongodb":
        found = request.getfixturevalue("db").t.find({"valid_to": None})
        rows = [(each["id"], each["n"], each["tags"]) for each in found]
    elif system == "mysql":
        with mysql.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            rows = cursor.fetchall()
    else:
        rows = sql(tmp_path / "o.db" if system == "sqlite" else url, query)
    assert list(rows) == [(1, None, None)]


def test_a_renamed_sql_column_leaves_null_behind(copy, new_postgres, sql):
    source, target = new_postgres(), new_postgres()
    sql(
        source, "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL)", "INSERT INTO t VALUES (1, 5)"
    )
    copy(source, target, mode="merge")
    sql(source, "ALTER TABLE t RENAME a TO b")
    assert copy(source, target, mode="merge").rows_quarantined == 0
    assert sql(target, "SELECT id, a, b FROM t") == [(1, None, 5)]
    sql(target, "ALTER TABLE t DROP a")
    copy(source, target, mode="merge")
    assert sql(target, "SELECT * FROM t") == [(1, 5)]


def test_a_column_that_a_step_leaves_out_keeps_its_values(copy, registry, tmp_path, sql):
    url, path = f"sqlite:///{tmp_path}/o.db", tmp_path / "t.csv"
    path.write_text("id,a,b\n1,2,3\n")
    copy(str(path), url, mode="upsert", key=["id"])
    path.write_text("id,a\n1,4\n")
    steps = [registry.step("select", columns=["id", "a"])]
    copy(str(path), url, mode="upsert", key=["id"], steps=steps)
    assert sql(tmp_path / "o.db", "SELECT * FROM t") == [(1, 4, 3)]


@pytest.mark.parametrize("system", ["sqlite", "postgres"])
def test_merging_a_source_that_shows_no_column_is_not_skipped(
    copy, tmp_path, postgres_url, sql, system
):
    place = postgres_url if system == "postgres" else tmp_path / "o.db"
    url, path = place if system == "postgres" else f"sqlite:///{place}", tmp_path / "t.json"
    path.write_text('[{"id": 1, "n": 2}]')
    copy(str(path), url, mode="merge", key=["id"])
    path.write_text("[]")
    with pytest.raises(setu.SetuError, match="--allow-empty"):
        copy(str(path), url, mode="merge", key=["id"])
    copy(str(path), url, mode="merge", key=["id"], allow_empty=True)
    assert sql(place, "SELECT * FROM t") == []


def test_rows_before_a_field_came_to_light_lose_their_old_values(
    copy, db, mongodb_url, pg, postgres_url
):
    pg.execute("CREATE TABLE c (_id bigint PRIMARY KEY, banned bool)")
    pg.execute("INSERT INTO c VALUES (0, true)")
    db.c.insert_many([{"_id": 0}, {"_id": 1, "banned": True}, {"_id": 2}])
    copy(small_sample(mongodb_url), postgres_url, mode="merge", batch_rows=1)
    assert pg.execute("SELECT _id FROM c WHERE banned").fetchall() == [(1,)]


def test_a_field_that_was_written_inside_whole_documents(
    copy, registry, db, mongodb_url, other, other_url
):
    db.c.insert_one({"_id": 1, "banned": True})
    copy(mongodb_url, other_url, mode="upsert")
    db.c.update_one({}, {"$unset": {"banned": ""}})
    copy(
        mongodb_url, other_url, mode="upsert", steps=[registry.step("compute", columns={"x": "1"})]
    )
    assert other.c.find_one() == {"_id": 1, "x": 1}
