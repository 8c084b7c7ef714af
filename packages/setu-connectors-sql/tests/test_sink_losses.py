"""A sink tells when its target has lost writes, and stays quiet when it has not."""

import datetime as dt
from contextlib import closing
from dataclasses import replace
from functools import partial

import psycopg
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setu
from setu import Operation
from setu_conformance.memory import CsvFeed, Feed, LogFeed
from setu_sql.postgres import wire
from testbed import postgres

LACKS = "lacks the rows that were last written to it"
STALE = "no longer has the values that were last written to it"
BACK = "has rows again that were deleted from it"


def rows(ids, version="a", shift=0):
    ids = list(ids)
    return pa.record_batch(
        {
            "id": pa.array(ids, pa.int64()),
            "seq": pa.array([n + shift for n in ids], pa.int64()),
            "v": pa.array([f"{version} {n}" for n in ids], pa.string()),
        }
    )


class Copy:
    """One copy, run again and again, and the question that the runner asks of its target."""

    def __init__(self, to, **options):
        self.to, self.options = to, {"retries": 0, **options}

    def run(self, source, **options):
        source = source.configured() if isinstance(source, Feed) else source
        with self.to.sink() as sink:
            [self.plan] = setu.copy(source, sink, setu.Options(**self.options, **options)).plans

    def loss(self):
        plan, now = self.plan, dt.datetime.now(dt.UTC)
        target = setu.Target(stream=plan.target, mode=plan.mode, scope=plan.scope, started_at=now)
        with self.to.sink() as sink:
            return sink.plugin.check_target(replace(target, replace=plan.mode == "overwrite"))

    def dump(self):
        self.to.sql("DROP TABLE IF EXISTS dump", "CREATE TABLE dump AS SELECT * FROM t")

    def restore(self):
        self.to.sql("DELETE FROM t", "INSERT INTO t SELECT * FROM dump")


def change(operation, data):
    operations = pa.array([operation.value] * len(data), pa.int8())
    return setu.Batch(data, operations=operations, stream="t")


@pytest.mark.parametrize(
    ("mode", "key"), [("append", ()), ("append", ("id",)), ("upsert", ("id",)), ("scd2", ("id",))]
)
def test_lost_inserts_are_told_from_upkeep(to, mode, key):
    copy = Copy(to, mode=mode, cursor="seq", key=key)
    copy.run(Feed("t", [rows(range(100))], key))
    copy.dump()
    copy.run(Feed("t", [rows(range(200))], key))
    to.sql(
        "DELETE FROM t WHERE id < 190",
        {"postgres": "VACUUM FULL t", "sqlite": "VACUUM", "mysql": "OPTIMIZE TABLE t"}[to.kind],
        *(f"ALTER TABLE {name} ADD note int" for name in ("t", "dump")),
        "INSERT INTO t SELECT * FROM dump WHERE id = 3",
        "UPDATE t SET note = 1",
    )
    assert copy.loss() is None
    copy.restore()
    assert copy.loss() == LACKS


@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_lost_updates_and_deletes_are_seen(to, mode):
    copy, source = Copy(to, mode=mode, cdc=True), LogFeed("t", [rows(range(50))])
    copy.run(source)
    for operation, data, loss in (
        (Operation.UPDATE, rows([7], "b"), STALE),
        (Operation.DELETE, rows([8]), BACK),
    ):
        copy.dump()
        # The later changes leave no trace, and must not hide the first.
        source.log = [*source.log, change(operation, data), change(Operation.UPDATE, rows([9]))]
        copy.run(source, commit_seconds=0)
        assert copy.loss() is None
        to.sql("CREATE TABLE good AS SELECT * FROM t")
        copy.restore()
        assert copy.loss() == loss
        to.sql("DELETE FROM t", "INSERT INTO t SELECT * FROM good", "DROP TABLE good")
        assert copy.loss() is None


def test_a_table_of_the_user_that_is_made_again_has_lost_its_rows(to):
    make = "CREATE TABLE t (id bigint, seq bigint, v varchar(20))"
    to.sql(make)
    copy = Copy(to, mode="append", cursor="seq")
    copy.run(Feed("t", [rows(range(20))], ()))
    assert copy.loss() is None
    to.sql("DROP TABLE t", make, "INSERT INTO t VALUES (1000, 1000, 'of another')")
    assert copy.loss() == LACKS


def test_a_copy_made_again_renews_the_samples_though_it_changes_nothing(to):
    copy = Copy(to, mode="upsert")
    copy.run(Feed("t", [rows(range(50))]))
    copy.dump()
    copy.run(Feed("t", [rows(range(60))]))
    copy.restore()
    assert copy.loss() == LACKS
    copy.run(Feed("t", [rows(range(50))]))
    assert copy.loss() is None
    to.sql("DELETE FROM t", "INSERT INTO t VALUES (1000, 0, 'of another')")
    assert copy.loss() == LACKS


def test_a_refresh_leaves_samples_that_see_the_same_old_copy_again(to):
    copy = Copy(to, mode="upsert", cursor="seq")
    copy.run(Feed("t", [rows(range(50))]))
    copy.dump()
    now = Feed("t", [rows([0], "b", 100), rows(range(1, 50))])
    copy.run(now)
    copy.run(now, full_refresh=True)
    assert copy.loss() is None
    copy.restore()
    assert copy.loss() == STALE


@pytest.mark.parametrize("refresh", [False, True])
def test_what_the_last_step_of_a_run_changes_is_sampled(to, refresh):
    copy = Copy(to, mode="merge")
    copy.run(Feed("t", [rows(range(900))]))
    copy.dump()
    pieces = [rows(range(11)), rows([11] * refresh, "b"), rows(range(12, 900))]
    copy.run(Feed("t", [pa.concat_batches(pieces)]), full_refresh=refresh)
    assert copy.loss() is None
    copy.restore()
    assert copy.loss() == (STALE if refresh else BACK)


@pytest.mark.parametrize("count", [0, 40])
def test_an_overwrite_that_is_undone_is_seen(to, count):
    copy = Copy(to, mode="overwrite")
    copy.run(Feed("t", [rows(range(50))]))
    copy.dump()
    copy.run(Feed("t", [rows(range(50 - count, 50))]), batch_rows=7, commit_seconds=0)
    assert copy.loss() is None
    copy.restore()
    assert copy.loss() == "has other rows than those that replaced its old ones"


def test_later_writes_do_not_hide_a_loss(to):
    schema = rows([]).schema
    with to.writer({"t": schema}) as (sink, writer, [target]):
        for ids in [1, 2], [3]:
            to.sql("DELETE FROM t")
            writer.write(change(Operation.INSERT, rows(ids)))
            writer.commit(None)
        assert sink.check_target(target) == LACKS


def test_an_older_copy_that_lacks_only_the_highest_key_is_seen(to):
    copy = Copy(to, mode="upsert")
    copy.run(Feed("t", [rows([5, 7])]))
    to.sql("DELETE FROM t WHERE id = 7")
    assert copy.loss() == "lacks the newest rows that were written to it"


@pytest.mark.parametrize("key", [(), ("name",)])
def test_the_newest_row_is_missed_where_no_number_tells_it(to_sqlite, key):
    days = [dt.date(2024, 1, n) for n in (1, 2, 3)]
    copy = Copy(to_sqlite, mode="upsert" if key else "append", cursor="day")
    copy.run(Feed("t", [pa.record_batch({"name": ["c", "b", "a"], "day": days})], key))
    to_sqlite.sql("DELETE FROM t WHERE name = 'c'")
    assert copy.loss() is None
    to_sqlite.sql("DELETE FROM t WHERE name = 'a'")
    assert copy.loss() == "lacks the newest rows that were written to it"


def test_retention_may_take_the_rows_that_came_last(to_sqlite):
    ids = range(300)
    days = [dt.date(2024, 1, 1) - dt.timedelta(n) for n in ids]
    copy = Copy(to_sqlite, mode="append")
    copy.run(
        Feed("t", [pa.record_batch({"id": ids, "day": days})]), batch_rows=50, commit_seconds=0
    )
    to_sqlite.sql("DELETE FROM t WHERE day < '2023-12-30'")
    assert copy.loss() is None


def test_a_trigger_that_changes_appended_rows_raises_no_alarm(to_sqlite):
    to_sqlite.sql(
        "CREATE TABLE t (id integer, seq integer, v text)",
        "CREATE TRIGGER loud AFTER INSERT ON t"
        " BEGIN UPDATE t SET v = upper(v) WHERE rowid = new.rowid; END",
    )
    to_sqlite.sink = partial(to_sqlite.sink, triggers="trust")
    copy = Copy(to_sqlite, mode="append", cursor="seq")
    for count in 5, 9, 12:
        copy.run(Feed("t", [rows(range(count))], ()), full_refresh=count == 12)
        assert copy.loss() is None


def test_a_delete_that_cascades_to_another_target_is_no_loss(to_postgres):
    to_postgres.sql(
        "CREATE TABLE p (id bigint PRIMARY KEY, seq bigint, v text)",
        "CREATE TABLE c (id bigint PRIMARY KEY REFERENCES p ON DELETE CASCADE, seq bigint, v text)",
    )
    schema = rows([]).schema
    with to_postgres.writer({"p": schema, "c": schema}) as (sink, writer, targets):
        for operation in Operation.INSERT, Operation.DELETE:
            for name in "pc":
                writer.write(replace(change(operation, rows([1])), stream=name))
            writer.commit(None)
        assert [sink.check_target(target) for target in targets] == [None, None]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_rows_that_nobody_decoded_are_sampled(to_postgres, postgres_server, sql_registry, key):
    with postgres.database(postgres_server) as url, closing(psycopg.connect(url)) as native:
        native.execute(f"CREATE TABLE t (id uuid {key}, n int, v text, at timestamptz)")
        native.execute(
            "INSERT INTO t SELECT gen_random_uuid(), -n, 'é' || n, now() + n * interval '1s'"
            " FROM generate_series(1, 500) n"
        )
        native.commit()
        copy = Copy(to_postgres, mode="append")
        with sql_registry.source({"kind": "postgres", "url": url}) as source:
            copy.run(source)
    assert copy.loss() is None
    to_postgres.sql("TRUNCATE t", "INSERT INTO t VALUES (gen_random_uuid(), 0)")
    assert copy.loss() == LACKS


def test_rows_that_came_as_csv_are_sampled(to_postgres):
    copy = Copy(to_postgres, mode="append")
    copy.run(CsvFeed("t", [rows(range(100), 'a "b"\n,')], ()))
    assert copy.loss() is None
    to_postgres.sql("UPDATE t SET v = 'other'")
    assert copy.loss() == LACKS


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.text('a",\n\0\2', max_size=5)] * 2), min_size=1, max_size=40))
def test_the_last_rows_are_found_from_the_end(table):
    lines = "".join(",".join('"' + v.replace('"', '""') + '"' for v in r) + "\n" for r in table)
    assert wire._last_lines(lines.encode()) == [list(row) for row in table[-32:]]
    cells = [[value.encode() for value in row] for row in table]
    packed = b"".join(b"\0\2" + b"".join(len(v).to_bytes(4, "big") + v for v in r) for r in cells)
    assert wire._last_tuples(packed, 2) == cells[-32:]


@pytest.mark.parametrize("cursor", [None, "seq"])
def test_a_lost_row_is_noticed_beside_an_equal_one(to, cursor):
    copy = Copy(to, mode="append", cursor=cursor)
    copy.run(Feed("t", [rows(range(3))], ()))
    copy.dump()
    copy.run(Feed("t", [rows([0, 1, 2, 2] if cursor else range(3))], ()))
    assert copy.loss() is None
    copy.restore()
    assert copy.loss() == LACKS
