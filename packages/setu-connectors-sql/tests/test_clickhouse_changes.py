"""Captured changes into ClickHouse: what readers see at every step, and after a crash at any."""

import random
import secrets
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pyarrow as pa
import pytest

import setu
from setu_sql.clickhouse.connection import Client
from testbed import clickhouse

INSERT, UPDATE, DELETE, TRUNCATE = setu.Operation
SCHEMA = pa.schema({"id": pa.int64(), "seq": pa.int64(), "v": pa.string()})
START = datetime(2030, 1, 1, tzinfo=UTC)


class Killed(BaseException):
    pass


@pytest.fixture
def ch(clickhouse_server):
    with clickhouse.database(clickhouse_server) as url, closing(clickhouse.connect(url)) as client:
        client.url_of_database = url
        client.rows = lambda sql: [tuple(row) for row in client.query(sql).result_rows]
        yield client


def new_target(mode="merge", **more):
    stream, scope = setu.Stream("t", SCHEMA, key=("id", "seq")), secrets.token_hex(12)
    return setu.Target(
        stream=stream, mode=mode, scope=scope, started_at=START, changes=True, **more
    )


@contextmanager
def applying(registry, where, target):
    """The sink, and a function that commits batches with a position."""
    with registry.sink(where) as made:
        sink, scope = made.plugin, target.scope
        target = replace(target, token=sink.claim([scope])[scope])
        sink.create_or_migrate_schema(target)
        with closing(sink.open(setu.WriteRequest(targets=(target,)))) as writer:

            def commit(*batches, position=b""):
                refused = [each.index for batch in batches for each in writer.write(batch).refused]
                writer.commit(setu.Checkpoint(scope, target.token, {"at": position}))
                return refused

            yield sink, commit


def batch(*changes, second=0, parents=None):
    """Each change is an operation, `id`, `seq` and `v`."""
    operations, *columns = zip(*changes, strict=True) if changes else [()] * 4
    at = START + timedelta(seconds=second)
    return setu.Batch(
        pa.record_batch(columns, schema=SCHEMA),
        operations=pa.array(operations, pa.int8()),
        log_times=pa.array([at] * len(changes), pa.timestamp("us", "UTC")),
        parents=parents and pa.record_batch({"id": parents}),
        parents_at=parents and at,
    )


def draw_transaction(draw, second, with_parents):
    if draw.random() < 0.1:
        return batch((TRUNCATE, None, None, None), (INSERT, 0, 0, "a"), second=second)
    if with_parents:
        id, places = draw.randrange(3), draw.sample(range(3), draw.randrange(3))
        rows = ((UPDATE, id, seq, draw.choice("ab")) for seq in places)
        return batch(*rows, second=second, parents=[id])
    operations = draw.choices([INSERT, UPDATE, DELETE], k=4)
    rows = ((op, draw.randrange(3), 0, draw.choice(["a", "", None])) for op in operations)
    return batch(*rows, second=second)


@pytest.mark.slow
@pytest.mark.parametrize("parent_key", [(), ("id",)], ids=["rows", "children"])
@pytest.mark.parametrize("mode", ["merge", "scd2"])
def test_random_changes_leave_the_rows_that_postgres_has(
    ch, to_postgres, sql_registry, mode, parent_key
):
    draw, seconds = random.Random(1), count()
    target = new_target(mode, parent_key=parent_key)
    with (
        applying(sql_registry, ch.url_of_database, target) as (_, here),
        applying(sql_registry, to_postgres.location, target) as (_, there),
    ):
        for _ in range(8):
            batches = [draw_transaction(draw, next(seconds), parent_key) for _ in range(4)]
            assert here(*batches) == there(*batches) == []
            sql = "SELECT * FROM t ORDER BY id, seq" + ", valid_from" * (mode == "scd2")
            found = [
                tuple(v.replace(tzinfo=UTC) if isinstance(v, datetime) else v for v in row)
                for row in ch.rows(sql)
            ]
            assert found == to_postgres.sql(sql)


OLD = [(1, 0, "a"), (2, 0, "a"), (3, 0, "a")]
NEW = [(1, 0, "b"), (3, 0, "a"), (4, 0, "a")]
FIRST = batch(*((INSERT, *row) for row in OLD))
SECOND = batch((UPDATE, *NEW[0]), (DELETE, 2, 0, None), (INSERT, *NEW[2]))


def before_each_statement(monkeypatch, action):
    for name in "run", "insert":
        real = getattr(Client, name)
        monkeypatch.setattr(
            Client, name, lambda *a, real=real, **k: (action(a[1]), real(*a, **k))[1]
        )


def test_a_reader_sees_the_old_rows_or_the_new_at_every_step(ch, sql_registry, monkeypatch):
    ch.command(
        "CREATE TABLE t (id Int64, seq Int64, v Nullable(String), note String DEFAULT 'new')"
        " ENGINE = MergeTree PARTITION BY ifNull(v, '') ORDER BY (id, seq)"
    )
    seen = []
    with applying(sql_registry, ch.url_of_database, new_target()) as (_, commit):
        ch.command(f"INSERT INTO t SELECT *, 'mine' FROM values({str(OLD)[1:-1]})")
        sql = "SELECT id, seq, v FROM t ORDER BY id"
        before_each_statement(monkeypatch, lambda _: seen.append(ch.rows(sql)))
        commit(SECOND)
    assert seen == [OLD] * seen.count(OLD) + [NEW] * seen.count(NEW)
    assert (seen[0], seen[-1]) == (OLD, NEW)
    assert ch.rows("SELECT note FROM t ORDER BY id") == [("mine",), ("mine",), ("new",)]
    assert sorted(ch.rows("SHOW TABLES")) == [("_setu_checkpoints",), ("t",)]


@pytest.mark.slow
def test_after_a_crash_at_any_write_the_rows_match_the_position(ch, sql_registry, monkeypatch):
    outcomes, url = set(), ch.url_of_database
    for crash_at in count():
        ch.command("DROP TABLE IF EXISTS t")
        target, writes, finished = new_target(), count(), False

        def kill(sql, crash_at=crash_at, writes=writes):
            if not sql.startswith("SELECT") and next(writes) >= crash_at:
                raise Killed

        with suppress(Killed), applying(sql_registry, url, target) as (_, commit):
            commit(FIRST, position=b"old")
            before_each_statement(monkeypatch, kill)
            commit(SECOND, position=b"new")
            finished = True
        monkeypatch.undo()
        assert ch.rows("SELECT * FROM t ORDER BY id") in (OLD, NEW)
        with applying(sql_registry, url, target) as (sink, _):
            outcomes.add(position := sink.load([target.scope])[target.scope]["at"])
            assert ch.rows("SELECT * FROM t ORDER BY id") == {b"old": OLD, b"new": NEW}[position]
            assert sink.check_target(target) is None
        assert len(ch.rows("SHOW TABLES")) == 2
        if finished:
            break
    assert outcomes == {b"old", b"new"}


@pytest.mark.slow
@pytest.mark.parametrize("stalls_at", ["CREATE TABLE", "DELETE FROM", "EXCHANGE"])
def test_a_stalled_run_undoes_nothing_of_its_successors(
    ch, sql_registry, monkeypatch, tmp_path, stalls_at
):
    target, url = new_target(), ch.url_of_database

    def take_over(sql):
        if sql.startswith(stalls_at):
            monkeypatch.undo()
            with monkeypatch.context() as elsewhere:
                elsewhere.setenv("SETU_HOME", str(tmp_path / "another machine"))
                with applying(sql_registry, url, target) as (_, commit):
                    commit(batch((TRUNCATE, None, None, None), (INSERT, 9, 0, "z")))

    with applying(sql_registry, url, target) as (_, commit):
        commit(FIRST)
        before_each_statement(monkeypatch, take_over)
        with pytest.raises(setu.FencedError):
            commit(SECOND)
    assert ch.rows("SELECT * FROM t") == [(9, 0, "z")]


@pytest.mark.slow
def test_a_checkpoint_or_rows_that_are_put_back_are_noticed(ch, sql_registry):
    target = new_target()
    with applying(sql_registry, ch.url_of_database, target) as (sink, commit):
        commit(FIRST, position=b"1")
        for name in "t", "_setu_checkpoints":
            ch.command(f"CREATE TABLE saved{name} CLONE AS {name}")
        commit(SECOND, position=b"2")
        ch.command("EXCHANGE TABLES t AND savedt")
        commit(batch((INSERT, 7, 0, "c")), position=b"3")
        assert sink.check_target(target)
        ch.command("EXCHANGE TABLES _setu_checkpoints AND saved_setu_checkpoints")
        with pytest.raises(setu.TransientError, match="put back"):
            commit(batch((INSERT, 8, 0, "c")), position=b"4")


def test_a_key_that_outgrows_its_column_is_refused_with_a_remedy_that_works(ch, sql_registry):
    key = "id Int16, seq Int64"
    ch.command(f"CREATE TABLE t ({key}, v Nullable(String)) ENGINE MergeTree ORDER BY (id, seq)")
    target = new_target()
    with (
        applying(sql_registry, ch.url_of_database, target) as (sink, _),
        closing(sink.open(setu.WriteRequest(targets=(target,)))) as writer,
    ):
        [refusal] = writer.write(batch((INSERT, 70_000, 1, "a"))).refused
    assert "a key column cannot be widened here; drop the table" in refusal.reasons[0]
