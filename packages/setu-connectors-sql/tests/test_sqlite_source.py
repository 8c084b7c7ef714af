"""Reading SQLite, whose declared types bind nothing."""

import datetime as dt
import sqlite3
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest

import setu

REGISTRY = setu.Registry.discover()


@pytest.fixture
def db(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = off")
        yield connection


@pytest.fixture
def source(db, tmp_path):
    with REGISTRY.source(f"sqlite:///{tmp_path}/shop.db") as source:
        yield source


def read(source, stream, name="v", **hints):
    batches = source.plugin.read(setu.ReadRequest(stream=stream, **hints))
    return [value for batch in batches for value in batch.data[name].to_pylist()]


def fill(db, source, declared, values):
    db.execute(f"CREATE TABLE t (v {declared})")
    db.executemany("INSERT INTO t VALUES (?)", [[value] for value in values])
    return source.streams(["t"])[0]


DECLARED = {
    **dict.fromkeys(["INTEGER", "tinyint", "UNSIGNED BIG INT"], pa.int64()),
    **dict.fromkeys(["TEXT", "NVARCHAR(40)", "CLOB", "NUMERIC", "JSON", "UUID"], pa.string()),
    **dict.fromkeys(["REAL", "DOUBLE PRECISION", "FLOAT"], pa.float64()),
    "BLOB": pa.binary(),
    "NUMERIC(10,2)": pa.decimal128(10, 2),
    "decimal ( 5 )": pa.decimal128(5, 0),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP(9)": pa.timestamp("ns"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}


def test_an_empty_table_keeps_its_declared_types(db, source):
    db.execute(f"CREATE TABLE t ({', '.join(f'c{n} {d}' for n, d in enumerate(DECLARED))})")
    [stream] = source.discover()
    assert stream.schema.types == list(DECLARED.values())
    assert stream.estimated_rows == 0


@pytest.mark.parametrize(
    ("declared", "stored", "expected"),
    [
        ("NUMERIC(10,2)", [1.98, 2, None], [Decimal("1.98"), Decimal("2.00"), None]),
        ("DATETIME", ["2009-01-01", "2009-01-01T00:00"], [dt.datetime(2009, 1, 1)] * 2),
        ("DATETIME", ["2009-01-01 02:00+02:00"], [dt.datetime(2009, 1, 1, tzinfo=dt.UTC)]),
        ("TIME", ["10:30", "10:30:00.5"], [dt.time(10, 30), dt.time(10, 30, 0, 500000)]),
        ("DATE", ["2024-01-02 03:04:05"], [dt.datetime(2024, 1, 2, 3, 4, 5)]),
        ("", [1, 2], [1, 2]),
        ("", [2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ("INTEGER", [1, 2.32, "word"], ["1", "2.32", "word"]),
        ("NUMERIC(10,2)", [1.239, 2], ["1.239", "2"]),
        ("BOOLEAN", [0, 1, 2, -5], [0, 1, 2, -5]),
        ("DATE", ["2024-02-30", "2024-02-01"], ["2024-02-30", "2024-02-01"]),
        ("DATETIME", [1700000000], [1700000000]),
        ("DATETIME", ["2024-01-02 03:04:05.1234567"], ["2024-01-02 03:04:05.1234567"]),
        ("BLOB", [b"\xff", "text"], ["\\xff", "text"]),
    ],
)
def test_a_column_takes_a_type_that_holds_all_its_values(db, source, declared, stored, expected):
    found = read(source, fill(db, source, declared, stored))
    assert [(v, type(v)) for v in found] == [(v, type(v)) for v in expected]


def test_the_user_is_told_when_a_declared_type_is_set_aside(db, source):
    stream = fill(db, source, "INTEGER", [1, 2.32, "word"])
    assert stream.notes == ("v is read as text: 2 of its values are not INTEGER",)


def test_a_stray_value_written_after_planning_is_not_cut(db, source):
    stream = fill(db, source, "INTEGER", [1])
    db.execute("INSERT INTO t VALUES (2.5)")
    assert read(source, stream) == ["1", "2.5"]


def test_a_key_that_holds_null_is_not_used_and_its_rows_arrive(db, source):
    stream = fill(db, source, "TEXT PRIMARY KEY", ["a", None, None])
    assert (stream.key, len(stream.warnings)) == ((), 1)
    assert sorted(read(source, stream), key=str) == [None, None, "a"]


def test_a_key_of_mixed_storage_classes_resumes_at_every_row(db, source):
    stream = fill(db, source, "PRIMARY KEY", [1, 0.1, 2**62, "1", "it's", "a\0b", b"1", b""])
    request = setu.ReadRequest(stream=stream, batch_rows=1)
    batches = list(source.plugin.read(request))
    for done, batch in enumerate(batches, 1):
        rest = source.plugin.read(replace(request, position=batch.position))
        assert [each.data for each in rest] == [each.data for each in batches[done:]]
    assert len(batches) == 8


def test_a_window_finds_every_spelling_of_a_time(db, source):
    spellings = ["2024-01-01 09:00", "2024-01-02T08:00:00", "2024-01-02 09:00:00.000001", None]
    stream = fill(db, source, "DATETIME", spellings)
    low = pa.scalar(dt.datetime(2024, 1, 2, 8))
    top = dt.datetime(2024, 1, 2, 9, 0, 0, 1)
    assert read(source, stream, window=setu.Window("v", low)) == [low.as_py(), top, None]
    assert source.plugin.horizon(stream, setu.Window("v", low), None).high.as_py() == top


def test_the_highest_number_is_found_by_value_not_by_its_text(db, source):
    stream = fill(db, source, "NUMERIC", [9, 10.5])
    assert source.plugin.horizon(stream, setu.Window("v"), None).high.as_py() == Decimal("10.5")


def test_views_come_only_when_named_and_a_broken_one_is_no_obstacle(db, source):
    db.executescript("""
        CREATE TABLE t (v INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1);
        CREATE VIEW doubled AS SELECT v * 2 AS v FROM t; CREATE VIEW broken AS SELECT * FROM gone
    """)
    assert [stream.name for stream in source.streams()] == ["t"]
    assert read(source, source.streams(["doubled"])[0]) == [2]


def test_a_query_keeps_declared_types_and_may_not_write(db, source):
    fill(db, source, "NUMERIC(10,2)", [1.5])
    assert read(source, source.streams(query="SELECT v FROM t;")[0]) == [Decimal("1.50")]
    for query in "DELETE FROM t RETURNING v", "SELECT v, v FROM t":
        with pytest.raises(setu.ConfigError):
            source.streams(query=query)
    assert db.execute("SELECT v FROM t").fetchall() == [(1.5,)]


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(setu.ConfigError, match="there is no SQLite file"):
        REGISTRY.source(str(tmp_path / "typo.db")).discover()
    assert not list(tmp_path.iterdir())
