"""Keys that a target compares loosely, parents, and inherited tables."""

import datetime as dt
from contextlib import closing
from dataclasses import replace

import psycopg
import pyarrow as pa
import pytest

import setu
from setu import Operation
from testbed import mysql, postgres

BLIND = {
    "postgres": "text COLLATE blind",
    "sqlite": "text COLLATE NOCASE",
    "mysql": "varchar(20) COLLATE utf8mb4_general_ci",
}


def make_blind(to, rest="", type=None):
    if to.kind == "postgres":
        to.sql(
            "CREATE EXTENSION citext",
            "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2',"
            " deterministic = false)",
        )
    to.sql(f"CREATE TABLE t (k {type or BLIND[to.kind]} NOT NULL, id bigint{rest})")


def people(*names):
    return {"k": names, "id": range(len(names))}


@pytest.mark.parametrize("mode", ["merge", "upsert", "scd2"])
def test_a_key_that_changes_only_its_case_is_rewritten(to, mode):
    make_blind(to, "" if mode == "scd2" else ", PRIMARY KEY (k)")
    for name in "jose", "Jose":
        assert to.copy(people(name), promised=("k",), mode=mode).rows_written == 1
    assert {k for (k,) in to.rows("t", "k")} == {"Jose", *["jose"] * (mode == "scd2")}
    assert to.tables() == {"t", "_setu_scopes", "_setu_checkpoints"}


def test_a_citext_key_is_rewritten(to_postgres):
    make_blind(to_postgres, type="citext")
    for name in "jose", "Jose":
        to_postgres.copy(people(name), promised=("k",), mode="merge")
    assert to_postgres.rows() == [("Jose", 0)]


def test_a_key_is_respelled_from_mysql_to_mysql(to_mysql, mysql_server, sql_registry):
    with mysql.database(mysql_server) as url, mysql.connect(url) as native:
        for statement in (
            "CREATE TABLE t (k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, id int)",
            "INSERT INTO t VALUES ('jose', 1), ('ana', 2)",
            "UPDATE t SET k = IF(id = 1, 'Jose', 'ana ')",
        ):
            native.cursor().execute(statement)
            with (
                sql_registry.source({"kind": "mysql", "url": url}) as source,
                to_mysql.sink() as to,
            ):
                setu.copy(source, to, setu.Options(mode="merge"))
    assert to_mysql.rows() == [("ana ", 2), ("Jose", 1)]


@pytest.mark.parametrize(("mode", "batch_rows"), [("merge", 9), ("upsert", 1)])
def test_two_keys_that_the_target_takes_for_one_do_not_collapse(to, mode, batch_rows):
    make_blind(to)
    for _ in range(2):
        to.copy(people("jose", "ana", "Jose"), promised=("k",), mode=mode, batch_rows=batch_rows)
        assert to.rows() == [("ana", 1), ("jose", 0)]
        assert list(to.reasons) == [2]
        assert "k: the target takes this key for another" in to.reasons[2]


def test_a_cursor_run_does_not_overwrite_a_key_that_it_has_not_read(to):
    make_blind(to)
    for names in ["jose"], ["jose", "ana", "Jose"]:
        to.copy(people(*names), promised=("k",), mode="upsert", cursor="id")
    assert to.rows() == [("ana", 1), ("jose", 0)]
    assert list(to.reasons) == [2]


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_changes_rename_a_key_and_spare_another_spelling(to, mode):
    make_blind(to)
    data = pa.record_batch(people("jose", "ana", "jose", "Jose", "ANA"))
    codes = *[Operation.INSERT] * 2, Operation.DELETE, Operation.INSERT, Operation.DELETE
    operations = pa.array([code.value for code in codes], pa.int8())
    times = pa.array([dt.datetime(2024, 1, day, tzinfo=dt.UTC) for day in (1, 1, 2, 2, 3)])
    with to.writer({"t": data.schema}, mode, key=("k",)) as (_, writer, _):
        assert writer.write(setu.Batch(data, operations=operations, log_times=times)).rows == 5
        writer.commit(None)
    current = "WHERE valid_to IS NULL" * (mode == "scd2")
    assert to.rows(f"t {current}", "k, id") == [("ana", 1), ("Jose", 3)]


def test_an_integer_that_becomes_a_float_is_rewritten(to_sqlite):
    to_sqlite.sql("CREATE TABLE t (id integer PRIMARY KEY, v)", "INSERT INTO t VALUES (1, 1)")
    to_sqlite.copy({"id": [1], "v": [1.0]}, mode="upsert")
    assert to_sqlite.rows("t", "typeof(v)") == [("real",)]


def test_lost_children_are_closed_at_the_time_of_their_parents_change(to):
    data = pa.record_batch({"id": [1, 1, 2], "place": [0, 1, 0]})
    days = [dt.datetime(2024, 1, day, tzinfo=dt.UTC) for day in (1, 2)]
    with to.writer({"t": data.schema}, "scd2", key=("id", "place")) as (sink, _, [target]):
        request = setu.WriteRequest(targets=(replace(target, parent_key=("id",)),))
        with closing(sink.open(request)) as writer:
            for day, rows in zip(days, (data, data[:0]), strict=True):
                codes = pa.array([Operation.UPDATE.value] * len(rows), pa.int8())
                times = pa.array([day] * len(rows), pa.timestamp("us", "UTC"))
                batch = setu.Batch(rows, operations=codes, log_times=times)
                writer.write(replace(batch, parents=pa.record_batch({"id": [1]}), parents_at=day))
            writer.commit(None)
    ends = [(id, end and str(end)[:10]) for id, end in to.rows("t", "id, valid_to")]
    assert ends == [(1, "2024-01-02"), (1, "2024-01-02"), (2, None)]


@pytest.mark.parametrize("mode", ["overwrite", "merge", "upsert"])
def test_a_parent_leaves_the_rows_of_its_heir_alone(to_postgres, mode):
    to_postgres.sql(
        "CREATE TABLE t (id bigint, v text)",
        "CREATE TABLE heir () INHERITS (t)",
        "INSERT INTO heir VALUES (1, 'heir'), (2, 'heir')",
    )
    to_postgres.copy({"id": [1], "v": ["a"]}, mode=None)
    to_postgres.copy({"id": [1], "v": ["b"]}, mode=mode)
    assert to_postgres.rows("ONLY t") == [(1, "b")]
    assert to_postgres.rows("heir") == [(1, "heir"), (2, "heir")]


def test_a_parent_and_its_heir_are_both_overwritten(to_postgres, postgres_server, sql_registry):
    tables = "CREATE TABLE t (id int); CREATE TABLE heir () INHERITS (t)"
    to_postgres.sql(tables)
    with postgres.database(postgres_server) as url, psycopg.connect(url, autocommit=True) as native:
        native.execute(f"{tables}; INSERT INTO t VALUES (1); INSERT INTO heir VALUES (2)")
        source = sql_registry.source({"kind": "postgres", "url": url})
        with source, to_postgres.sink() as sink:
            setu.copy(source, sink, setu.Options(mode="overwrite", parallel=1))
    assert (to_postgres.rows("ONLY t"), to_postgres.rows("heir")) == ([(1,)], [(2,)])


def test_tables_that_a_trigger_fills_belong_to_their_parent(to_postgres):
    to_postgres.sql(
        "CREATE TABLE t (id bigint)",
        "CREATE TABLE part () INHERITS (t)",
        "CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN INSERT INTO part VALUES (NEW.*); RETURN NULL; END'",
        "CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route()",
    )
    for n in 1, 2:
        to_postgres.copy({"id": [n]}, mode="overwrite")
    assert to_postgres.rows("part") == [(2,)]
