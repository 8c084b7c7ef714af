"""A trigger that changes or drops the rows stops the run, and a harmless one does not."""

from contextlib import closing

import pyarrow as pa
import pytest

import setu
from setu import Operation
from testbed import mysql

KEYED = "CREATE TABLE t (id bigint PRIMARY KEY, v varchar(20), stamp bigint)"
KEYLESS = "CREATE TABLE t (id bigint, v varchar(20), stamp bigint)"
ROWS = {"id": [1, 2, 3], "v": ["A", None, "c"]}
TABLES = pytest.mark.parametrize("table", [KEYED, KEYLESS], ids=["keyed", "keyless"])


def postgres_trigger(to, when, body, name="f", *, deferred=False):
    kind, timing = ("CONSTRAINT", "INITIALLY DEFERRED") if deferred else ("", "")
    to.sql(
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$",
        f"CREATE {kind} TRIGGER {name} {when} ON t {timing} FOR EACH ROW EXECUTE FUNCTION {name}()",
    )


def sets(to, event, column, value):
    """`value` has {} for the row."""
    name, new = f"{event}_{column}", value.format("NEW")
    if to.kind == "postgres":
        postgres_trigger(to, f"BEFORE {event}", f"NEW.{column} = {new}; RETURN NEW", name)
    elif to.kind == "mysql":
        to.sql(f"CREATE TRIGGER {name} BEFORE {event} ON t FOR EACH ROW SET NEW.{column} = {new}")
    else:
        update = f"UPDATE t SET {column} = {new} WHERE rowid = NEW.rowid"
        to.sql(f"CREATE TRIGGER {name} AFTER {event} ON t BEGIN {update}; END")


def swallows(to, event, condition):
    if to.kind == "postgres":
        body = f"IF {condition} THEN RETURN NULL; END IF; RETURN coalesce(NEW, OLD)"
        postgres_trigger(to, f"BEFORE {event}", body)
    else:
        ignore = "BEGIN SELECT RAISE(IGNORE); END"
        to.sql(f"CREATE TRIGGER f BEFORE {event} ON t WHEN {condition} {ignore}")


@pytest.fixture(params=["postgres", "sqlite"])
def dropping(request):
    """In MySQL a trigger cannot drop a row."""
    return request.getfixturevalue(f"to_{request.param}")


@TABLES
def test_a_changed_value_stops_every_mode_and_nothing_lands(to, table):
    to.sql(table)
    sets(to, "INSERT", "v", "upper({}.v)")
    for mode in "append", "overwrite", "upsert":
        with pytest.raises(setu.FatalError, match=r"trigger or rule on \S*t .*changed"):
            to.copy(ROWS, mode=mode, restart=True)
        assert to.rows() == []
    to.copy(ROWS, restart=True, sink={"triggers": "trust"})
    assert to.rows(columns="id, v") == [(1, "A"), (2, None), (3, "C")]


@TABLES
@pytest.mark.slow
def test_an_audit_log_and_a_stamp_of_the_tables_own_pass(to, table):
    to.sql(table, "CREATE TABLE log (id bigint)")
    sets(to, "INSERT", "stamp", "7")
    note = "INSERT INTO log VALUES (NEW.id)"
    if to.kind == "postgres":
        postgres_trigger(to, "AFTER INSERT", f"{note}; RETURN NULL")
    else:
        to.sql(f"CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW BEGIN {note}; END")
    for mode in "append", "overwrite", "upsert":
        to.copy(ROWS, mode=mode)
    to.copy({"id": [1, 4], "v": ["x", "y"]}, mode="merge")
    to.copy({"id": [5, 5], "v": ["z", "z"]}, promised=())
    twice = [(5, "z", 7)] * (table == KEYLESS)
    assert to.rows() == [(1, "x", 7), (4, "y", 7), (5, "z", 7), *twice]
    assert len(to.rows("log")) == 8 + len(twice)


def test_a_stamp_that_the_source_has_too_is_named_and_may_be_left_to_the_trigger(to):
    to.sql(KEYED, "INSERT INTO t VALUES (1, 'old', 1), (2, 'newer', 50)")
    sets(to, "UPDATE", "stamp", "99")
    rows = {"id": [1, 2], "v": ["new", "older"], "stamp": [2, 3]}
    options = {"mode": "upsert", "key": ["id"], "cursor": "stamp", "promised": ()}
    with pytest.raises(setu.FatalError, match="trigger_columns=stamp$"):
        to.copy(rows, **options)
    assert to.rows() == [(1, "old", 1), (2, "newer", 50)]
    to.copy(rows, sink={"trigger_columns": "stamp"}, **options)
    assert to.rows() == [(1, "new", 99), (2, "newer", 50)]


@TABLES
def test_a_dropped_row_stops_the_run(dropping, table):
    dropping.sql(table)
    swallows(dropping, "INSERT", "NEW.id = 2")
    for mode in "append", "upsert":
        with pytest.raises(setu.FatalError, match="dropped (or changed )?1 of the rows"):
            dropping.copy(ROWS, mode=mode, restart=True)
    assert dropping.rows() == []


def test_an_equal_stored_row_does_not_hide_a_dropped_one(to_sqlite):
    to_sqlite.sql(KEYLESS, "INSERT INTO t VALUES (2, NULL, NULL)")
    swallows(to_sqlite, "INSERT", "NEW.id = 2")
    with pytest.raises(setu.FatalError, match="dropped or changed 1 of"):
        to_sqlite.copy(ROWS)


@pytest.mark.parametrize("mode", ["merge", "overwrite"])
def test_a_delete_that_is_ignored_stops_the_run(dropping, mode):
    dropping.sql(KEYED, "INSERT INTO t VALUES (9, 'old', 1)")
    swallows(dropping, "DELETE", "OLD.id = 9")
    with pytest.raises(setu.FatalError, match="kept 1 of the rows"):
        dropping.copy(ROWS, mode=mode)


@pytest.mark.parametrize("other_key", ["", " UNIQUE"], ids=["applied", "held"])
def test_captured_changes_are_checked_too(to_sqlite, other_key):
    to_sqlite.sql(f"CREATE TABLE t (id bigint PRIMARY KEY, v text{other_key})")
    to_sqlite.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    swallows(to_sqlite, "DELETE", "OLD.id = 2")
    data = pa.record_batch({"id": [1, 2], "v": ["a", "b"]})
    operations = pa.array([Operation.DELETE.value], pa.int8())
    with to_sqlite.writer({"t": data.schema}) as (sink, _, targets):
        writer = sink.open(setu.WriteRequest(targets=targets, settles=True))

        def delete(row):
            writer.write(setu.Batch(data.slice(row, 1), operations=operations, stream="t"))
            writer.commit(None)

        with closing(writer):
            delete(0)
            with pytest.raises(setu.FatalError, match="kept 1 of the rows"):
                delete(1)
    assert to_sqlite.rows() == [(2, "b")]


def test_a_history_is_checked_by_its_current_versions(to_sqlite):
    to_sqlite.copy({"id": [1], "v": ["a"]}, mode="scd2")
    sets(to_sqlite, "INSERT", "v", "upper({}.v)")
    to_sqlite.copy({"id": [1], "v": ["B"]}, mode="scd2")
    with pytest.raises(setu.FatalError, match="trigger_columns=v$"):
        to_sqlite.copy({"id": [1], "v": ["c"]}, mode="scd2")
    assert to_sqlite.rows(columns="v") == [("B",), ("a",)]


def test_rows_staged_for_a_foreign_key_are_checked(to_sqlite):
    to_sqlite.sql(KEYED.replace("stamp bigint", "stamp bigint, up bigint REFERENCES t (id)"))
    to_sqlite.sql("INSERT INTO t VALUES (1, 'NEWER', 50, NULL)")
    sets(to_sqlite, "INSERT", "v", "upper({}.v)")
    options = {"mode": "upsert", "key": ["id"], "cursor": "stamp", "promised": ()}
    to_sqlite.copy({"id": [1, 2], "v": ["old", "B"], "stamp": [1, 2], "up": [None, 1]}, **options)
    with pytest.raises(setu.FatalError, match="trigger_columns=v$"):
        to_sqlite.copy({"id": [3], "v": ["c"], "stamp": [3], "up": [1]}, **options)
    assert to_sqlite.rows(columns="id, v") == [(1, "NEWER"), (2, "B")]


@TABLES
def test_a_trigger_that_waits_for_the_commit_is_checked_before_it(to_postgres, table):
    to_postgres.sql(table)
    change = "UPDATE t SET v = upper(v) WHERE id = NEW.id; RETURN NULL"
    postgres_trigger(to_postgres, "AFTER INSERT", change, '"50% off"', deferred=True)
    for mode in "append", "overwrite", "upsert":
        with pytest.raises(setu.FatalError, match=r"trigger or rule on \S*t .*changed"):
            to_postgres.copy(ROWS, mode=mode, restart=True)
        assert to_postgres.rows() == []


def test_a_deferred_trigger_acts_once_and_may_need_the_rows_of_a_later_batch(to_postgres):
    to_postgres.sql(KEYED, "CREATE TABLE log (id bigint)")
    note = "INSERT INTO log SELECT count(*) FROM t; RETURN NULL"
    balance = "IF (SELECT sum(stamp) FROM t) <> 0 THEN RAISE 'unbalanced'; END IF; RETURN NULL"
    postgres_trigger(to_postgres, "AFTER INSERT", note, "note", deferred=True)
    postgres_trigger(to_postgres, "AFTER INSERT", balance, "balance", deferred=True)
    data = pa.record_batch({"id": [1, 2], "stamp": [5, -5]})
    with to_postgres.writer({"t": data.schema}) as (sink, _, targets):
        writer = sink.open(setu.WriteRequest(targets=targets))
        with closing(writer):
            for row in 0, 1:
                writer.write(setu.Batch(data.slice(row, 1), stream="t"))
            writer.commit(None)
    assert to_postgres.rows(columns="id, stamp") == [(1, 5), (2, -5)]
    assert to_postgres.rows("log") == [(2,), (2,)]


def test_a_rule_that_drops_rows_stops_the_run(to_postgres):
    to_postgres.sql(KEYED, "CREATE RULE r AS ON INSERT TO t WHERE NEW.id = 2 DO INSTEAD NOTHING")
    for mode in "overwrite", "upsert":
        with pytest.raises(setu.FatalError, match="dropped 1 of the rows"):
            to_postgres.copy(ROWS, mode=mode, restart=True)


@TABLES
@pytest.mark.slow
def test_a_user_who_cannot_see_triggers_is_stopped_too(to_mysql, table):
    to_mysql.sql(table)
    with mysql.owner(to_mysql.location) as to_mysql.location:
        to_mysql.copy(ROWS)
        sets(to_mysql, "INSERT", "v", "upper({}.v)")
        for mode in "append", "overwrite", "upsert":
            with pytest.raises(setu.FatalError, match="trigger or rule"):
                to_mysql.copy({"id": [4], "v": ["d"]}, mode=mode, restart=True)
    assert len(to_mysql.rows()) == 3


def test_a_table_with_no_trigger_is_not_read_back(to, monkeypatch):
    to.sql(KEYED)
    monkeypatch.delattr("setu_sql.sink.triggers.TriggerCheck")
    assert to.copy(ROWS, mode="upsert").rows_written == 3
