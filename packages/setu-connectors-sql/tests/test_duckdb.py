"""DuckDB's types, keys and file lock. Writes are read back with its own driver."""

import logging
import random
import secrets
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import setu
from setu_conformance.memory import Feed, Rejects
from setu_sql.duckdb.database import database_at

INSERT, UPDATE, DELETE, TRUNCATE = setu.Operation
HOLD = "import duckdb, sys; c = duckdb.connect(sys.argv[1], True); print(flush=True); input()"
COUNT = "import duckdb, sys; print(duckdb.connect(sys.argv[1], True).sql('FROM t').shape[0])"


class File:
    def __init__(self, registry, path):
        self.registry, self.path = registry, path

    def end(self, **options):
        return {"kind": "duckdb", "path": str(self.path), **options}

    def sql(self, sql):
        with duckdb.connect(self.path) as native:
            return native.execute(f"SET TimeZone = 'UTC'; {sql}").fetchall()

    def texts(self, table="t"):
        return self.sql(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {table} s ORDER BY s.id")

    def type(self, column="v"):
        return dict(row[:2] for row in self.sql("DESCRIBE t"))[column]

    def copy(self, source, sink=(), **options):
        """The reason for each refused row, by its id."""
        if isinstance(source, dict):
            source = Feed("t", [pa.record_batch(source)], ("id",)).configured()
        rejects, settings = Rejects(), setu.Options(**{"mode": "upsert", "retries": 0, **options})
        with source, self.registry.sink(self.end(**dict(sink))) as made:
            setu.copy(source, made, settings, setu.Host(quarantine=rejects))
        return {int(each.row["id"]): "; ".join(each.reasons) for each in rejects}

    def source(self):
        return self.registry.source(self.end())

    def read(self, name="t"):
        with self.source() as source:
            [stream] = source.streams([name])
            return [b.data for b in source.plugin.read(setu.ReadRequest(stream=stream))]

    @contextmanager
    def follower(self, **columns):
        """A writer of changes to `t`, and a function that commits."""
        stream = setu.Stream("t", pa.schema({"id": pa.int64(), **columns}), key=("id",))
        scope, now = secrets.token_hex(12), datetime.now(UTC)
        target = setu.Target(stream=stream, mode="merge", scope=scope, started_at=now, changes=True)
        with self.registry.sink(self.end()) as made:
            target = replace(target, token=made.plugin.claim([scope])[scope])
            made.plugin.create_or_migrate_schema(target)
            request = setu.WriteRequest(targets=(target,), settles=True)
            with closing(made.plugin.open(request)) as writer:
                yield writer, lambda: writer.commit(setu.Checkpoint(scope, target.token, {}))

    @contextmanager
    def held(self):
        """By another process, until the block ends or the function is called."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", HOLD, self.path], **pipes) as reader:
            reader.stdout.readline()
            try:
                yield reader
            finally:
                reader.kill()


@pytest.fixture
def file(sql_registry, tmp_path):
    return File(sql_registry, (tmp_path / "shop.duckdb").resolve())


def changes(operation, **columns):
    data = pa.record_batch(columns)
    return setu.Batch(data, operations=pa.array([operation] * len(data), pa.int8()), stream="t")


def column(values, type):
    return {"id": range(len(values)), "v": pa.array(values, type)}


def test_every_duckdb_type_is_copied_unchanged_or_refused_by_name(file, sql_registry, tmp_path):
    other = File(sql_registry, tmp_path / "other.duckdb")
    other.sql(
        "CREATE TABLE whole AS SELECT row_number() OVER () AS id, * FROM test_all_types();"
        'CREATE TABLE t AS SELECT * EXCLUDE ("union", empty_struct, geometry, tuple, date_array,'
        " timestamp_array, timestamptz_array) FROM whole"
    )
    assert file.copy(other.source(), streams=["t"], mode="append") == {}
    assert file.texts() == other.texts()
    assert file.sql("DESCRIBE t") == other.sql("DESCRIBE t")
    with pytest.raises(setu.ConfigError, match="Setu cannot read the type STRUCT"):
        other.read("whole")


@pytest.mark.parametrize(
    ("literal", "text"),
    [
        ("'infinity'::DATE", "infinity"),
        ("'-infinity'::TIMESTAMPTZ", "-infinity"),
        ("['infinity'::TIMESTAMP]", '["infinity"]'),
        ("'24:00:00'::TIME", "24:00:00"),
        ("'10:00:00+02'::TIMETZ", "10:00:00+02"),
        ("to_hours(3000000) + INTERVAL 14 MONTH", "P14M0DT10800000000.000000000S"),
        ("[to_hours(3000000)]", '["3000000:00:00"]'),
        (f"'{2**128 - 1}'::UHUGEINT", str(2**128 - 1)),
        ("'101'::BIT", "101"),
    ],
)
def test_a_value_that_duckdb_would_export_wrongly_is_read_as_text(file, literal, text):
    file.sql(f"CREATE TABLE t AS SELECT {literal} AS v")
    [data] = file.read()
    assert setu.text_rows(data) == [{"v": text}]


@pytest.mark.parametrize(
    ("type", "good", "bad", "declared", "stored"),
    [
        (pa.duration("ns"), 2000, 1500, "INTERVAL", "00:00:00.000002"),
        (pa.month_day_nano_interval(), (1, 2, 0), (1, 2, 1), "INTERVAL", "1 month 2 days"),
        (pa.date32(), 0, 2**31 - 1, "DATE", "1970-01-01"),
        (pa.timestamp("s"), 1, 2**62, "TIMESTAMP", "1970-01-01 00:00:01"),
        (
            pa.timestamp("ns", "Asia/Kolkata"),
            1,
            2**63 - 1,
            "TIMESTAMPTZ_NS",
            "1970-01-01 00:00:00.000000001+00",
        ),
        (pa.list_(pa.date32()), [0, None], [0, 2**31 - 1], "DATE[]", "[1970-01-01, NULL]"),
        (
            pa.map_(pa.string(), pa.uint8()),
            [("a", 1), ("A", 2)],
            [("a", 1), ("a", 2)],
            "MAP(VARCHAR, UTINYINT)",
            "{a=1, A=2}",
        ),
        (pa.json_(), '{"a": 1.10, "a": 2}', "{", "JSON", '{"a": 1.10, "a": 2}'),
    ],
    ids=str,
)
def test_a_value_that_duckdb_would_change_rejects_its_row(file, type, good, bad, declared, stored):
    assert list(file.copy(column([good, bad, None], type))) == [1]
    assert (file.type(), file.texts()) == (declared, [("0", stored), ("2", None)])


@pytest.mark.parametrize(
    ("type", "value", "declared", "stored"),
    [
        (pa.decimal256(50, 2), Decimal("9" * 48 + ".10"), "VARCHAR", "9" * 48 + ".10"),
        (pa.struct({"a": pa.int8(), "A": pa.int8()}), {"a": 1, "A": 2}, "JSON", '{"a":1,"A":2}'),
        (pa.list_(pa.duration("ns")), [1], "JSON", '["PT0.000000001S"]'),
        (pa.large_list(pa.timestamp("ms")), [1], "TIMESTAMP[]", "['1970-01-01 00:00:00.001']"),
        (pa.dictionary(pa.int8(), pa.string()), "a\0b", "VARCHAR", "a\0b"),
    ],
    ids=range(5),
)
def test_a_type_that_duckdb_lacks_has_a_lossless_form(file, type, value, declared, stored):
    assert file.copy(column([value], type)) == {}
    assert (file.type(), file.texts()) == (declared, [("0", stored)])


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("ENUM('a')", "a", "A"),
        ("HUGEINT", str(2**127 - 1), "1.5"),
        ("DECIMAL(4,2)", "1.25", "1.255"),
        ("INTEGER", "2", "1.5"),
        ("TIMESTAMP_S", "2020-01-01 00:00:01", "2020-01-01 00:00:01.5"),
        ("UUID", "00000000-0000-0000-0000-00000000000a", "a"),
        ("INTEGER[2]", "[1, 2]", "[1]"),
    ],
)
def test_a_column_of_the_users_rounds_nothing(file, declared, good, bad):
    file.sql(f"CREATE TABLE t (id BIGINT PRIMARY KEY, v {declared})")
    assert list(file.copy(column([good, bad], pa.string()))) == [1]
    assert file.texts() == [("0", good)]


def test_values_widened_to_text_are_spelled_as_new_ones_are(file):
    draw = random.Random(0).randrange
    ticks = [0, 10**6, *(draw(-(10**15), 10**16) for _ in range(30))]
    old = {
        "id": [f"{n:02}" for n in range(len(ticks))],
        "decimal": pa.array([Decimal(n % 1999 - 999) / 1000 for n in ticks], pa.decimal128(3, 3)),
        "float": [float("nan"), float("-inf"), 1.0, *(n % 9999 / 8 for n in ticks[3:])],
        "bytes": [n.to_bytes(8, signed=True) for n in ticks],
        "time": pa.array([n % (86_400 * 10**6) for n in ticks], pa.time64("us")),
        "naive": pa.array(ticks, pa.timestamp("us")),
        "zoned": pa.array(ticks, pa.timestamp("ns", "UTC")),
        "span": pa.array(
            [(n % 30 - 15, 2, n // 99 * 1000) for n in ticks], pa.month_day_nano_interval()
        ),
        "list": [[n, None] for n in ticks],
    }
    file.copy(old)
    file.copy({name: ["word"] for name in old})
    assert file.texts()[:-1] == [tuple(r.values()) for r in setu.text_rows(pa.record_batch(old))]


def test_the_key_and_nested_columns_widen(file):
    file.copy({"id": pa.array([1], pa.int8()), "v": [{"a": 1}]})
    file.copy({"id": [2**40], "v": [{"a": 2, "b": ["x"]}]})
    assert file.sql("FROM t ORDER BY 1") == [
        (1, {"a": 1, "b": None}),
        (2**40, {"a": 2, "b": ["x"]}),
    ]


def test_an_upsert_tells_apart_values_that_duckdb_takes_for_equal(file):
    for zero, span in (0.0, (1, 0, 0)), (-0.0, (1, 0, 0)), (-0.0, (0, 30, 0)):
        file.copy({"id": [1], "f": [zero], "v": pa.array([span], pa.month_day_nano_interval())})
        assert file.texts() == [("1", str(zero), "1 month" if span[0] else "30 days")]


def test_a_row_that_another_refers_to_is_updated_in_place(file):
    file.sql(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v DOUBLE); INSERT INTO t VALUES (1, 0);"
        "CREATE TABLE child (id BIGINT REFERENCES t); INSERT INTO child VALUES (1)"
    )
    file.copy({"id": [1, 2], "v": [-0.0, 2.0]})
    assert file.texts() == [("1", "-0.0"), ("2", "2.0")]


def test_an_upsert_keeps_the_columns_that_it_does_not_write(file):
    file.sql(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT UNIQUE, note TEXT DEFAULT 'new',"
        " twice BIGINT AS (2 * id)); INSERT INTO t VALUES (1, 'a', 'mine'), (2, 'b', NULL)"
    )
    file.copy({"id": [1, 2, 3], "v": ["b", "a", "c"]})
    assert file.sql("FROM t ORDER BY 1") == [
        (1, "b", "mine", 2),
        (2, "a", None, 4),
        (3, "c", "new", 6),
    ]


@pytest.mark.parametrize("made", ["", "CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT)"])
def test_append_rejects_a_key_that_is_there(file, made):
    file.sql(made)
    file.copy({"id": [1], "v": ["a"]}, mode="append")
    again = Feed("t", [pa.record_batch({"id": [1, 2, 2], "v": ["b", "c", "d"]})], ()).configured()
    assert list(file.copy(again, mode="append")) == [1, 2]
    assert file.sql("FROM t ORDER BY 1") == [(1, "a"), (2, "c")]


def test_a_recorded_key_has_no_index_and_is_used_only_while_it_holds(file):
    file.copy({"id": [1]})
    assert file.sql("SELECT index_count FROM duckdb_tables() WHERE table_name = 't'") == [(0,)]
    for key in ("id",), ():
        with file.source() as source:
            assert source.streams(["t"])[0].key == key
        file.sql("INSERT INTO t VALUES (1)")


def test_a_collation_merges_no_two_keys(file):
    file.sql("CREATE TABLE t (id BIGINT, v TEXT COLLATE NOCASE)")
    rows = Feed("t", [pa.record_batch({"id": [1, 2], "v": ["a", "A"]})], ("v",)).configured()
    assert list(file.copy(rows)) == [2]


def test_a_file_is_its_own_source_and_may_be_named_like_a_schema(file):
    file.sql("CREATE SCHEMA shop; CREATE TABLE shop.shop.a AS FROM range(5000) r(id)")
    file.copy(
        file.source(),
        streams={"a": setu.StreamOptions(to="shop.b")},
        mode="overwrite",
        batch_rows=100,
    )
    assert file.sql("SELECT count(*), sum(id) FROM shop.shop.b") == [(5000, 12_497_500)]


def test_the_callers_own_connection_sees_the_rows_and_keeps_its_settings(file):
    with duckdb.connect(file.path) as own:
        settings = "SELECT name, value FROM duckdb_settings()"
        before = own.sql(settings).fetchall()
        file.copy({"id": range(6000)})
        assert own.sql("SELECT count(*) FROM t").fetchall() == [(6000,)]
        assert own.sql(settings).fetchall() == before


def test_a_query_changes_nothing_and_reaches_no_other_file(file, tmp_path):
    file.copy({"id": [1]})
    (tmp_path / "other.csv").write_text("a\n1\n")
    for query in (
        f"FROM '{tmp_path}/other.csv'",
        "DELETE FROM t RETURNING id",
        "FROM delta_scan('x')",
    ):
        with file.source() as source, pytest.raises(setu.ConfigError):
            source.plugin.define(query)
    assert file.sql("FROM t") == [(1,)]


@pytest.mark.parametrize("writes", [False, True])
def test_a_file_of_another_format_is_refused(tmp_path, writes):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with closing(sqlite3.connect(tmp_path / "a.duckdb")) as other:
        other.execute("CREATE TABLE t (a)")
    for name in "a.csv", "a.duckdb":
        with pytest.raises(setu.FatalError, match="is not a DuckDB file"):
            database_at(tmp_path / name).enter(writes, 0, bool)


@pytest.mark.slow
def test_a_wide_table_and_a_large_value_get_the_memory_that_they_need(file):
    file.copy({"id": [1], **{f"c{n}": ["x"] for n in range(700)}, "v": ["y" * (40 << 20)]})
    assert file.sql("SELECT c699, length(v) FROM t") == [("x", 40 << 20)]


def test_a_follower_holds_the_file_only_to_commit(file):
    with file.follower() as (writer, commit):
        writer.write(changes(INSERT, id=[1, 2]))
        commit()
        writer.write(changes(INSERT, id=[3]))
        assert subprocess.check_output([sys.executable, "-c", COUNT, file.path]) == b"2\n"
        commit()
        assert file.sql("SELECT count(*) FROM t") == [(3,)]


def test_buffered_changes_keep_their_order_and_each_refusal_its_batch(file):
    def days(*numbers):
        return pa.array(numbers, pa.date32())

    with file.follower(v=pa.date32()) as (writer, commit):
        writer.write(changes(INSERT, id=[9], v=days(0)))
        writer.write(changes(TRUNCATE, id=pa.nulls(1, pa.int64()), v=days(None)))
        writer.write(changes(INSERT, id=[1, 2], v=days(0, 0)))
        writer.write(changes(UPDATE, id=[1, 3], v=days(1, 2**31 - 1)))
        writer.write(changes(DELETE, id=[2], v=days(None)))
        assert {n: [r.index for r in each] for n, each in writer.settle(()).items()} == {3: [1]}
        commit()
    assert file.texts() == [("1", "1970-01-02")]


def test_a_follower_notices_an_older_copy_of_the_file(file, tmp_path):
    with file.follower() as (writer, commit):
        commit()
        shutil.copy(file.path, tmp_path / "backup")
        writer.write(changes(INSERT, id=[1]))
        commit()
        shutil.copy(tmp_path / "backup", file.path)
        with pytest.raises(setu.TransientError, match="older copy"):
            commit()


@pytest.mark.slow
def test_a_run_waits_for_a_reader_says_so_and_gives_up_at_its_limit(file):
    file.copy({"id": [1]})
    with file.held() as reader:
        assert len(file.read()) == 1  # readers share it
        with pytest.raises(setu.TransientError, match=rf"PID {reader.pid}\).*lock_seconds"):
            file.copy({"id": [2]}, sink={"lock_seconds": 0})
        notices, handler = [], logging.Handler()
        handler.emit = lambda record: (notices.append(record.getMessage()), reader.kill())
        logging.getLogger("setu_sql").addHandler(handler)
        try:
            file.copy({"id": [2]})
        finally:
            logging.getLogger("setu_sql").removeHandler(handler)
    assert f"(PID {reader.pid}); waiting up to 60 s" in notices[0]
    assert file.sql("FROM t ORDER BY 1") == [(1,), (2,)]


def test_two_threads_write_to_one_new_file(file):
    def copy(name):
        file.copy(Feed(name, [pa.record_batch({"id": [1]})], ("id",)).configured(), retries=9)

    threads = [threading.Thread(target=copy, args=[name]) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert file.sql("FROM a UNION ALL FROM b") == [(1,), (1,)]


def test_a_transaction_in_which_a_statement_failed_does_not_seem_to_commit(file):
    with file.registry.sink(file.end()) as made, closing(made.plugin.dialect.connect()) as session:
        session.begin()
        with pytest.raises(duckdb.Error):
            session.cursor().execute("SELECT 'x'::INTEGER")
        with pytest.raises(setu.FatalError, match="cannot commit"):
            session.commit()


@pytest.mark.slow
def test_a_file_of_duckdb_1_stays_readable_by_it(file, second_reader):
    def old(sql):
        attach = f"ATTACH '{file.path}' AS f; CREATE OR REPLACE TEMP TABLE got AS {sql}; DETACH f"
        return second_reader.query(f"{attach}; FROM got").to_pylist()

    old("SELECT 1")
    rows = {"id": [1, 2], "v": [[Decimal("1.50")], None], "at": [datetime(2020, 1, 1), None]}
    file.copy(rows)
    file.copy({"id": [2], "v": [[Decimal("0.25")]], "at": [None]})
    assert old("FROM f.t ORDER BY id") == [
        {"id": 1, "v": [Decimal("1.50")], "at": datetime(2020, 1, 1)},
        {"id": 2, "v": [Decimal("0.25")], "at": None},
    ]
