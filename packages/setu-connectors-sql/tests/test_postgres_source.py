"""Reading Postgres: the catalogue, values, queries, parts and pushdown."""

import datetime as dt
import operator
import random
import secrets
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest

import setu
from setu_sql.postgres import types
from setu_sql.source import relay
from testbed import postgres
from testbed.server import PASSWORD

REGISTRY = setu.Registry.discover()


@pytest.fixture(scope="module")
def url(postgres_server):
    with postgres.database(postgres_server) as url:
        with psycopg.connect(url, autocommit=True) as admin:
            name = admin.info.dbname
            for setting in (
                "TimeZone = 'Asia/Kolkata'",
                "DateStyle = 'SQL, DMY'",
                "extra_float_digits = -3",
                "bytea_output = 'escape'",
            ):
                admin.execute(f"ALTER DATABASE {name} SET {setting}")
        yield url


@pytest.fixture
def db(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection


@pytest.fixture
def source(url):
    with REGISTRY.source({"kind": "postgres", "url": url, "part_rows": 500}) as source:
        yield source


def request(source, name="t", **hints):
    [stream] = source.streams([name])
    return setu.ReadRequest(stream=stream, **hints)


def column(source, request, name="id"):
    return [v for batch in source.plugin.read(request) for v in batch.data[name].to_pylist()]


def texts(source, name="t"):
    batches = source.plugin.read(request(source, name))
    return [row["v"] for batch in batches for row in setu.text_rows(batch.data)]


def test_the_catalogue_gives_types_keys_nullability_and_estimates(db, source):
    db.execute("""
        CREATE TABLE t (a int, gone int, b varchar(5), price numeric(10,2) NOT NULL, n numeric,
            at timestamptz, PRIMARY KEY (b, a));
        ALTER TABLE t DROP gone;
        INSERT INTO t SELECT n, 'b', n FROM generate_series(1, 120) n; ANALYZE t
    """)
    [stream] = source.discover()
    assert (stream.qualified_name, stream.key) == ("public.t", ("b", "a"))
    assert stream.estimated_rows == 120
    assert [(f.name, f.type, f.nullable, setu.native_type(f)) for f in stream.schema] == [
        ("a", pa.int32(), False, "integer"),
        ("b", pa.string(), False, "character varying(5)"),
        ("price", pa.decimal128(10, 2), False, "numeric(10,2)"),
        ("n", pa.string(), True, "numeric"),
        ("at", pa.timestamp("us", "UTC"), True, "timestamp with time zone"),
    ]
    assert setu.logical_type(stream.schema.field("n")) == "decimal"


def test_each_row_is_in_one_stream_and_views_come_only_when_named(db, source):
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (0) TO (3);
        CREATE TABLE t_rest PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1), (2), (3), (4);
        CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent);
        INSERT INTO parent VALUES (5); INSERT INTO child VALUES (6);
        CREATE VIEW v AS TABLE t; CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA;
        CREATE TABLE _setu_state (id int)
    """)
    found = {s.name: column(source, setu.ReadRequest(stream=s)) for s in source.streams()}
    assert found == {"child": [6], "parent": [5], "t": [1, 2, 3, 4]}
    assert column(source, request(source, "v")) == [1, 2, 3, 4]
    assert column(source, request(source, "public.t_low")) == [1, 2]
    with pytest.raises(setu.FatalError, match="has not been populated.*REFRESH"):
        column(source, request(source, "unfilled"))


def test_names_with_dots_are_found_and_a_misspelt_one_gets_a_suggestion(db, source):
    db.execute('CREATE TABLE "a.b" (id int); CREATE TABLE orders (id int)')
    assert [s.name for s in source.streams(["a.b", "public.orders"])] == ["a.b", "orders"]
    assert source.streams(["public.a.b"])[0].name == "a.b"
    with pytest.raises(setu.ConfigError, match="did you mean 'orders'"):
        source.streams(["order"])


def test_500_tables_take_as_many_catalogue_queries_as_one(db, source, monkeypatch):
    execute, calls = psycopg.Cursor.execute, []
    db.execute("CREATE TABLE t0 (id int)")
    source.test()
    monkeypatch.setattr(psycopg.Cursor, "execute", lambda *a, **k: calls.append(1) or execute(*a))
    source.discover()
    for_one = len(calls)
    db.execute(";".join(f"CREATE TABLE t{n} (id int)" for n in range(1, 500)))
    calls.clear()
    assert len(source.discover()) == 500
    assert len(calls) == for_one


def test_every_built_in_type_is_typed_or_carried_as_its_text(db, source):
    names = db.execute("""
        SELECT typname, format_type(oid, NULL) FROM pg_type t
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
            AND NOT EXISTS (SELECT FROM pg_type e WHERE e.oid = t.typelem AND typtype IN ('c', 'p'))
    """).fetchall()
    db.execute(f"CREATE TABLE t ({', '.join(f'c_{name} {sql}' for name, sql in names)})")
    db.execute("INSERT INTO t DEFAULT VALUES")
    [batch] = source.plugin.read(request(source))
    assert len(names) > 140
    assert types.ARROW_TYPES.keys() <= dict(names).keys()
    for (name, _), field in zip(names, batch.data.schema, strict=True):
        assert field.type == types.ARROW_TYPES.get(name, pa.string())
        assert batch.data[field.name].to_pylist() == [None]


def test_decimals_keep_their_digits_at_every_precision_and_scale(db, source):
    chance = random.Random(7)
    shapes = [(p, chance.randint(0, p)) for p in range(1, 51)] + [(3, -2), (2, 5), (38, 38)]
    rows = [
        [Decimal(f"{chance.choice([1, -1]) * digits(p)}E{-s}") for p, s in shapes]
        for digits in (lambda p: 10**p - 1, lambda p: 1, *[lambda p: chance.randrange(10**p)] * 20)
    ]
    db.execute(f"CREATE TABLE t ({', '.join(f'c{n} numeric{s}' for n, s in enumerate(shapes))})")
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
    [batch] = source.plugin.read(request(source))
    assert not any(map(setu.is_text_fallback, batch.data.schema))
    assert [list(map(Decimal, row.values())) for row in batch.data.to_pylist()] == rows


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("numeric", ["1", "2", "17.685", "1" * 30 + "." + "2" * 20, "NaN", "-Infinity"]),
        ("numeric(10,2)", ["1.50", "NaN"]),
        ("float8", ["0.30000000000000004", "NaN", "Infinity", "-Infinity"]),
        ("float4", ["0.1", "3.4028235e+38"]),
        ("date", ["2024-01-02", "infinity", "-infinity", "0044-03-15 BC", "10000-01-01"]),
        ("timestamp", ["2024-01-02 03:04:05.000006", "infinity"]),
        ("timestamptz", ["1600-01-02 03:04:05.000006Z", "2024-01-02 03:04:05.000000Z"]),
        ("time", ["01:02:03", "24:00:00"]),
        ("money", ["-1234.50", "92233720368547758.07"]),
        ("bytea", ["\\x", "\\x00ff5c22"]),
        ("text", ["\ufeffmark", "", None, "\\.", "NULL", '"', "a\r\nb", "\\N"]),
        ("int[]", ["{}", "{{1,NULL},{3,4}}", "[0:1]={7,8}"]),
    ],
)
def test_values_are_read_exactly_whatever_the_server_prints(db, source, type, values):
    db.execute(f"CREATE TABLE t (v {type})")
    db.cursor().executemany(f"INSERT INTO t VALUES (%s::text::{type})", [[v] for v in values])
    assert texts(source) == values


def test_only_the_batch_with_an_infinity_is_spelled(db, source):
    db.execute("""
        CREATE TABLE t AS SELECT CASE n WHEN 1 THEN 'infinity' ELSE date '2024-01-02' END v
        FROM generate_series(1, 20000) n
    """)
    first, *_, last = source.plugin.read(request(source, batch_bytes=1000))
    assert first.data["v"][0].as_py() == "infinity"
    assert last.data["v"][0].as_py() == dt.date(2024, 1, 2)


def test_a_row_of_several_megabytes_is_read_whole(db, source):
    db.execute("CREATE TABLE t AS SELECT repeat(E'é\\n', n) v FROM unnest(ARRAY[1,2000000,1]) n")
    assert list(map(len, texts(source))) == [2, 4_000_000, 2]


def test_a_query_keeps_native_types_and_may_end_in_a_comment(db, source):
    db.execute("CREATE TABLE t (price numeric(10,2)); INSERT INTO t VALUES (1.5)")
    [stream] = source.streams(query="SELECT price, ';%s' AS note FROM t; -- all of it")
    [batch] = source.plugin.read(setu.ReadRequest(stream=stream))
    assert batch.data.to_pylist() == [{"price": Decimal("1.50"), "note": ";%s"}]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1; DELETE FROM t", "several statements"),
        ("DELETE FROM t RETURNING id", "one valid SELECT"),
        ("WITH d AS (DELETE FROM t RETURNING id) TABLE d", "one valid SELECT"),
        ("SELECT idd FROM t", 'column "idd" does not exist.*"t.id"'),
        ("SELECT id, id FROM t", "2 columns named 'id'"),
        ("SELECT $1::int", "parameter"),
        (" ; ", "empty"),
    ],
)
def test_a_bad_query_is_refused_with_the_cause(db, source, query, message):
    db.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    with pytest.raises(setu.ConfigError, match=message):
        source.streams(query=query)
    assert db.execute("TABLE t").fetchall() == [(1,)]


def test_an_error_in_mid_read_is_raised_and_the_source_goes_on(db, source):
    [stream] = source.streams(query="SELECT 1 / (9999 - n) id FROM generate_series(1, 9999) n")
    with pytest.raises(setu.FatalError, match="division by zero"):
        column(source, setu.ReadRequest(stream=stream))
    source.test()


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ('text COLLATE "und-x-icu"', "(ARRAY['a', 'B', 'é', '''', '\\'])[n % 5 + 1] || n"),
        ("uuid", "md5(n::text)::uuid"),
        ("bytea", "sha256(n::text::bytea)"),
        ("float8", "n / 7.0"),
        ("numeric", "n / 7.0"),
        ("timestamptz", "CASE n WHEN 9 THEN 'infinity' ELSE to_timestamp(n * 1000.001) END"),
        ("mood", "(ARRAY['sad', 'glad'])[n % 2 + 1]::mood"),
    ],
)
def test_parts_and_positions_give_each_row_once_with_any_key(db, source, type, value):
    db.execute(f"""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (k {type}, id int, PRIMARY KEY (k, id));
        INSERT INTO t SELECT {value}, n FROM generate_series(1, 2000) n
    """)
    whole, found = request(source, batch_rows=100), []
    parts = source.plugin.plan_parts(whole)
    for part in parts:
        first, *_ = source.plugin.read(replace(whole, position=part))
        found += first.data["id"].to_pylist()
        found += column(source, replace(whole, position=first.position))
    assert len(parts) == 4
    assert sorted(found) == list(range(1, 2001))

    db.execute("ANALYZE t")
    relayed = request(source, batch_rows=100, readers=3)
    [part] = source.plugin.plan_parts(relayed)
    batches = [batch for batch in source.plugin.read(replace(relayed, position=part)) if len(batch)]
    assert [n for batch in batches for n in batch.data["id"].to_pylist()] == found
    assert column(source, replace(relayed, position=batches[6].position)) == found[700:]


@pytest.fixture
def relayed(db, source):
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY);
        INSERT INTO t SELECT generate_series(1, 5000); ANALYZE t
    """)
    with closing(source.plugin.read(request(source, readers=2))) as batches:
        yield (batch.data["id"].to_pylist() for batch in batches if len(batch)), batches


def test_several_readers_see_one_snapshot_and_let_go_of_it(db, relayed):
    found = []
    for ids in relayed[0]:
        found.append(ids)
        db.execute(f"UPDATE t SET id = -id WHERE id = {5001 - len(found)}")
    assert len(found) > 1
    assert [n for ids in found for n in ids] == list(range(1, 5001))
    db.execute("SET lock_timeout = '5s'; TRUNCATE t")


def test_several_readers_let_go_when_their_read_is_closed(db, relayed):
    ids, batches = relayed
    next(ids)
    with pytest.raises(psycopg.errors.LockNotAvailable):
        db.execute("LOCK t NOWAIT; SELECT")
    batches.close()
    db.execute("SET lock_timeout = '5s'; TRUNCATE t")


@pytest.mark.slow
def test_several_readers_give_way_to_an_alter_that_waits_for_them(db, url, relayed):
    next(relayed[0])
    with psycopg.connect(url, autocommit=True) as other, ThreadPoolExecutor() as pool:
        altered = pool.submit(other.execute, "ALTER TABLE t ADD note text")
        while not db.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount:
            time.sleep(0.01)
        with pytest.raises(setu.TransientError, match="lock timeout"):
            list(relayed[0])
        altered.result()


@pytest.mark.parametrize(("parallel", "expected"), [(1, []), (3, [3])])
def test_a_copy_to_a_single_writer_has_parallel_readers(
    db, source, tmp_path, monkeypatch, parallel, expected
):
    db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 2000)")
    db.execute("ANALYZE t")
    read, readers = relay.read, []
    monkeypatch.setattr(relay, "read", lambda *given: readers.append(given[3]) or read(*given))
    with REGISTRY.sink(f"sqlite:///{tmp_path}/out.db") as sink:
        setu.copy(source, sink, setu.Options(parallel=parallel))
    with closing(sqlite3.connect(tmp_path / "out.db")) as copy:
        assert [n for (n,) in copy.execute("SELECT id FROM t ORDER BY id")] == [*range(1, 2001)]
    assert readers == expected


def test_a_reader_that_is_cut_off_fails_the_read_with_no_gap_before_it(db, relayed):
    found = next(relayed[0])
    postgres.end_sessions(db)
    with pytest.raises(setu.TransientError):
        any(map(found.extend, relayed[0]))
    assert found == list(range(1, len(found) + 1))


@pytest.mark.parametrize(
    ("rows", "columns", "parts"), [(900, 1, 1), (1600, 1, 4), (900, 16, 1), (900, 64, 8)]
)
def test_parts_come_in_pairs_and_wide_rows_make_more(db, source, rows, columns, parts):
    values = ", ".join(f"n AS c{place}" for place in range(columns))
    db.execute(f"CREATE TABLE t AS SELECT {values} FROM generate_series(1, {rows}) n")
    db.execute("ALTER TABLE t ADD PRIMARY KEY (c0)")
    assert len(source.plugin.plan_parts(request(source))) == parts


@pytest.mark.parametrize(
    ("change", "is_whole"),
    [
        ("INSERT INTO t VALUES (2)", True),
        ("TRUNCATE t; INSERT INTO t VALUES (2)", False),
        ("DROP TABLE t; CREATE TABLE t AS SELECT 2 AS id", False),
    ],
)
def test_a_table_rewritten_after_the_snapshot_is_read_from_a_new_one(db, source, change, is_whole):
    db.execute("CREATE TABLE first AS SELECT 1 AS id; CREATE TABLE t AS SELECT 1 AS id")
    first, second = request(source, "first"), request(source)
    with source.plugin.hold_snapshot([first.stream, second.stream]) as held:
        assert column(source, first) == [1]
        db.execute(change)
        assert (column(source, second), held.is_whole) == ([1 if is_whole else 2], is_whole)


def test_parts_share_one_snapshot_and_let_go_of_it(db, source):
    db.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 2000)")
    whole, found = request(source), []
    for moved, part in enumerate(source.plugin.plan_parts(whole), 1):
        found += column(source, replace(whole, position=part))
        db.execute(f"UPDATE t SET id = id + 5000 WHERE id = {moved}")
    assert found == list(range(1, 2001))
    db.execute("SET lock_timeout = '5s'; TRUNCATE t")


@pytest.mark.parametrize(
    ("type", "values", "pushed"),
    [
        ('varchar(9) COLLATE "und-x-icu"', ["a", "B", "b", "é", "it's \\"], True),
        ("char(3)", ["a  ", "a\t ", "b  "], False),
        ("mood", ["sad", "glad", "mad"], False),
        ("numeric(6,2)", [Decimal("-1.00"), Decimal("1.25"), Decimal("9.99")], True),
        ("float4", [0.1, 0.5, 2.3], True),
        ("date", [dt.date(1, 1, 1), dt.date(2024, 2, 3), dt.date(2024, 3, 2)], True),
        ("timestamptz", [dt.datetime(2024, 1, 1, h, tzinfo=dt.UTC) for h in (1, 2, 3)], True),
    ],
)
def test_a_condition_is_pushed_down_only_where_it_means_the_same(db, source, type, values, pushed):
    db.execute(f"CREATE TYPE mood AS ENUM ('sad', 'glad', 'mad'); CREATE TABLE t (v {type})")
    db.cursor().executemany("INSERT INTO t VALUES (%s)", [[value] for value in values])
    whole = request(source)
    stored = column(source, whole, "v")
    tests = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}
    for value in stored:
        for op, holds in tests.items():
            where = setu.Comparison("v", op, pa.scalar(value, whole.stream.schema.types[0]))
            found = column(source, replace(whole, where=(where,)), "v")
            assert found == [each for each in stored if not pushed or holds(each, value)]


def test_columns_and_limit_are_pushed_down(db, source):
    db.execute("CREATE TABLE t AS SELECT n id, n a, n b FROM generate_series(1, 50) n")
    [batch] = source.plugin.read(request(source, columns=("b",), limit=2))
    assert batch.data.to_pylist() == [{"b": 1}, {"b": 2}]


def test_cursor_advice_ranks_columns_and_notes_a_missing_index(db, source):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, created_at date, updated_at timestamp, x text)")
    advice = dict(source.plugin.cursor_candidates(request(source).stream))
    assert list(advice) == ["updated_at", "id", "created_at"]
    assert ["without an index" in line for line in advice.values()] == [True, False, True]


def test_a_user_is_told_of_missing_privileges_and_of_row_security(db, url):
    role = f"reader_{secrets.token_hex(4)}"
    db.execute(f"""
        CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA public TO {role};
        CREATE TABLE t (id int); CREATE TABLE some_rows (id int);
        GRANT SELECT ON some_rows TO {role}; ALTER TABLE some_rows ENABLE ROW LEVEL SECURITY
    """)
    try:
        with REGISTRY.source(url.replace("//postgres:", f"//{role}:")) as source:
            assert "row-level security" in source.streams(["some_rows"])[0].warnings[0]
            with pytest.raises(setu.FatalError, match="permission denied for table t; grant"):
                column(source, request(source))
    finally:
        db.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
